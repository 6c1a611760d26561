"""How each pass and schedule was made, as Python source."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tracer.adapter.events import PassCreation
from tracer.adapter.versions import ir
from tracer.diagnosis.collect.source_writer import SourceWriter, is_library
from tracer.diagnosis.evidence import StepSource

_MOST_PASSES = 100_000
_TAKE_NAMES = ".BindParams", ".BindSymbolicVars"  # In place of variables.

Maker = Callable[[], StepSource | None]


class StepSources:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # By the address of a pass's info, which is all that an instrument sees of it.
        self._makers: dict[int, tuple[Any, Maker, bool]] = {}
        self._schedules: dict[int, tuple[Any, int]] = {}

    def note_creation(self, event: PassCreation) -> None:
        is_users = event.body is not None
        if is_users and is_library(event.body):
            return
        if len(self._makers) > _MOST_PASSES:
            self._makers = dict(list(self._makers.items())[: _MOST_PASSES // 2])
        info, write = event.made.info, functools.partial(_creation, dataclasses.replace(event, made=None))
        self._makers[info.__chandle__()] = info, functools.cache(lambda: self._write(write)), is_users

    def maker_for(self, info: Any) -> Maker | None:
        _, maker, is_users = self._makers.get(info.__chandle__(), (None, None, False))
        if maker and is_users:
            maker()  # Now, before the pass changes any variable that it uses.
        return maker

    def first_step_of(self, schedule: Any, number: int) -> int:
        return self._schedules.setdefault(schedule.__chandle__(), (schedule, number))[1]

    def call(self, callee: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        """A call whose arguments need no definitions."""
        source = self._write(lambda writer: writer.call(callee, args, kwargs))
        return source.expression if source and not source.definitions else None

    def _write(self, write: Callable[[SourceWriter], str]) -> StepSource | None:
        for imports_tracer in (False, True):
            writer = SourceWriter(self._folder, imports_tracer)
            # If it uses something that has no source, the verdict says that there is no reproducer.
            with contextlib.suppress(Exception):
                return StepSource(write(writer), "\n".join(writer.statements), imports_tracer)
        return None


def _creation(event: PassCreation, writer: SourceWriter) -> str:
    callee = event.factory
    if event.body is not None:
        callee = f"{writer.call(callee, (), event.options)}({writer.definition(event.body, is_bare=True)})"
    if event.arguments is None:
        return callee
    args, kwargs = event.arguments
    if callee.endswith(_TAKE_NAMES):
        args, kwargs = tuple(map(_by_name, args)), {name: _by_name(each) for name, each in kwargs.items()}
    return writer.call(callee, args, kwargs)


def _by_name(value: Any) -> Any:
    """A variable that is saved by itself comes back as another one, which is in no module."""
    if not isinstance(value, Mapping):
        return value
    named = {ir.name_of(key) if isinstance(key, ir.Var) else key: each for key, each in value.items()}
    if len(named) < len(value):
        raise ValueError("two variables have one name")
    return named


def schedule_source(trace: Any, length: int, last_call: str | None = "") -> StepSource | None:
    """The first `length` instructions of a schedule, and then a call that is not among them."""
    if trace is None or last_call is None:
        return None
    lines = [*map(str, list(trace.as_python())[:length]), *([f"sch.{last_call}"] if last_call else [])]
    body = "".join(f"    {line}\n" for line in ["sch = tvm.s_tir.Schedule(module)", *lines, "return sch.mod"])
    return StepSource("schedule", f"def schedule(module):\n{body}")


def context_text(context: Any) -> str:
    """The options of a pass context that a pass itself may read."""
    config = {str(name): _plain(value) for name, value in context.config.items()}
    return f"tvm.transform.PassContext(opt_level={int(context.opt_level)}{f', config={config}' if config else ''})"


def _plain(value: Any) -> Any:
    if isinstance(value, bool | int | float | str):
        return str(value) if isinstance(value, str) else value
    fields = getattr(getattr(value, "__tvm_ffi_type_info__", None), "fields", ())
    found = {field.name: getattr(value, field.name) for field in fields}
    return {name: each for name, each in found.items() if isinstance(each, bool | int | float)}
