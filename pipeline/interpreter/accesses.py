"""Loads and stores, with their checks."""

from functools import cached_property
from typing import Any

import numpy as np

from tracer.pipeline.interpreter import batches
from tracer.pipeline.interpreter.faults import Fault, FaultKind, Unsupported
from tracer.pipeline.interpreter.frames import Frame
from tracer.pipeline.interpreter.memory import Buffer
from tracer.store.format.arrays import Array
from tracer.text.words import element

_ALL_WRITTEN = -1  # An element's flags, read as one signed integer.


class MemoryAccess:
    """The elements that one subscript names, in all lanes. It is reused for as long as they stay the same."""

    has_loaded_index = False

    def __init__(self, frame: Frame, site: object, buffer: Buffer, mask: Array | None, *indices: Any) -> None:
        self.buffer, self.mask, self.indices = buffer, mask, indices
        self.present = mask  # The lanes that touch memory; None for all.
        self._is_written = buffer.flags is None
        self._was_stored = False
        self._outside: Any = None
        address = buffer.first
        for axis, index in enumerate(indices):
            extent, stride = buffer.shape[axis], buffer.strides[axis] * buffer.lanes
            if type(index) is np.ndarray:
                offset, outside = frame.remember((site, axis), _offset, index, extent, stride)
            else:
                offset, outside = (int(index) * stride, None) if 0 <= index < extent else (0, np.True_)
            address = address + offset
            if outside is not None:
                self._exclude(outside)
        if buffer.lanes > 1:
            address = address + np.arange(buffer.lanes)
        if not buffer.fits:
            outside = np.asarray((address < 0) | (address >= buffer.capacity))
            self._exclude(outside)
            address = np.where(outside, 0, address)
        self.address: Any = np.asarray(address + buffer.origin if buffer.memory.depth else address)

    def _exclude(self, outside: Any) -> None:
        self._outside = outside if self._outside is None else self._outside | outside

    def leave_out(self, outside: Array) -> None:
        """To go on, though these lanes are out of bounds."""
        self.present = ~outside if self.mask is None else self.mask & ~outside

    def _check_bounds(self, frame: Frame, verb: str) -> None:
        if (outside := frame.active(self._outside)).any():
            buffer = self.buffer
            limit = f"its shape {buffer.shape}" + ("" if buffer.fits else f" or its {buffer.memory.size} bytes")
            raise self.fault(frame, "out_of_bounds", outside, verb, f"outside {limit}")
        self._outside = None

    def fault(self, frame: Frame, kind: FaultKind, where: Any, verb: str, reason: str) -> Fault:
        where, *indices = np.broadcast_arrays(where, *self.indices)
        index = tuple(int(each.reshape(-1)[where.argmax()]) for each in indices)
        name = self.buffer.name
        return Fault(kind, frame.function, f"{verb} {element(name, index)}, {reason}", name, index)

    def load(self, frame: Frame) -> Any:
        buffer = self.buffer
        if self._outside is not None:
            self._check_bounds(frame, "reads")
        batches.note(frame, self, stores=False)
        if not self._is_written and buffer.flags is not None:
            if (unwritten := frame.needed(buffer.flags[self.address] != _ALL_WRITTEN)).any():
                return self._load_unwritten(frame, unwritten)
            self._is_written = frame.selected is None
        return buffer.numbers[self.address]

    def _load_unwritten(self, frame: Frame, unwritten: Any) -> Any:
        buffer = self.buffer
        if buffer.memory.is_private_copy:
            frame.batches[buffer.memory.depth - 1].narrow()
        if frame.arbitrary:
            return np.where(unwritten, frame.arbitrary(buffer.dtype), buffer.numbers[self.address])[()]
        frame.pending_fault = self.fault(frame, "uninitialised", unwritten, "reads", "which was never written")
        # In a batch, an earlier lane may be about to write it. Going on finds the loop that carries the value.
        if not frame.batches:
            raise frame.pending_fault
        return buffer.numbers[self.address]

    def store(self, frame: Frame, value: Any) -> None:
        buffer = self.buffer
        if not self._was_stored:
            self._check_first_store(frame)
        batches.note(frame, self, stores=True)
        targets = self._targets
        if frame.batches and not buffer.memory.depth and self not in frame.overwritten:
            frame.overwritten[self] = buffer.numbers[targets], None if buffer.flags is None else buffer.flags[targets]
        if self.present is not None:
            value = np.broadcast_to(value, self._selection.shape)[self._selection]
        buffer.numbers[targets] = value
        if not self._is_written and buffer.flags is not None:
            buffer.flags[targets] = _ALL_WRITTEN
        self._is_written = self._was_stored = True

    def _check_first_store(self, frame: Frame) -> None:
        if self._outside is not None:
            self._check_bounds(frame, "writes")
        if not self.buffer.numbers.flags.writeable:
            raise Unsupported(f"a store to {self.buffer.name}, which is read-only,")
        if frame.batches:
            batches.require_varying(frame, self)

    def restore(self, numbers: Any, flags: Any) -> None:
        self.buffer.numbers[self._targets] = numbers
        if self.buffer.flags is not None:
            self.buffer.flags[self._targets] = flags

    @cached_property
    def _selection(self) -> Array:
        assert self.present is not None
        return np.broadcast_to(self.present, np.broadcast_shapes(self.present.shape, self.address.shape))

    @cached_property
    def _targets(self) -> Any:
        if self.present is None:
            return self.address
        return np.broadcast_to(self.address, self._selection.shape)[self._selection]


def _offset(index: Array, extent: int, stride: int) -> tuple[Array, Array | None]:
    """The offsets along one axis, and the lanes that are out of bounds. Inactive lanes may be, so those get 0."""
    index = index.astype(np.int64, copy=False)
    if index.view(np.uint64).max() < extent:
        return index * stride, None
    outside = (index < 0) | (index >= extent)
    return np.where(outside, 0, index) * stride, outside
