"""`tracer.get_logger()`: a structlog logger whose events join the open run."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, cast

import structlog
from structlog.typing import FilteringBoundLogger

from tracer.log import state
from tracer.settings.schema import SEVERITIES
from tracer.store.fields import clean_text, describe

# The severity that each of structlog's method names stands for.
LEVEL_OF_METHOD = {name: name for name in SEVERITIES} | {
    "msg": "info",
    "warn": "warning",
    "exception": "error",
    "fatal": "critical",
}
_NEVER = 100


def get_logger(name: str = "", /, **context: Any) -> FilteringBoundLogger:
    """A structlog logger that writes to the open run, and does nothing while there is none.

    `name` is what the `loggers` setting refers to. `context` is bound to every event.
    """
    name = clean_text(str(name))
    if name not in _classes:
        _classes.setdefault(name, type("Logger", (_Logger,), {"_name": name}))._least = threshold(name)
    return cast(FilteringBoundLogger, _classes[name](None, (), context))


def threshold(name: str) -> int:
    """The least severity that the open run keeps of a logger."""
    recorder = state.recorder
    return recorder.settings.least_severity(name) if recorder and recorder.settings.log_level else _NEVER


def level_named(number: int) -> str:
    """The name for one of `logging`'s level numbers."""
    return next((name for name, least in reversed(SEVERITIES.items()) if number >= least), "debug")


class _Logger(structlog.BoundLoggerBase):
    """Each name has a subclass, whose threshold is set when a run opens or ends. So a filtered call costs little."""

    _name: str
    _least = _NEVER

    def is_enabled_for(self, level: int) -> bool:
        return level >= self._least

    def get_effective_level(self) -> int:
        return self._least

    def log(self, level: int, event: Any, *args: Any, **fields: Any) -> None:
        if (recorder := state.recorder) and SEVERITIES[level_named(level)] >= self._least:
            event = {**self._context, **fields, "event": _formatted(event, args) if args else event}
            recorder.log(level_named(level), self._name, event, sys._getframe(1))

    async def alog(self, level: int, event: Any, *args: Any, **fields: Any) -> None:
        self.log(level, event, *args, **fields)


_classes: dict[str, type[_Logger]] = {}


def _recording_method(method: str) -> Callable[..., None]:
    level = LEVEL_OF_METHOD[method]
    severity = SEVERITIES[level]
    implied = {"exc_info": True} if method == "exception" else {}

    def record(self: _Logger, /, event: Any = "", *args: Any, **fields: Any) -> None:
        if severity >= self._least and (recorder := state.recorder):
            if self._context or implied:
                fields = {**implied, **self._context, **fields}
            fields["event"] = _formatted(event, args) if args else event
            recorder.log(level, self._name, fields, sys._getframe(1))

    return record


def _awaitable(method: str) -> Callable[..., Any]:
    async def record(self: _Logger, /, event: Any = "", *args: Any, **fields: Any) -> None:
        getattr(self, method)(event, *args, **fields)

    return record


def _formatted(event: Any, args: tuple[Any, ...]) -> str:
    try:
        return str(event % (args[0] if len(args) == 1 and isinstance(args[0], Mapping) and args[0] else args))
    except Exception:
        return f"{describe(event, str)} {describe(args)}"


def _set_thresholds() -> None:
    for logger in list(_classes.values()):
        logger._least = threshold(logger._name)


for _method in LEVEL_OF_METHOD:
    setattr(_Logger, _method, _recording_method(_method))
    setattr(_Logger, f"a{_method}", _awaitable(_method))
state.on_activation(_set_thresholds)
