"""Bytes, the record of which of them were written, and the typed views that programs take of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.store.format.arrays import Array
from tracer.text.words import element

WRITTEN = 0xFF


@dataclass(eq=False)
class TrackedArray:
    """A C-contiguous array. `written` has a flag for each of its bytes, or is None if all were written."""

    array: Array
    written: Array | None = None

    @classmethod
    def unwritten(cls, array: Array) -> Self:
        return cls(array, np.zeros(array.nbytes, np.uint8))

    @property
    def bytes(self) -> Array:
        return self.array.reshape(-1).view(np.uint8)

    def view(self, shape: Sequence[int], dtype: np.dtype[Any], offset: int, function: str, name: str) -> "TrackedArray":
        """A tensor on the same bytes and flags, from byte `offset` on."""
        end = offset + math.prod(shape) * dtype.itemsize
        if min(offset, *shape, 0) < 0 or end > self.array.nbytes:
            event = f"places {name} on bytes {offset} to {end} of storage that has {self.array.nbytes}"
            raise Fault("out_of_bounds", function, event, name)
        array = self.bytes[offset:end].view(dtype).reshape(shape)
        return TrackedArray(array, None if self.written is None else self.written[offset:end])

    def read(self, function: str, name: str, verb: str = "reads") -> Array:
        """The array, if all of it was written."""
        if self.written is not None and not self.written.all():
            index = tuple(map(int, np.unravel_index(self.written.argmin() // self.array.itemsize, self.array.shape)))
            event = f"{verb} {element(name, index)}, which was never written"
            raise Fault("uninitialised", function, event, name, index)
        return self.array

    def filled(self, value: Any) -> Array:
        """A copy, with this value in each element that was not wholly written."""
        array = self.array.copy()
        if self.written is not None:
            array[~self.written.reshape(*array.shape, array.itemsize).all(-1)] = value
        return array

    def write(self, values: Array) -> None:
        self.array[...] = values
        if self.written is not None:
            self.written[:] = WRITTEN


@dataclass(eq=False)
class Memory:
    """An argument or an allocation of `size` bytes. Memories that overlap have the same `group`.

    One that is allocated inside `depth` batches holds a copy for each lane, which starts at byte `origin`.
    """

    data: Array
    written: Array | None
    size: int
    group: int
    depth: int = 0
    origin: Any = 0
    is_scratch: bool = False  # An allocation that is small enough to copy for each lane.
    is_private_copy: bool = False  # Such copies.
    scope: str = "global"

    @cached_property
    def start(self) -> int:
        return int(self.data.ctypes.data)

    def as_tensor(self) -> TrackedArray:
        return TrackedArray(self.data[: self.size], self.written)


class Pointer(NamedTuple):
    memory: Memory
    offset: Any = 0

    def moved_to(self, memory: Memory) -> "Pointer":
        return Pointer(memory, self.offset)


class Buffer:
    """Elements of `lanes` numbers each. `strides` and `offset` count elements; addresses count numbers."""

    def __init__(
        self,
        name: str,
        dtype: np.dtype[Any],
        lanes: int,
        pointer: Pointer,
        shape: Sequence[int],
        strides: Sequence[int] = (),
        offset: Any = 0,
    ) -> None:
        self.name, self.dtype, self.lanes, self.pointer, self.offset = name, dtype, lanes, pointer, offset
        self.shape = tuple(shape)
        self.strides = tuple(strides) or compact_strides(shape)
        self.memory = memory = pointer.memory
        size = dtype.itemsize
        if np.any((memory.start + pointer.offset) % size):
            raise Unsupported(f"the misaligned buffer {name}")
        whole = memory.data.size // size * size
        self.numbers = memory.data[:whole].view(dtype)
        self.flags = None if memory.written is None else memory.written[:whole].view(f"i{size}")
        self.origin = memory.origin // size
        self.first = pointer.offset // size + offset * lanes
        self.capacity = memory.size // size
        span = (sum((extent - 1) * stride for extent, stride in zip(shape, self.strides, strict=True)) + 1) * lanes
        is_inside = np.all((self.first >= 0) & (self.first + span <= self.capacity))
        # If so, an index within the shape is within the memory too.
        self.fits = min(self.strides, default=0) >= 0 and is_inside

    def moved_to(self, memory: Memory) -> "Buffer":
        pointer = self.pointer.moved_to(memory)
        return Buffer(self.name, self.dtype, self.lanes, pointer, self.shape, self.strides, self.offset)

    def to_end_of_memory(self) -> "Buffer":
        """Of a flat buffer."""
        shape = [(self.capacity - int(self.first)) // self.lanes]
        return Buffer(self.name, self.dtype, self.lanes, self.pointer, shape, (), self.offset)

    def offset_of(self, indices: Sequence[Any]) -> Any:
        """How many elements past the pointer the indices lie, unchecked."""
        return self.offset + sum(np.int64(at) * stride for at, stride in zip(indices, self.strides, strict=True))


def compact_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def group_overlapping(memories: Sequence[Memory]) -> None:
    group = end = 0
    for memory in sorted(memories, key=lambda memory: memory.start):
        group = memory.group = group if memory.start < end else memory.group
        end = max(end, memory.start + memory.size)


def map_nested(function: Callable[[Any], Any], kind: Any, value: Any) -> Any:
    """Apply a function to each value of this kind, through any tuples and lists, which all become tuples."""
    if isinstance(value, tuple | list):
        return tuple(map_nested(function, kind, each) for each in value)
    return function(value) if isinstance(value, kind) else value


def tracked_copies(value: Any) -> Any:
    return map_nested(lambda array: TrackedArray(np.array(array, order="C")), np.ndarray, value)
