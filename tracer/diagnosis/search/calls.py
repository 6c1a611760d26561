"""Judging the calls that a run has kept, one after the other."""

import math
import time
from collections.abc import Iterator

import numpy as np

from tracer.diagnosis.evaluate.values import distance, farthest, flattened
from tracer.diagnosis.evidence import Evidence, KeptCall
from tracer.diagnosis.findings import Finding
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.search.caches import taken_on_trust
from tracer.diagnosis.search.importers.results import judge_uncalled
from tracer.diagnosis.search.results import CallSearch, Expectation
from tracer.diagnosis.search.unseen_results import obtain_result
from tracer.diagnosis.verdict import Verdict
from tracer.errors import TracerError
from tracer.text.words import counted, listed

_LARGE = 1 << 24  # In bytes of arguments and IR. Such a module is evaluated in its lowered form once for each shape.
_FAR = 1e30  # In place of an infinite distance, so that the elements that are so far off are counted.


def judge_calls(investigation: Investigation, evidence: Evidence, expect: str | None) -> Finding:
    """The first finding of a fault; else the first call that could not be judged; else that nothing is wrong."""
    dropped = evidence.exit.dropped
    if not evidence.returned_calls:
        reasons = [] if dropped or evidence.notes else ["the program called no function that it had compiled"]
        return judge_uncalled(investigation, evidence) or Finding(Verdict("unknown", "", not_evaluated=reasons))
    expectation = _expectation(expect, evidence) if expect and not dropped else None
    first = expectation.call if expectation else None
    calls, verdicts = sorted(evidence.returned_calls, key=lambda call: call is not first), []
    for finding in _findings(investigation, evidence, calls, expectation):
        if finding.verdict.failure:
            return (
                prefer_earlier_cause(investigation, evidence, finding) if first and finding.call is first else finding
            )
        verdicts.append(finding.verdict)
    verdict = next((each for each in verdicts if each.outcome == "unknown"), verdicts[0])
    verdict.not_evaluated = list(dict.fromkeys(note for each in verdicts for note in each.not_evaluated))
    total, unjudged = len(evidence.calls_by_key) + dropped, len(evidence.calls) + dropped - len(verdicts)
    if unjudged:
        failed = len(evidence.calls) - len(evidence.returned_calls)
        reason = f", since {failed:,} raised an exception" if failed else ""
        verdict.not_evaluated.append(f"{unjudged:,} of the program's {counted(total, 'call')}{reason}")
    if trusted := taken_on_trust(each for call in evidence.calls_by_key.values() for each in call.externals):
        verdict.not_evaluated.append(f"the calls of {listed(trusted, 400)}, whose results were taken on trust")
    if expect and dropped:
        verdict.outcome = "unknown"
        verdict.not_evaluated.append("--expect, since not all calls were kept")
    if verdict.outcome == "nothing_wrong":
        verdict.summary = f"nothing is wrong in {counted(total - unjudged, 'call')}"
    return Finding(verdict)


def prefer_earlier_cause(investigation: Investigation, evidence: Evidence, finding: Finding) -> Finding:
    """What seems to be the program's own fault, or nobody's, may come from the wrong result of an earlier call."""
    symptom, last = finding.verdict, finding.call.step.number if finding.call else math.inf
    if not symptom.failure or symptom.stage not in (None, "runtime"):
        return finding
    earlier = _findings(investigation, evidence, [call for call in evidence.returned_calls if call.step.number < last])
    cause = next((each for each in earlier if each.verdict.outcome == "culprit"), None)
    if cause and symptom.error:
        cause.verdict.details.append(f"later in the run: {symptom.error}, in {symptom.ended_in}")
    return cause or finding


def _findings(
    investigation: Investigation, evidence: Evidence, calls: list[KeptCall], expectation: Expectation | None = None
) -> Iterator[Finding]:
    """One for each call, until the timeout has passed."""
    deadline = time.monotonic() + investigation.timeout
    signatures: set[tuple[object, ...]] = set()
    for call in calls:
        was_seen, name, arguments = call.has_result, call.step.name, flattened(call.arguments)
        if not obtain_result(investigation, evidence, call):
            yield Finding(Verdict("unknown", "", not_evaluated=[f"the calls of {name} whose result TVM discards"]))
            continue
        signature = call.history.file, name, *(each.shape for each in arguments)
        size = sum(each.nbytes for each in arguments) + (evidence.folder / call.history.file).stat().st_size
        search = CallSearch(investigation, evidence, call, checks_for_luck=size < _LARGE or signature not in signatures)
        signatures.add(signature)
        finding = search.run(expectation if expectation and expectation.call is call else None)
        if finding.verdict.failure:
            if call.closure_calls:
                finding.verdict.details.append(f"it shows in a closure that {name} returned")
            elif call.step.use > 1:
                finding.verdict.details.append(f"it shows in call {call.step.use} of {name}")
            if not was_seen:
                finding.verdict.details.append("TVM discards this call's result, so that of a plain call stands in")
        yield finding
        if time.monotonic() > deadline:
            return


def _expectation(path: str, evidence: Evidence) -> Expectation:
    """`--expect` is about the last call that has an output of that shape, and the nearest such output."""
    wanted, calls = np.load(path), [call for call in evidence.calls_by_key.values() if call.has_returned]
    calls = [call for call in calls if call.has_result] or calls
    for call in reversed(calls):
        results, inputs = flattened(call.result), flattened(call.arguments)
        if fitting := [at for at, each in enumerate(results) if each.shape == wanted.shape]:
            # A kernel's results are all its tensors, those that it only reads too.
            outputs = [at for at, each in enumerate(results) if all(farthest([each], [given]) for given in inputs)]
            chosen = min(
                [at for at in fitting if at in outputs] or fitting[-1:],
                key=lambda at: np.minimum(distance(wanted, results[at]), _FAR).sum(),
            )
            values = [wanted if at == chosen else each for at, each in enumerate(results)]
            return Expectation(call, values, set(outputs) <= {chosen})
    shapes = ", ".join(str(list(each.shape)) for each in flattened(calls[-1].result))
    raise TracerError(f"--expect: {path} has the shape {list(wanted.shape)}, but the last call gave {shapes}.")
