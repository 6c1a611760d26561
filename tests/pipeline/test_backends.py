import math
import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tvm
from harness import need, refusal, texts
from programs import X, graph, layer, normal, prim_func, product
from tvm import relax, te, tirx

import tracer
from tracer import pipeline

op = relax.op
ON_A_CPU = ["llvm", "sync_cc", "multicore_cc", "interpret"]
HAS_GPU = bool(tvm.cuda().exist)
RUNNING = [*ON_A_CPU, pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="there is no GPU"))]
SIZES = [1, 3, 7, 16, 33, 130]


def random_graph(seed):
    """A chain of operators as Relax, and the same chain in NumPy's float64."""
    random = np.random.default_rng(seed)
    x = normal(*map(int, random.choice(SIZES, 2)), seed=seed)

    def step(value, expected):
        width = expected.shape[1]
        weights, row = normal(width, int(random.choice(SIZES))) / np.float32(width**0.5), normal(width)
        softmax = np.exp(expected - expected.max(1, keepdims=True))
        choices = [
            *[lambda: (op.matmul(value, relax.const(weights)), expected @ weights)] * 3,
            lambda: (value + relax.const(row), expected + row),
            lambda: (op.nn.relu(value), np.maximum(expected, 0)),
            lambda: (op.tanh(value) * relax.const(1 / 3), np.tanh(expected) / 3),
            lambda: (op.sigmoid(op.abs(value)), 1 / (1 + np.exp(-abs(expected)))),
            lambda: (op.permute_dims(value), expected.T),
            lambda: (op.nn.softmax(value), softmax / softmax.sum(1, keepdims=True)),
            lambda: (value - op.mean(value, 0, keepdims=True), expected - expected.mean(0, keepdims=True)),
            lambda: (op.concat([value, op.negative(value)], 1), np.concatenate([expected, -expected], 1)),
            lambda: (op.reshape(value, expected.shape[::-1]), expected.reshape(expected.shape[::-1])),
        ]
        return choices[random.integers(len(choices))]()

    results = []

    def chain(value):
        expected = x.astype("float64")
        for _ in range(7):
            value, expected = step(value, expected)
        results.append(expected)
        return value

    return graph(chain, x=x.shape), x, results[0]


