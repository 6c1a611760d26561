"""Why some kernels take another time, in the user's words, and the pass at which their IR first parts."""

import math
from collections.abc import Iterator, Sequence

from tracer.compare.ir.code import unnumbered
from tracer.compare.ir.passes import lasting_difference
from tracer.compare.pair import Pair
from tracer.compare.time.groups import KernelGroup
from tracer.compare.time.kernels import KernelFacts
from tracer.compare.time.loop_nests import Loop
from tracer.text.words import counted, listed

_NOTABLE = 1.2


class Explanation:
    """`reference` and `pass_name` are None if no pass made the difference. `differs` tells whether there is one."""

    def __init__(self, pair: Pair, group: KernelGroup, caller: str | None, calls: tuple[int, ...] = (1, 1)) -> None:
        """`calls` counts the calls of these kernels in one call of `caller`, in each run. None is any caller."""
        self._pair, self._group, self._calls = pair, group, calls
        self._a, self._b = (
            KernelFacts(run, pair.passes[run], each) for run, each in zip(pair.runs, group, strict=True)
        )
        # Other kernels show as other calls in the function that calls them.
        functions: Sequence[str | None] = sorted(group.a) if group.a == group.b else [caller]
        steps = [step for name in functions if (step := lasting_difference(pair, name))]
        step = min(steps, key=lambda each: each.agreeing, default=None)
        self._step, self._caller, self._ir_differs = step, caller, step is not None
        self.differs = self._ir_differs or group.a != group.b or not self._has_same_code()
        node = None if step is None or step.is_input else step.node
        self.reference: str | None = node.reference if node else None
        self.pass_name: str | None = node.name if node else None
        self.differs_from_the_start = step is not None and step.is_input

    def causes(self, *, in_shared_kernels: bool = False) -> list[str]:
        """With `in_shared_kernels`, the kernels that only one run has take too little time to be a cause."""
        found = [*(() if in_shared_kernels else self._grouping()), *self._scheduling(), *self._target()]
        if self._group.a and self._group.b:
            found += self._loops()
        found = found or [
            "its IR differs, in no way that tracer can put into words"
            if self._ir_differs
            else "the same IR has given other code"
        ]
        return [*found, *self._earlier_difference()]

    def _earlier_difference(self) -> Iterator[str]:
        """The pass that makes a kernel from an operator is not at fault if it was given another operator."""
        if self._step is None or self._step.is_input or self._caller is None:
            return
        step = lasting_difference(self._pair, self._caller)
        if step and (step.agreeing, not step.is_input) < (self._step.agreeing, True):
            place = "from the start" if step.is_input or not step.node else f"after {step.node.reference}"
            yield f"{self._caller}, which calls it, differs earlier: {place}"

    def _has_same_code(self) -> bool:
        return not self._pair.result.target and unnumbered(self._a.code) == unnumbered(self._b.code)

    def _grouping(self) -> Iterator[str]:
        (a, b), calls = self._group, self._calls
        added, removed = (
            KernelFacts(run, self._pair.passes[run], names)
            for run, names in [(self._pair.b, b - a), (self._pair.a, a - b)]
        )
        if added.names and not removed.names:
            yield f"an extra {'copy' if added.copies else 'kernel'}: {listed(added.names)}"
        elif removed.names and not added.names:
            yield f"no longer called: {listed(removed.names)}"
        elif a != b and calls[0] != calls[1]:
            when = "no longer" if calls[1] > calls[0] else "now"
            yield f"{when} fused: {counted(calls[0], 'call')} of a kernel became {calls[1]}"
        elif a != b:
            yield f"other kernels: {listed(removed.names)} became {listed(added.names)}"

    def _scheduling(self) -> Iterator[str]:
        old, new = ([each.partition(", ")[0] for each in side.schedules if each] for side in (self._a, self._b))
        was_tuned, is_tuned = (any(each.startswith("tuning record") for each in side) for side in (old, new))
        if was_tuned != is_tuned:
            yield "no tuning record matched" if was_tuned else "a tuning record now matches"
        elif old != new and not is_tuned:
            yield f"scheduled by {listed(new) or 'no rule'}, and before by {listed(old) or 'no rule'}"

    def _target(self) -> Iterator[str]:
        if names := [each.name for each in self._pair.result.target]:
            yield f"another target: its {listed(names, 80)} changed"

    def _loops(self) -> Iterator[str]:
        a, b = self._a, self._b
        old, new = (a.lanes, b.lanes) if a.lanes != b.lanes else (a.lanes_in_code, b.lanes_in_code)
        if old != new:
            where = "" if a.lanes != b.lanes else " in the generated code"
            verb = "lost" if new < old else "gained"
            yield f"a loop {verb} vector width{where}: {counted(old, 'lane')} became {new}"
        if a.threads != b.threads:
            counts = "" if math.inf in (a.threads, b.threads) else f": {a.threads:,} became {b.threads:,}"
            yield f"a loop {'lost its' if b.threads < a.threads else 'gained'} threads{counts}"
        if a.types != b.types and self._group.a == self._group.b:
            yield f"other types: {listed(a.types)} became {listed(b.types)}"
        if self._group.a != self._group.b:
            return
        if b.copies > a.copies:
            yield "an extra copy inside the kernel"
        elif a.steps and b.steps and not 1 / _NOTABLE < b.steps / a.steps < _NOTABLE:
            yield f"other work: {a.steps:,} stores became {b.steps:,}"
        else:
            yield from _nest_changes(a.loops, b.loops)


def _nest_changes(a: tuple[Loop, ...], b: tuple[Loop, ...]) -> Iterator[str]:
    old, new = ([each.variable for each in side] for side in (a, b))
    extents = [" x ".join(str(each.extent or "?") for each in side) for side in (a, b)]
    if old != new and sorted(old) == sorted(new):
        yield "its loops run in another order"
    elif extents[0] != extents[1]:
        yield f"its busiest loops are tiled differently: {extents[0]} became {extents[1]}"
    was_unrolled, is_unrolled = (any(each.kind == "unroll" for each in side) for side in (a, b))
    if was_unrolled != is_unrolled:
        yield f"a loop is {'now' if is_unrolled else 'no longer'} unrolled"
