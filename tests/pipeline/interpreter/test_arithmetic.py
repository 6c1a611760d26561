import math

import ml_dtypes
import numpy as np
import pytest
from programs import prim_func

from tracer.pipeline.interpreter import Fault, Unsupported

NAN = float("nan")
A, B = [7, -7, 7, -7], [2, 2, -2, -2]


@pytest.fixture
def compute(evaluate):
    """An expression of `a` and `b`, over arrays. It is evaluated in lanes and in order, which have to agree."""

    def compute(expression, dtype, a, b, result_type=None):
        result_type, size = result_type or dtype, len(a)
        function = prim_func(f"""
            def main(A: T.Buffer(({size},), "{dtype}"), B: T.Buffer(({size},), "{dtype}"),
                     C: T.Buffer((2, {size}), "{result_type}")):
                for i in range({size}):
                    C[0, i] = {expression.format(a="A[i]", b="B[i]")}
                for i in range({size}):
                    C[1, i] = {expression.format(a="A[i]", b="B[i]")}
                    while C[1, i] < C[0, i]:
                        break
        """)
        *_, result = evaluate(function, np.array(a, dtype), np.array(b, dtype), np.zeros((2, size), result_type))
        assert result[0].tobytes() == result[1].tobytes()
        return result[0]

    return compute


@pytest.mark.parametrize(
    ("expression", "dtype", "a", "b", "expected"),
    [
        ("T.truncdiv({a}, {b})", "int32", A, B, [3, -3, -3, 3]),
        ("T.truncmod({a}, {b})", "int64", A, B, [1, -1, 1, -1]),
        ("{a} // {b}", "int16", A, B, [3, -4, -4, 3]),
        ("{a} % {b}", "int8", A, B, [1, 1, -1, -1]),
        ("T.truncdiv({a}, {b})", "int64", [2**62 + 1, -(2**63)], [1, 2], [2**62 + 1, -(2**62)]),
        ("{a} + {b}", "uint8", [200, 1], [100, 2], [44, 3]),
        ("{a} * {b}", "int16", [2**14, 3], [4, 3], [0, 9]),
        ("{a} - {b}", "uint64", [0, 5], [1, 2], [2**64 - 1, 3]),
        ("{a} >> {b}", "int32", [-8, 8], [1, 2], [-4, 2]),
        ("{a} << {b}", "uint8", [129, 1], [1, 7], [2, 128]),
        ("~{a} & {b} ^ 1", "int32", [5, 0], [7, 6], [3, 7]),
        ("T.popcount({a})", "uint32", [255, 2**32 - 1], [0, 0], [8, 32]),
        ("T.clz({a})", "int32", [1, 0, -1, 2**20], [0] * 4, [31, 32, 0, 11]),
        ("T.q_multiply_shift({a}, {b}, 31, -1)", "int32", [10, -7], [2**30, 2**30], [3, -2]),
        ("T.if_then_else({b} != 0, {a} // {b}, -1)", "int32", [6, 6], [0, 3], [-1, 2]),
        ("T.max({a}, {b})", "float32", [NAN, 1, 2], [1, NAN, 1], [1, NAN, 2]),
        ("T.min({a}, {b})", "float16", [NAN, 1, 2], [1, NAN, 1], [1, NAN, 1]),
        ("{a} / {b}", "float32", [1, 0], [0, 0], [math.inf, NAN]),
        ("({a} + {b}) * {b}", "float16", [2048, 60000], [1, 2], [2048, math.inf]),
        ("{a} + {b} + {b}", "bfloat16", [256, 1], [1, 1], [256, 3]),
        ("T.round({a})", "float32", [0.5, 1.5, -2.5], [0] * 3, [0, 2, -2]),
        ("T.pow({a}, {b})", "float64", [2, -2], [10, 3], [1024, -8]),
        ("T.fmod({a}, {b})", "float32", A, B, [1, -1, 1, -1]),
    ],
)
def test_operators(compute, expression, dtype, a, b, expected):
    np.testing.assert_array_equal(compute(expression, dtype, a, b).astype(object).tolist(), expected)


