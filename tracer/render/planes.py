"""A tensor as a picture: one plane of it, in no more cells than a screen shows, and a histogram of it all."""

import math
from typing import Any, NamedTuple

import numpy as np

from tracer.compare.numbers import subtracted, unequal
from tracer.errors import TracerError
from tracer.store.format.arrays import Array

_MOST_CELLS = (128, 384)  # Down and across.
_BINS = 48


class Plane(NamedTuple):
    """The plane through the element `at` along two `axes`, of which -1 stands for none."""

    axes: tuple[int, int]
    at: tuple[int, ...]
    window: tuple[int, int, int, int]  # The first row, the row after the last, and the same of the columns.

    @classmethod
    def of(cls, shape: tuple[int, ...], axes: list[int], at: list[int], window: list[int]) -> "Plane":
        """What is not given is chosen: the last two axes that are longer than 1, the first element, all cells."""
        axes = axes or [-1, -1, *(axis for axis, size in enumerate(shape) if size > 1)][-2:]
        at = at or [0] * len(shape)
        if len(axes) != 2 or axes[0] == axes[1] != -1 or not all(-1 <= axis < len(shape) for axis in axes):
            raise TracerError(f"a tensor of shape {list(shape)} has no plane along the axes {axes}. Choose two.")
        if len(at) != len(shape) or not all(0 <= each < size for each, size in zip(at, shape, strict=True)):
            raise TracerError(f"a tensor of shape {list(shape)} has no element {at}. Choose another.")
        height, width = (1 if axis < 0 else shape[axis] for axis in axes)
        top, bottom, left, right = window if len(window) == 4 else (0, height, 0, width)
        if not (0 <= top < bottom <= height and 0 <= left < right <= width):
            raise TracerError(f"the cells {window} are not within {height} rows and {width} columns. Zoom out.")
        return cls((axes[0], axes[1]), tuple(at), (top, bottom, left, right))

    def taken_from(self, values: Array) -> Array:
        plane = values[(*(slice(None) if axis in self.axes else each for axis, each in enumerate(self.at)), ...)]
        down, across = self.axes
        plane = plane.T if down > across >= 0 else plane
        plane = plane.reshape(1 if down < 0 else values.shape[down], -1)
        top, bottom, left, right = self.window
        return plane[top:bottom, left:right]


def real(values: Array) -> Array:
    return (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)


def difference(a: Array, b: Array) -> Array:
    """`b - a`; but 0 where both hold the same NaN or inf."""
    with np.errstate(all="ignore"):
        return np.where(unequal(a, b), real(subtracted(b, a)), 0.0)


def extremes(plane: Array) -> tuple[Array, Array, tuple[int, int]]:
    """The row and the column of the element that stands for each block of cells, and the size of a block.

    That is a NaN, else the value farthest from 0.
    """
    down, across = (math.ceil(size / most) for size, most in zip(plane.shape, _MOST_CELLS, strict=True))
    padded = np.pad(plane, [(0, -plane.shape[0] % down), (0, -plane.shape[1] % across)])
    tiles = padded.reshape(-1, down, padded.shape[1] // across, across).swapaxes(1, 2)
    farthest = np.abs(tiles.reshape(*tiles.shape[:2], -1)).argmax(axis=2)  # For argmax, NaN is the greatest of all.
    rows, columns = np.indices(farthest.shape)
    return rows * down + farthest // across, columns * across + farthest % across, (down, across)


def steps_among(marked: Array, plane: Plane) -> dict[str, Any]:
    """Where the plane's element stands among the `marked` ones, and the next of those. The last leads to the first."""
    shape, places = marked.shape or (1,), np.flatnonzero(marked)
    indices, here = np.unravel_index(places, shape), np.ravel_multi_index(plane.at or (0,), shape)
    planes, own = np.zeros(len(places), int), 0
    for axis in (axis for axis in range(marked.ndim) if axis not in plane.axes):
        planes, own = planes * shape[axis] + indices[axis], own * shape[axis] + plane.at[axis]
    distinct, firsts = np.unique(planes, return_index=True)
    before, after = (int(places.searchsorted(here, side)) for side in ("left", "right"))

    def index(position: int) -> list[int]:
        return [int(each[position % len(places)]) for each in indices[: marked.ndim]]

    return {
        "count": len(places),
        "position": after if after > before else None,
        "previous": index(before - 1),
        "next": index(after),
        "planes": len(distinct),
        "next_plane": index(firsts[distinct.searchsorted(own, "right") % len(distinct)]),
    }


def histogram(values: Array) -> dict[str, Any]:
    """Of the finite elements, in equal bins from `low` to `high`."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    # Halved, since the range of two float64s need not be one.
    places = (finite / 2 - low / 2) / (high / 2 - low / 2 or 1) * _BINS
    counts = np.bincount(np.minimum(places.astype(int), _BINS - 1), minlength=_BINS if high > low else 1)
    nan = int(np.isnan(values).sum())
    return {"low": low, "high": high, "counts": counts.tolist(), "nan": nan, "inf": values.size - finite.size - nan}
