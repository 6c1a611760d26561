"""From how a run of the program ended to the part of it that has to be analysed."""

import signal

from tracer.diagnosis.collect.collector import RerunOptions
from tracer.diagnosis.evidence import Evidence, FailedStep, Step
from tracer.diagnosis.findings import Finding
from tracer.diagnosis.investigation import Investigation, ProgramRun
from tracer.diagnosis.modules import may_never_end
from tracer.diagnosis.search import failures
from tracer.diagnosis.search.calls import judge_calls, prefer_earlier_cause
from tracer.diagnosis.search.results import CallSearch
from tracer.diagnosis.verdict import Verdict
from tracer.errors import TracerError
from tracer.recording.endings import FAULT_SIGNALS


def diagnose(investigation: Investigation, run: ProgramRun) -> Finding:
    finding = _Ending(investigation, run).explain()
    finding.verdict.add_unjudged(run.evidence.notes)
    return finding


class _Ending:
    def __init__(self, investigation: Investigation, run: ProgramRun) -> None:
        self._investigation, self._evidence, self._status = investigation, run.evidence, run.status

    def explain(self) -> Finding:
        evidence, status = self._evidence, self._status
        if status is None or status < 0:
            finding = self._after_a_timeout() if status is None else self._after_a_signal(-status)
            return prefer_earlier_cause(self._investigation, evidence, finding)
        return self._after_an_exception(evidence.failure) if status and evidence.failure else self._after_an_exit()

    def _after_an_exit(self) -> Finding:
        finding = judge_calls(self._investigation, self._evidence, self._investigation.request.expect)
        verdict, uncaught = finding.verdict, self._evidence.exit.uncaught
        if not self._status or verdict.outcome == "culprit":
            return finding
        if verdict.outcome == "nothing_wrong":
            verdict.details.insert(0, "every call that was judged computes what its module says")
            if not uncaught or (uncaught.startswith("AssertionError") and not self._evidence.exit.tvm_function):
                verdict.details.insert(1, "if the program expects another result, give that with --expect")
        verdict.outcome, verdict.error = "unknown", uncaught or f"exit status {self._status}"
        verdict.ended_in, verdict.place = self._place(None), self._evidence.exit.place or None
        verdict.failure = verdict.failure or ("exception" if uncaught else None)
        if (function := self._evidence.exit.tvm_function) and verdict.failure == "exception":
            verdict.ended_in = function
            verdict.range = [function, "the way that the program calls it"]
        return finding

    def _after_an_exception(self, failure: FailedStep) -> Finding:
        verdict = Verdict("unknown", "", "exception", error=failure.error, ended_in=self._place(failure.step))
        if failure.step.kind == "call":
            finding = self._in_a_call(failure.step, verdict)
        else:
            finding = failures.explain(self._investigation, self._evidence, failure, verdict)
        if failure.was_caught and verdict.stage == "runtime":  # It may be a test of a call that ought to be refused.
            finding = self._after_an_exit()
            finding.verdict.details.append(f"the program caught an exception from {failure.step}: {failure.error}")
            return finding
        if failure.was_caught and self._evidence.exit.uncaught:
            verdict.details.append(f"the program caught that, and ended with {self._evidence.exit.uncaught}")
        return prefer_earlier_cause(self._investigation, self._evidence, finding)

    def _after_a_timeout(self) -> Finding:
        step, request = self._evidence.unfinished, self._investigation.request
        verdict = Verdict(
            "unknown", "", "hang", error=f"no end after {request.timeout:g} s", ended_in=self._place(step)
        )
        if finding := self._blame_growth(verdict):
            return finding
        took_most_of_the_time = step and request.stopped - step.started > step.started - self._evidence.began
        if step and step.kind != "saving" and took_most_of_the_time:
            return self._in_a_step(step, verdict)
        verdict.details.append("no one step took most of the time, so it may only be slow; raise --timeout")
        return Finding(verdict)

    def _after_a_signal(self, number: int) -> Finding:
        step, name = self._evidence.unfinished, next((each.name for each in signal.Signals if each == number), None)
        verdict = Verdict("unknown", "", error=name or f"signal {number}", ended_in=self._place(step))
        if number not in (*FAULT_SIGNALS, signal.SIGKILL):
            return Finding(verdict)
        verdict.failure = "crash"
        if step and step.kind == "saving":
            raise TracerError("this TVM crashes when it saves IR, which blame needs. Install apache-tvm-ffi 0.1.14.")
        if finding := self._blame_earlier_overrun(verdict):
            return finding
        may_be_out_of_memory = number == signal.SIGKILL
        if may_be_out_of_memory and (finding := self._blame_growth(verdict)):
            return finding
        return self._in_a_step(step, verdict) if step else Finding(verdict)

    def _blame_growth(self, verdict: Verdict) -> Finding | None:
        step, growth = self._evidence.unfinished, self._evidence.growth
        if growth and step and step.kind != "call":
            return failures.explain_growth(self._investigation, self._evidence_up_to(growth.step), growth, verdict)
        return None

    def _blame_earlier_overrun(self, symptom: Verdict) -> Finding | None:
        """A kernel that writes out of bounds may return, and the process dies later."""
        for call in self._evidence.returned_calls[-3:]:
            verdict = Verdict("unknown", "", symptom.failure, error=symptom.error, ended_in=symptom.ended_in)
            finding = CallSearch(self._investigation, self._evidence, call, verdict).run()
            fault = (
                finding.judge.outcome(finding.history[-1].whole).fault if finding.judge and finding.history else None
            )
            if fault and fault.kind == "out_of_bounds" and finding.verdict.outcome == "culprit":
                return finding
        return None

    def _in_a_step(self, step: Step, verdict: Verdict) -> Finding:
        if step.kind == "call":
            return self._in_a_call(step, verdict)
        evidence = self._evidence
        if step.kind != "import":  # The importer's input is saved before it starts.
            evidence = self._evidence_up_to(step)
            if step.key not in evidence.step_inputs:
                verdict.not_evaluated.append(self._not_kept(f"the input of {step}"))
        failure = FailedStep(step, evidence.step_inputs.get(step.key))
        return failures.explain(self._investigation, evidence, failure, verdict)

    def _in_a_call(self, step: Step, verdict: Verdict) -> Finding:
        evidence = self._evidence_up_to(step)
        if (call := evidence.calls_by_key.get(step.key)) is None:
            verdict.not_evaluated.append(self._not_kept(str(step)))
            return Finding(verdict)
        verdict.function = self._investigation.request.kernel or step.name
        finding = CallSearch(self._investigation, evidence, call, verdict).run()
        is_unexplained_hang = verdict.failure == "hang" and verdict.outcome == "unknown"
        if is_unexplained_hang and not may_never_end(self._investigation.load(evidence, call.history)[-1].whole):
            verdict.range, verdict.not_evaluated = [], []
            verdict.details.append("it has no while loop, so it may only be slow; raise --timeout")
        return finding

    def _evidence_up_to(self, step: Step) -> Evidence:
        """Evidence that has the input of this step, if there is a way to get it."""
        was_kept = step.key in self._evidence.calls_by_key or step.key in self._evidence.step_inputs
        if was_kept or not self._investigation.may_run_again:
            return self._evidence
        self._investigation.progress(f"running the program again, as far as {step}")
        return self._investigation.run_again(RerunOptions(stop_at=step.key)).evidence

    def _not_kept(self, what: str) -> str:
        if self._investigation.may_run_again:
            return f"{what}, since a second run of the program did not come to it"
        return f"{what}, since it was not kept; --rerun runs the program again as far as that"

    def _place(self, step: Step | None) -> str:
        if step is None:
            return "the program's own code"
        kernel = self._investigation.request.kernel
        return f"the kernel {kernel}" if step.kind == "call" and kernel not in ("", step.name) else str(step)
