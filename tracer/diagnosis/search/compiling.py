"""Finding a faulty step among those that the interpreter cannot follow, by compiling the module before and after it."""

import bisect
import functools
from collections.abc import Callable

from tracer.adapter.pass_names import LOWERING_PREFIXES, OPTIONAL_IN_PIPELINE
from tracer.diagnosis.collect.collector import RerunOptions
from tracer.diagnosis.evaluate.values import flattened
from tracer.diagnosis.evidence import KeptCall, Step
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.replay import Replay
from tracer.store.format.arrays import Array


def first_wrong_when_compiled(
    investigation: Investigation,
    history: LoadedHistory,
    call: KeptCall,
    suspects: range,
    is_wrong: Callable[[list[Array]], object],
) -> int | None:
    """The revision that compiles to a wrong result, where the one before it compiles to a right one.

    Only the passes that every compile needs follow, so that a later fault is unlikely to be taken for this step's.
    """

    @functools.cache
    def is_wrong_at(at: int) -> bool | None:
        later = [*history.steps[at + 1 :], *(each for steps in history.idle_passes.values() for each in steps)]
        skip = frozenset(step.name for step in later if _is_optional(step))
        if (replay := Replay(history, call, at, skip)).obstacle:
            return None
        investigation.progress(f"compiling the module after {history[at].step}")
        calls = investigation.replay(replay, RerunOptions(skip)).evidence.returned_calls
        return bool(is_wrong(flattened(calls[0].result))) if calls else None

    candidates = [at for at in suspects if _is_optional(history[at].step)]
    if not call.is_self_contained or history.tilelang is not None or not candidates:
        return None
    position = (
        0 if is_wrong_at(candidates[0]) else bisect.bisect(candidates, False, key=lambda at: bool(is_wrong_at(at)))
    )
    at = candidates[position] if position < len(candidates) else None
    return at if at and is_wrong_at(at - 1) is False else None


def _is_optional(step: Step) -> bool:
    is_users_own = step.source is not None and bool(step.source.definitions)
    is_tvms_optional = step.name in OPTIONAL_IN_PIPELINE and step.name.startswith(LOWERING_PREFIXES)
    return step.kind == "schedule" or (step.kind == "pass" and (is_users_own or is_tvms_optional))
