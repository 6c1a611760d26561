"""Calls whose result TVM throws away, as when it times them."""

from tracer.diagnosis.collect.collector import RerunOptions
from tracer.diagnosis.evaluate.values import farthest, flattened
from tracer.diagnosis.evidence import Evidence, KeptCall
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.replay import Replay


def obtain_result(investigation: Investigation, evidence: Evidence, call: KeptCall) -> bool:
    """From a plain call with the same arguments, or else from the same code generated again. False if neither works."""
    if not call.has_result and call.is_self_contained:
        twins = (each for each in evidence.returned_calls if each.has_result and _are_alike(each, call))
        if twin := next(twins, None) or _called_once(investigation, evidence, call):
            call.result, call.externals, call.has_result = twin.result, twin.externals, True
    return call.has_result


def _are_alike(a: KeptCall, b: KeptCall) -> bool:
    is_same_code = (a.history.file, a.step.name) == (b.history.file, b.step.name) and not a.closure_calls
    return is_same_code and not farthest(flattened(a.arguments), flattened(b.arguments))


def _called_once(investigation: Investigation, evidence: Evidence, call: KeptCall) -> KeptCall | None:
    history = investigation.load(evidence, call.history)
    if (replay := Replay(history, call, len(history) - 1, frozenset())).obstacle:
        return None
    investigation.progress(f"calling {call.step.name} once, to see its result")
    return next(iter(investigation.replay(replay, RerunOptions()).evidence.returned_calls), None)
