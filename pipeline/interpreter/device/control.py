"""Sequences, loops and jumps. Threads that part ways are masked until the others have caught up."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame
from tracer.pipeline.interpreter.faults import Unsupported
from tracer.pipeline.interpreter.frames import nothing
from tracer.pipeline.interpreter.hazards import Site

_MOST_ROUNDS = 1 << 16


def sequence(steps: Sequence[DeviceCode]) -> DeviceCode:
    def run(frame: DeviceFrame) -> None:
        for step in steps:
            if frame.staying is None:
                step(frame)
            else:
                frame.branch(run, frame.staying, step, nothing)

    return steps[0] if len(steps) == 1 else run


def jump(destination: str) -> DeviceCode:
    """`destination` is a field of `Jumps`."""

    def run(frame: DeviceFrame) -> None:
        setattr(frame.jumps, destination, getattr(frame.jumps, destination) | frame.running)
        frame.note_jumps()

    return run


def _iterate(frame: DeviceFrame, within: Any, body: DeviceCode) -> bool:
    """Returns whether any thread took part."""
    if frame.staying is not None:
        within = within & frame.staying
    if within is not np.True_ and not np.any(frame.active(within)):
        return False
    to_next = frame.jumps.to_next
    frame.branch(_iterate, within, body, nothing)
    if frame.staying is not None:
        frame.jumps.to_next = to_next
        frame.note_jumps()
    return True


def _leave(frame: DeviceFrame, out_of_outer_loop: Any) -> None:
    if frame.staying is not None:
        frame.jumps.out_of_loop = out_of_outer_loop
        frame.note_jumps()


def counted_loop(
    site: Site, slot: int, dtype: np.dtype[Any], bounds: Sequence[DeviceCode], body: DeviceCode
) -> DeviceCode:
    """`bounds` are the start, the extent and the step."""

    def run(frame: DeviceFrame) -> None:
        frame.site = site
        start, extent, step = (frame.defined(each, "the bounds of a loop") for each in bounds)
        if np.ndim(step) or step < 1:
            raise Unsupported("a loop whose step is not one positive number")
        is_uniform, outer = type(extent) is not np.ndarray, frame.jumps.out_of_loop
        longest = extent if is_uniform else np.where(frame.running, extent, 0).max()
        for offset in map(dtype.type, range(0, longest, step)):
            frame.values[slot] = frame.remember(run, np.add, start, offset) if np.ndim(start) else start + offset
            if not _iterate(frame, np.True_ if is_uniform else frame.remember(site, np.less, offset, extent), body):
                break
        _leave(frame, outer)

    return run


def while_loop(condition: DeviceCode, body: DeviceCode) -> DeviceCode:
    def round_(frame: DeviceFrame) -> None:
        frame.branch(round_, condition(frame), body, jump("out_of_loop"))

    def run(frame: DeviceFrame) -> None:
        outer = frame.jumps.out_of_loop
        for _ in range(_MOST_ROUNDS):
            if not _iterate(frame, np.True_, round_):
                _leave(frame, outer)
                return
        raise Unsupported(f"a while loop of over {_MOST_ROUNDS:,} rounds, which may wait for another thread,")

    return run