@pytest.mark.parametrize("backend", RUNNING)
@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHS", 4))))
def test_random_graphs_agree_with_numpy(backend, seed):
    module, x, expected = random_graph(seed)
    np.testing.assert_allclose(pipeline.compile(module, backend=backend)(x), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("backend", RUNNING)
def test_a_padded_convolution(backend):
    image, weights = normal(1, 3, 14, 14), normal(10, 3, 3, 3)
    module = graph(lambda x: op.nn.conv2d(x, relax.const(weights), strides=2, padding=1), x=image.shape)
    padded = np.pad(image[0], [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::2, ::2]
    expected = np.einsum("cyxij,ocij->oyx", windows, weights)[None]
    np.testing.assert_allclose(pipeline.compile(module, backend=backend)(image), expected, atol=1e-4)


@pytest.mark.parametrize("backend", ON_A_CPU)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_constants_are_exact_and_mathematics_works_in_every_type(backend, dtype):
    kind = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype).type
    a = te.placeholder((4,), dtype, "A")
    third, floor = tirx.const(float(kind(1 / 3)), dtype), tirx.const(-np.inf, dtype)
    outputs = [
        te.compute((4,), lambda i: tirx.max(a[i] * third, floor), name="B"),
        te.compute((4,), lambda i: tirx.sqrt(tirx.abs(a[i])), name="C"),
    ]
    x = np.array([1, -4, 16, 0.25], kind)
    scaled, roots = pipeline.compile(outputs, backend=backend)(x)
    np.testing.assert_array_equal(scaled, x * kind(1 / 3))
    np.testing.assert_array_equal(roots, np.array([1, 2, 4, 0.5], kind))


def elementwise(x, functions, backend):
    a = te.placeholder(x.shape, str(x.dtype), "A")
    outputs = [te.compute(x.shape, lambda i: each(a[i]), name=f"B{n}") for n, each in enumerate(functions)]  # noqa: B023
    return pipeline.compile(outputs, backend=backend)(x)


@pytest.mark.parametrize("backend", ["llvm", "sync_cc"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16"])
def test_narrow_integers_wrap_inside_an_expression(backend, dtype):
    x = np.array([1, 100, np.iinfo(dtype).max], dtype)
    one = tirx.const(1, dtype)
    functions = [lambda a: (a + a) >> one, lambda a: a * a >> one, lambda a: ~a >> one, lambda a: a << one >> one]
    expected = [(x + x) >> 1, x * x >> 1, ~x >> 1, x << 1 >> 1]
    np.testing.assert_array_equal(elementwise(x, functions, backend), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_composed_functions_and_each_rounding_in_c(dtype):
    x = np.array([0.1, 0.7, 3.3], dtype)
    *results, power = elementwise(x, [tirx.sigmoid, tirx.rsqrt, tirx.exp10, lambda a: a * a * a * a], "sync_cc")
    wide = x.astype("float64")
    np.testing.assert_allclose(results, [1 / (1 + np.exp(-wide)), wide**-0.5, 10**wide], rtol=2 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(power, x * x * x * x)


def agrees_or_compiles(x, pairs, backend, **tolerance):
    """Each pair is a function of TIR and its values. With no GPU, CUDA can only be compiled."""
    if backend == "cuda":
        need("nvcc")
    functions, expected = zip(*pairs, strict=True)
    if backend == "cuda" and not HAS_GPU:
        assert refusal(elementwise, x, functions, backend).startswith("no device was found")
    else:
        np.testing.assert_allclose(np.array(elementwise(x, functions, backend), "float64"), expected, **tolerance)


@pytest.mark.parametrize("backend", ["llvm", "sync_cc", "cuda"])
@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "float64"])
def test_functions_for_which_tvm_has_no_code(backend, dtype):
    x = np.linspace(-0.9, 0.9, 32).astype(dtype)  # Enough for a vector.
    wide, quarter = x.astype("float64"), tirx.const(0.25, x.dtype.name)
    names = "acos asin asinh atan atanh cosh log1p sinh".split()
    pairs = [
        *((getattr(tirx, name), getattr(np, name)(wide)) for name in names),
        (lambda a: tirx.fmod(a, quarter), np.fmod(wide, 0.25)),
        *[(lambda a: tirx.truncmod(a, quarter), np.fmod(wide, 0.25))] * (x.itemsize == 2),
        (tirx.erf, list(map(math.erf, wide))),
        (tirx.nearbyint, np.rint(wide)),
        (lambda a: tirx.atan2(a, quarter), np.atan2(wide, 0.25)),
        (lambda a: tirx.hypot(a, quarter), np.hypot(wide, 0.25)),
        (lambda a: tirx.copysign(quarter, a), np.copysign(0.25, wide)),
        (lambda a: tirx.ldexp(a, 3), wide * 8),
    ]
    agrees_or_compiles(x, pairs, backend, rtol=float(ml_dtypes.finfo(dtype).eps) * (1 if x.itemsize == 2 else 32))


@pytest.mark.parametrize("backend", ["llvm", "sync_cc", "cuda"])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_counting_bits(backend, dtype):
    limits = np.iinfo(dtype)
    numbers = [1, 6, limits.max, limits.min or 77, *[0] * (backend != "llvm")] * 8  # LLVM's clz(0) is undefined.
    digits = [f"{number % 2**limits.bits:0{limits.bits}b}" for number in numbers]
    pairs = [
        (tirx.popcount, [each.count("1") for each in digits]),
        (tirx.clz, [len(each.partition("1")[0]) for each in digits]),
    ]
    agrees_or_compiles(np.array(numbers, dtype), pairs, backend)


def test_such_a_function_is_folded_and_logged():
    module = graph(lambda x: op.erf(x) + op.erf(relax.const(np.ones(4, "float16"))), x=((4,), "float16"))
    with tracer.record(log_level=2, debug_log_from_routines=True) as run:
        result = pipeline.compile(module)(np.zeros(4, "float16"))
    assert result.tolist() == [np.float16(math.erf(1))] * 4 == [each.new for each in run.stores()][-4:]


@pytest.mark.parametrize("backend", ["llvm", "sync_cc", "cuda"])
def test_a_function_that_stays_without_code_is_named(backend):
    message = refusal(elementwise, np.ones(4, "float16"), [lambda a: tirx.nextafter(a, a + a)], backend)
    assert message.startswith(f"TVM has no code for tirx.nextafter on the back end {backend},")


@pytest.mark.parametrize("block", ["if True", 'with T.sblock("B")'])
def test_cuda_leaves_a_kernel_whose_threads_are_bound(block):
    need("nvcc")
    bound = prim_func(f"""
        def bound(A: T.Buffer((24,), "float32"), B: T.Buffer((24,), "float32")):
            for i in T.thread_binding(24, "threadIdx.x"):
                {block}:
                    B[i] = A[i] * 2
    """)
    routine = pipeline.compile(bound, backend="cuda")
    assert "__launch_bounds__(24)" in routine.code()
    assert not HAS_GPU or (routine(normal(24)) == normal(24) * 2).all()


def test_cuda_with_no_code_for_the_device():
    idle = prim_func("""
        def idle(A: T.Buffer((4,), "float32")):
            T.evaluate(T.call_packed("testing.nop", A))
    """)
    assert "testing.nop" in pipeline.compile(idle, backend="cuda").code()


def test_loops_that_cuda_cannot_schedule():
    plain = prim_func("""
        def plain(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
            for i in range(4):
                B[i] = A[i]
    """)
    assert "bind them with T.thread_binding" in refusal(pipeline.compile, plain, backend="cuda")


@pytest.mark.parametrize("name", ["model/input:0", "1st", "half", "expf"])
def test_names_that_c_does_not_allow(name):
    a = te.placeholder((tirx.Var("batch size", "int64"),), "float16", name)
    routine = pipeline.compile(te.compute(a.shape, lambda i: tirx.exp(a[i]), name=f"{name}/out"), backend="sync_cc")
    assert routine(**{name: [0, 0]}).tolist() == [1, 1]


def test_c_calls_a_function_of_the_runtime():
    routine = pipeline.compile(graph(lambda x: op.sort(x, 1), x=X.shape), backend="sync_cc")
    np.testing.assert_array_equal(routine(X), np.sort(X, 1))


@pytest.mark.parametrize("backend", RUNNING)
def test_routine_logs(backend):
    a, b = np.arange(6, dtype="float32").reshape(2, 3), np.arange(12, dtype="float32").reshape(3, 4)
    with tracer.record(log_level=2, debug_log_from_routines=True) as run:
        pipeline.compile(product(2, 4, 3), backend=backend, matmul_tile=backend != "cuda")(a, b)
        pipeline.compile(layer(), backend=backend)(X)
    assert list(run.stores(kernel="main", buffer="C", index=(1, 2)))[-1].new == (a @ b)[1, 2]
    assert {store.kernel for store in run.stores()} == {"main", "fused_matmul_relu"}
    assert texts(run, "note") == []


def test_uniform_logs_are_the_same_on_every_back_end():
    def logs(backend):
        with tracer.record(log_level=2, debug_log_from_routines=True, prefer_backend_uniformity=True) as run:
            pipeline.compile(product(5, 20, 3), backend=backend)(normal(5, 3), normal(3, 20))
        return [(store.buffer, store.index, store.new) for store in run.stores()]

    first, *others = map(logs, ["interpret", "llvm", "multicore_cc"])
    assert [index for _, index, _ in first[::4]] == [(i, j) for i in range(5) for j in range(20)]
    assert others == [first, first]


def test_the_interpreter_reports_a_read_out_of_bounds_and_runs_no_tir_pass():
    shifted = prim_func("""
        def shifted(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
            for i in range(4):
                B[i] = A[i + 1]
    """)
    with tracer.record() as run:
        assert "A[4]" in refusal(pipeline.compile(shifted, backend="interpret"), normal(4))
    assert not [each.name for each in run.passes() if "tir" in each.name] and texts(run, "codegen") == []


THREAD_OF_EACH_STEP = """
    def main(B: T.Buffer((64,), "int64")):
        for i in T.parallel(64):
            B[i] = T.call_extern("int64", "pthread_self")
"""


@pytest.mark.parametrize(
    ("backend", "threads", "expected"), [("llvm", 1, 1), ("llvm", 3, 3), ("multicore_cc", 3, 3), ("sync_cc", 3, 1)]
)
def test_number_of_threads(backend, threads, expected):
    routine = pipeline.compile(prim_func(THREAD_OF_EACH_STEP), backend=backend, number_of_threads=threads)
    with ThreadPoolExecutor(1) as fresh_thread:
        assert len(set(fresh_thread.submit(routine).result())) == expected


def test_a_parallel_loop_in_c_may_allocate():
    rows = prim_func("""
        def main(A: T.Buffer((8, 9000), "float32"), B: T.Buffer((8, 9000), "float32")):
            for i in T.parallel(8):
                row = T.alloc_buffer((9000,), "float32")
                for j in range(9000):
                    row[j] = A[i, j]
                for j in range(9000):
                    B[i, j] = row[8999 - j]
    """)
    routine = pipeline.compile(rows, backend="multicore_cc")
    assert "omp parallel for" in routine.code() and "AllocWorkspace" in routine.code()
    np.testing.assert_array_equal(routine(normal(8, 9000)), normal(8, 9000)[:, ::-1])


def test_the_target_decides_the_instructions():
    def code(**settings):
        return pipeline.compile(product(columns=64), **settings).code()

    assert "<4 x float>" in code(target="llvm") and "<8 x float>" not in code(target="llvm")
    assert "<8 x float>" in code(target={"kind": "llvm", "mcpu": "haswell"})
    assert "<16 x float>" in code(target='{"kind": "llvm", "mcpu": "skylake-avx512"}')


def test_level_and_fast_math_apply_to_llvm():
    plain = pipeline.compile(product()).code()
    assert " fast " in pipeline.compile(product(), cc_backend_fast_math=True).code() and " fast " not in plain
    assert pipeline.compile(product(), cc_backend_optimization_level=0).code() != plain


@pytest.fixture
def compiler(project):
    """Makes a compiler from a shell script."""

    def make(script, name="compiler"):
        path = project.write(f"bin/{name}", f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return str(path)

    return make


def test_the_c_compiler_gets_its_settings(compiler):
    noting = compiler('echo "$@" > arguments; exec cc "$@"')

    def arguments(**settings):
        pipeline.compile(
            product(2, 2, 2), backend="sync_cc", cc_backend_compiler_command=f"{noting} -DOURS", **settings
        )
        return set(shlex.split(Path("arguments").read_text()))

    usual = arguments()
    assert {"-DOURS", "-O3", "-march=native"} <= usual
    changed = arguments(
        cc_backend_optimization_level=1,
        cc_backend_arch_flags="",
        cc_backend_fast_math=True,
        cc_backend_linker_args="-s -lc",
    )
    assert {"-O1", "-fassociative-math", "-s", "-lc"} <= changed - usual and "-march=native" not in changed


def test_the_wait_for_a_library(compiler):
    late = compiler(
        'for last; do :; done; cc "$@" && mv "$last" "$last.late"\n'
        '(sleep 0.5; mv "$last.late" "$last") >/dev/null 2>&1 &'
    )
    settings = {"backend": "sync_cc", "cc_backend_compiler_command": late}
    assert pipeline.compile(product(1, 1, 1), **settings)([[2]], [[3]]) == 6
    message = refusal(pipeline.compile, product(1, 1, 1), cc_backend_post_compile_timeout=0, **settings)
    assert "wrote nothing within 0 s" in message


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"backend": "sync_cc", "cc_backend_compiler_command": "absent"}, "cannot run the C compiler absent: No such"),
        ({"backend": "sync_cc", "cc_backend_arch_flags": "-march=abacus"}, "abacus"),
        ({"cc_backend_compiler_command": "false"}, "the C compiler false failed with status 1"),
        ({"target": {"kind": "llvm", "mcpu": "haswel"}}, "Did you mean haswell?"),
        ({"target": "{kind: llvm}"}, "TVM refuses the target"),
        ({"target": {"kind": "llvm", "cpu": "haswell"}}, "TVM refuses the target"),
        ({"target": {"kind": "cuda", "arch": "sm_80"}}, "the back end llvm takes llvm"),
        ({"target": {"kind": "llvm", "mtriple": "riscv64-linux-gnu"}}, "cannot run on this machine"),
        ({"device": 1}, "there is no device cpu:1"),
        ({"log_level": 2}, "Pass it to tracer.record()"),
    ],
)
@pytest.mark.parametrize("writes", ["use_cache", "output_dlls_in_build_directory"])
def test_a_refused_build_leaves_nothing(settings, words, writes):
    assert words in refusal(pipeline.compile, product(2, 2, 2), **{writes: True}, **settings)
    assert {path.name for path in Path().glob("build_files/**/*")} <= {".tracer-files"}


