"""Judging one call: is its result right?"""

import math
from typing import NamedTuple

from tvm import relax

from tracer.adapter.pass_names import COARSE_EPSILON, LEGALIZES
from tracer.diagnosis.evaluate import externals
from tracer.diagnosis.evaluate.differences import Difference
from tracer.diagnosis.evaluate.judge import QUICK_SECONDS, Judge, Undecided
from tracer.diagnosis.evaluate.values import farthest, flattened, largest_magnitude
from tracer.diagnosis.evidence import THE_PROGRAM, Evidence, KeptCall
from tracer.diagnosis.findings import Finding, Mismatch
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.modules import entry_of, tensor_names
from tracer.diagnosis.search.aliasing import noalias_violation
from tracer.diagnosis.search.attribution import Attribution, whether_lowered_rightly
from tracer.diagnosis.search.importers.results import ImporterCheck
from tracer.diagnosis.search.redefinitions import transforms_weights
from tracer.diagnosis.search.timeline import Timeline
from tracer.diagnosis.verdict import Drift, Verdict
from tracer.store.format.arrays import Array

_NOTABLE_SHARE, _LONE_FACTOR = 0.01, 4
_LEAST_SECONDS_FOR_A_HANG, _MOST_SECONDS_FOR_A_HANG = 1.0, 20.0
# The other targets print source code, in which `&&` and `?:` short-circuit.
_LLVM_TARGETS = "llvm", "nvptx", "rocm", "hexagon"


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
        self._has_references = False  # They vouch for the operators that no definition settles.
        self._attribution = Attribution(investigation, self._finding, self._timeline, self._actual)

    def run(self, expectation: Expectation | None = None) -> Finding:
        try:
            finding = self._search(expectation)
        except Undecided as doubt:
            self._verdict.not_evaluated.append(str(doubt))
            return self._attribution.cannot_tell(self._timeline.start, len(self._history), [])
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
            self._verdict.not_evaluated.append(
                f"{step}, which changed what {name} takes or computes, and the steps before it"
            )

        unmet = expectation.values if expectation and self._difference_from(expectation.values) else None
        if expectation and expectation.is_whole and not unmet:
            return self._finding

        if is_imported and self._history.built_by:
            self._verdict.not_evaluated.append("the import, which an earlier run made")
        elif is_imported:
            importer = ImporterCheck(
                self._investigation, self._finding, self._actual if self._call.has_returned else None
            )
            if importer.settles_the_verdict():
                return self._finding
            self._has_references = start == 0 and importer.results is not None
            references_replace_interpreter = start == 0 and first != 0
            if references_replace_interpreter and importer.results and not unmet:
                if not self._difference_from(importer.results):
                    return self._finding
                unmet = importer.results

        if first is not None:
            return self._compare_with_interpreter(first, unmet)
        if unmet:
            self._report_if_wrong(unmet)
        return self._attribution.cannot_tell(start, len(self._history), [start])

    def _has_unjudged_steps(self) -> bool:
        if transforms_weights(self._call.step.name):  # It is judged together with the function that takes its results.
            takers = (each for each in self._calls if not transforms_weights(each.step.name))
            number = self._history[self._timeline.start].step.number
            if any(step.number == number for each in takers for step in each.history.steps):
                return False
        return self._timeline.start > 0 and not self._timeline.starts_as_written

    def _compare_with_interpreter(self, first: int, unmet: list[Array] | None) -> Finding:
        """`unmet` are the values that the user or a reference expects, if the real result differs from them."""
        timeline, interpreted = self._timeline, self._timeline.outcome(first)
        if interpreted.values is None:
            return self._attribution.wrong_from_the_start(first)
        if self._judge.expects_a_hang:
            self._judge.seconds = max(_LEAST_SECONDS_FOR_A_HANG, 20 * interpreted.seconds)
        if self._has_symptom:
            if self._call.has_result if self._call.has_returned else self._call.externals:
                self._report(timeline.error_in(self._actual, first))
            return self._attribution.find_step(first)
        is_known_right = not self._checks_for_luck and timeline.is_plainly_right(first, self._actual)
        if not is_known_right and self._report(timeline.error_in(self._actual, first)):
            if violation := noalias_violation(self._judge, timeline.modules[first]):
                self._verdict.function = self._call.step.name
                self._verdict.details.append(violation)
                return self._finding.blame(THE_PROGRAM, first)
            return self._attribution.find_step(first)
        if unmet:
            self._report_if_wrong(unmet)
            return self._attribution.wrong_from_the_start(first)
        if self._checks_for_luck and timeline.outcome(timeline.last).fault:
            self._verdict.failure = "wrong_result"
            self._verdict.details.append("the result was right this time, but only by luck")
            return self._attribution.find_step(first)
        if first > timeline.start:
            return self._attribution.cannot_tell(timeline.start, first + 1, [timeline.start])
        return self._found_right(first)

    def _found_right(self, first: int) -> Finding:
        verdict, interpreted, name = self._verdict, self._timeline.outcome(first), self._call.step.name
        if interpreted.lowered_by_tvm and not self._has_references:
            verdict.not_evaluated.append(whether_lowered_rightly(interpreted))
        if self._judge.too_slow:
            verdict.not_evaluated.append(f"the lowered {self._judge.too_slow.obstacle}")
        if error := farthest(interpreted.values or [], self._actual):
            verdict.details.append(f"rounding moves the result of {name} by up to {error:.1e}")
        notable = _NOTABLE_SHARE * largest_magnitude(interpreted.values or [])
        if notable < error < math.inf:
            self._report_drift(first, is_thorough=True)
            self._doubt_lone_drift(notable)
        elif self._checks_for_luck and interpreted.seconds <= QUICK_SECONDS / 2:
            self._report_drift(first)
        return self._finding

    def _doubt_lone_drift(self, notable: float) -> None:
        """In half precision the tolerance can be many times the real rounding, and so hide a fault."""
        drifts = sorted(self._verdict.drift, key=lambda each: each.error)
        if len(drifts) > 1 and drifts[-1].error > max(notable, _LONE_FACTOR * drifts[-2].error):
            step = drifts[-1].step
            if step in {each.name for each in self._history.steps} - {LEGALIZES, *COARSE_EPSILON}:
                self._verdict.not_evaluated.append(
                    f"whether {step} only rounds, since it moves the result far more than any other step"
                )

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

    def _report_drift(self, first: int, is_thorough: bool = False) -> None:
        timeline, last, rest = self._timeline, self._timeline.last, "code generation"
        # Each step of lowering changes every kernel, so it takes long to tell them apart.
        if (
            not is_thorough
            and timeline.outcome(last).seconds > QUICK_SECONDS
            and first < self._history.last_graph < last
        ):
            last, rest = self._history.last_graph, "lowering and code generation"
        if (final := timeline.outcome(last).values) is not None:
            steps = [(self._history[b].step.name, timeline.apart(a, b)) for a, b in timeline.changes(first, last)]
            self._verdict.drift = [Drift(*each) for each in [*steps, (rest, farthest(final, self._actual))] if each[1]]
