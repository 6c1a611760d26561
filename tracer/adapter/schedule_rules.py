"""What chooses a kernel's schedule: a rule of dlight, or a record in a tuning database."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import tvm
import tvm_ffi

from tracer.adapter import abilities
from tracer.adapter.dispatch import Muted, emit, is_watched
from tracer.adapter.events import RuleChoice
from tracer.intercept import intercept

_DLIGHT = "tvm.s_tir.dlight."
# Others may run the program's own code when they are asked.
_PLAIN_DATABASES = ("JSONDatabase", "MemoryDatabase")


class _WatchedRule:
    def __init__(self, rule: Any, function: Any) -> None:
        self._rule, self._function = rule, function

    def apply(self, *args: Any) -> Any:
        if (schedules := self._rule.apply(*args)) is not None:
            emit(RuleChoice(self._function, _name_of(type(self._rule))))
        return schedules


def install() -> None:
    abilities.follow(f"{_DLIGHT}base.transform", _follow_dlight, "the rules of dlight")


def is_scheduled(function: Any) -> bool:
    return bool(function.attrs.get("tirx.is_scheduled"))


def tuning_record_of(name: str, function: Any) -> str:
    """For a kernel as it was before `MetaScheduleApplyDatabase` scheduled it."""
    tuning = tvm.s_tir.meta_schedule
    database, target = tuning.Database.current(), tvm.target.Target.current()
    if type(database).__name__ not in _PLAIN_DATABASES or target is None:
        return "tuning record"
    with Muted():
        module = tvm.get_global_func("tvm.s_tir.meta_schedule.normalize_mod")(function)
        record = database.query_tuning_record(module, target, name)
    if record is None:
        return "tuning record"
    seconds = [float(each) for each in record.run_secs or ()]
    measured = f", {sum(seconds) / len(seconds) * 1e3:.3g} ms when tuned" if seconds else ""
    return f"tuning record of workload {tvm_ffi.structural_hash(record.workload.mod) % 2**64}{measured}"


def _follow_dlight(transform: ModuleType) -> None:
    intercept(transform, "_apply_rules", _apply_rules)


def _apply_rules(apply: Callable[..., Any], /, func: Any, target: Any, rules: Any, *args: Any, **kwargs: Any) -> Any:
    watched = [_WatchedRule(rule, func) for rule in rules] if is_watched(RuleChoice) else rules
    return apply(func, target, watched, *args, **kwargs)


def _name_of(rule: type) -> str:
    """Such as `dlight gpu.Matmul`."""
    family = rule.__module__.removeprefix(_DLIGHT).partition(".")[0]
    is_tvms_own = rule.__module__.startswith(_DLIGHT) and family != "base"
    return f"dlight {family}.{rule.__name__}" if is_tvms_own else f"dlight {rule.__name__}"
