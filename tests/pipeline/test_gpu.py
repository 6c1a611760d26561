"""What only a machine with an NVIDIA GPU can show."""

import numpy as np
import pytest
import tvm
from harness import texts
from programs import WEIGHTS, X, graph, layer, normal, prim_func, product, scale_function
from tvm import relax

import tracer
from tracer import pipeline

pytestmark = pytest.mark.skipif(not tvm.cuda().exist, reason="there is no GPU")
LOGGING = {"backend": "cuda", "log_level": 2, "debug_log_from_routines": True}


@pytest.mark.parametrize("settings", [{}, {"cuda_compiler": "nvrtc"}, {"big_models": True}, {"use_cache": True}])
def test_a_product(settings):
    a, b = normal(70, 33), normal(33, 129)
    for _ in range(2):
        result = pipeline.compile(product(70, 129, 33), backend="cuda", **settings)(a, b)
        np.testing.assert_allclose(result, a @ b, atol=1e-4)


def test_a_cached_graphs_weights_reach_the_device():
    weights = normal(4, 257).round()
    for _ in range(2):
        result = pipeline.compile(layer(weights), backend="cuda", use_cache=True)(X)
        np.testing.assert_array_equal(result, np.maximum(X @ weights, 0))


def test_transfers_are_recorded_and_an_unchanged_input_stays():
    with tracer.record(backend="cuda", log_level=2) as run:
        routine = pipeline.compile(layer())
        results = [routine(X), routine(X)]
    np.testing.assert_array_equal(results, [np.maximum(X @ WEIGHTS, 0)] * 2)
    assert texts(run, "transfer") == ["x from the host to cuda:0", *["output from cuda:0 to the host"] * 2]
    np.testing.assert_array_equal(run.tensors()[-1].values, results[0])


def test_every_store_is_logged_on_the_device():
    a, b = normal(300, 4), normal(4)
    with tracer.record(**LOGGING) as run:
        pipeline.compile(scale_function(rows=300))(a, b)
    stores = run.stores(buffer="C")
    assert len(stores) == 1200 and texts(run, "note") == []
    np.testing.assert_array_equal(stores.new, (a * b)[tuple(stores.index.T)])


def test_an_overflow_is_counted():
    with tracer.record(**LOGGING, cuda_printf_fifo_size="4KiB") as run:
        pipeline.compile(scale_function(rows=300))(normal(300, 4), normal(4))
    assert 0 < len(run.stores()) < 1200 and f"{1200 - len(run.stores()):,}" in texts(run, "note")[0]


def test_a_gpu_and_a_cpu_log_alike_when_asked(record):
    def call():
        pipeline.compile(product(5, 20, 3))(normal(5, 3), normal(3, 20))

    settings = LOGGING | {"prefer_backend_uniformity": True}
    gpu, cpu = (record(call, **settings | {"backend": backend}).stores() for backend in ("cuda", "llvm"))
    assert len(gpu) == 400 and [(each.index, each.new) for each in gpu] == [(each.index, each.new) for each in cpu]


def test_a_diff_of_a_cpu_and_a_gpu(record):
    module = graph(lambda x: relax.op.nn.softmax(relax.op.matmul(x, relax.const(normal(64, 64)))), x=(8, 64))
    runs = [
        record(lambda: pipeline.compile(module)(normal(8, 64)), backend=each, log_level=2) for each in ("llvm", "cuda")
    ]
    assert tracer.diff(*runs, only="values", diff_atol=1e-4).value is None
    assert tracer.diff(*runs, only="values").value is not None


def test_syncdebug_raises_at_the_kernel(project):
    project.write(
        "program.py",
        """
        import numpy as np
        from tvm import relax
        from tracer import pipeline

        builder = relax.BlockBuilder()
        at = relax.Var("at", TensorType((1,), "int64"))
        with builder.function("main", [at]):
            taken = builder.emit(relax.op.take(relax.const(np.ones(4, "float32")), at, mode="fast"))
            builder.emit_func_output(relax.op.exp(taken))
        pipeline.compile(builder.get(), backend="cuda")(np.array([2**40]))
        """,
    )
    assert project.python("-m", "tracer", "run", "--syncdebug", "program.py").returncode
    assert [each.text for each in project.last().entries() if each.kind == "call"] == ["main", "take"]


def test_a_scripts_own_cuda_build_is_recorded(record):
    function = prim_func("""
        def twice(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
            for i in T.thread_binding(64, "threadIdx.x"):
                B[i] = A[i] * 2
    """)
    a, b = (tvm.runtime.tensor(normal(64), tvm.cuda()) for _ in range(2))
    run = record(lambda: tvm.compile(function, "cuda")(a, b), log_level=2, debug_log_from_routines=True)
    assert "__global__" in run.code() and sorted(run.stores().new) == sorted(a.numpy() * 2)
    np.testing.assert_array_equal(b.numpy(), a.numpy() * 2)
