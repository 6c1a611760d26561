"""What one call computes at each revision of its module's history, and where that changes."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.adapter.pass_names import COARSE_EPSILON, MIXES_PRECISION, SETS_TRAINING_MODE
from tracer.diagnosis.evaluate import differences
from tracer.diagnosis.evaluate.differences import Difference
from tracer.diagnosis.evaluate.judge import Judge
from tracer.diagnosis.evaluate.outcomes import Outcome
from tracer.diagnosis.evaluate.values import farthest
from tracer.diagnosis.evidence import KeptCall
from tracer.diagnosis.findings import Mismatch
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.modules import changed_functions, entry_of, is_packed_anywhere, uses_operator, with_functions
from tracer.diagnosis.search.redefinitions import added_callers, arguments_before, with_batch_norm_mode
from tracer.diagnosis.verdict import Drift
from tracer.store.format.arrays import Array


class Timeline:
    """From `start` on, the revisions are meant to compute what was called. `calls` are all that the program made.

    `first` and `last` are the ends of those among them that the interpreter can evaluate.
    """

    def __init__(
        self, history: LoadedHistory, judge: Judge, calls: Sequence[KeptCall], progress: Callable[[str], None]
    ) -> None:
        self._history, self._judge, self._progress = history, judge, progress
        self.modules = [revision.whole for revision in history.revisions]
        self._settle_training_mode()
        self.start = self._find_start(calls)
        self.first = next(filter(self.can_evaluate, range(self.start, len(history))), None)

    @functools.cached_property
    def last(self) -> int:
        return next(filter(self.can_evaluate, reversed(range(self.start, len(self._history)))), self.start)

    @property
    def starts_as_written(self) -> bool:
        """Whether the module at `start` is the program's own work, or an import that has been judged."""
        kinds = [step.kind for step in self._history.steps[: self.start + 1]]
        return kinds in (["program"], ["program", "edit"]) or (kinds == ["import"] and not self._history.built_by)

    @functools.cached_property
    def _coarsenings(self) -> list[int]:
        """The steps that are meant to make the arithmetic coarser, and that changed the result."""
        later = range(self.start + 1, len(self._history))
        return [at for at in later if self._history[at].step.name in COARSE_EPSILON and self._has_changed(at)]

    def outcome(self, at: int) -> Outcome:
        if not self._judge.has_evaluated(self.modules[at]):
            self._progress(f"evaluating {self._judge.entry} {'after' if at else 'in'} {self._history[at].step}")
        return self._judge.outcome(self.modules[at])

    def can_evaluate(self, at: int) -> bool:
        return not self.outcome(at).obstacle

    def differs(
        self, expected: list[Array], actual: list[Array], *history: int | None, steps: range | None = None
    ) -> Difference | None:
        """By more than rounding at these revisions explains.

        If both results are the module's own, `steps` are those that lie between them. Then their types count too.
        """
        self._progress("telling rounding from faults")
        names = [self._history[at].step.name for at in self._coarsenings if steps is None or at in steps]
        epsilon = max((COARSE_EPSILON.get(name, 0.0) for name in names), default=0.0)
        found = self._judge.difference(
            expected, actual, [self.modules[at] for at in history if at is not None], epsilon
        )
        return found or (None if steps is None or MIXES_PRECISION in names else differences.in_types(expected, actual))

    def is_plainly_right(self, at: int, actual: list[Array]) -> bool:
        """By the rounding of this revision alone, which may be far quicker to evaluate than a lowered one."""
        return not self._coarsenings and not self.differs(self.outcome(at).values or [], actual, at, steps=range(0))

    def error_in(self, actual: list[Array], first: int) -> Mismatch | None:
        """The steps around a coarsening are judged apart from it, so that its error excuses none of theirs."""
        ends = [each for at in self._coarsenings for each in (at - 1, at)]
        ends = [first, *(at for at in ends if at > first and self.outcome(at).values is not None)]
        for low, high in itertools.pairwise(ends):
            if difference := self._differs_between(low, high):
                return self._error_since(low, actual) or Mismatch(self.outcome(low).values or [], difference)
        return self._error_since(ends[-1], actual)

    def changes(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        """By halves, the neighbours among the evaluable revisions whose outcomes differ in any bit."""
        if self.outcome(low).identity == self.outcome(high).identity:
            return
        between = sorted(range(low + 1, high), key=lambda at: abs(2 * at - low - high))
        if (middle := next(filter(self.can_evaluate, between), None)) is None:
            yield low, high
        else:
            yield from self.changes(low, middle)
            yield from self.changes(middle, high)

    def lasting_error(self, first: int, drift: list[Drift]) -> tuple[int, int] | None:
        """The change from which the result is wrong to the end. The others are added to `drift`, or are undone."""
        good, suspect = first, None
        for before, after in self.changes(first, self.last):
            is_still_wrong = suspect and self.apart(good, after) >= self.apart(good, suspect[1]) / 2
            if is_still_wrong:
                continue
            if self.outcome(after).values is not None and not self._differs_between(good, after):
                drift.append(Drift(self._history[after].step.name, self.apart(good, after)))
                good, suspect = after, None
                continue
            suspect = suspect or (before, after)
            is_final = self.outcome(after).identity == self.outcome(self.last).identity
            if is_final or self.apart(after, self.last) < self.apart(after, good) / 2:  # No later step undoes it.
                break
        return suspect

    def end_of_results(self, first: int) -> tuple[int, int] | None:
        """The change from which the module has no defined result."""
        if self.outcome(self.last).values is not None:
            return None
        return [each for each in self.changes(first, self.last) if self.outcome(each[0]).values is not None][-1]

    def apart(self, a: int, b: int) -> float:
        first, second = self.outcome(a).values, self.outcome(b).values
        return farthest(first, second) if first is not None and second is not None else np.inf

    def _differs_between(self, low: int, high: int) -> Difference | None:
        right, found = self.outcome(low).values or [], self.outcome(high).values or []
        return self.differs(right, found, low, high, steps=range(low + 1, high + 1))

    def _error_since(self, at: int, actual: list[Array]) -> Mismatch | None:
        right = self.outcome(at).values or []
        difference = self.differs(right, actual, at, self.last, steps=range(at + 1, len(self._history)))
        return difference and Mismatch(right, difference)

    def _has_changed(self, at: int) -> bool:
        is_unknown = not (self.can_evaluate(at - 1) and self.can_evaluate(at))
        return is_unknown or self.outcome(at - 1).identity != self.outcome(at).identity

    def _settle_training_mode(self) -> None:
        for at, step in reversed(list(enumerate(self._history.steps))):
            if at and step.name in SETS_TRAINING_MODE and uses_operator(self.modules[at - 1], "relax.nn.batch_norm"):
                changed = changed_functions(self._history[at - 1].whole, self._history[at].whole)
                is_training = SETS_TRAINING_MODE[step.name]
                self.modules[:at] = [with_batch_norm_mode(each, changed, is_training) for each in self.modules[:at]]

    def _find_start(self, calls: Sequence[KeptCall]) -> int:
        arguments = self._judge.arguments
        for at in reversed(range(1, len(self._history))):
            before, after = self.modules[at - 1 : at + 1]
            is_new = self._history[at].step.kind == "edit" and entry_of(before, self._judge.entry) is None
            if is_new and (added := added_callers(before, after)):
                self.modules[:at] = [with_functions(each, added) for each in self.modules[:at]]
                earlier: Sequence[Any] | None = arguments
            else:
                earlier = arguments_before(self._history, at, self._judge.entry, arguments, calls)
            if earlier is None:
                return at
            self._judge.use_arguments(self.modules[at - 1], arguments := earlier)
            is_edit = self._history[at].step.kind == "edit" and not is_packed_anywhere(self.modules[at - 1])
            if is_edit and self._has_changed(at):
                return at
        return 0
