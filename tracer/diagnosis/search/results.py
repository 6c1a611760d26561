"""Judging one call: is its result right, and if not, whose fault is that?"""

import bisect
from collections.abc import Iterable
from typing import NamedTuple

from tvm import relax

from tracer.adapter.pass_names import LEGALIZES
from tracer.diagnosis.evaluate import externals
from tracer.diagnosis.evaluate.differences import Difference
from tracer.diagnosis.evaluate.judge import QUICK_SECONDS, Judge, Undecided
from tracer.diagnosis.evaluate.outcomes import Outcome
from tracer.diagnosis.evaluate.values import farthest, flattened
from tracer.diagnosis.evidence import THE_PROGRAM, Evidence, KeptCall, Step
from tracer.diagnosis.findings import Finding, Mismatch
from tracer.diagnosis.history import holds_from
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.modules import entry_of, tensor_names
from tracer.diagnosis.search.aliasing import noalias_violation
from tracer.diagnosis.search.compiling import first_wrong_when_compiled
from tracer.diagnosis.search.importers.results import ImporterCheck
from tracer.diagnosis.search.redefinitions import transforms_weights
from tracer.diagnosis.search.timeline import Timeline
from tracer.diagnosis.verdict import Drift, Verdict
from tracer.probes.console.checks import ill_formed
from tracer.store.format.arrays import Array

_LEAST_SECONDS_FOR_A_HANG, _MOST_SECONDS_FOR_A_HANG = 1.0, 20.0
_LLVM_TARGETS = (
    "llvm",
    "nvptx",
    "rocm",
    "hexagon",
)  # The others print source code, in which `&&` and `?:` short-circuit.


class Expectation(NamedTuple):
    """`values` are the call's results, with the user's in place of one. It `is_whole` if the call has no others."""

    call: KeptCall
    values: list[Array]
    is_whole: bool


def outputs_of(call: KeptCall) -> list[Array]:
    """What the call gave to the program, and then what it gave to external functions."""
    return [*flattened(call.result), *externals.inputs_of(call.externals)]


