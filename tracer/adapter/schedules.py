"""The steps of a schedule."""

import functools
from collections.abc import Callable
from typing import Any

import tvm

from tracer.adapter.callers import script_line
from tracer.adapter.dispatch import during
from tracer.adapter.events import ScheduleStep
from tracer.intercept import intercept

# The methods that begin so leave the IR as it is.
_NO_STEPS = ("_", "get", "sample_", "can_", "work_on", "copy", "seed", "fork_seed", "show", "remove_rv", "enter_")


def install() -> None:
    for name, method in list(vars(tvm.s_tir.Schedule).items()):
        if callable(method) and not name.startswith(_NO_STEPS):
            intercept(tvm.s_tir.Schedule, name, functools.partial(_apply, name))


def _apply(name: str, apply: Callable[..., Any], schedule: Any, /, *args: Any, **kwargs: Any) -> Any:
    with during(ScheduleStep(name, schedule, args, kwargs, script_line())) as step:
        return None if step.is_skipped else apply(schedule, *args, **kwargs)
