"""From how a run of the program ended to the part of it that has to be examined."""

import signal
import time

import numpy as np

from tracer.errors import TracerError
from tracer.pipeline.blaming import failures
from tracer.pipeline.blaming.evidence import Call, Evidence, Step
from tracer.pipeline.blaming.inquiry import Attempt, Finding, Inquiry
from tracer.pipeline.blaming.judging.judge import flattened
from tracer.pipeline.blaming.results import Search
from tracer.pipeline.blaming.trials import signal_name
from tracer.pipeline.blaming.verdict import Verdict
from tracer.pipeline.blaming.witness.keeping import Orders
from tracer.recording.endings import FAULT_SIGNALS
from tracer.render.words import counted
from tracer.store.arrays import Array


def diagnose(inquiry: Inquiry, run: Attempt) -> Finding:
    evidence, status = run
    if status is None or status < 0:
        finding = _after_a_death(inquiry, evidence, status)
    elif status and (failure := evidence.failure):
        verdict = Verdict("unknown", "", "exception", error=failure.error, ended_in=_place(inquiry, failure.step))
        is_call = failure.step.kind == "call"
        finding = (
            _in_a_call(inquiry, evidence, failure.step, verdict)
            if is_call
            else failures.explain(inquiry, evidence, failure, verdict)
        )
    else:
        finding = judge_calls(inquiry, evidence)
        if status and finding.verdict.outcome != "culprit":
            _admit_the_failure(finding.verdict, evidence, status)
    finding.verdict.not_evaluated += evidence.notes
    return finding


def judge_calls(inquiry: Inquiry, evidence: Evidence) -> Finding:
    """The first finding of a culprit; else the first call that could not be judged; else that nothing is wrong."""
    calls = [call for call in evidence.calls if call.has_returned]
    if not calls:
        return Finding(Verdict("unknown", "", not_evaluated=["the program called no function that it had compiled"]))
    expected = _expected(inquiry, calls)
    deadline = time.monotonic() + inquiry.timeout
    findings: list[Finding] = []
    for call in sorted(calls, key=lambda call: call.step.number not in expected):
        if findings and time.monotonic() > deadline:
            break
        findings.append(Search(inquiry, inquiry.stages(evidence, call.build), call).run(expected.get(call.step.number)))
        if findings[-1].verdict.failure:
            if call.step.use > 1:
                findings[-1].verdict.details.append(f"in call {call.step.use} of {call.step.name}")
            return findings[-1]
        findings[-1] = Finding(findings[-1].verdict)  # Without its modules.
    finding = next((each for each in findings if each.verdict.outcome == "unknown"), findings[0])
    verdict, made = finding.verdict, evidence.farewell.calls if evidence.farewell else len(calls)
    verdict.not_evaluated = list(dict.fromkeys(note for each in findings for note in each.verdict.not_evaluated))
    if made > len(findings):
        verdict.not_evaluated.append(f"{made - len(findings):,} of the program's {counted(made, 'call')}")
    if verdict.outcome == "nothing_wrong":
        verdict.summary = f"nothing is wrong in {counted(len(findings), 'call')}"
    return finding


def _expected(inquiry: Inquiry, calls: list[Call]) -> dict[int, tuple[int, Array]]:
    """The call, and the output of it, to which `--expect` refers: the last that has its shape."""
    if (path := inquiry.brief.expect) is None:
        return {}
    wanted = np.load(path)
    for call in reversed(calls):
        outputs = flattened(call.result)
        if fitting := [at for at, each in enumerate(outputs) if each.shape == wanted.shape]:
            inputs = flattened(call.arguments)
            changed = [
                at for at in fitting if not any(np.array_equal(outputs[at], each, equal_nan=True) for each in inputs)
            ]
            return {call.step.number: ((changed or fitting[::-1])[0], wanted)}
    shapes = ", ".join(str(list(each.shape)) for each in flattened(calls[-1].result))
    raise TracerError(f"--expect: {path} has the shape {list(wanted.shape)}, but the last call gave {shapes}.")


