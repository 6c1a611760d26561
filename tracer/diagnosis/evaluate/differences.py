"""The first element in which two results differ by more than is allowed."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tracer.diagnosis.evaluate.rounding import limits
from tracer.diagnosis.evaluate.values import distance
from tracer.store.format.arrays import Array, is_float

_MARGIN = 2  # Times the widest spread of the samples, which are several times noisier than real arithmetic.
_LAST_PLACES = 4
_GROSS_SHARE = 0.25
_UNDERFLOW = 4  # Times the least normal number. A float16 silu gives 0 for values up to nearly 3 times that.


class Difference(NamedTuple):
    """The first wrong element, unless the results differ in shape or type. `tolerances` are for each output."""

    output: int
    tolerances: list[Array]
    element: tuple[int, ...] | None = None
    expected: Any = None
    actual: Any = None
    wrong: int = 0
    size: int = 0
    excess: float = np.inf


def in_shapes(expected: list[Array], actual: list[Array]) -> Difference:
    pairs = zip(expected, actual, strict=False)
    at = next((at for at, (a, b) in enumerate(pairs) if a.shape != b.shape), min(len(expected), len(actual)))
    return Difference(at, [np.zeros(each.shape) for each in expected])


def in_types(expected: list[Array], actual: list[Array]) -> Difference | None:
    """Plain numbers do not count, since the virtual machine widens them."""
    for at, (a, b) in enumerate(zip(expected, actual, strict=True)):
        if a.ndim and a.dtype != b.dtype:
            return Difference(at, [tolerance(x, y, np.zeros(x.shape)) for x, y in zip(expected, actual, strict=True)])
    return None


def beyond_spreads(expected: list[Array], actual: list[Array], spreads: list[Array]) -> Difference | None:
    """`spreads` tell how far rounding was seen to move each element."""
    return beyond(expected, actual, list(map(tolerance, expected, actual, spreads)))


def gross(expected: list[Array], actual: list[Array]) -> Difference | None:
    """An error that is a large share both of its element and of the tensor's typical one."""
    return beyond(expected, actual, list(map(_gross_error, expected, actual)))


def tolerance(expected: Array, actual: Array, spread: Array) -> Array:
    if not (types := _float_types(expected, actual)):
        return spread
    epsilon, least = max(map(limits, types))
    size = _sizes(expected)
    # A few samples may all leave one element nearly where it was, so none counts as steadier than the typical one.
    nonzero = spread[np.isfinite(spread) & ((size > 0) | (spread > 0))]
    typical = np.median(nonzero) if nonzero.size else 0.0
    allowed = _MARGIN * np.maximum(spread, typical) + _LAST_PLACES * (epsilon * size + least)
    tiny = _UNDERFLOW * max(float(ml_dtypes.finfo(each).smallest_normal) for each in types)
    has_underflowed = (actual == 0) & (size < tiny)
    return np.asarray(np.where(has_underflowed, np.maximum(allowed, size), allowed))


def _gross_error(expected: Array, actual: Array) -> Array:
    if not (types := _float_types(expected, actual)) or not expected.size:
        return np.full(expected.shape, np.inf)
    size, (epsilon, _) = _sizes(expected), max(map(limits, types))
    with np.errstate(all="ignore"):
        typical = np.sqrt(np.mean(np.square(size)))
    return np.asarray(np.maximum(_GROSS_SHARE * np.maximum(size, typical), _LAST_PLACES * epsilon))


def beyond(expected: list[Array], actual: list[Array], tolerances: list[Array]) -> Difference | None:
    for output, (a, b, allowed) in enumerate(zip(expected, actual, tolerances, strict=True)):
        apart = distance(a, b)
        if (wrong := apart > allowed).any():
            index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            with np.errstate(all="ignore"):
                excess = float((apart[wrong] / allowed[wrong]).max())
            return Difference(output, tolerances, index, a[index], b[index], int(wrong.sum()), a.size, excess)
    return None


def _float_types(*arrays: Array) -> list[np.dtype[Any]]:
    return [each.dtype for each in arrays if is_float(each.dtype)]


def _sizes(values: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0.0))
