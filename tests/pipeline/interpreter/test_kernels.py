import pickle
import tracemalloc

import numpy as np
import pytest
import tvm
from programs import matmul_function, prim_func

from tracer import TracerError
from tracer.pipeline.interpreter import Fault, Interpreter


def integers(*shape):
    return np.arange(np.prod(shape), dtype="int32").reshape(shape)


def kernel(body, shape=(8,)):
    lines = "".join(f"\n    {line}" for line in body.split("\n"))
    return prim_func(f'def main(A: T.Buffer({shape}, "int32"), B: T.Buffer({shape}, "int32")):{lines}')


def interpreter(function):
    return Interpreter(tvm.IRModule({"main": function}))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for i in range(1, 8): B[i] = B[i - 1] + A[i]", [0, 1, 3, 6, 10, 15, 21, 28]),
        ("for i in range(8): B[i] = A[i]\nfor i in range(7): B[i + 1] = B[i]", [0] * 8),
        ("for i in range(8): B[i] = A[i]\nfor i in range(8): B[i] = B[7 - i]", [7, 6, 5, 4, 4, 5, 6, 7]),
        ("for i in range(8): B[A[i] % 3] = B[A[i] % 3] * 10 + i", [36, 147, 25, 0, 0, 0, 0, 0]),
        ("for i in range(1, 8, 3): B[i] = 1", [0, 1, 0, 0, 1, 0, 0, 1]),
        ("for i in range(8):\n for j in range(i, 8): B[i] = B[i] + 1", [8, 7, 6, 5, 4, 3, 2, 1]),
        ("for i in range(8): B[i] = T.Select(i > 1, A[i - 2], -1)", [-1, -1, 0, 1, 2, 3, 4, 5]),
        ("for i in range(8): B[i] = T.if_then_else(i > 1, A[i - 2], -1)", [-1, -1, 0, 1, 2, 3, 4, 5]),
        (
            "for i in range(8):\n if i < 7 and A[T.min(i + 1, 7)] > 4: B[i] = 1\n else: B[i] = 2",
            [2, 2, 2, 2, 1, 1, 1, 2],
        ),
        ("for i in range(8):\n while B[i] * B[i] < A[i]: B[i] = B[i] + 1", [0, 1, 2, 2, 2, 3, 3, 3]),
        ("for i in range(8):\n if i == 1: continue\n if i == 4: break\n B[i] = 1", [1, 0, 1, 1, 0, 0, 0, 0]),
        (
            'for i in range(8):\n S = T.alloc_buffer((i + 1,), "int32")\n S[i] = A[i] + 1\n B[i] = S[i] * S[i]',
            [1, 4, 9, 16, 25, 36, 49, 64],
        ),
        (
            'S = T.alloc_buffer((1,), "int32")\nfor i in range(8):\n S[0] = A[i] + 1\n B[i] = S[0] * S[0]',
            [1, 4, 9, 16, 25, 36, 49, 64],
        ),
        (
            'V = T.decl_buffer((7,), "int32", data=B.data, elem_offset=1)\nfor i in range(7): V[i] = B[i] + 1',
            [0, 1, 2, 3, 4, 5, 6, 7],
        ),
        (
            'V = T.decl_buffer((32,), "uint8", data=B.data)\nfor i in range(7): V[i * 4 + 4] = T.uint8(B[i] + 2)',
            [0, 2, 4, 6, 8, 10, 12, 14],
        ),
    ],
)
def test_loops_mean_what_they_mean_in_order(evaluate, body, expected):
    assert evaluate(kernel(body), integers(8), np.zeros(8, "int32"))[1].tolist() == expected


def test_arguments_may_overlap():
    both = np.zeros(9, "int32")
    interpreter(kernel("for i in range(8): B[i] = A[i] + 1")).call("main", both[:8], both[1:])
    assert both.tolist() == list(range(9))


