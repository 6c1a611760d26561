"""Calls whose result TVM throws away, as when it times them."""

from tracer.diagnosis.collect.collector import RerunOptions
from tracer.diagnosis.evidence import Evidence, KeptCall
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.replay import Replay


def obtain_result(investigation: Investigation, evidence: Evidence, call: KeptCall) -> bool:
    """Generate the same code again and call it once, if the call has no result yet. Returns whether it has one now."""
    if not call.has_result and call.is_self_contained:
        history = investigation.load(evidence, call.history)
        replay = Replay(history, call, len(history) - 1, frozenset())
        investigation.progress(f"calling {call.step.name} once, to see its result")
        for again in [] if replay.obstacle else investigation.replay(replay, RerunOptions()).evidence.returned_calls:
            call.result, call.externals, call.has_result = again.result, again.externals, True
    return call.has_result
