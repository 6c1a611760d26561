"""One process's part in a run: it turns events into records, and never raises."""

import _signal  # type: ignore[import-not-found]
import contextlib
import functools
import os
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any

from tracer.log.origins import Origins, is_users, users_frame
from tracer.log.output import echo
from tracer.log.output.frames import ECHO, TEXT, OutputFrame
from tracer.log.output.framing import OutputFraming
from tracer.log.sinks import RECORD, CompleteRecord, Sink, describe_exception, exception_line
from tracer.log.spans import Span, open_span
from tracer.store.files.spool import Counter, Spool, SpoolWriter
from tracer.store.format import records
from tracer.store.write.blob_writer import BlobWriter

_LOGGER_OF_KIND = {"pass": "pass", "compile": "codegen", "codegen": "codegen", "call": records.CALL_LOGGER}
# Native output is dated by the frame before it. Log events send one this often, at most.
_MARK_EVERY_NS = 1_000_000


class Recorder:
    def __init__(self, spool: Spool, *, first_process: bool, base: int = records.TOP) -> None:
        """`base` is the entry that this process's top entries go under."""
        self.spool = spool
        self.manifest = spool.manifest()
        self.settings = self.manifest.configuration.settings
        self.run_key = spool.folder.name
        self.first_process = first_process
        self.base = base
        self.guard = _Guard(self)
        self.framing: OutputFraming | None = None
        self.closed = False
        # What the probes keep for this run, and what they must do before it ends.
        self.extras: dict[Callable[..., Any], Any] = {}
        self.before_close: list[Callable[[], None]] = []
        self.at_end: list[Callable[[], None]] = []  # Unlike those, these are done once.
        self._marked = 0
        self._last_error = ""
        self._faulted = False
        self._open()

    def _open(self) -> None:
        self.process = os.getpid()
        self.writer = SpoolWriter(self.spool)
        self.blob_writer = BlobWriter(self.writer, self.settings)
        self._sink = Sink(self.writer, self.settings, self.spool, self.first_process)
        self._origins = Origins(lambda: self.writer.add(Counter.LABELS, 1) + 1, self._sink.msg, self.first_process)
        if self._sink.live:
            self.at_end.append(self._sink.live.finish_lines)
        self._processors: list[Any] = [describe_exception, CompleteRecord(self.blob_writer.field_tensor)]

    def extra(self, make: Callable[["Recorder"], Any]) -> Any:
        """This run's one instance of `make(recorder)`."""
        return self.extras.get(make) or self.extras.setdefault(make, make(self))

    def now(self) -> int:
        return time.monotonic_ns() - self.manifest.origin

    def thread(self) -> int:
        return self._origins.thread()

    def place(self, frame: FrameType | None) -> int:
        return self._origins.place(frame, frame.f_lasti) if frame else 0

    @property
    def writes_calls_as_text(self) -> bool:
        """Whether each call is wanted at once in a file, or on the terminal."""
        return bool(self._sink.live) or any(each.filename for each in self.settings.covering(records.CALL_LOGGER))

    def parent(self) -> int:
        span = open_span.get()
        return span.id if span is not None and span.run_key == self.run_key else self.base

    def emit(self, record: records.Record, event: dict[str, Any]) -> None:
        """Send an event through the processors, which complete `record` from it, to the sink."""
        event[RECORD] = record
        result: Any = event
        for processor in self._processors:  # As structlog would, which a program that does not log need not load.
            result = processor(self._sink, "msg", result)
        self._sink.msg(result)

    def log(self, level: str, logger: str, event: dict[str, Any], frame: FrameType | None) -> None:
        try:
            entry = self._entry("log", frame)
            entry.level, entry.logger = level, logger
            self.emit(entry, event)
            if entry.started - self._marked > _MARK_EVERY_NS:
                self.mark()
        except Exception as error:
            if not self.fault(error):
                raise

    def note(self, text: str, *, gap: str = "", parent: int | None = None, **fields: Any) -> None:
        """A remark by tracer. With a `gap`, it says that something is missing from the record.

        The gap is one of `ir`, `code`, `values`, `stores`, `logs` or `record`.
        """
        with self.guard:
            entry = self._entry("note", None)
            entry.parent = entry.parent if parent is None else parent
            entry.level = "warning" if gap else "info"
            self.emit(entry, {"event": text, **({"gap": gap} if gap else {}), **fields})

    def error(self, error: BaseException, parent: int) -> None:
        """Record an exception, once, under the innermost span that it ended."""
        with self.guard:
            text = exception_line(error)
            # Not by identity: an exception is a new object each time it has passed through TVM.
            links = list(_links(error))
            identity = f"{text} {links and (links[-1].tb_frame.f_code.co_filename, links[-1].tb_lineno)}"
            if identity == self._last_error:
                return
            self._last_error = identity
            raised_in = next((link for link in reversed(links) if is_users(link.tb_frame)), None)
            entry = self._entry("error", None if raised_in else users_frame())
            entry.parent, entry.level = parent, "error"
            if raised_in:
                entry.place = self._origins.place(raised_in.tb_frame, raised_in.tb_lasti)
            self.emit(entry, {"event": text, "exc_info": error})

    def forget_error(self) -> None:
        """A new span has begun, so the same exception again is another failure."""
        self._last_error = ""

    def begin(self, kind: str, text: str, fields: dict[str, Any], activity: str = "") -> Span:
        span = Span(self.run_key, activity, functools.partial(self._end, self.process))
        self.forget_error()
        with self.guard:
            entry = self._entry(kind, users_frame())
            entry.status, entry.logger = "unfinished", _LOGGER_OF_KIND.get(kind, "")
            self.emit(entry, {**fields, "event": text})
            span.id = entry.id
            open_span.set(span)
            self.mark()
        return span

    def _end(self, process: int, span: Span, error: BaseException | None) -> None:
        if error is not None:
            self.error(error, span.id)
        if span.id and process == self.process:  # A forked child leaves its parent's spans to the parent.
            with self.guard:
                status = "ok" if error is None else "failed"
                self.emit(records.End(span.id, span.stopped or self.now(), status, span.started), dict(span.added))
                self.mark()

    def mark(self) -> None:
        """Tell the relay which entry native output belongs under from here on."""
        self._marked = self.now()
        if self.framing is not None:
            span = open_span.get()
            self.framing.scope(self.parent(), self._marked, span.activity if span else "")

    def output_position(self, output: bytes) -> OutputFrame | None:
        with self.guard:
            if echo.is_echo(output):
                return OutputFrame(ECHO, b"")
            place = self.place(users_frame())
            position = OutputFrame(TEXT, b"", 0, self.parent(), self.now(), self._origins.thread(), place)
            if self._sink.live:
                self._sink.live.add_output(position, output)
            return position
        return None

    def fault(self, error: Exception) -> bool:
        """Take the blame for an exception inside tracer: report it once, and mark the run as incomplete.

        Returns False for an exception that is the program's own, raised by one of its signal handlers.
        """
        if _from_signal_handler(error):
            return False
        if self.closed or self._faulted:
            return True
        self._faulted = True
        with contextlib.suppress(Exception):
            if self.spool.count_fault():
                echo.say(f"the record is incomplete: {exception_line(error)}. The program is not affected.")
            detail = "".join(traceback.format_exception(error))
            self.note(f"tracer itself failed: {exception_line(error)}", gap="record", traceback=detail)
        return True

    def forked(self) -> None:
        self.first_process = False
        self.extras.clear()
        self.before_close.clear()
        self.at_end.clear()
        with self.guard:
            self._sink.close()
            self.writer.close()
            self._open()

    def catch_up(self) -> None:
        for action in list(self.before_close):
            with self.guard:
                action()

    def finish(self) -> None:
        """This process's part in the run is over."""
        while self.at_end:
            with self.guard:
                self.at_end.pop()()
        self.catch_up()

    def close(self) -> None:
        self.catch_up()
        self.closed = True
        with contextlib.suppress(OSError):
            self._sink.close()
            self.writer.close()

    def _entry(self, kind: str, frame: FrameType | None) -> records.EntryRecord:
        place, thread = self.place(frame), self._origins.thread()
        return records.EntryRecord(self.writer.new_id(), self.parent(), kind, self.now(), thread, place)


class _Guard:
    """A context in which a fault of tracer's does not become the program's."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        return isinstance(error, Exception) and self._recorder.fault(error)


def _links(error: BaseException) -> Iterator[TracebackType]:
    link = error.__traceback__
    while link is not None:
        yield link
        link = link.tb_next


def _from_signal_handler(error: BaseException) -> bool:
    # Not through `signal`, whose enums make this far slower. On a full disk it runs for every event.
    handlers = {getattr(_signal.getsignal(number), "__code__", None) for number in range(1, _signal.NSIG)}
    return any(link.tb_frame.f_code in handlers for link in _links(error))
