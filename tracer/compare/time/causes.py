"""Why some kernels take another time, in the user's words, and the pass at which their IR first parts."""

import math
from collections.abc import Iterator

from tracer.compare.ir.code import unnumbered
from tracer.compare.ir.passes import lasting_difference
from tracer.compare.pair import Pair
from tracer.compare.time.groups import KernelGroup
from tracer.compare.time.kernels import KernelFacts
from tracer.text.words import counted, listed

_NOTABLE = 1.2


class Explanation:
    """`reference` and `pass_name` are None if no pass made the difference. `differs` tells whether there is one."""

    def __init__(self, pair: Pair, group: KernelGroup, caller: str) -> None:
        self._pair, self._group = pair, group
        self._a, self._b = (
            KernelFacts(run, pair.passes[run], each) for run, each in zip(pair.runs, group, strict=True)
        )
        # Other kernels show as other calls in the function that calls them.
        functions = sorted(group.a) if group.a == group.b else [caller]
        steps = [step for name in functions if (step := lasting_difference(pair, name))]
        step = min(steps, key=lambda each: each.agreeing, default=None)
        self._ir_differs = step is not None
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
        return found or ["its IR differs" if self._ir_differs else "the same IR has given other code"]

    def _has_same_code(self) -> bool:
        return not self._pair.result.target and unnumbered(self._a.code) == unnumbered(self._b.code)

    def _grouping(self) -> Iterator[str]:
        a, b = self._group
        added, removed = (
            KernelFacts(run, self._pair.passes[run], names)
            for run, names in [(self._pair.b, b - a), (self._pair.a, a - b)]
        )
        if added.names and not removed.names:
            yield f"an extra {'copy' if added.copies else 'kernel'}: {listed(added.names)}"
        elif removed.names and not added.names:
            yield f"no longer called: {listed(removed.names)}"
        elif len(a) != len(b):
            yield f"{'no longer' if len(b) > len(a) else 'now'} fused: {counted(len(a), 'kernel')} became {len(b)}"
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
        elif a.loops != b.loops and sorted(a.loops) == sorted(b.loops):
            yield "its loops run in another order"
