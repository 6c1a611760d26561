"""The program's own structlog and `logging` events. They are copied, and go on exactly as before."""

import functools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from tracer.log import state
from tracer.log.intercept import intercept
from tracer.log.logger import LEVEL_OF_METHOD, level_named, threshold
from tracer.log.origins import users_frame
from tracer.settings.schema import SEVERITIES
from tracer.store.fields import clean_text, describe

_STANDARD_ATTRIBUTES = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
# Keys that structlog's processors add, and that every entry has in a form of its own.
_DECORATIONS = frozenset({"level_number", "timestamp", "_record", "_from_structlog"})


def sink() -> Processor:
    """A structlog processor that copies each event into the open run, and passes it on unchanged.

    Put it before the renderer: `structlog.configure(processors=[..., tracer.sink(), renderer])`.
    """
    return _copy_event


@functools.cache
def follow() -> None:
    """Copy the events of every structlog and `logging` logger into runs that `tracer run` began."""
    # A property and not a wrapper: a frame of ours would be taken for the call site of every event.
    structlog.BoundLoggerBase._processors = property(_get_processors, _set_processors)  # type: ignore[assignment]
    # callHandlers comes after the program's levels and filters, and adds no handler for basicConfig to see.
    intercept(logging.Logger, "callHandlers", _call_handlers)


class _Chain:
    """A live view of a logger's processors, with the sink before the last of them, the renderer."""

    def __init__(self, processors: Iterable[Processor]) -> None:
        self.processors = processors

    def __iter__(self) -> Iterator[Processor]:
        chain = list(self.processors)
        if _copy_event not in chain:
            chain.insert(-1, _copy_event)
        return iter(chain)

    def __repr__(self) -> str:
        return repr(self.processors)


def _get_processors(logger: structlog.BoundLoggerBase) -> Any:
    processors = vars(logger)["_processors"]
    return _Chain(processors) if _is_launched() else processors


def _set_processors(logger: structlog.BoundLoggerBase, processors: Any) -> None:
    vars(logger)["_processors"] = processors.processors if isinstance(processors, _Chain) else processors


def _is_launched() -> bool:
    return state.recorder is not None and state.recorder.manifest.launched


def _copy_event(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    if state.recorder is None or not isinstance(event, dict) or state.is_echo():
        return event
    level = LEVEL_OF_METHOD.get(method, "info")
    fields = {key: value for key, value in event.items() if key not in _DECORATIONS}
    if isinstance(fields.get("level"), str) and fields["level"] in (level, method):
        del fields["level"]
    name = fields.pop("logger") if isinstance(fields.get("logger"), str) else getattr(logger, "name", "")
    # Two frames up is the call that runs the processors and then prints the result.
    _record(level, name if isinstance(name, str) else "", fields, sys._getframe(1).f_back)
    return event


def _call_handlers(call: Callable[..., None], logger: logging.Logger, record: logging.LogRecord) -> None:
    if not _is_launched() or state.is_echo():
        return call(logger, record)
    fields = {key: value for key, value in vars(record).items() if key not in _STANDARD_ATTRIBUTES}
    if record.exc_info:
        fields["exc_info"] = record.exc_info
    fields["event"] = describe(record, logging.LogRecord.getMessage)
    _record(level_named(record.levelno), str(record.name), fields, sys._getframe())
    try:
        return call(logger, record)
    finally:
        state.thread.echo_frame = None


def _record(level: str, name: str, event: dict[str, Any], delivery: FrameType | None) -> None:
    if (recorder := state.recorder) and SEVERITIES[level] >= threshold(name):
        recorder.log(level, clean_text(name), event, users_frame())
    state.thread.echo_frame = delivery