@pytest.mark.parametrize(
    ("body", "kind", "buffer", "index"),
    [
        ("for i, j in T.grid(4, 5): B[i, 0] = A[i, j]", "out_of_bounds", "A", (0, 4)),
        ("for i, j in T.grid(4, 4): B[j, i - j] = 0", "out_of_bounds", "B", (1, -1)),
        ("for i in range(4):\n B[i + 1, 0] = 0\n B[0, i] = A[0, 2 * i]", "out_of_bounds", "A", (0, 4)),
        ("for i in range(4): B[i, T.Ramp(0, 1, 4)] = A[0, T.Ramp(i, 1, 4)]", "out_of_bounds", "A", (0, 4)),
        ('V = T.decl_buffer((32,), "int32", data=B.data)\nfor i in range(32): V[i] = 0', "out_of_bounds", "V", (16,)),
        (
            'S = T.alloc_buffer((4,), "int32")\nfor i in range(2): S[i] = 0\nfor i in range(4): B[0, i] = S[i]',
            "uninitialised",
            "S",
            (2,),
        ),
        (
            'for i in range(4):\n S = T.alloc_buffer((2,), "int32")\n if i < 3: S[1] = 0\n B[0, i] = S[1]',
            "uninitialised",
            "S",
            (1,),
        ),
        ("for i in range(4):\n if i < 3 and A[0, i + 1] > 1: B[0, i] = 1", "out_of_bounds", "A", (0, 4)),
        ("for i in range(4): B[0, i] = 6 // A[i, 0]", "division_by_zero", "A", (0, 0)),
        ("for i in range(4): B[0, i] = 6 % (i - 2)", "division_by_zero", None, None),
        ('for i in range(4):\n assert A[i, 0] < 8, "too large"', "assertion", None, None),
    ],
)
def test_the_first_fault_in_loop_order_is_reported(evaluate, body, kind, buffer, index):
    with pytest.raises(Fault) as raised:
        evaluate(kernel(body, (4, 4)), integers(4, 4), integers(4, 4))
    for fault in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (fault.kind, fault.function, fault.buffer, fault.index) == (kind, "main", buffer, index)


def test_a_fault_says_what_to_do_and_leaves_the_stores_before_it():
    result = np.zeros(8, "int32")
    with pytest.raises(Fault, match=r"^main reads A\[8\], outside its shape \(8,\); check the index"):
        interpreter(kernel("for i in range(8): B[i] = B[i] + A[i + 3]")).call("main", integers(8), result)
    assert result.tolist() == [3, 4, 5, 6, 7, 0, 0, 0]


FIND = """
    def main(a: T.handle, wanted: T.int32) -> T.int32:
        n = T.int32()
        A = T.match_buffer(a, (n, n), "int32")
        for i, j in T.grid(n, n):
            if A[i, j] == wanted:
                return i
        return -1
"""


def test_symbolic_shapes_scalars_and_return():
    find = interpreter(prim_func(FIND))
    assert [find.call("main", integers(size, size), 7) for size in (2, 3, 4)] == [-1, 2, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((integers(2, 2),), r"takes 2 arguments \(A, wanted\), not 1"),
        ((integers(2, 3), 0), "needs 2 as axis 1 of A, not 3"),
        ((np.zeros((2, 2)), 0), "needs int32 with 2 axes as A, not float64"),
        ((integers(2, 2).T, 0), "ascontiguousarray"),
        ((integers(2, 2), 0.5), "needs a number of type int32 as wanted, not 0.5"),
        ((3, 0), "needs an array as A, not 3"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(TracerError, match=message):
        interpreter(prim_func(FIND)).call("main", *arguments)


def test_an_unknown_function_is_named():
    with pytest.raises(TracerError, match="Did you mean main"):
        interpreter(prim_func(FIND)).call("mian")


def test_a_kernel_calls_another(evaluate):
    source = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True, private=True)
    def double(row: T.handle("int32"), size: T.int32) -> T.int32:
        Row = T.decl_buffer((size,), "int32", data=row)
        for j in range(size):
            Row[j] = Row[j] * 2
        return Row[0]

    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((3, 4), "int32"), B: T.Buffer((3,), "int32")):
        for i in range(3):
            B[i] = Module.double(T.address_of(A[i, 0]), 4)