@pytest.mark.parametrize(
    ("expression", "dtype", "a", "result_type", "expected"),
    [
        ("T.int32({a})", "float32", [-1.9, 1.9], "int32", [-1, 1]),
        ("T.int8({a})", "int32", [200, -129], "int8", [-56, 127]),
        ("T.int32(T.Cast('bool', {a}))", "float32", [0.25, 0, NAN], "int32", [1, 0, 1]),
        ("T.int32(T.isnan({a}))", "float16", [0.25, NAN], "int32", [0, 1]),
        ("T.reinterpret('uint32', {a})", "float32", [1, -0.0], "uint32", [0x3F800000, 0x80000000]),
        ("T.bfloat16({a})", "float32", [257, 259], "bfloat16", [256, 260]),
    ],
)
def test_conversions(compute, expression, dtype, a, result_type, expected):
    assert compute(expression, dtype, a, a, result_type).tolist() == expected


@pytest.mark.parametrize("name", ["erf", "exp", "log", "log2", "log1p", "sqrt", "tanh", "asin", "ceil", "cos"])
def test_maths_is_rounded_once(compute, name):
    values = [0.125, 0.5, 0.875]
    for dtype in ("float32", "float16"):
        expected = np.array([getattr(math, name)(value) for value in values], dtype)
        np.testing.assert_array_equal(compute(f"T.{name}({{a}})", dtype, values, values), expected)


@pytest.mark.parametrize(
    ("expression", "dtype", "a", "b", "event"),
    [
        ("{a} * {b}", "int32", [3, 2**30], [3, 4], "computes 1073741824 * 4, which overflows int32"),
        ("{a} - {b}", "int64", [-(2**63)], [1], "computes -9223372036854775808 - 1, which overflows int64"),
        ("T.truncdiv({a}, {b})", "int32", [-(2**31)], [-1], "computes -2147483648 / -1, which overflows int32"),
        ("{a} << {b}", "int32", [1, 1], [31, 32], "shifts 1 by 32 bits, and int32 has 32"),
        ("T.Cast('float32', T.Cast('int8', {a}))", "float32", [127.5, 128], [0, 0], "casts 128.0 to int8"),
        ("T.Cast('int32', {b} != 0 and T.truncdiv({a}, {b}) > 1)", "int32", [1], [0], "divides by B[0], which is 0"),
    ],
)
def test_what_tvm_leaves_undefined_is_a_fault(compute, expression, dtype, a, b, event):
    with pytest.raises(Fault) as raised:
        compute(expression, dtype, a, b)
    assert raised.value.event.startswith(event)


def test_an_overflow_that_a_condition_throws_away_is_no_fault(compute):
    assert compute("{a} < 100 and {a} * {a} > {b}", "int32", [5, 2**20], [0, 7], "bool").tolist() == [True, False]


def test_vectors(evaluate):
    function = prim_func("""
        def main(A: T.Buffer((16,), "int32"), B: T.Buffer((4,), "int32x4"), C: T.Buffer((4,), "int32")):
            for i in range(4):
                column: T.let[T.int32x4] = A[T.Ramp(i, 4, 4)] + T.Broadcast(i, 4)
                B[i] = T.Shuffle([column, T.Ramp(100, 1, 4)], [3, 2, 5, 0])
                C[i] = T.Shuffle([B[i]], [1])
    """)
    _, b, c = evaluate(function, np.arange(16, dtype="int32"), np.zeros((4, 4), "int32"), np.zeros(4, "int32"))
    assert b.tolist() == [[12 + 2 * i, 8 + 2 * i, 101, 2 * i] for i in range(4)]
    assert c.tolist() == b[:, 1].tolist()


def test_bfloat16_before_and_after_its_legalisation(lowerings, evaluate):
    function = prim_func("""
        def main(A: T.Buffer((4, 8), "bfloat16"), B: T.Buffer((4, 8), "bfloat16")):
            for i in range(4):
                for j in T.vectorized(8):
                    B[i, j] = A[i, j] * A[i, j]
    """)
    a = np.linspace(-3, 3, 32).reshape(4, 8).astype(ml_dtypes.bfloat16)
    for name, module in lowerings(function):
        assert evaluate(module, a, np.zeros_like(a))[1].tobytes() == (a * a).tobytes(), name


def test_an_external_function_is_named(compute):
    with pytest.raises(Unsupported, match="the external function my_exp in main"):
        compute("T.call_extern('float32', 'my_exp', {a})", "float32", [1], [1])
