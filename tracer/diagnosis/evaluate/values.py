"""The arrays in a call's arguments and results, and how far apart two sets of them are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.store.format.arrays import Array, is_float


def flattened(value: Any) -> list[Array]:
    """The arrays of a result. A shape is one array. Strings, closures and opaque objects have none."""
    if isinstance(value, tuple | list) and not (value and all(isinstance(each, int) for each in value)):
        return [array for each in value for array in flattened(each)]
    return [np.asarray(value)] if isinstance(value, np.ndarray | np.generic | int | float | tuple | list) else []


def tensors_in(arguments: Sequence[Any]) -> list[Array]:
    return [each for each in arguments if isinstance(each, np.ndarray)]


def same_shapes(a: list[Array], b: list[Array]) -> bool:
    return [each.shape for each in a] == [each.shape for each in b]


def farthest(a: list[Array], b: list[Array]) -> float:
    """The largest distance between their elements. It is 0 if they are the same."""
    if not same_shapes(a, b):
        return np.inf
    return max((float(distance(x, y).max(initial=0)) for x, y in zip(a, b, strict=True)), default=0.0)


def largest_magnitude(arrays: list[Array]) -> float:
    """Of their finite floats."""
    floats = (np.abs(each.astype(np.float64)) for each in arrays if is_float(each.dtype))
    return max((float(each[np.isfinite(each)].max(initial=0)) for each in floats), default=0.0)


def distance(a: Array, b: Array) -> Array:
    """Infinite between a NaN or an infinity and anything else, and between unequal integers."""
    with np.errstate(all="ignore"):
        if not (is_float(a.dtype) or is_float(b.dtype)):
            return np.where(a == b, 0.0, np.inf)
        x, y = a.astype(np.float64), b.astype(np.float64)
        apart = np.abs(x - y)
        return np.where((x == y) | ((x != x) & (y != y)), 0.0, np.where(apart == apart, apart, np.inf))