def test_the_cuda_compiler_gets_its_settings(compiler, monkeypatch):
    folder = Path(compiler('echo "$@" > arguments; echo out of order >&2; exit 3', "nvcc")).parent
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    settings = {"backend": "cuda", "cuda_arch": "sm_89", "cuda_compiler_args": "-lineinfo -G"}
    assert "status 3. Check cuda_compiler and its arguments. It said:\n  out of order" in refusal(
        pipeline.compile, layer(), **settings
    )
    assert {"-arch=sm_89", "-lineinfo", "-G"} <= set(Path("arguments").read_text().split())
    assert "NVRTC cannot compile" in refusal(
        pipeline.compile, layer(), backend="cuda", cuda_compiler="nvrtc", cuda_compiler_args="--absent"
    )


def test_cuda_code_is_generated_and_compiled_without_its_device():
    need("nvcc")
    routine = pipeline.compile(layer(), backend="cuda", device=99, output_debug_files_in_build_directory=True)
    assert "__global__" in routine.code() and ".entry" in Path("build_files/main/code.ptx").read_text()
    assert refusal(routine, X).startswith("no device was found at cuda:99.")


@pytest.mark.parametrize("backend", ON_A_CPU)
def test_a_reduction_over_an_axis_that_turns_out_empty(backend):
    routine = pipeline.compile(graph(lambda x: op.prod(x, 1), x=(3, tirx.Var("n", "int64"))), backend=backend)
    for x in (normal(3, 0), normal(3, 5)):
        np.testing.assert_allclose(routine(x), x.prod(1), rtol=1e-5)


@pytest.mark.parametrize("backend", ON_A_CPU)
def test_a_triangular_reduction_whose_first_row_is_empty(backend):
    function = prim_func("""
        def earlier(A: T.Buffer((5,), "float32"), B: T.Buffer((5,), "float32")):
            for i in range(5):
                for k in range(i):
                    with T.sblock("B"):
                        vi, vk = T.axis.spatial(5, i), T.axis.reduce(5, k)
                        with T.init():
                            B[vi] = T.float32(1)
                        B[vi] = B[vi] * A[vk]
    """)
    result = np.full(5, np.nan, "float32")
    pipeline.compile(function, backend=backend, verify_each_pass=True)(np.arange(2, 7, dtype="float32"), result)
    assert result.tolist() == [1, 2, 6, 24, 120]
