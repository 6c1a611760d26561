"""The last lines of a reproducer, which compare its result with the right one."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm

from tracer.adapter.tensors import argument_array
from tracer.diagnosis.evaluate.values import distance
from tracer.diagnosis.findings import Case
from tracer.diagnosis.reproduce.literals import MOST_LISTED, ArrayWriter
from tracer.store.format.arrays import Array, is_float

_SHOWN_OF_A_ROW = 8


class Output(NamedTuple):
    """What a draft of the script has computed, and the expression that gives it there."""

    expression: str
    values: Array


def outputs_in(value: Any, expression: str) -> list[Output]:
    """In the order of the interpreter's results. A shape is one array."""
    if isinstance(value, tvm.runtime.Tensor):
        return [Output(f"{expression}.numpy()", value.numpy())]
    if type(value).__module__ == "torch" and (array := argument_array(value)) is not None:
        values = _plain(array)
        return [Output(f"{expression}.cpu(){'' if values is array else '.float()'}.numpy()", np.array(values))]
    if value is None or isinstance(value, str):
        return []
    if hasattr(value, "__len__") and not (len(value) and all(isinstance(each, int) for each in value)):
        return [output for at, each in enumerate(value) for output in outputs_in(each, f"{expression}[{at}]")]
    return [Output(f"np.array({expression})", np.array(value))]


def is_wrong(case: Case, outputs: Sequence[Output], margin: float = 1.0) -> bool:
    """Whether some element is off by more than `margin` times its tolerance."""
    return len(outputs) != len(case.expected) or any(
        each.values.shape != right.shape or (distance(right, each.values) > margin * tolerance).any()
        for each, right, tolerance in zip(outputs, case.expected, case.tolerances, strict=True)
    )


def short_check(case: Case, outputs: Sequence[Output], arrays: ArrayWriter) -> str:
    """Of the first wrong output: all of it if it is small, or else the elements around the worst."""
    for (expression, actual), right, tolerance in zip(outputs, case.expected, case.tolerances, strict=False):
        if actual.shape != right.shape:
            return f"np.testing.assert_equal({expression}.shape, {right.shape})"
        apart, tolerance = distance(right, actual), np.broadcast_to(tolerance, right.shape)
        for index, subscript in _parts(apart, tolerance) if (apart > tolerance).any() else ():
            limit = float(np.max(tolerance[index]))
            limit = next((each for each in [_rounded_up(limit), limit] if (apart[index] > each).any()), np.inf)
            if np.isfinite(limit):
                expected = f"expected = {arrays.expression(_plain(np.asarray(right[index])), 'expected')}\n"
                found = expression + subscript + ("" if _plain(actual) is actual else '.astype("float32")')
                if not is_float(right.dtype):
                    return f"{expected}np.testing.assert_array_equal({found}, expected)"
                return f"{expected}np.testing.assert_allclose({found}, expected, rtol=0, atol={limit!r})"
    return f"np.testing.assert_equal(len(result), {len(case.expected)})"


def whole_check(case: Case, outputs: Sequence[Output], arrays: ArrayWriter) -> str:
    """Of every element, for a fault that does not always show in the same ones."""
    lines = []
    for (expression, _), right, tolerance in zip(outputs, case.expected, case.tolerances, strict=False):
        lines.append(f"expected = {arrays.expression(_plain(right), 'expected')}")
        if is_float(right.dtype) or np.any(tolerance):
            lines.append(f"tolerance = {arrays.expression(np.asarray(tolerance), 'tolerance')}")
            is_right = f'np.isclose({expression}.astype("float64"), expected, rtol=0, atol=tolerance, equal_nan=True)'
            lines.append(f'assert {is_right}.all(), "{expression} is wrong"')
        else:
            lines.append(f"np.testing.assert_array_equal({expression}, expected)")
    return "\n".join(lines)


def _parts(apart: Array, tolerance: Array) -> Iterator[tuple[Any, str]]:
    """Ever smaller ones that have the worst element, each with its subscript as text."""
    if apart.size <= MOST_LISTED:
        yield ..., ""
    if apart.ndim:
        *row, column = map(int, np.unravel_index(np.where(apart > tolerance, apart, -1).argmax(), apart.shape))
        start = column - column % _SHOWN_OF_A_ROW
        end, prefix = min(start + _SHOWN_OF_A_ROW, apart.shape[-1]), "".join(f"{each}, " for each in row)
        yield (*row, slice(start, end)), f"[{prefix}{start}:{end}]"
        yield (*row, column), f"[{prefix}{column}]"


def _rounded_up(number: float) -> float:
    """To one digit."""
    digit, _, exponent = f"{number:e}".partition("e")
    return float(f"{int(digit[0]) + 1}e{exponent}") if number and exponent else number


def _plain(array: Array) -> Array:
    """NumPy's comparisons do not know bfloat16 and its like."""
    return (
        array.astype(np.float32) if is_float(array.dtype) and not issubclass(array.dtype.type, np.floating) else array
    )
