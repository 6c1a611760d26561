"""A call has gone wrong: whose fault is that?"""

import bisect
import functools
from collections.abc import Iterable, Sequence

from tracer.adapter.pass_names import LEGALIZES, RELY_ON_REGIONS, VECTORIZES_LOOPS
from tracer.diagnosis.evaluate.differences import Difference
from tracer.diagnosis.evaluate.outcomes import Outcome
from tracer.diagnosis.evidence import THE_PROGRAM, Step
from tracer.diagnosis.findings import Finding
from tracer.diagnosis.history import holds_from
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.modules import changed_functions
from tracer.diagnosis.search.caches import is_plain_cache_call
from tracer.diagnosis.search.compiling import first_wrong_when_compiled
from tracer.diagnosis.search.timeline import Timeline
from tracer.diagnosis.tilelang_modules import is_followed_to_the_end
from tracer.diagnosis.verdict import Verdict
from tracer.pipeline.interpreter.rules import ExtraCheck
from tracer.probes.console.checks import ill_formed
from tracer.store.format.arrays import Array

_PREMISES: dict[str, ExtraCheck] = {VECTORIZES_LOOPS: "vector_loops", **dict.fromkeys(RELY_ON_REGIONS, "regions")}


class Attribution:
    """`actual` is what the call really gave."""

    def __init__(self, investigation: Investigation, finding: Finding, timeline: Timeline, actual: list[Array]) -> None:
        assert finding.history and finding.call and finding.judge
        self._investigation, self._finding, self._verdict = investigation, finding, finding.verdict
        self._history, self._call, self._judge = finding.history, finding.call, finding.judge
        self._timeline, self._actual = timeline, actual

    def wrong_from_the_start(self, first: int) -> Finding:
        outcome, verdict, start = self._timeline.outcome(first), self._verdict, self._timeline.start
        if first > start:
            return self.cannot_tell(start, first + 1, [start])
        if outcome.values is not None and outcome.lowered_by_tvm:
            verdict.details.append("every stage computes the same result, and it is not the expected one")
            verdict.not_evaluated.append(whether_lowered_rightly(outcome))
            return self.cannot_tell(0, 0, [], str(THE_PROGRAM), LEGALIZES)
        if not self._timeline.starts_as_written:
            verdict.details.append(f"after {self._history[start].step}, {_what_happens(outcome)}")
            return self.cannot_tell(0, start + 1, [])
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

    def find_step(self, first: int) -> Finding:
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
            return self._blame_by_compiling(before, after) or self.cannot_tell(
                before + 1, after + 1, range(before + 1, after)
            )
        if check := "regions" if history[after].step.kind == "schedule" else _PREMISES.get(history[after].step.name):
            changed = changed_functions(history[before].whole, history[after].whole)
            if finding := self._blame_false_premise(before, check, changed):
                return finding
        if not self._ill_formed(before) and (complaint := self._ill_formed(after)):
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
                at = holds_from(end, self._ill_formed)
                if last < at < end and history[at].step.kind == "pass":
                    verdict.details.append(f"its output is ill-formed: {self._ill_formed(at)}")
                    return self._finding.blame(history[at].step, at)
            finding = self._blame_by_compiling(last, count - 1)
            return finding or self.cannot_tell(last + 1, count, [last + 1], "code generation")
        if suspects := self._external_suspects():
            verdict.details.append("no step changes what the module computes")
            return self.cannot_tell(0, 0, [], *suspects)
        if verdict.failure == "exception":
            verdict.details.append("the module is right at every stage, so the fault is in how it is called")
            return self._finding.blame(THE_PROGRAM, self._timeline.start)
        if history.tilelang is not None and not is_followed_to_the_end(history.target["kind"], history.tilelang):
            verdict.details.append("no pass changes what the kernel computes")
            return self.cannot_tell(0, 0, [], "the passes on the host's function", "code generation")
        is_llvm = not self._judge.short_circuits
        if is_llvm and (finding := self._blame_false_premise(last, "indices")):
            return finding
        verdict.details.append(f"the module is right after the last pass, {history[last].step.name}")
        if is_llvm and (wrap := self._judge.evaluate(self._timeline.modules[last], also_checks="unsigned").fault):
            verdict.details.append(
                f"TVM tells LLVM that unsigned integers never wrap, and {wrap.function} {wrap.event}"
            )
        return self._finding.blame(Step("codegen", str(history.target["kind"])), count)

    def _ill_formed(self, at: int) -> str:
        """tilelang's IR is right without keeping TVM's rules."""
        return ill_formed(self._history[at].module) if self._history.tilelang is None else ""

    def _external_suspects(self) -> list[str]:
        """What is taken on trust may have failed, or may have written into a tensor behind the module's back."""
        if not (externals := self._call.externals):
            return []
        if not externals[-1].has_returned:
            return [f"the external function {externals[-1].name}", "the way that the program calls it"]
        trusted = [name for name in dict.fromkeys(each.name for each in externals) if not is_plain_cache_call(name)]
        return ["code generation", *(f"the external function {name}" for name in trusted)] if trusted else []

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

    def _blame_false_premise(self, last: int, check: ExtraCheck, functions: Sequence[str] = ()) -> Finding | None:
        """What follows the revision `last` may assume that this check holds. If not, the fault is older."""
        timeline, history = self._timeline, self._history

        @functools.cache
        def strictly(at: int) -> Outcome:
            return self._judge.evaluate(timeline.modules[at], also_checks=check)

        if not (fault := strictly(last).fault) or (functions and fault.function not in functions):
            return None
        revisions = range(timeline.start, last + 1)
        at = revisions[bisect.bisect(revisions, False, key=lambda at: strictly(at).fault is not None)]
        outcome, is_own = strictly(at), at == timeline.start
        if is_own and not self._timeline.starts_as_written:
            return self.cannot_tell(0, at + 1, [])
        self._verdict.details.append(f"{'before any pass' if is_own else 'after it'}, {_what_happens(outcome)}")
        self._verdict.function = outcome.fault.function if outcome.fault else None
        return self._blame_the_program(at, outcome) if is_own else self._finding.blame(history[at].step, at)

    def cannot_tell(self, low: int, high: int, unevaluated: Iterable[int], *other_suspects: str) -> Finding:
        verdict, steps = self._verdict, self._history.steps[low:high]
        verdict.outcome = "unknown"
        if verdict.failure:
            verdict.range = [*(each.name if each.kind == "pass" else str(each) for each in steps), *other_suspects]
        obstacles = dict.fromkeys(self._timeline.outcome(at).obstacle for at in unevaluated)
        verdict.not_evaluated += [f"the interpreter cannot evaluate {each}" for each in obstacles if each]
        return self._finding


def whether_lowered_rightly(outcome: Outcome) -> str:
    return f"whether TVM lowers {', '.join(sorted(outcome.lowered_by_tvm))} rightly"


def _what_happens(outcome: Outcome) -> str:
    if outcome.fault:
        return f"{outcome.fault.function} {outcome.fault.event}"
    return "the interpreter does not finish it either" if outcome.is_endless else "it computes this same result"