"""
    module = tvm.script.from_source(source, {"I": tvm.script.ir, "T": tvm.script.tirx})
    a, b = evaluate(module, integers(3, 4), integers(3))
    assert (a.tolist(), b.tolist()) == ((integers(3, 4) * 2).tolist(), [0, 8, 16])


def test_matched_regions_after_each_pass(lowerings, evaluate):
    function = prim_func("""
        def main(A: T.Buffer((2, 4, 4), "int32"), B: T.Buffer((4, 4), "int32")):
            for i, j in T.grid(2, 2):
                with T.sblock("tile"):
                    pitch = T.int32()
                    Tile = T.match_buffer(A[1, i * 2 : i * 2 + 2, j * 2 : j * 2 + 2], (2, 2), "int32", offset_factor=1)
                    Target = T.match_buffer(
                        B[j * 2 : j * 2 + 2, i * 2 : i * 2 + 2], (2, 2), "int32", strides=[pitch, 1], offset_factor=1
                    )
                    for x, y in T.grid(2, 2):
                        Target[y, x] = Tile[x, y] * pitch
    """)
    for name, module in lowerings(function):
        a, b = evaluate(module, integers(2, 4, 4), integers(4, 4))
        np.testing.assert_array_equal(b, a[1].T * 4, name)


def threaded_matmul(shares_memory):
    schedule = tvm.s_tir.Schedule(matmul_function(4, "int32"))
    block = schedule.get_sblock("C")
    i, j, _ = schedule.get_loops(block)
    schedule.bind(i, "blockIdx.x")
    schedule.bind(j, "threadIdx.x")
    if shares_memory:
        fetch = schedule.cache_read(block, 0, "shared")
        schedule.compute_at(fetch, j)
        schedule.bind(schedule.get_loops(fetch)[-1], "threadIdx.x")
    return schedule.mod["main"]


@pytest.mark.parametrize("shares_memory", [False, True])
def test_threads_are_evaluated_after_each_pass(lowerings, evaluate, shares_memory):
    a = integers(4, 4)
    for name, module in lowerings(threaded_matmul(shares_memory), {"kind": "cuda", "arch": "sm_80"}):
        np.testing.assert_array_equal(evaluate(module, a, a, a)[2], a @ a, name)


def test_a_big_nest_is_quick_and_takes_little_memory():
    a = integers(384, 384) % 7
    result, matmul = np.zeros_like(a), interpreter(matmul_function(384, "int32"))
    tracemalloc.start()
    matmul.call("main", a, a, result)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(result, a @ a)
    assert peak < 16 << 20


def test_a_scratch_buffer_outside_its_loop_does_not_make_the_loop_slow(evaluate):
    body = """S = T.alloc_buffer((2,), "int32")
for i, j in T.grid(1024, 1024):
    S[j % 2] = A[i, j] + 1
    B[i, j] = S[j % 2] * 2
B[0, 0] = S[0]"""
    a = integers(1024, 1024)
    expected = (a + 1) * 2
    expected[0, 0] = a[-1, -2] + 1
    np.testing.assert_array_equal(evaluate(kernel(body, a.shape), a, a)[1], expected)


def test_a_scan_through_unwritten_memory_still_runs_its_rows_side_by_side(evaluate):
    body = """S = T.alloc_buffer((2048, 512), "int32")
for i in range(2048):
    S[i, 0] = A[i, 0]
    for j in range(1, 512): S[i, j] = S[i, j - 1] + A[i, j]
    for j in range(512): B[i, j] = S[i, j]"""
    a = integers(2048, 512) % 5
    np.testing.assert_array_equal(evaluate(kernel(body, a.shape), a, a)[1], a.cumsum(1))