class CallSearch:
    """With a `symptom`, the call did not return, or the program died later.

    Unless it `checks_for_luck`, a right result is taken as it is, without evaluating the lowered module.
    """

    def __init__(
        self,
        investigation: Investigation,
        evidence: Evidence,
        call: KeptCall,
        symptom: Verdict | None = None,
        checks_for_luck: bool = True,
    ) -> None:
        self._investigation, self._call, self._has_symptom = investigation, call, symptom is not None
        self._calls, self._checks_for_luck = evidence.returned_calls, checks_for_luck
        self._history = investigation.load(evidence, call.history)
        self._verdict = symptom or Verdict("nothing_wrong", "")
        is_hang = self._verdict.failure == "hang"
        self._judge = Judge(
            call.step.name,
            call.arguments,
            min(investigation.timeout, _MOST_SECONDS_FOR_A_HANG) if is_hang else investigation.timeout,
            is_hang,
            call.has_returned,
            self._history.target["kind"] not in _LLVM_TARGETS,
            call.closure_calls,
            call.externals,
        )
        self._finding = Finding(self._verdict, self._history, len(self._history), call, self._judge)
        self._timeline = Timeline(self._history, self._judge, self._calls, investigation.progress)
        self._actual = outputs_of(call)

    def run(self, expectation: Expectation | None = None) -> Finding:
        try:
            finding = self._search(expectation)
        except Undecided as doubt:
            self._verdict.not_evaluated.append(str(doubt))
            return self._cannot_tell(self._timeline.start, len(self._history), [])
        if finding.verdict.outcome == "nothing_wrong" and self._judge.has_passed_a_gross_error:
            finding.verdict.not_evaluated.append(
                f"the result of {self._call.step.name}, since rounding alone can move it by as much as its size"
            )
        if finding.at < len(self._history):  # The culprit may come before a step that changed the parameters.
            arguments = self._judge.arguments_for(self._timeline.modules[finding.at])
            if arguments is not self._judge.arguments:
                finding.judge = self._judge.for_call(self._judge.entry, arguments)
        return finding

    def _search(self, expectation: Expectation | None) -> Finding:
        start, first = self._timeline.start, self._timeline.first
        is_imported = self._history[0].step.kind == "import"
        if self._has_unjudged_steps():
            step, name = self._history[start].step, self._call.step.name
            self._verdict.not_evaluated.append(f"{step}, which changed what {name} is, and the steps before it")

        unmet = expectation.values if expectation and self._difference_from(expectation.values) else None
        if expectation and expectation.is_whole and not unmet:
            return self._finding

        if is_imported:
            importer = ImporterCheck(
                self._investigation, self._finding, self._actual if self._call.has_returned else None
            )
            if importer.settles_the_verdict():
                return self._finding
            references_replace_interpreter = start == 0 and first != 0
            if references_replace_interpreter and importer.results and not unmet:
                if not self._difference_from(importer.results):
                    return self._finding
                unmet = importer.results

        if first is not None:
            return self._compare_with_interpreter(first, unmet)
        if unmet:
            self._report_if_wrong(unmet)
        return self._cannot_tell(start, len(self._history), [start])

    def _has_unjudged_steps(self) -> bool:
        if transforms_weights(self._call.step.name):  # It is judged together with the function that takes its results.
            takers = (each for each in self._calls if not transforms_weights(each.step.name))
            number = self._history[self._timeline.start].step.number
            if any(step.number == number for each in takers for step in each.history.steps):
                return False
        return self._timeline.start > 0 and not self._starts_as_written()

    def _starts_as_written(self) -> bool:
        kinds = [step.kind for step in self._history.steps[: self._timeline.start + 1]]
        return len(kinds) == 1 or kinds == ["program", "edit"]

    def _compare_with_interpreter(self, first: int, unmet: list[Array] | None) -> Finding:
        """`unmet` are the values that the user or a reference expects, if the real result differs from them."""
        timeline, interpreted = self._timeline, self._timeline.outcome(first)
        if interpreted.values is None:
            return self._wrong_from_the_start(first)
        if self._judge.expects_a_hang:
            self._judge.seconds = max(_LEAST_SECONDS_FOR_A_HANG, 20 * interpreted.seconds)
        if self._has_symptom:
            if self._call.has_returned and self._call.has_result:
                self._report(timeline.error_in(self._actual, first))
            return self._find_step(first)
        is_known_right = not self._checks_for_luck and timeline.is_plainly_right(first, self._actual)
        if not is_known_right and self._report(timeline.error_in(self._actual, first)):
            if violation := noalias_violation(self._judge, timeline.modules[first]):
                self._verdict.function = self._call.step.name
                self._verdict.details.append(violation)
                return self._finding.blame(THE_PROGRAM, first)
            return self._find_step(first)
        if unmet:
            self._report_if_wrong(unmet)
            return self._wrong_from_the_start(first)
        if self._checks_for_luck and timeline.outcome(timeline.last).fault:
            self._verdict.failure = "wrong_result"
            self._verdict.details.append("the result was right this time, but only by luck")
            return self._find_step(first)
        if first > timeline.start:
            return self._cannot_tell(timeline.start, first + 1, [timeline.start])
        return self._found_right(first)

    def _found_right(self, first: int) -> Finding:
        verdict, interpreted, name = self._verdict, self._timeline.outcome(first), self._call.step.name
        if interpreted.lowered_by_tvm:
            verdict.not_evaluated.append(_whether_lowered_rightly(interpreted))
        if self._judge.too_slow:
            verdict.not_evaluated.append(f"the lowered {self._judge.too_slow.obstacle}")
        if error := farthest(interpreted.values or [], self._actual):
            verdict.details.append(f"rounding moves the result of {name} by up to {error:.1e}")
        if self._checks_for_luck and interpreted.seconds <= QUICK_SECONDS / 2:
            self._report_drift(first)
        return self._finding

    def _difference_from(self, expected: list[Array]) -> Difference | None:
        actual = self._actual[: len(self._actual) - len(externals.input_names(self._call.externals))]
        return self._timeline.differs(expected, actual, self._timeline.first, self._timeline.last)

    def _report_if_wrong(self, expected: list[Array]) -> None:
        difference = self._difference_from(expected)
        self._report(difference and Mismatch(expected, difference))

    def _report(self, mismatch: Mismatch | None) -> bool:
        if mismatch:
            self._finding.report(mismatch, self._output_name(mismatch.difference.output), self._actual)
        return mismatch is not None

    def _output_name(self, output: int) -> str:
        module, count = self._timeline.modules[self._timeline.start], len(flattened(self._call.result))
        name = entry_of(module, self._call.step.name)
        if name is None or isinstance(module[name], relax.Function):
            names = ["output"] if count == 1 else [f"output{at}" for at in range(count)]
            names += [f"({each})" for each in externals.input_names(self._call.externals)]
        else:
            names = tensor_names(module[name], self._call.arguments)
        return names[output] if output < len(names) else "output"

    def _report_drift(self, first: int) -> None:
        timeline, last, rest = self._timeline, self._timeline.last, "code generation"
        # Each step of lowering changes every kernel, so it takes long to tell them apart.
        if timeline.outcome(last).seconds > QUICK_SECONDS and first < self._history.last_graph < last:
            last, rest = self._history.last_graph, "lowering and code generation"
        if (final := timeline.outcome(last).values) is not None:
            steps = [(self._history[b].step.name, timeline.apart(a, b)) for a, b in timeline.changes(first, last)]
            self._verdict.drift = [Drift(*each) for each in [*steps, (rest, farthest(final, self._actual))] if each[1]]

    def _wrong_from_the_start(self, first: int) -> Finding:
        outcome, verdict, start = self._timeline.outcome(first), self._verdict, self._timeline.start
        if first > start:
            return self._cannot_tell(start, first + 1, [start])
        if outcome.values is not None and outcome.lowered_by_tvm:
            verdict.details.append("every stage computes the same result, and it is not the expected one")
            verdict.not_evaluated.append(_whether_lowered_rightly(outcome))
            return self._cannot_tell(0, 0, [], str(THE_PROGRAM), LEGALIZES)
        if not self._starts_as_written():
            verdict.details.append(f"after {self._history[start].step}, {_what_happens(outcome)}")
            return self._cannot_tell(0, start + 1, [])
        verdict.failure = verdict.failure or "wrong_result"
        verdict.function = outcome.fault.function if outcome.fault else self._call.step.name
        verdict.details.append(f"before any pass, {_what_happens(outcome)}")
        if outcome.is_endless:
            verdict.details.append("if it is only slow, raise --timeout")
        return self._blame_the_program(start, outcome)

    def _blame_the_program(self, at: int, outcome: Outcome) -> Finding:
        self._finding.blame(THE_PROGRAM, at)
        self._verdict.place = (outcome.fault and outcome.fault.place) or None
        return self._finding

    def _find_step(self, first: int) -> Finding:
        history, verdict, timeline = self._history, self._verdict, self._timeline
        is_wrong = self._finding.mismatch is not None
        change = timeline.lasting_error(first, verdict.drift) if is_wrong else timeline.end_of_results(first)
        if change is None:
            return self._after_the_passes(timeline.last)
        before, after = change
        if (outcome := timeline.outcome(after)).values is None:
            verdict.details.append(f"after it, {_what_happens(outcome)}")
        is_one_known_step = after == before + 1 and history[after].step.kind != "edit"
        if not is_one_known_step:
            return self._blame_by_compiling(before, after) or self._cannot_tell(
                before + 1, after + 1, range(before + 1, after)
            )
        if not ill_formed(history[before].module) and (complaint := ill_formed(history[after].module)):
            verdict.details.append(f"its output is ill-formed: {complaint}")
        return self._finding.blame(history[after].step, after)

    def _after_the_passes(self, last: int) -> Finding:
        """No pass that could be judged has changed the meaning."""
        history, verdict, count = self._history, self._verdict, len(self._history)
        interpreted = self._timeline.outcome(last).values or []
        has_result = self._call.has_returned and self._call.has_result
        if has_result and not self._timeline.differs(interpreted, self._actual, last, steps=range(last + 1, count)):
            return Finding(Verdict("nothing_wrong", "", drift=verdict.drift, not_evaluated=verdict.not_evaluated))
        if last < count - 1:  # The interpreter cannot follow the rest, but ill-formed IR explains a call that fails.
            for end in () if self._call.has_returned else (history.last_graph + 1, count):
                at = holds_from(end, lambda at: ill_formed(history[at].module))
                if last < at < end and history[at].step.kind == "pass":
                    verdict.details.append(f"its output is ill-formed: {ill_formed(history[at].module)}")
                    return self._finding.blame(history[at].step, at)
            finding = self._blame_by_compiling(last, count - 1)
            return finding or self._cannot_tell(last + 1, count, [last + 1], "code generation")
        if verdict.failure == "exception":
            verdict.details.append("the module is right at every stage, so the fault is in how it is called")
            return self._finding.blame(THE_PROGRAM, self._timeline.start)
        if finding := self._blame_overflow():
            return finding
        verdict.details.append(f"the module is right after the last pass, {history[last].step.name}")
        return self._finding.blame(Step("codegen", str(history.target["kind"])), count)

    def _blame_by_compiling(self, right: int, last: int) -> Finding | None:
        """Among the steps after the revision `right`, which the interpreter cannot follow."""
        timeline, expected = self._timeline, self._timeline.outcome(right).values
        if self._finding.mismatch is None or expected is None:
            return None

        def is_wrong(values: list[Array]) -> Difference | None:
            return timeline.differs(expected, values, right, timeline.last)

        at = first_wrong_when_compiled(
            self._investigation, self._history, self._call, range(right + 1, last + 1), is_wrong
        )
        if at is None:
            return None
        self._verdict.details.append(
            f"the interpreter cannot evaluate {timeline.outcome(right + 1).obstacle}, so blame compiled the module just"
            " before and just after this step, with no optional pass: only the first is right"
        )
        return self._finding.blame(self._history[at].step, at)

    def _blame_overflow(self) -> Finding | None:
        """LLVM may assume that no unsigned integer wraps around, and no index, so it is not at fault if one does."""
        timeline, history = self._timeline, self._history

        def strictly(at: int) -> Outcome:
            return self._judge.evaluate(timeline.modules[at], checks_all_overflows=True)

        if self._judge.short_circuits or not strictly(len(history) - 1).fault:
            return None
        revisions = range(timeline.start, len(history))
        at = revisions[bisect.bisect(revisions, False, key=lambda at: strictly(at).fault is not None)]
        outcome, is_own = strictly(at), at == timeline.start
        if is_own and not self._starts_as_written():
            return self._cannot_tell(0, at + 1, [])
        self._verdict.details.append(f"{'before any pass' if is_own else 'after it'}, {_what_happens(outcome)}")
        self._verdict.function = outcome.fault.function if outcome.fault else None
        return self._blame_the_program(at, outcome) if is_own else self._finding.blame(history[at].step, at)

    def _cannot_tell(self, low: int, high: int, unevaluated: Iterable[int], *other_suspects: str) -> Finding:
        verdict, steps = self._verdict, self._history.steps[low:high]
        verdict.outcome = "unknown"
        if verdict.failure:
            verdict.range = [*(each.name if each.kind == "pass" else str(each) for each in steps), *other_suspects]
        obstacles = dict.fromkeys(self._timeline.outcome(at).obstacle for at in unevaluated)
        verdict.not_evaluated += [f"the interpreter cannot evaluate {each}" for each in obstacles if each]
        return self._finding


def _whether_lowered_rightly(outcome: Outcome) -> str:
    return f"whether TVM lowers {', '.join(sorted(outcome.lowered_by_tvm))} rightly"


def _what_happens(outcome: Outcome) -> str:
    if outcome.fault:
        return f"{outcome.fault.function} {outcome.fault.event}"
    return "the interpreter does not finish it either" if outcome.is_endless else "it computes this same result"