def _admit_the_failure(verdict: Verdict, evidence: Evidence, status: int) -> None:
    uncaught, place, _ = evidence.farewell or ("", "", 0)
    if verdict.outcome == "nothing_wrong":
        verdict.details[:0] = [
            "every call that was judged computes what its module says",
            "if the program expects another result, give that with --expect",
        ]
    verdict.outcome, verdict.error = "unknown", uncaught or f"exit status {status}"
    verdict.ended_in, verdict.place = "the program's own code", place or None
    verdict.failure = verdict.failure or ("exception" if uncaught else None)


def _after_a_death(inquiry: Inquiry, evidence: Evidence, status: int | None) -> Finding:
    step = evidence.unfinished
    if status is None:
        verdict = Verdict("unknown", "", "hang", error=f"no end after {inquiry.timeout:g} s")
    else:
        verdict = Verdict("unknown", "", "crash", error=signal_name(status))
    verdict.ended_in = _place(inquiry, step) if step else "the program's own code"
    if status is not None and -status not in (*FAULT_SIGNALS, signal.SIGKILL):
        verdict.failure = None
        return Finding(verdict)
    if step and step.kind == "saving" and status is not None:
        raise TracerError("this TVM crashes when it saves IR, which blame needs. Install apache-tvm-ffi 0.1.14.")
    if status is not None and (finding := _earlier_damage(inquiry, evidence, verdict)):
        return finding
    if step and step.kind != "call" and (growth := evidence.growth) and status in (None, -signal.SIGKILL):
        return failures.explain_growth(inquiry, _up_to(inquiry, growth.step), growth, verdict)
    if step is None or (status is None and not _has_stalled(inquiry, evidence, step)):
        if status is None:
            verdict.details.append("no one step took most of the time, so it may only be slow; raise --timeout")
        return Finding(verdict)
    if step.kind == "call":
        return _in_a_call(inquiry, evidence, step, verdict)
    again = _up_to(inquiry, step)
    if again.failure and again.failure.step.key == step.key:
        return failures.explain(inquiry, again, again.failure._replace(step=step), verdict)
    verdict.not_evaluated.append(f"its input, since a second run of the program did not come to {step}")
    return Finding(verdict).blame(step)


def _has_stalled(inquiry: Inquiry, evidence: Evidence, step: Step) -> bool:
    return step.kind != "saving" and inquiry.brief.stopped - step.started > step.started - evidence.began


def _earlier_damage(inquiry: Inquiry, evidence: Evidence, symptom: Verdict) -> Finding | None:
    """A kernel that writes out of bounds may return, and the process dies later."""
    if not any(call.has_returned for call in evidence.calls):
        return None
    for call in [call for call in evidence.calls if call.has_returned][-3:]:
        verdict = Verdict("unknown", "", symptom.failure, error=symptom.error, ended_in=symptom.ended_in)
        finding = Search(inquiry, stages := inquiry.stages(evidence, call.build), call, verdict).run()
        fault = finding.judge and finding.judge.outcome(stages[-1].whole).fault
        if fault and fault.kind == "out_of_bounds" and finding.verdict.outcome == "culprit":
            return finding
    return None


def _in_a_call(inquiry: Inquiry, evidence: Evidence, step: Step, verdict: Verdict) -> Finding:
    if not any(call.step.key == step.key for call in evidence.calls):
        evidence = _up_to(inquiry, step)
    if (call := next((each for each in evidence.calls if each.step.key == step.key), None)) is None:
        verdict.not_evaluated.append(f"{step}, since a second run of the program did not come to it")
        return Finding(verdict)
    verdict.function = inquiry.brief.kernel or step.name
    return Search(inquiry, inquiry.stages(evidence, call.build), call, verdict).run()


def _up_to(inquiry: Inquiry, step: Step) -> Evidence:
    inquiry.progress(f"running the program again, as far as {step}")
    return inquiry.run_again(Orders(stop_at=step.key)).evidence


def _place(inquiry: Inquiry, step: Step) -> str:
    kernel = inquiry.brief.kernel
    return f"the kernel {kernel}" if step.kind == "call" and kernel not in ("", step.name) else str(step)
