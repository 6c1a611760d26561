"""Runs a loop in batches as wide as its dependences and the memory allow."""

import contextlib
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer.pipeline.interpreter import batches, scratch
from tracer.pipeline.interpreter.batches import Batch, Retry
from tracer.pipeline.interpreter.faults import Fault
from tracer.pipeline.interpreter.frames import Code, Frame, nothing
from tracer.store.format.arrays import Array

MOST_LANES = 1 << 16


class Break(Exception):
    pass


class Continue(Exception):
    pass


@dataclass(eq=False)
class Loop:
    """`widest` and the groups of memories are learnt from failed attempts, and kept for later calls."""

    slot: int
    dtype: np.dtype[Any]
    axis: int
    start: Code
    extent: Code
    step: Code
    usual_count: int
    body: Code = nothing
    inner: list["Loop"] = field(default_factory=list)
    most_lanes: int = MOST_LANES
    widest: int = MOST_LANES
    may_copy: bool = True  # Whether each iteration may get its own copy of a scratch buffer.
    stored_groups: set[int] = field(default_factory=set)
    private_groups: set[int] = field(default_factory=set)

    def __call__(self, frame: Frame) -> None:
        start, extent, step = self.start(frame), self.extent(frame), batches.uniform(frame, self.step(frame))
        if step < 1:
            raise Fault("assertion", frame.function, f"has a loop with the step {step}")
        longest = np.where(frame.active(True), extent, 0).max() if type(extent) is np.ndarray else extent
        offsets = range(0, int(longest), step)
        self.usual_count = len(offsets)
        done, trusted = 0, len(offsets)
        while done < len(offsets):
            width = 1 if self.widest == 1 else min(len(offsets) - done, trusted, self._room(frame))
            if width == 1:
                try:
                    self._iterate(frame, start, extent, self.dtype.type(offsets[done]))
                except Break:
                    return
                except Continue:
                    pass
            elif frame.batches:
                self._run_batch(frame, start, extent, offsets[done : done + width])
            else:
                try:
                    self._attempt(frame, start, extent, offsets[done : done + width])
                except Retry:
                    continue
                except Fault:
                    # It may come from a dependence not yet found, or not be the first in loop order. Halving ends
                    # with single iterations, whose faults are real.
                    trusted = width // 2
                    continue
            done += width

    def _room(self, frame: Frame) -> int:
        """Lanes go to the inner loops first, since those walk along rows."""
        return max(1, min(self.widest, self.most_lanes // (math.prod(frame.shape) * self._inner_lanes())))

    def _inner_lanes(self) -> int:
        return min((max(1, min(loop.usual_count, loop.widest)) * loop._inner_lanes() for loop in self.inner), default=1)

    def _iterate(self, frame: Frame, start: Any, extent: Any, offset: Any) -> None:
        is_plain = type(start) is not np.ndarray and not start
        frame.values[self.slot] = offset if is_plain else frame.remember((self, "value"), np.add, start, offset)
        if type(extent) is np.ndarray:
            frame.branch((self, "mask"), frame.remember((self, "within"), np.less, offset, extent), self.body, nothing)
        else:
            self.body(frame)

    def _run_batch(self, frame: Frame, start: Any, extent: Any, offsets: range) -> None:
        outer = frame.shape
        frame.shape = (*outer[: self.axis], len(offsets), *outer[self.axis + 1 :])
        frame.batches.append(Batch(self, len(offsets)))
        with contextlib.ExitStack() as stack:
            for group in self.private_groups:
                stack.enter_context(scratch.private_copies(frame, group, self.axis))
            self._iterate(frame, start, extent, frame.remember(self, self._spread, offsets, len(outer)))
            batches.close(frame)
            frame.shape = outer

    def _spread(self, offsets: range, rank: int) -> Array:
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.arange(offsets.start, offsets.stop, offsets.step).astype(self.dtype).reshape(shape)

    def _attempt(self, frame: Frame, start: Any, extent: Any, offsets: range) -> None:
        """Run an outermost batch. If it fails, the memory and the frame are as they were before it."""
        shape = frame.shape
        try:
            self._run_batch(frame, start, extent, offsets)
        except (Retry, Fault):
            for access, before in reversed(frame.overwritten.items()):
                access.restore(*before)
            frame.shape, frame.mask, frame.selected, frame.pending_fault = shape, None, None, None
            frame.batches.clear()
            frame.memo.clear()
            raise
        finally:
            frame.overwritten.clear()


def repeat(frame: Frame, condition: Code, body: Code) -> None:
    """A `while` loop, which never runs inside a batch."""
    with contextlib.suppress(Break):
        while condition(frame):
            with contextlib.suppress(Continue):
                body(frame)
