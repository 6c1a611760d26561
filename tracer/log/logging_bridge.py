"""The program's own structlog and `logging` events. They are copied, and go on exactly as before."""

import collections
import functools
import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from tracer.intercept import intercept, when_imported
from tracer.log import state
from tracer.log.logger import LEVEL_OF_METHOD, level_named, threshold
from tracer.log.origins import users_frame
from tracer.log.output import echo
from tracer.settings.schema import SEVERITIES
from tracer.store.format.fields import clean_text, describe

_STANDARD_ATTRIBUTES = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_CLOCK_TIME = re.compile(r"\d\d:\d\d")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/|/lib/python3\.\d+/")
_RENDERING = re.compile(r"Renderer$|^EventRenamer$|^render_to_log|^wrap_for_formatter$")
# Records that are in the run. A queue or a buffer may hand them, or copies, to a handler much later.
_recent: collections.OrderedDict[tuple[Any, ...], None] = collections.OrderedDict()
_MOST_RECENT = 50_000


def sink() -> Processor:
    """A structlog processor that copies each event into the open run, and passes it on unchanged.

    Put it before the renderer: `structlog.configure(processors=[..., tracer.sink(), renderer])`.
    """
    return _copy_event


@functools.cache
def follow() -> None:
    """Copy the events of every structlog and `logging` logger into runs that `tracer run` began."""
    when_imported("structlog", _follow_structlog)  # Under --python, the program's is not tracer's.
    # callHandlers comes after the loggers' levels and filters, and adds no handler for basicConfig to see.
    intercept(logging.Logger, "callHandlers", _call_handlers)
    intercept(logging.Handler, "handle", _handle)


def _follow_structlog(module: ModuleType) -> None:
    # A property and not a wrapper: a frame of ours would be taken for the call site of every event.
    if base := getattr(module, "BoundLoggerBase", None):
        base._processors = property(_get_processors, _set_processors)


class _Chain:
    """A live view of a logger's processors, with the sink before the renderer."""

    def __init__(self, processors: Iterable[Processor]) -> None:
        self.processors = processors

    def __iter__(self) -> Iterator[Processor]:
        chain = list(self.processors)
        if _copy_event not in chain:
            names = (getattr(each, "__name__", type(each).__name__) for each in chain)
            chain.insert(next((at for at, name in enumerate(names) if _RENDERING.search(name)), -1), _copy_event)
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
    if state.recorder is None or not isinstance(event, dict) or echo.is_echo():
        return event
    level = LEVEL_OF_METHOD.get(method, "info")
    if isinstance(logger, logging.Logger) and not logger.isEnabledFor(SEVERITIES[level]):
        return event
    fields = {key: value for key, value in event.items() if not _is_decoration(key, value, (level, method))}
    name = fields.pop("logger") if isinstance(fields.get("logger"), str) else getattr(logger, "name", "")
    _record(level, name if isinstance(name, str) else "", fields)
    # Two frames up is the call that runs the processors and then prints the result.
    echo.mark_as_echo(sys._getframe(1).f_back)
    return event


def _is_decoration(key: str, value: Any, levels: tuple[str, str]) -> bool:
    """Whether one of structlog's processors added this. Every entry has such facts in a form of its own."""
    if key == "timestamp":
        is_now = isinstance(value, float) and abs(value - time.time()) < 1
        return is_now or (isinstance(value, str) and _CLOCK_TIME.search(value) is not None)
    return key in ("_record", "_from_structlog") or (key == "level" and isinstance(value, str) and value in levels)


def _call_handlers(call: Callable[..., None], logger: logging.Logger, record: logging.LogRecord) -> None:
    if not _is_launched():
        return call(logger, record)
    is_from_structlog = echo.is_echo()
    _recent[_identity(record)] = None
    if len(_recent) > _MOST_RECENT:
        _recent.popitem(last=False)
    try:
        return call(logger, record)
    finally:
        # Afterwards: a handler's filter may have masked a secret, and arguments must not be formatted twice.
        if not is_from_structlog:
            extras = {key: value for key, value in vars(record).items() if key not in _STANDARD_ATTRIBUTES}
            fields = {"event_" if key == "event" else key: value for key, value in extras.items()}
            fields["event"] = getattr(record, "message", None) or describe(record, logging.LogRecord.getMessage)
            if level_named(record.levelno) == "debug":
                _note_whether_shown(logger, record)
            _record(level_named(record.levelno), str(record.name), fields | {"exc_info": record.exc_info})


def _note_whether_shown(logger: logging.Logger, record: logging.LogRecord) -> None:
    """Leave a note when a library's debug records stop being shown, or start again. `tracer show` goes by these.

    It is no field of the record, since where a record went must make no difference between two runs.
    """
    name = clean_text(str(record.name))
    if not (recorder := state.recorder) or SEVERITIES["debug"] < threshold(name):
        return
    with recorder.guard:
        unshown, key = recorder.extra(_unshown_loggers), (recorder.thread(), name)
        is_unshown = _is_from_a_library(logger, record) and not _reaches_an_output(logger, record)
        if is_unshown != (key in unshown):
            unshown ^= {key}
            verb = "does not show" if is_unshown else "shows"
            recorder.note(f"from here on, the program {verb} the debug records of {name}", debug_records_of=name)


def _unshown_loggers(_: object) -> set[tuple[int, str]]:
    """By thread and name."""
    return set()


def _is_from_a_library(logger: logging.Logger, record: logging.LogRecord) -> bool:
    """From an installed package, or from a logger that keeps its records from the program's handlers."""
    return _INSTALLED.search(record.pathname) is not None or not logger.propagate


def _reaches_an_output(logger: logging.Logger, record: logging.LogRecord) -> bool:
    for handler in logger.handlers:
        # PyTorch's handler of traces is one without a stream, unless traces were asked for.
        lacks_stream = isinstance(handler, logging.StreamHandler) and handler.stream is None
        if record.levelno >= handler.level and not (lacks_stream or isinstance(handler, logging.NullHandler)):
            return True
    return logger.propagate and logger.parent is not None and _reaches_an_output(logger.parent, record)


def _handle(handle: Callable[..., Any], handler: logging.Handler, record: logging.LogRecord) -> Any:
    if _identity(record) not in _recent or echo.is_echo():
        return handle(handler, record)

    def repeats_the_record(output: bytes) -> bool:
        message = str(getattr(record, "message", record.msg)).encode(errors="replace")
        return message in output or not output.strip()

    # A handler of the program's own may print things of its own too.
    is_standard = type(handler).emit is logging.StreamHandler.emit
    echo.mark_as_echo(sys._getframe(), None if is_standard else repeats_the_record)
    try:
        return handle(handler, record)
    finally:
        echo.mark_as_echo(None)


def _identity(record: logging.LogRecord) -> tuple[Any, ...]:
    return record.created, record.process, record.thread, record.lineno


def _record(level: str, name: str, event: dict[str, Any]) -> None:
    if (recorder := state.recorder) and SEVERITIES[level] >= threshold(name):
        recorder.log(level, clean_text(name), event, users_frame())
