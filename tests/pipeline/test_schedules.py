import re

import numpy as np
import pytest
import tvm
from harness import refusal
from programs import graph, matmul_function, normal, prim_func, product
from tvm import relax, te, tirx

from tracer import pipeline

HASWELL = {"kind": "llvm", "mcpu": "haswell"}


def loops(source, **settings):
    """The kind and extent of each loop around the products' sum."""
    schedule = tvm.s_tir.Schedule(pipeline.lower(source, stop_after="schedule", target=HASWELL, **settings))
    name = "C_update" if "C_update" in schedule.mod.script() else "C"
    found = map(schedule.get, schedule.get_loops(schedule.get_sblock(name)))
    return " ".join(f"{'spvu'[loop.kind]}{loop.extent.value}" for loop in found)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "p16 s4 s32 s128 u4 u2 v8"),
        ({"matmul_tile": False}, "p32768 s512"),
        ({"matmul_fixed_tile_sizes": "2,32,64"}, "p8 s8 s64 s64 u2 u4 v8"),
        ({"matmul_fixed_tile_sizes": [8]}, "p16 s4 s16 s128 u8 u2 v8"),
        ({"matmul_vec_size_bits": 128}, "p32 s4 s32 s128 u4 u2 v4"),
        ({"matmul_vec_size_bits": 0}, "p64 s4 s32 s128 u4 u4"),
        ({"matmul_unroll_factor": 4}, "p16 s4 s32 s32 u4 u4 u2 v8"),
        ({"matmul_invert_loops": True}, "p32 s4 s16 s128 u4 u2 v8"),
    ],
)
def test_the_matmul_settings(settings, expected):
    assert loops(product(128, 256, 512), **settings) == expected


@pytest.mark.parametrize("seed", range(10))
def test_any_tiling_of_any_size_is_exact(seed):
    random = np.random.default_rng(seed)
    rows, columns, depth = (int(random.choice([1, 2, 7, 31, 64, 131, 150])) for _ in range(3))
    settings = {
        "matmul_fixed_tile_sizes": random.integers(1, 18, random.integers(4)).tolist(),
        "matmul_unroll_factor": int(random.integers(1, 4)),
        "matmul_invert_loops": bool(random.integers(2)),
        "big_models": bool(random.integers(2)),
    }
    a, b = (random.integers(-4, 5, shape).astype("float32") for shape in [(rows, depth), (depth, columns)])
    np.testing.assert_array_equal(pipeline.compile(product(rows, columns, depth), **settings)(a, b), a @ b)


def test_symbolic_sizes_are_tiled_too():
    routine = pipeline.compile(product(*(te.var(name) for name in "mnk")))
    assert "T.vectorized" in routine.stages["schedule"].script()
    for rows, columns, depth in [(1, 1, 1), (9, 35, 4), (64, 64, 0)]:
        a, b = normal(rows, depth), normal(depth, columns)
        np.testing.assert_allclose(routine(a, b), a @ b, atol=1e-5)


def test_an_authors_schedule_and_a_scatter_are_left_alone():
    schedule = tvm.s_tir.Schedule(matmul_function(64))
    schedule.split(schedule.get_loops(schedule.get_sblock("C"))[0], [None, 4])
    scatter = prim_func("""
        def main(at: T.Buffer((65536,), "int32"), counts: T.Buffer((4,), "int32")):
            for i in range(65536):
                with T.sblock("count"):
                    v = T.axis.spatial(65536, i)
                    counts[at[v]] = counts[at[v]] + 1
    """)
    for source in (schedule.mod, scatter):
        stages = pipeline.compile(source).stages
        assert stages["schedule"].script() == stages["parsing"].script()


A = te.placeholder((8, 8), name="A")
K = te.reduce_axis((0, 8), "k")
EXP = te.compute((8,), lambda i: tirx.exp(A[0, i]), name="middle")
PRODUCERS = {
    "exp": EXP,
    "constant": te.compute((8,), lambda i: tirx.const(2, "float32"), name="middle"),
    "copy": te.compute((8,), lambda i: A[0, 7 - i], name="middle"),
    "index": te.compute((8,), lambda i: (i * 2).astype("float32"), name="middle"),
    "sum": te.compute((8,), lambda i: te.sum(A[i, K], K), name="middle"),
}
VALUES = {
    "exp": lambda a: np.exp(a[0]),
    "constant": lambda a: np.full(8, 2),
    "copy": lambda a: a[0, ::-1],
    "index": lambda a: np.arange(8) * 2,
    "sum": lambda a: a.sum(1),
}


