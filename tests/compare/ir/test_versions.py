"""Reading the IR of two versions of TVM. The lines are as those versions print them."""

import random

import pytest

from tracer.compare.ir.sampling import compute_alike
from tracer.compare.ir.spelling import in_common_spelling
from tracer.compare.sequences import Aligner

SPELLINGS = [
    ('y = R.matmul(x, w, out_dtype="void")', "y = R.matmul(x, w, out_dtype=None)"),
    ("y = R.clip(x, R.prim_value(0), R.prim_value(T.float64(1.5)))", "y = R.clip(x, 0, T.float64(1.5))"),
    ("y = R.call_tir(f, (x,), out_sinfo=R.Tensor((2,)))", "y = R.call_tir(f, (x,), out_ty=R.Tensor((2,)))"),
    ("B[i] = T.bitwise_or(T.shift_left(i + 1, 1), T.bitwise_not(j))", "B[i] = i + 1 << 1 | ~j"),
    ("if T.bitwise_and(i, 3) == 0:", "if i & 3 == 0:"),
    ("C[0:8] = B[k * 64 + 8:k * 64 + 8 + 8]", "C[0:8] = B[T.Ramp(k * 64 + 8, 1, 8)]"),
    ("C[0:8] = B[k * 64 + 8:k * 64 + 16]", "C[0:8] = B[T.Ramp(k * 64 + 8, 1, 8)]"),
    (
        'def f(var_a: T.handle):\n    n = T.int64()\n    a = T.match_buffer(var_a, (n, T.int64(4)), "int32")',
        'n = TypeVar("n")\ndef f(a: T.Buffer((n, T.int64(4)), "int32")):',
    ),
    ('def f(x: R.Tensor(("n", 3), dtype="int8")):\n    n = T.int64()', 'def f(x: R.Tensor((n, 3), dtype="int8")):'),
    (
        'def f(a: T.Buffer((4,), "int32")):\n    b = a[0:T.int64(4)]',
        'def f(a: T.Buffer((4,), "int32")):\n    b = T.decl_buffer((4,), "int32", data=a.data)',
    ),
]
MEANINGS = [
    ('y = R.matmul(x, w, out_dtype="void")', 'y = R.matmul(x, w, out_dtype="float32")'),
    ("B[i] = T.shift_left(T.bitwise_and(i, 1), 2)", "B[i] = i & 1 << 2"),
    ("C[0:8] = B[0:8]", "C[0:8] = B[T.Ramp(0, 2, 8)]"),
    ("n = T.int64(3)", "n = T.int64(4)"),
    ('def f(a: T.Buffer((4,), "float32")):', 'def f(a: T.Buffer((4,), "int32")):'),
    ('assert n == 3, ("ValueError", ["no"])', 'assert n == 4, ("ValueError", ["no"])'),
]


def respelled(text):
    return in_common_spelling(text.split("\n"))


@pytest.mark.parametrize(("old", "new"), SPELLINGS)
def test_two_spellings_read_alike(old, new):
    assert respelled(old) == respelled(new) != []


@pytest.mark.parametrize(("old", "new"), MEANINGS)
def test_two_meanings_stay_apart(old, new):
    assert respelled(old) != respelled(new)


def alike(old, new, loop="for i, j in T.grid(6, 5):"):
    return compute_alike(Aligner().stretches([loop, f"    {old}"], [loop, f"    {new}"]))


def test_sampling_agrees_with_trying_every_iteration():
    chance = random.Random(0)

    def index():
        a, b, c = (chance.randint(1, 7) for _ in range(3))
        return chance.choice([f"(i * {a} + j) // {b}", f"(i + {a}) % {b} // {c}", f"T.min(i, {a})", "i", f"j // {a}"])

    def values(text):
        return [eval(text.replace("T.", ""), {"i": i, "j": j}) for i in range(6) for j in range(5)]

    pairs = [(index(), index()) for _ in range(300)]
    truths = [values(a) == values(b) for a, b in pairs]
    assert [alike(f"B[i, j] = A[{a}]", f"B[i, j] = A[{b}]") for a, b in pairs] == truths
    assert 20 < sum(truths) < 200


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("B[i] = A[i]", "B[i] = C[i]"),
        ("B[i] = T.exp(A[i])", "B[i] = T.exp2(A[i])"),
        ('B[i] = T.Cast("float16", A[i])', "B[i] = A[i]"),
        ("for k in range(3):", "for k in range(4):"),
        ("B[i] = __import__('os').abort()", "B[i] = 0"),
        ("B[i] = [0] * 10 ** 12", "B[i] = [0] * 10**12 "),
    ],
)
def test_what_sampling_cannot_tell_is_not_alike(old, new):
    assert not alike(old, new)
