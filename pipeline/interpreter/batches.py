"""Proves, from the addresses that were really used, that the lanes of a batch did not depend on one another.

A batch is an attempt. If two of its lanes met at an element that one of them wrote, the loop that separates them is
changed so that they do not, the stores are undone, and the outermost batch starts again.
"""

import math
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from tracer.pipeline.interpreter.frames import Frame
from tracer.store.format.arrays import Array

if TYPE_CHECKING:
    from tracer.pipeline.interpreter.accesses import MemoryAccess
    from tracer.pipeline.interpreter.loops import Loop

Log = dict["MemoryAccess", bool]
"""The accesses to one group of memories, and whether each stored."""

_MOST_ADDRESSES = 1 << 23
_ACCESS_OVERHEAD = 128


class Retry(Exception):
    """The attempt is void. Whoever raises this has changed a loop, so that the next attempt gets further."""


class Batch:
    def __init__(self, loop: "Loop", width: int) -> None:
        self.loop, self.width = loop, width
        self.logs: dict[int, Log] = {}
        self.unlogged: set[int] = set()  # Groups that were loaded from, in the belief that the loop never stores there.
        self.addresses = 0

    def narrow(self, width: int = 1) -> NoReturn:
        self.loop.widest = max(width, 1)
        raise Retry


def note(frame: Frame, access: "MemoryAccess", stores: bool) -> None:
    """Log an access for the batches whose lanes share its memory."""
    memory = access.buffer.memory
    if len(frame.batches) <= memory.depth:
        return
    outermost = frame.batches[memory.depth]
    if memory.group not in outermost.loop.stored_groups:
        if not stores:
            outermost.unlogged.add(memory.group)
            return
        outermost.loop.stored_groups.add(memory.group)
        if memory.group in outermost.unlogged:
            raise Retry
    batch = frame.batches[-1]
    log = batch.logs.setdefault(memory.group, {})
    if access not in log:
        batch.addresses += access.address.size + _ACCESS_OVERHEAD
        if batch.addresses > _MOST_ADDRESSES:
            frame.batches[0].narrow(frame.batches[0].width // 4)
    log[access] = stores or log.get(access, False)


def require_varying(frame: Frame, store: "MemoryAccess") -> None:
    """Catches the loops that store to one element again and again, as a reduction does, at their first store."""
    mask_shape = () if store.mask is None else store.mask.shape
    shape = np.broadcast_shapes((1,) * len(frame.shape), store.address.shape, mask_shape)
    repeating = [batch.loop for batch in frame.batches if shape[batch.loop.axis] == 1]
    if repeating:
        log = frame.batches[-1].logs.get(store.buffer.memory.group, {})
        # Copies cannot help a sum, and trying them would narrow the loops around it for good.
        is_sum = any(not stores and np.array_equal(each.address, store.address) for each, stores in log.items())
        _separate(repeating, store, may_copy=not is_sum)


def _separate(loops: list["Loop"], access: "MemoryAccess", *, may_copy: bool = True) -> NoReturn:
    """Keep the iterations of loops from meeting in some memory: with copies if that may work, or else by order."""
    memory = access.buffer.memory
    for loop in loops:
        if may_copy and loop.may_copy and memory.is_scratch and memory.group not in loop.private_groups:
            loop.private_groups.add(memory.group)
        else:
            loop.widest = 1
    raise Retry


def uniform(frame: Frame, value: Array) -> int:
    """A size, which has to be the same in all lanes."""
    for batch in frame.batches:
        if np.ndim(value) == len(frame.shape) and value.shape[batch.loop.axis] > 1:
            batch.narrow()
    return int(np.asarray(value).item())


def close(frame: Frame) -> None:
    """End the innermost batch, and hand its accesses on to the one around it."""
    batch = frame.batches[-1]
    for group, log in batch.logs.items():
        # A proof also covers fewer accesses, and the loops further out.
        proven_log, proven_axis = frame.proofs.get(group, ({}, -1))
        if any(log.values()) and not (batch.loop.axis <= proven_axis and log.items() <= proven_log.items()):
            _prove_independent(frame, log)
            frame.proofs[group] = log, batch.loop.axis
    frame.batches.pop()
    if frame.pending_fault and not frame.batches:
        raise frame.pending_fault
    for log in batch.logs.values():
        for access, stores in log.items():
            note(frame, access, stores)


def _prove_independent(frame: Frame, log: Log) -> None:
    lanes = np.arange(math.prod(frame.shape), dtype=np.int32).reshape(frame.shape)
    unit = max(access.buffer.dtype.itemsize for access in log)
    touches = [(*_touched(access, lanes, unit), stores) for access, stores in log.items()]
    low = min(cells.min() for cells, _, _ in touches)
    writers = np.empty(max(cells.max() for cells, _, _ in touches) - low + 1, np.int32)
    for cells, lane, stores in sorted(touches, key=lambda touch: touch[2]):
        cells -= low
        writers[cells] = lane if stores else -1
    for cells, lane, _ in touches:
        writer = writers[cells]
        clashes = (writer != lane) & (writer >= 0)
        if clashes.any():
            at = clashes.argmax()
            one, other = (np.unravel_index(each[at], frame.shape) for each in (writer, lane))
            loops = [batch.loop for batch in frame.batches if one[batch.loop.axis] != other[batch.loop.axis]]
            _separate(loops[:1], next(iter(log)))


def _touched(access: "MemoryAccess", lanes: Array, unit: int) -> tuple[Array, Array]:
    """The machine addresses of an access, in cells of `unit` bytes, and the lane that touched each."""
    buffer = access.buffer
    size = buffer.dtype.itemsize
    cells = access.address + buffer.memory.start // size
    if size != unit:
        cells = cells // (unit // size)
    if access.mask is None:
        cells, lanes = np.broadcast_arrays(cells, lanes)
        return cells.flatten(), lanes.reshape(-1)
    cells, lanes, mask = np.broadcast_arrays(cells, lanes, access.mask)
    return cells[mask], lanes[mask]