@pytest.mark.parametrize(
    ("producer", "reads", "settings", "is_inlined"),
    [
        ("exp", 1, {}, True),
        ("exp", 1, {"virtualize_max_visits": 0}, False),
        ("exp", 3, {}, False),
        ("exp", 3, {"virtualize_max_visits": 3}, True),
        ("exp", 8, {"virtualize_max_visits": 5}, True),
        ("exp", 8, {"virtualize_max_visits": 5, "virtualize_max_tracing_dim": 6}, False),
        ("constant", 8, {}, True),
        ("constant", 8, {"inline_scalar_constexprs": False}, False),
        ("copy", 8, {}, True),
        ("index", 8, {}, True),
        ("copy", 8, {"inline_simple_computations": False}, False),
        ("sum", 1, {}, False),
        ("sum", 1, {"inline_complex_computations": True}, True),
        ("sum", 3, {"inline_complex_computations": True}, False),
    ],
)
def test_inlining(producer, reads, settings, is_inlined):
    result = te.compute((reads, 8), lambda i, j: PRODUCERS[producer][j] + A[i, j], name="result")
    routine = pipeline.compile(result, **settings)
    names = [each.info.name for each in routine.passes["lowered"]]
    until_compacted = routine.passes["lowered"][: names.index("s_tir.CompactBufferAllocation") + 1]
    compacted = tvm.transform.Sequential(until_compacted)(routine.stages["schedule"])
    assert is_inlined != ("middle = T.sblock_alloc_buffer((8,))" in compacted.script())
    a = normal(8, 8)
    np.testing.assert_allclose(routine(a), VALUES[producer](a) + a[:reads], atol=1e-5)


@pytest.mark.parametrize(
    ("size", "threshold", "on_the_stack"),
    [(4096, 16384, True), (4097, 16384, False), (4097, 0, True), (4097, -1, True), (8, 16, False)],
)
def test_stack_threshold(size, threshold, on_the_stack):
    reverse = prim_func(f"""
        def main(A: T.Buffer(({size},), "float32"), B: T.Buffer(({size},), "float32")):
            own = T.alloc_buffer(({size},), "float32")
            for i in range({size}):
                own[i] = A[i]
            for i in range({size}):
                B[i] = own[{size - 1} - i]
    """)
    routine = pipeline.compile(reverse, stack_threshold_in_bytes=threshold)
    assert ("TVMBackendAllocWorkspace" not in routine.stages["codegen"].script()) == on_the_stack
    np.testing.assert_array_equal(routine(normal(size)), normal(size)[::-1])


def test_big_models():
    small = graph(lambda x: relax.op.exp(x), x=(40, 40))
    for source in (small, product()):
        texts = [pipeline.compile(source, big_models=big).stages["lowered"].script() for big in (False, True)]
        assert [set(re.findall(r"\b_?i\w* \* (T.int64)?", text)) for text in texts] == [{""}, {"T.int64"}]


def test_a_ragged_loop_whose_indices_stay_wide():
    table, rows = normal(9, 21), np.array([8, 0, 3])
    lookup = graph(lambda table, rows: relax.op.take(table, rows, axis=0), table=(9, 21), rows=((3,), "int64"))
    np.testing.assert_array_equal(pipeline.compile(lookup)(table, rows), table[rows])


def test_a_tensor_past_32_bits():
    huge = te.placeholder((50_000, 50_000), "int8", "A")
    corner = te.compute((2, 2), lambda i, j: huge[49_998 + i, 49_998 + j], name="B")
    assert "A of main has 2,500,000,000 elements" in (message := refusal(pipeline.compile, corner))
    assert "big_models" in message
    array = np.memmap("sparse", "int8", "w+", shape=(50_000, 50_000))
    array[-2:, -2:] = [[1, 2], [3, 4]]
    tensor = tvm.runtime.from_dlpack(np.asarray(array))
    np.testing.assert_array_equal(pipeline.compile(corner, big_models=True)(tensor), [[1, 2], [3, 4]])
    anything = te.placeholder((te.var("n"), te.var("m")), "int8", "A")
    assert "big_models" in refusal(pipeline.compile(te.compute((1,), lambda i: anything[i, i])), tensor)
