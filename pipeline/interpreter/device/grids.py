"""The blocks and threads of a launch, and the order in which its blocks are run."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tracer.pipeline.interpreter.hazards import WARP, Thread
from tracer.store.format.arrays import Array

BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
_DRAWN_AT_FIRST = 2


@dataclasses.dataclass(frozen=True)
class Grid:
    """The extents have x first. Blocks and threads are numbered as in CUDA, with x changing fastest."""

    blocks: tuple[int, ...]
    threads: tuple[int, ...]

    @classmethod
    def of(cls, extents: Mapping[str, int]) -> "Grid":
        return cls(*(tuple(extents.get(axis, 1) for axis in axes) for axes in (BLOCK_AXES, THREAD_AXES)))

    @property
    def block_count(self) -> int:
        return math.prod(self.blocks)

    @property
    def thread_count(self) -> int:
        return math.prod(self.threads)

    def extent(self, axis: str) -> int:
        return (*self.blocks, *self.threads)[(*BLOCK_AXES, *THREAD_AXES).index(axis)]

    def in_order(self, at_once: int) -> Iterator[Array]:
        for start in range(0, self.block_count, at_once):
            yield np.arange(start, min(start + at_once, self.block_count))

    def edges_first(self, at_once: int, seed: int) -> tuple[int, Iterator[Array]]:
        """How many blocks must be run, and the blocks: the corners, the neighbours of the first, and then at random.

        Ragged sizes go wrong in the last block of an axis, and blocks that overlap do so with their neighbours.
        """
        corners = itertools.product(*({0, extent - 1} for extent in self.blocks))
        steps = [np.eye(3, dtype=int)[axis] for axis in range(3) if self.blocks[axis] > 1]
        edges = np.unique([np.ravel_multi_index(tuple(each), self.blocks, order="F") for each in (*corners, *steps)])
        drawn = np.random.default_rng(seed).choice(self.block_count, min(self.block_count, 1 << 20), replace=False)
        order = np.concatenate([edges, drawn[~np.isin(drawn, edges)]])
        needed = min(edges.size + _DRAWN_AT_FIRST, order.size)

        def chunks() -> Iterator[Array]:
            start, size = 0, min(needed, at_once)
            while start < order.size:
                yield np.sort(order[start : start + size])
                start, size = start + size, min(size * 2, at_once)

        return needed, chunks()


class Lanes:
    """The threads of some blocks. A value has an axis for the blocks, one for the threads, and one for vectors."""

    def __init__(self, grid: Grid, blocks: Array) -> None:
        self.grid, self.blocks, self.per_block = grid, blocks, grid.thread_count
        self.shape = (len(blocks), self.per_block, 1)
        self.in_block = np.arange(self.per_block).reshape(1, -1, 1)
        self.in_warp = self.in_block % WARP
        self.numbers = blocks.reshape(-1, 1, 1) * self.per_block + self.in_block
        self._indices: dict[tuple[str, np.dtype[Any]], Any] = {}

    def index(self, axis: str, dtype: np.dtype[Any]) -> Any:
        """The value of `threadIdx.x` or the like."""
        if (axis, dtype) not in self._indices:
            if axis in BLOCK_AXES:
                value = np.unravel_index(self.blocks, self.grid.blocks, "F")[BLOCK_AXES.index(axis)].reshape(-1, 1, 1)
            else:
                numbers = self.in_block.reshape(-1)
                value = np.unravel_index(numbers, self.grid.threads, "F")[THREAD_AXES.index(axis)].reshape(1, -1, 1)
            is_uniform = value.min() == value.max()
            self._indices[axis, dtype] = dtype.type(value.flat[0]) if is_uniform else value.astype(dtype)
        return self._indices[axis, dtype]

    @functools.cached_property
    def block_of(self) -> Array:
        return np.arange(self.shape[0]).reshape(-1, 1, 1)

    @functools.cached_property
    def warp_of(self) -> Array:
        return np.asarray(self.block_of * -(-self.per_block // WARP) + self.in_block // WARP)

    def name(self, number: int) -> Thread:
        block, thread = divmod(number, self.per_block)
        parts = np.unravel_index(block, self.grid.blocks, "F"), np.unravel_index(thread, self.grid.threads, "F")
        return Thread(*(tuple(map(int, each)) for each in parts))

    def name_first(self, where: Any) -> Thread:
        """Of the first lane in which this holds."""
        return self.name(int(self.numbers.flat[self.whole(where).any(-1).argmax()]))

    def whole(self, value: Any) -> Array:
        return np.broadcast_to(value, (*self.shape[:2], np.shape(value)[-1] if np.ndim(value) else 1))

    def from_threads(self, value: Any, sources: Array) -> Array:
        """Each thread takes the value of another thread of its block."""
        return np.take_along_axis(self.whole(value), self.whole(sources), 1)
