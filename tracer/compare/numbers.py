"""Arithmetic on arrays: how far apart the elements of two are, and mixing keys into hashes."""

import math
from typing import Any, NamedTuple

import numpy as np

from tracer.compare.rules import Tolerance
from tracer.store.format import arrays
from tracer.store.format.arrays import Array

_BLOCK = 1 << 18  # So that memory does not grow with the arrays.


class Errors(NamedTuple):
    """`first` and `differing` are of the elements beyond the tolerance. The errors are of all finite ones."""

    first: int | None = None
    differing: int = 0
    unequal: int = 0
    nonfinite: int = 0
    absolute: float | None = None
    relative: float | None = None
    ulp: int | None = None
    worst: int | None = None  # The first with a NaN or an inf; else the one with the greatest error.


def unequal(a: Array, b: Array) -> Array:
    """Where two arrays differ. NaN equals NaN, and the two zeros differ."""
    if a.dtype == b.dtype and a.itemsize <= 8:
        return arrays.differing(a, b)
    with np.errstate(all="ignore"):  # Neither type need hold all the values of the other.
        return np.asarray(arrays.differing(a.real, b.real) | (abs(subtracted(a, b)) > 0))


def subtracted(a: Array, b: Array) -> Array:
    """`a - b` as floats, in which even the largest whole numbers stay apart."""
    (high_a, low_a), (high_b, low_b) = _split(a), _split(b)
    return np.asarray((high_a - high_b) + (low_a - low_b))


def beyond(a: Array, b: Array, tolerance: Tolerance) -> Array:
    """Where two arrays differ by more than the tolerance."""
    differs = unequal(a, b)
    if tolerance and differs.any():
        with np.errstate(all="ignore"):
            distance, size = _distance(a, b)
            differs &= ~(np.isfinite(distance) & (distance <= tolerance.absolute + tolerance.relative * size))
    return differs


def errors_between(a: Array, b: Array, tolerance: Tolerance) -> Errors:
    """Of two flat arrays of one size."""
    found = [_errors(a[at : at + _BLOCK], b[at : at + _BLOCK], tolerance, at) for at in range(0, a.size, _BLOCK)]
    first, *counts, absolute, relative, ulp, _ = (
        [value for value in column if value is not None] for column in zip(Errors(), *found, strict=True)
    )
    differing, unequal_count, nonfinite = map(sum, counts)
    greatest = max(absolute, default=None), max(relative, default=None), max(ulp, default=None)
    worst = max(found, key=lambda each: math.inf if each.nonfinite else each.absolute or 0, default=Errors()).worst
    return Errors(min(first, default=None), differing, unequal_count, nonfinite, *greatest, worst)


def _errors(a: Array, b: Array, tolerance: Tolerance, start: int) -> Errors:
    places = np.flatnonzero(unequal(a, b))
    a, b = a[places], b[places]
    outside = places[beyond(a, b, tolerance)] if tolerance else places
    with np.errstate(all="ignore"):
        distance, size = _distance(a, b)
        finite = np.isfinite(size)
        counts = int(outside[0]) + start if len(outside) else None, len(outside), len(places), int((~finite).sum())
        worst = int(places[np.where(finite, distance, np.inf).argmax()]) + start if len(places) else None
        if not finite.any():
            return Errors(*counts, worst=worst)
        relative = np.nan_to_num(distance[finite] / size[finite])
        return Errors(*counts, float(distance[finite].max()), float(relative.max()), _ulps(a[finite], b[finite]), worst)


def _distance(a: Array, b: Array) -> tuple[Array, Array]:
    """`|a - b|`, and the greater of `|a|` and `|b|`."""
    return np.abs(subtracted(a, b)), np.maximum(np.abs(_wide(a)), np.abs(_wide(b)))


def _split(values: Array) -> tuple[Array, Array | float]:
    """Two floats whose sum is exact. One float64 cannot tell whole numbers past 2**53 from their neighbours."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return _wide(values), 0.0
    low = values & 0xFFFFFFFF
    return _wide(values - low), _wide(low)


def _wide(values: Array) -> Array:
    return values.astype(np.promote_types(values.dtype, np.float64) if values.dtype.kind in "fc" else np.float64)


def _ulps(a: Array, b: Array) -> int | None:
    """The greatest count of steps from one value to the other, in the narrower of the two types."""
    if not (arrays.is_float(a.dtype) and arrays.is_float(b.dtype)) or min(a.itemsize, b.itemsize) > 8:
        return None
    narrower = min(a.dtype, b.dtype, key=lambda dtype: (dtype.itemsize, dtype.name))
    x, y = _ordinals(a, narrower), _ordinals(b, narrower)
    return int((np.maximum(x, y).astype(np.uint64) - np.minimum(x, y).astype(np.uint64)).max())


def _ordinals(values: Array, dtype: np.dtype[Any]) -> Array:
    """Floats as their places on the line of all floats of a type."""
    rounded = values.astype(np.float64).astype(dtype)
    magnitudes = np.abs(rounded).view(f"u{dtype.itemsize}").astype(np.int64)
    return np.asarray(np.where(np.signbit(rounded), -magnitudes, magnitudes))
