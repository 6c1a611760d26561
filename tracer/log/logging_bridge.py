"""The program's own `logging` events. They are copied, and go on exactly as before."""

import collections
import logging
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tracer.intercept import intercept
from tracer.log import state
from tracer.log.levels import is_launched, level_named, record_event, threshold
from tracer.log.output import echo
from tracer.settings.schema import SEVERITIES
from tracer.store.format.fields import clean_text, describe

_STANDARD_ATTRIBUTES = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_INSTALLED = re.compile(r"/(?:site|dist)-packages/|/lib/python3\.\d+/")
# Records that are in the run. A queue or a buffer may hand them, or copies, to a handler much later.
_recent: collections.OrderedDict[tuple[Any, ...], None] = collections.OrderedDict()
_MOST_RECENT = 50_000


def follow(_: ModuleType) -> None:
    """Copy the records of every logger into runs that `tracer run` began."""
    # callHandlers comes after the loggers' levels and filters, and adds no handler for basicConfig to see.
    intercept(logging.Logger, "callHandlers", _call_handlers)
    intercept(logging.Handler, "handle", _handle)


def _call_handlers(call: Callable[..., None], logger: logging.Logger, record: logging.LogRecord) -> None:
    if not is_launched():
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
            record_event(level_named(record.levelno), str(record.name), fields | {"exc_info": record.exc_info})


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
