"""The state of the blocks that run side by side."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.pipeline.interpreter.device.grids import Lanes
from tracer.pipeline.interpreter.device.ordering import Ordering
from tracer.pipeline.interpreter.frames import Frame
from tracer.pipeline.interpreter.hazards import Checks, Hazard, Site, Touch
from tracer.pipeline.interpreter.rules import Rules
from tracer.store.format.arrays import Array

if TYPE_CHECKING:
    from tracer.pipeline.interpreter.device.copies import Copy
    from tracer.pipeline.interpreter.device.memory import Contents

DeviceCode = Callable[[Any], Any]
"""Code that takes a `DeviceFrame`."""

Poison = Array | None
"""For each lane, 0 if its value is defined, and else the code of the read that made it undefined.

Lowered reductions read unwritten registers and throw the result away. So such a read is only reported when its value
reaches global memory, an index or a condition.
"""

_MOST_REMEMBERED_LANES = 1 << 23
_POSITION_BITS = 32


@dataclasses.dataclass
class Jumps:
    """The threads that are on their way to the next iteration, out of a loop, or out of the kernel."""

    to_next: Any = np.False_
    out_of_loop: Any = np.False_
    out_of_kernel: Any = np.False_


class DeviceFrame(Frame):
    site: Site

    def __init__(self, function: str, rules: Rules, checks: Checks, lanes: Lanes, ordering: Ordering) -> None:
        super().__init__(function, rules)
        self.shape, self.checks, self.lanes, self.ordering = lanes.shape, checks, lanes, ordering
        self.steps = 0
        self.contents: dict[int, Contents] = {}
        self.dynamic_bytes: int | None = None  # Of shared memory, as the host gave it.
        self.poison: Poison = None  # Of the expression that is being evaluated.
        self.variable_poisons: dict[int, Poison] = {}
        self.jumps = Jumps()
        self.staying: Array | None = None  # The threads that have not jumped; None for all.
        self.copies: list[Copy] = []
        self.committed_groups: Any = np.int64(0)
        self.reducer: Array | None = None  # In a reduction across threads, the one whose turn it is in each group.
        self._origins: list[Callable[[int], Hazard]] = []
        self._reported: set[int] = set()
        self._results: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        self._most_results = _MOST_REMEMBERED_LANES // max(lanes.numbers.size, 1024)

    def remember(self, site: object, compute: Callable[..., Any], *inputs: Any) -> Any:
        """Loops run in order here, so the results for all recent inputs are kept, and not only for the last."""
        key = (site, *[id(each) if type(each) is np.ndarray else each for each in inputs])
        if (known := self._results.get(key)) is None:
            if len(self._results) > self._most_results:
                self._results.clear()
            known = self._results[key] = compute(*inputs), inputs  # Holding the inputs keeps their ids taken.
        return known[0]

    def close(self) -> None:
        """What it remembers refers back to it, so the memory would otherwise wait for the garbage collector."""
        self._results.clear()
        self.memo.clear()
        for each in self.contents.values():
            each.registers.clear()

    @property
    def running(self) -> Array:
        return np.asarray(self.lanes.whole(True if self.mask is None else self.mask).any(-1, keepdims=True))

    def new_poison(self, where: Array, describe: Callable[[int], Hazard]) -> Array:
        """`describe` takes a flat position in `where`."""
        self._origins.append(describe)
        codes = (len(self._origins) << _POSITION_BITS) + np.arange(where.size).reshape(where.shape)
        return np.where(where, codes, 0)

    def taint(self, poison: Poison) -> None:
        """The expression that is being evaluated uses a value with this poison."""
        if poison is not None and (poison := np.where(self.needed(poison != 0), poison, 0)).any():
            self.poison = merged(self.poison, poison)

    def traced(self, code: DeviceCode) -> tuple[Any, Poison]:
        outer, self.poison = self.poison, None
        value = code(self)
        poison, self.poison = self.poison, outer
        return value, poison

    def defined(self, code: DeviceCode, use: str) -> Any:
        """The value of an index, a condition or an extent."""
        value, poison = self.traced(code)
        self.report_poison(poison, use)
        return value

    def report_poison(self, poison: Poison, use: str) -> None:
        if poison is None:
            return
        poison = self.lanes.whole(np.where(self.active(poison != 0), poison, 0))
        origins, first, counts = np.unique(poison >> _POSITION_BITS, return_index=True, return_counts=True)
        for origin, at, count in zip(origins.tolist(), first, counts, strict=True):
            if origin and origin not in self._reported:
                self._reported.add(origin)
                hazard = self._origins[origin - 1](int(poison.flat[at]) % (1 << _POSITION_BITS))
                user = self.lanes.name(int(self.lanes.numbers.flat[at // poison.shape[-1]]))
                uses = () if hazard.touches[0].site is self.site else (Touch(self.site, "uses", user),)
                reason = f"{hazard.reason}, and the value reaches {use}"
                self.checks.report(
                    dataclasses.replace(hazard, touches=(*hazard.touches, *uses), reason=reason, count=int(count))
                )

    def note_jumps(self) -> None:
        gone = self.jumps.to_next | self.jumps.out_of_loop | self.jumps.out_of_kernel
        self.staying = ~gone if gone.any() else None


def merged(first: Poison, second: Poison) -> Poison:
    if first is None or second is None:
        return second if first is None else first
    return np.asarray(np.maximum(first, fitted(second, first.shape[-1]) if first.shape[-1] > 1 else second))


def fitted(poison: Array, width: int) -> Array:
    """For vectors of another width, where one undefined lane makes all undefined."""
    return poison if poison.shape[-1] in (1, width) else poison.max(-1, keepdims=True)
