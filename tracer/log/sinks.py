"""The structlog processors that turn an event into a record, and the sink that writes it to the spool and to text."""

import datetime
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from tracer.settings import secrets
from tracer.settings.schema import SEVERITIES, LoggerSettings, Settings
from tracer.store.files import permissions
from tracer.store.files.spool import Spool, SpoolWriter, out_of_the_way
from tracer.store.format import records
from tracer.store.format.fields import clean_text, decode_fields, describe, encode_fields, fields_text
from tracer.text.as_json import dumps
from tracer.text.words import printable

RECORD = "tracer record"  # With a space, so that no keyword argument is mistaken for it.


class Sink:
    """The structlog logger at the end of a run's processors."""

    def __init__(self, writer: SpoolWriter, settings: Settings, spool: Spool, first_process: bool) -> None:
        self._writer = writer
        self._settings = settings
        self._secrets = secrets.known()
        self._files = {each: _LoggerFile(each, settings, spool) for each in settings.loggers if each.filename}
        self.live = None
        if settings.debug_backend == "flushing" or (settings.log_main_domain_to_stdout and first_process):
            from tracer.log.live import LiveText  # Most runs need not wait for this import.

            self.live = LiveText(spool, first_process)
        self.msg: Callable[[Any], None] = self._to_spool_and_files if self._files or self.live else writer.write

    def close(self) -> None:
        for file in self._files.values():
            file.close()
        if self.live:
            self.live.close()

    def _to_spool_and_files(self, record: records.Record) -> None:
        if self._secrets.values:
            record = records.masked(record, self._secrets)
        self._writer.write(record)
        if self.live:
            self.live.add(record)
        if isinstance(record, records.Chunk):
            fields = {"call": record.call, "first": record.first, "count": record.count}
            self._to_files("routine", "info", "stores", fields)
        elif isinstance(record, records.EntryRecord) and record.logger:
            self._to_files(record.logger, record.level or "info", record.text, decode_fields(record.fields))

    def _to_files(self, logger: str, level: str, text: str, fields: dict[str, Any]) -> None:
        for each in self._settings.covering(logger):
            least = max(SEVERITIES[each.level], SEVERITIES[self._settings.log_level_limit])
            if each in self._files and SEVERITIES[level] >= least:
                self._files[each].write(logger, level, text, fields)


class _LoggerFile:
    def __init__(self, logger: LoggerSettings, settings: Settings, spool: Spool) -> None:
        self._format = logger.format
        if logger.format == "logfmt":
            from structlog.processors import LogfmtRenderer  # It takes a tenth of a second to load.

            self._logfmt = LogfmtRenderer(bool_as_flag=False)
        # One write for each line, in append mode, so that processes never split each other's lines.
        self._descriptor = out_of_the_way(permissions.open_to_append(logger.path(settings.log_dir), spool.database))

    def write(self, logger: str, level: str, text: str, fields: dict[str, Any]) -> None:
        time = datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")
        head = {"time": time, "level": level, "logger": logger, "event": text}
        event = head | {f"{name}_" if name in head else name: value for name, value in fields.items()}
        if self._format == "json":
            line = dumps(event)
        elif self._format == "logfmt":
            line = printable(
                self._logfmt(None, "", {"_".join(name.split()) or "_": value for name, value in event.items()})
            )
        else:
            line = printable(f"{time} {level:<8} {logger}: {text} {fields_text(fields)}".rstrip())
        os.write(self._descriptor, line.encode(errors="backslashreplace") + b"\n")

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)


def describe_exception(_: object, __: str, event: dict[str, Any]) -> dict[str, Any]:
    """Replace `exc_info` by the exception's traceback, as structlog's renderers do."""
    if "exc_info" in event:
        given = event.pop("exc_info")
        error = given[1] if isinstance(given, tuple) and len(given) == 3 else given
        if error is not None and error is not False and not isinstance(error, BaseException):
            error = sys.exception()
        if isinstance(error, BaseException):
            event["exception"] = "".join(traceback.format_exception(error)).rstrip()
    return event


def exception_line(error: BaseException) -> str:
    message = describe(error, str).strip()
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


class CompleteRecord:
    """The last processor: puts the event's text and fields into its record, which goes to the sink."""

    def __init__(self, keep_field_tensor: Callable[[int, str, Any], dict[str, Any] | None]) -> None:
        self._keep_field_tensor = keep_field_tensor

    def __call__(self, _: object, __: str, event: dict[str, Any]) -> Any:
        record = event.pop(RECORD)
        if type(record) is records.EntryRecord:
            text = event.pop("event", "")
            record.text = clean_text(text if type(text) is str else describe(text, str))
            entry = record.id
        else:
            entry = record.entry if type(record) is records.End else record.call
        if event:
            record.fields = encode_fields(event, lambda name, value: self._keep_field_tensor(entry, name, value))
        return record
