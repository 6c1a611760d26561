"""Judging one call: is its result right, and if not, at which stage did the module's meaning change?"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracer.pipeline.blaming import importers
from tracer.pipeline.blaming.evidence import Call, Step
from tracer.pipeline.blaming.inquiry import Finding, Inquiry, Reference
from tracer.pipeline.blaming.judging.judge import QUICK_SECONDS, Judge, Outcome, distance, flattened
from tracer.pipeline.blaming.modules import (
    accepts,
    entry_of,
    functions_of,
    has_graph,
    ill_formed,
    is_packed_anywhere,
    uses_operator,
)
from tracer.pipeline.blaming.stages import Stages, start_of_last_run
from tracer.pipeline.blaming.verdict import Drift, Verdict
from tracer.store.arrays import Array

# They are meant to compute more coarsely than their types do: as with this epsilon.
_COARSE = {"RoundToTF32": 2.0**-10, "FastMathTransform": 2.0**-17}
# They are meant to change what a function takes or computes. The first kind can be applied to earlier stages too.
_REPEATABLE = ("BindParams", "BindSymbolicVars", "BundleModelParams", "Gradient")
_REDEFINING = (*_REPEATABLE, "LiftTransformParams", "SplitLayoutRewritePreproc", "KeepIntermediates", "UpdateParamType")
_LEAST_SECONDS_FOR_A_HANG, _MOST_SECONDS_FOR_A_HANG = 1.0, 20.0


class Search:
    """With a `symptom`, the call did not return, or the program died later."""

    def __init__(self, inquiry: Inquiry, stages: Stages, call: Call, symptom: Verdict | None = None) -> None:
        self._inquiry, self._stages, self._call, self._symptom = inquiry, stages, call, symptom
        self._judge = Judge(call.step.name, call.arguments, inquiry.timeout)
        self._judge.has_returned = call.has_returned
        self._modules = [stage.whole for stage in stages.all]
        self._verdict = symptom or Verdict("nothing_wrong", "")
        self._finding = Finding(self._verdict, stages, len(stages), call, self._judge)
        self._epsilon = max(_COARSE.get(stage.step.name, 0.0) for stage in stages.all)
        self._is_graph = any(map(self._is_called_as_a_graph, self._modules))
        self._actual = flattened(call.result)

    def run(self, expected: tuple[int, Array] | None = None) -> Finding:
        """`expected` is the user's reference for one output."""
        verdict, count = self._verdict, len(self._stages)
        self._judge.expects_a_hang = verdict.failure == "hang"
        if self._judge.expects_a_hang:
            self._judge.seconds = min(self._inquiry.timeout, _MOST_SECONDS_FOR_A_HANG)
        start = self._start()
        first = next((at for at in range(start, count) if not self._outcome(at).obstacle), None)
        last = next((at for at in reversed(range(start, count)) if not self._outcome(at).obstacle), None)
        wanted = expected and [expected[1] if at == expected[0] else each for at, each in enumerate(self._actual)]
        if wanted and not self._differs(wanted, self._actual, first, last):
            return self._finding
        if self._stages[0].step.kind == "import" and self._call.has_returned:
            check = importers.Check(self._inquiry, self._finding, self._actual)
            if check.finds_a_fault():
                return self._finding
            wanted = wanted or (check.results if first != start else None)
            if wanted and not self._differs(wanted, self._actual, first, last):
                return self._finding
        if first is None or last is None:
            if wanted:
                self._report(wanted, first, last)
            return self._cannot_tell(start, count, [start])
        reference = self._outcome(first)
        if reference.values is None:
            return self._wrong_from_the_start(start, first)
        if self._judge.expects_a_hang:
            self._judge.seconds = max(_LEAST_SECONDS_FOR_A_HANG, 20 * reference.seconds)
        is_wrong = self._call.has_returned and self._report(reference.values, first, last)
        if wanted and not is_wrong:
            self._report(wanted, first, last)
            return self._wrong_from_the_start(start, first)
        if not is_wrong and not self._symptom:
            return self._nothing_wrong(start, first, last)
        return self._find(first, last)

    def _outcome(self, at: int) -> Outcome:
        if not self._judge.has_evaluated(self._modules[at]):
            self._inquiry.progress(
                f"evaluating {self._call.step.name} {'after' if at else 'in'} {self._stages[at].step}"
            )
        return self._judge.outcome(self._modules[at])

    def _is_called_as_a_graph(self, module: Any) -> bool:
        name = entry_of(module, self._call.step.name)
        return name is not None and has_graph(module) and not hasattr(functions_of(module)[name], "with_body")

    def _start(self) -> int:
        """The first stage that is meant to compute what was called."""
        stages, call = self._stages, self._call
        for at in reversed(range(1, len(stages))):
            step = stages[at].step
            fits, fitted = (accepts(self._modules[each], call.step.name, call.arguments) for each in (at, at - 1))
            if not (self._redefines(at) or (fits and not fitted and not is_packed_anywhere(self._modules[at]))):
                continue
            if (step.name in _REPEATABLE or step.name.startswith("DecomposeOps")) and self._apply_to_earlier(at):
                continue
            if any(stage.step.kind != "source" for stage in stages.all[:at]):
                self._verdict.not_evaluated.append(f"what came before {step}, which changed what {call.step.name} is")
            return at
        return 0

    def _redefines(self, at: int) -> bool:
        step, before, after = self._stages[at].step, self._modules[at - 1], self._modules[at]
        if step.kind == "edit":
            return not is_packed_anywhere(before) and self._is_a_real_edit(at)
        if step.name == "transform_layout":  # Of a parameter, even if its shape stays the same.
            old, new = (
                {part.__chandle__() for f in each.functions.values() for part in f.params} for each in (before, after)
            )
            return old != new
        if step.name.startswith("DecomposeOps"):
            return uses_operator(before, "relax.nn.batch_norm")
        return step.name in _REDEFINING

    def _is_a_real_edit(self, at: int) -> bool:
        before, after = self._outcome(at - 1), self._outcome(at)
        return bool(before.obstacle) or before.identity != after.identity

    def _apply_to_earlier(self, at: int) -> bool:
        if (recipe := self._stages[at].step.recipe) is None:
            return False
        with contextlib.suppress(Exception):
            earlier = [self._stages.replay([recipe], each) for each in self._modules[: at - 1]]
            self._modules[:at] = [*earlier, self._modules[at]]
            return True
        return False

    def _differs(self, expected: list[Array], actual: list[Array], *stages: int | None) -> Any:
        self._inquiry.progress("telling rounding from faults")
        modules = [self._modules[at] for at in stages if at is not None]
        return self._judge.difference(expected, actual, modules, self._epsilon)

    def _report(self, expected: list[Array], first: int | None, last: int | None) -> bool:
        """Whether the real result is wrong. If so, the verdict says how."""
        if difference := self._differs(expected, self._actual, first, last):
            self._finding.reference = Reference(expected, difference)
            importers.describe(self._finding, self._output_name(difference.output), self._actual)
        return bool(difference)

    def _output_name(self, output: int) -> str:
        if self._is_graph:
            return "output" if len(self._actual) == 1 else f"output{output}"
        for module in self._modules:
            if accepts(module, self._call.step.name, self._call.arguments):
                parameters = functions_of(module)[entry_of(module, self._call.step.name) or ""].params
                pairs = zip(parameters, self._call.arguments, strict=False)
                return [str(each.name) for each, value in pairs if isinstance(value, np.ndarray)][output]
        return "output"

    def _changes(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        """By halves, the neighbours among the evaluable stages whose outcomes differ in any bit."""
        if self._outcome(low).identity == self._outcome(high).identity:
            return
        between = sorted(range(low + 1, high), key=lambda at: abs(2 * at - low - high))
        if (middle := next((at for at in between if not self._outcome(at).obstacle), None)) is None:
            yield low, high
        else:
            yield from self._changes(low, middle)
            yield from self._changes(middle, high)

    def _apart(self, a: int, b: int) -> float:
        first, second = self._outcome(a).values, self._outcome(b).values
        return _farthest(first, second) if first is not None and second is not None else np.inf

    def _is_near(self, at: int, near: int, far: int) -> bool:
        is_same = self._outcome(at).identity == self._outcome(near).identity
        return is_same or self._apart(at, near) < self._apart(at, far) / 2

    def _walk(self, first: int, last: int) -> tuple[int, int] | None:
        """The step from which the result is wrong to the end. The other changes are drift, or are undone later."""
        good, suspect = first, None
        for before, after in self._changes(first, last):
            right, found = self._outcome(good).values, self._outcome(after).values
            if suspect and self._apart(good, after) >= self._apart(good, suspect[1]) / 2:
                continue
            if right is None or found is None or self._differs(right, found, good, after):
                suspect = suspect or (before, after)
                if self._is_near(after, last, good):
                    break
            else:
                self._verdict.drift.append(Drift(self._stages[after].step.name, self._apart(good, after)))
                good, suspect = after, None
        return suspect

    def _nothing_wrong(self, start: int, first: int, last: int) -> Finding:
        if first > start:
            return self._cannot_tell(start, first + 1, [start])
        final, right = self._outcome(last), self._outcome(first).values or []
        if final.fault:
            self._verdict.details.append(f"the result is right, but in the lowered code {_event(final)}")
        elif error := _farthest(right, self._actual):
            self._note_drift(first, last)
            self._verdict.details.append(f"rounding moves the result of {self._call.step.name} by up to {error:.1e}")
        return self._finding

    def _note_drift(self, first: int, last: int) -> None:
        """Each stage of lowering changes every kernel, so for a large model they are not told apart."""
        rest = "code generation"
        if self._outcome(last).seconds > QUICK_SECONDS and first < self._stages.last_graph() < last:
            last, rest = self._stages.last_graph(), "lowering and code generation"
        if (final := self._outcome(last).values) is not None:
            steps = [(self._stages[b].step.name, self._apart(a, b)) for a, b in self._changes(first, last)]
            self._verdict.drift = [Drift(*each) for each in [*steps, (rest, _farthest(final, self._actual))] if each[1]]

    def _wrong_from_the_start(self, start: int, first: int) -> Finding:
        outcome, verdict = self._outcome(first), self._verdict
        if first > start:
            return self._cannot_tell(start, first + 1, [start])
        if outcome.values is not None and outcome.borrowed:
            names = ", ".join(sorted(outcome.borrowed))
            verdict.details.append("every stage computes the same result, and it is not the expected one")
            verdict.not_evaluated.append(f"whether TVM lowers these operators rightly: {names}")
            verdict.outcome = "unknown"
            return self._finding
        if start and self._stages[start].step.kind != "edit":
            verdict.details.append(_event(outcome))
            return self._cannot_tell(0, start + 1, [])
        verdict.failure = verdict.failure or "wrong_result"
        verdict.function = outcome.fault.function if outcome.fault else self._call.step.name
        verdict.details.append(f"before any pass, {_event(outcome)}")
        self._finding.at = start
        return self._finding.blame(Step("source", "source"))

    def _find(self, first: int, last: int) -> Finding:
        stages, verdict = self._stages, self._verdict
        suspect = self._walk(first, last)
        if (
            suspect
            and not verdict.index
            and not self._finding.reference
            and self._outcome(suspect[1]).values is not None
        ):
            suspect = None if self._outcome(last).values is not None else self._first_fault(first, last)
        if suspect is None:
            return self._after_the_passes(last)
        before, after = suspect
        if (outcome := self._outcome(after)).values is None:
            verdict.details.append(f"after it, {_event(outcome)}")
        if after > before + 1 or stages[after].step.kind == "edit":
            return self._cannot_tell(before + 1, after + 1, range(before + 1, after))
        if complaint := not ill_formed(stages[before].module) and ill_formed(stages[after].module):
            verdict.details.append(f"its output is ill-formed: {complaint}")
        self._finding.at = after
        return self._finding.blame(stages[after].step)

    def _first_fault(self, first: int, last: int) -> tuple[int, int]:
        return [each for each in self._changes(first, last) if self._outcome(each[0]).values is not None][-1]

    def _after_the_passes(self, last: int) -> Finding:
        """No pass that could be judged has changed the meaning."""
        stages, verdict, count = self._stages, self._verdict, len(self._stages)
        if not self._call.has_returned:
            for end in (stages.last_graph() + 1, count):
                at = start_of_last_run(end, lambda at: ill_formed(stages[at].module))
                if 0 < at < end and last < count - 1 and stages[at].step.kind == "pass":
                    verdict.details.append(f"its output is ill-formed: {ill_formed(stages[at].module)}")
                    self._finding.at = at
                    return self._finding.blame(stages[at].step)
        elif not self._differs(self._outcome(last).values or [], self._actual, last):
            return Finding(Verdict("nothing_wrong", "", drift=verdict.drift, not_evaluated=verdict.not_evaluated))
        if last < count - 1:
            return self._cannot_tell(last + 1, count, [last + 1], "code generation")
        if verdict.failure == "exception":
            verdict.details.append("the module is right at every stage, so the fault is in how it is called")
            return self._finding.blame(Step("source", "source"))
        verdict.details.append(f"the module is right after the last pass, {stages[last].step.name}")
        return self._finding.blame(Step("codegen", str(stages.target["kind"])))

    def _cannot_tell(self, low: int, high: int, unevaluated: Any, *more: str) -> Finding:
        verdict, steps = self._verdict, [stage.step for stage in self._stages.all[low:high]]
        verdict.outcome = "unknown"
        if verdict.failure:
            verdict.range = [*(each.name if each.kind == "pass" else str(each) for each in steps), *more]
        obstacles = dict.fromkeys(self._outcome(at).obstacle for at in unevaluated)
        verdict.not_evaluated += [f"the interpreter cannot evaluate {each}" for each in obstacles if each]
        return self._finding


def _farthest(a: list[Array], b: list[Array]) -> float:
    if [each.shape for each in a] != [each.shape for each in b]:
        return np.inf
    return max((float(distance(x, y).max(initial=0)) for x, y in zip(a, b, strict=True)), default=0.0)


def _event(outcome: Outcome) -> str:
    if outcome.fault:
        return f"{outcome.fault.function} {outcome.fault.event}"
    return "the interpreter does not finish it either" if outcome.is_endless else "it computes this same result"
