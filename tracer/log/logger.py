"""`tracer.get_logger()`: a structlog logger whose events join the open run."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, cast

import structlog
from structlog.typing import FilteringBoundLogger

from tracer.log import state
from tracer.log.levels import LEVEL_OF_METHOD, level_named, threshold
from tracer.settings.schema import SEVERITIES
from tracer.store.format.fields import clean_text, describe


def get_logger(name: str = "", /, **context: Any) -> FilteringBoundLogger:
    """A structlog logger that writes to the open run, and does nothing while there is none.

    `name` is what the `loggers` setting refers to. `context` is bound to every event.
    """
    name = clean_text(str(name))
    if name not in _classes:
        switches: dict[str, list[str]] = {method: [] for method in LEVEL_OF_METHOD}
        methods = {method: _switched_method(switch) for method, switch in switches.items()}
        _classes.setdefault(name, type("Logger", (_Logger,), {"_name": name, "_switches": switches, **methods}))
        _set_switches(_classes[name])
    return cast(FilteringBoundLogger, _classes[name](None, (), context))


class _Logger(structlog.BoundLoggerBase):
    """Each name has a subclass, whose methods are switched on or off when a run opens or ends."""

    _name: str
    _switches: dict[str, list[str]]

    def is_enabled_for(self, level: int) -> bool:
        return level >= threshold(self._name)

    def get_effective_level(self) -> int:
        return threshold(self._name)

    def log(self, level: int, event: Any, *args: Any, **fields: Any) -> None:
        if (recorder := state.recorder) and SEVERITIES[level_named(level)] >= threshold(self._name):
            event = {**self._context, **fields, "event": _formatted(event, args) if args else event}
            recorder.log(level_named(level), self._name, event, sys._getframe(1))

    async def alog(self, level: int, event: Any, *args: Any, **fields: Any) -> None:
        self.log(level, event, *args, **fields)


_classes: dict[str, type[_Logger]] = {}


def _switched_method(switch: list[str]) -> Callable[..., None]:
    """The switch holds the method's name while it is on, and is empty while it is off. No test is quicker."""

    def record(self: _Logger, /, event: Any = "", *args: Any, **fields: Any) -> None:
        if switch and (recorder := state.recorder):
            for method in switch:  # Another thread may have emptied it since.
                if self._context:
                    fields = {**self._context, **fields}
                if method == "exception":
                    fields.setdefault("exc_info", True)
                fields["event"] = _formatted(event, args) if args else event
                recorder.log(LEVEL_OF_METHOD[method], self._name, fields, sys._getframe(1))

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


def _set_switches(logger: type[_Logger]) -> None:
    least = threshold(logger._name)
    for method, switch in logger._switches.items():
        switch[:] = [method] if SEVERITIES[LEVEL_OF_METHOD[method]] >= least else []


def _set_all_switches() -> None:
    for logger in list(_classes.values()):
        _set_switches(logger)


for _method in LEVEL_OF_METHOD:
    setattr(_Logger, f"a{_method}", _awaitable(_method))
state.on_activation(_set_all_switches)
