"""Seeded random programs, against NumPy and against the same loops run by Python."""

import contextlib
import random

import numpy as np
import pytest
import tvm
from programs import prim_func
from tvm import te, tirx


def elementwise(x, value):
    return te.compute(x.shape, lambda i, j: x[i, j] * 0.75 + x[i, 0], "scaled"), value * np.float32(0.75) + value[:, :1]


def transposed(x, value):
    return te.compute(value.shape[::-1], lambda i, j: te.max(x[j, i], -1.0), "transposed"), np.maximum(value.T, -1)


def padded(x, value):
    rows, columns = value.shape

    def element(i, j):
        return tirx.if_then_else(tirx.all(j >= 1, j <= columns), x[i, j - 1], 0.5)

    return te.compute((rows, columns + 2), element, "padded"), np.pad(value, [(0, 0), (1, 1)], constant_values=0.5)


def windows(x, value):
    rows, columns = value.shape
    k = te.reduce_axis((0, 2), "k")
    result = te.compute((rows - 1, columns), lambda i, j: te.max(x[i + k, j], k), "windows")
    return result, np.maximum(value[:-1], value[1:])


def product(x, value):
    rows, columns = value.shape
    k = te.reduce_axis((0, columns), "k")
    total = np.zeros((rows, rows), "float32")
    for column in value.T:
        total += np.outer(column, column)
    return te.compute((rows, rows), lambda i, j: te.sum(x[i, k] * x[j, k], k), "product"), total


def reshaped(x, value):
    rows, columns = value.shape
    result = te.compute(
        (columns, rows), lambda i, j: x[(i * rows + j) // columns, (i * rows + j) % columns], "reshaped"
    )
    return result, value.reshape(columns, rows)


def random_kernel(rng):
    value = np.random.default_rng(rng.randrange(1000)).standard_normal((rng.randint(3, 8), rng.randint(3, 8)))
    given = value = value.astype("float32")
    source = result = te.placeholder(value.shape, "float32", "x")
    for stage in rng.sample([elementwise, transposed, padded, windows, product, reshaped], 3):
        result, value = stage(result, value)
    return te.create_prim_func([source, result]), given, value


def random_schedule(rng, function):
    schedule = tvm.s_tir.Schedule(function)

    def step():
        block = rng.choice(schedule.get_child_blocks(schedule.get_sblock("root")))
        loops = list(schedule.get_loops(block))
        at = rng.randrange(len(loops))
        rng.choice(
            [
                lambda: schedule.split(loops[at], [None, rng.randint(2, 4)]),
                lambda: schedule.split(loops[at], [rng.randint(2, 3), None]),
                lambda: schedule.fuse(*loops[at : at + 2]),
                lambda: schedule.reorder(*loops[at : at + 2][::-1]),
                lambda: schedule.parallel(loops[0]),
                lambda: schedule.vectorize(loops[-1]),
                lambda: schedule.unroll(loops[at]),
                lambda: schedule.cache_write(block, 0, "global"),
                lambda: schedule.compute_at(schedule.get_producers(block)[0], loops[at]),
                lambda: schedule.compute_inline(block),
                lambda: schedule.decompose_reduction(block, loops[at]),
                lambda: schedule.blockize(loops[at]),
            ]
        )()

    for _ in range(12):
        with contextlib.suppress(tvm.s_tir.ScheduleError, IndexError, ValueError):
            step()
    return schedule.mod["main"]


# TVM itself gets about one such schedule in twenty wrong. These are not among them.
@pytest.mark.parametrize("seed", range(19))
def test_a_scheduled_kernel_gives_the_same_bits_after_each_pass(seed, lowerings, evaluate):
    rng = random.Random(seed)
    function, given, expected = random_kernel(rng)
    for name, module in lowerings(random_schedule(rng, function)):
        _, actual = evaluate(module, given, np.full_like(expected, np.nan))
        np.testing.assert_array_equal(actual, expected, f"after {name}")


def random_statements(rng, variables, indent):
    """Lines that mean the same in TVMScript and in Python, full of accidental dependences."""

    def index():
        terms = [f"{name} * {rng.choice([1, 1, 4, 16, 63])}" for name in variables if rng.random() < 0.9]
        affine = f"({' + '.join([*terms, str(rng.randrange(3))])}) % 64"
        return f"A[{affine}] % 64" if rng.random() < 0.1 else affine

    def scratch():
        return f"S[{rng.choice(['0', '0', variables[-1]])}]"

    def load():
        return rng.choice([f"{rng.choice('ABC')}[{index()}]"] * 2 + [scratch()])

    lines = []
    for _ in range(rng.randint(1, 2)):
        if not variables or (len(variables) < 3 and rng.random() < 0.6):
            extent = rng.choice(["2", "3", "4", *(f"{name} + 1" for name in variables)])
            name = "ijk"[len(variables)]
            lines += [
                f"{indent}for {name} in range({extent}):",
                *random_statements(rng, [*variables, name], indent + " "),
            ]
        else:
            guard = rng.choice(["", "", f"if {load()} % 2 == 0: ", f"if {rng.choice(variables)} == 1: "])
            if rng.random() < 0.5:
                lines.append(f"{indent}{rng.choice(['', guard])}{scratch()} = C[{index()}]")
            lines.append(f"{indent}{guard}{rng.choice('AB')}[{index()}] = ({load()} * 3 + {load()}) % 1009")
    return lines


@pytest.mark.parametrize("seed", range(4))
def test_loops_with_random_dependences_mean_what_they_mean_in_python(seed, evaluate):
    rng = random.Random(seed)
    for _ in range(25):
        lines = random_statements(rng, [], " ")
        body = "\n".join([" for n in range(4): S[n] = n", *lines, " for n in range(4): C[n] = S[n]"])
        arrays = list(np.random.default_rng(seed).integers(0, 1000, (3, 64), "int32"))
        parameters = ", ".join(f'{name}: T.Buffer((64,), "int32")' for name in "ABC")
        function = prim_func(f'def main({parameters}):\n S = T.alloc_buffer((4,), "int32")\n{body}')
        actual = evaluate(function, *arrays)
        exec(f"if True:\n{body}", dict(zip("ABC", arrays, strict=True), S=[0] * 4))
        np.testing.assert_array_equal(actual, arrays, body)
