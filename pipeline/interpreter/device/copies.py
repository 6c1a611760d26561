"""Asynchronous copies into shared memory, by the rules of PTX's `cp.async`.

A copy may write at any time from its start until its thread has waited for its group. Other threads need a barrier
after that wait.
"""

import dataclasses
from typing import Any

import numpy as np

from tracer.pipeline.interpreter.device.accesses import first_elements
from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame, Poison
from tracer.pipeline.interpreter.device.pointers import Operand, operand
from tracer.pipeline.interpreter.hazards import Touch
from tracer.pipeline.interpreter.races import Use
from tracer.pipeline.interpreter.sites import SiteStatements
from tracer.store.format.arrays import Array


@dataclasses.dataclass(eq=False)
class Copy:
    """`group` is the number of groups that each thread had committed before. `waiting` are those not done with it."""

    use: Use
    number: int
    group: Any
    waiting: Array

    def bytes_of(self, threads: Array) -> Array:
        size = self.use.access.buffer.dtype.itemsize
        first = self.use.spread(self.use.access.address)[self.use.spread(threads)] * size
        return np.asarray(first[:, None] + np.arange(size))

    def touch_at(self, byte: int) -> Touch:
        access = self.use.access
        is_there = (access.address == byte // access.buffer.dtype.itemsize) & (access.present is None or access.present)
        return self.use.touch(int(np.broadcast_to(is_there, self.use.shape).argmax()))


def start(frame: DeviceFrame, access: Any, value: Any, poison: Poison) -> None:
    access.write(frame, value, poison)
    use = Use(access, frame.site, "writes", frame.lanes, value)
    frame.copies.append(copy := Copy(use, len(frame.copies) + 1, frame.committed_groups, frame.running))
    access.contents.awaited[copy.bytes_of(copy.waiting)] = copy.number
    access.contents.copies_in_flight += 1
    frame.ordering.moment += 1


def commit(frame: DeviceFrame) -> None:
    frame.committed_groups = frame.committed_groups + frame.running


def wait(frame: DeviceFrame, allowed: Any) -> None:
    """Until at most so many of the latest groups are in flight."""
    for copy in frame.copies:
        if (done := copy.waiting & frame.running & (copy.group < frame.committed_groups - allowed)).any():
            access: Any = copy.use.access
            awaited, place = access.contents.awaited, copy.bytes_of(done)
            awaited[place] = np.where(awaited[place] == copy.number, 0, awaited[place])
            copy.waiting = copy.waiting & ~done
            access.contents.copies_in_flight -= not copy.waiting.any()
            frame.ordering.note_shared(dataclasses.replace(copy.use, clock=frame.ordering.clock))
    while frame.copies and not frame.copies[-1].waiting.any():
        frame.copies.pop()


def wait_for_all(frame: DeviceFrame) -> None:
    commit(frame)
    wait(frame, 0)


def wait_for_groups(convert: SiteStatements, call: Any) -> DeviceCode:
    allowed = convert.expression(call.args[0])
    return lambda frame: wait(frame, allowed(frame))


def copy_with_offsets(convert: SiteStatements, call: Any) -> DeviceCode:
    """TVM's form. Each offset counts elements of its pointer's type."""
    target, target_offset, source, source_offset, size, *predicate = call.args

    def moved(node: Any, offset: Any) -> Operand:
        base = operand(convert, node)
        return base.advanced(convert.expression(offset), base.dtype.itemsize * base.lanes)

    return _copy(convert, moved(target, target_offset), moved(source, source_offset), size.value, predicate)


def copy_between_pointers(convert: SiteStatements, call: Any) -> DeviceCode:
    """tilelang's own operator counts elements, and the one that it has from TVM counts bytes."""
    if len(call.args) > 4:  # TVM 0.25 has its form under this name.
        return copy_with_offsets(convert, call)
    target, source = (operand(convert, each) for each in list(call.args)[:2])
    unit = target.dtype.itemsize * target.lanes if str(call.op.name).startswith("tl.") else 1
    return _copy(convert, target, source, call.args[2].value * unit, list(call.args)[3:])


def _copy(convert: SiteStatements, target: Operand, source: Operand, size: int, predicate: list[Any]) -> DeviceCode:
    """Where the predicate is false, nothing is read, and zeros are written."""
    elements, zero = first_elements(size // source.dtype.itemsize), convert.constant(source.dtype.type(0))

    def load(frame: Any) -> Any:
        return source.at(frame, elements, size).load(frame)

    value = convert.choice(convert.converted(predicate[0], np.dtype(bool)), load, zero) if predicate else load

    def run(frame: DeviceFrame) -> None:
        start(frame, target.at(frame, elements, size, source.dtype), *frame.traced(value))

    return run
