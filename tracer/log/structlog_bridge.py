"""The program's own structlog events. They are copied, and go on exactly as before."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tracer.log import state
from tracer.log.levels import LEVEL_OF_METHOD, is_launched, record_event
from tracer.log.output import echo
from tracer.settings.schema import SEVERITIES

if TYPE_CHECKING:  # Under --python, the program's structlog is not tracer's.
    from structlog import BoundLoggerBase
    from structlog.typing import EventDict, Processor, WrappedLogger

_CLOCK_TIME = re.compile(r"\d\d:\d\d")
_RENDERING = re.compile(r"Renderer$|^EventRenamer$|^render_to_log|^wrap_for_formatter$")


def sink() -> "Processor":
    """A structlog processor that copies each event into the open run, and passes it on unchanged.

    Put it before the renderer: `structlog.configure(processors=[..., tracer.sink(), renderer])`.
    """
    return _copy_event


def follow(module: ModuleType) -> None:
    """Copy the events of every structlog logger into runs that `tracer run` began."""
    # A property and not a wrapper: a frame of ours would be taken for the call site of every event.
    if base := getattr(module, "BoundLoggerBase", None):
        base._processors = property(_get_processors, _set_processors)


class _Chain:
    """A live view of a logger's processors, with the sink before the renderer."""

    def __init__(self, processors: Iterable["Processor"]) -> None:
        self.processors = processors

    def __iter__(self) -> Iterator["Processor"]:
        chain = list(self.processors)
        if _copy_event not in chain:
            names = (getattr(each, "__name__", type(each).__name__) for each in chain)
            chain.insert(next((at for at, name in enumerate(names) if _RENDERING.search(name)), -1), _copy_event)
        return iter(chain)

    def __repr__(self) -> str:
        return repr(self.processors)


def _get_processors(logger: "BoundLoggerBase") -> Any:
    processors = vars(logger)["_processors"]
    return _Chain(processors) if is_launched() else processors


def _set_processors(logger: "BoundLoggerBase", processors: Any) -> None:
    vars(logger)["_processors"] = processors.processors if isinstance(processors, _Chain) else processors


def _copy_event(logger: "WrappedLogger", method: str, event: "EventDict") -> "EventDict":
    if state.recorder is None or not isinstance(event, dict) or echo.is_echo():
        return event
    level = LEVEL_OF_METHOD.get(method, "info")
    if isinstance(logger, logging.Logger) and not logger.isEnabledFor(SEVERITIES[level]):
        return event
    fields = {key: value for key, value in event.items() if not _is_decoration(key, value, (level, method))}
    name = fields.pop("logger") if isinstance(fields.get("logger"), str) else getattr(logger, "name", "")
    record_event(level, name if isinstance(name, str) else "", fields)
    # Two frames up is the call that runs the processors and then prints the result.
    echo.mark_as_echo(sys._getframe(1).f_back)
    return event


def _is_decoration(key: str, value: Any, levels: tuple[str, str]) -> bool:
    """Whether one of structlog's processors added this. Every entry has such facts in a form of its own."""
    if key == "timestamp":
        is_now = isinstance(value, float) and abs(value - time.time()) < 1
        return is_now or (isinstance(value, str) and _CLOCK_TIME.search(value) is not None)
    return key in ("_record", "_from_structlog") or (key == "level" and isinstance(value, str) and value in levels)
