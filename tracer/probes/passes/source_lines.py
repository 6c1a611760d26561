"""Recording the line of Python behind each line of tilelang's IR. It is kept apart, so that diff does not see it."""

import sys
from collections.abc import Iterator
from typing import Any

import tvm

from tracer.adapter.dispatch import Subscriber
from tracer.adapter.events import Compile, PassRun
from tracer.adapter.tilelang.spans import text_and_places
from tracer.log.recorder import Recorder
from tracer.probes.passes.worker import worker_of
from tracer.probes.subscribers import active_recorder
from tracer.store.format import records
from tracer.store.format.fields import clean_text
from tracer.store.format.listings import LINES_ROLE, Listing, Part, SourceLine

# It comes after the subscriber that records, so a pass's own entry is open in both halves of a handler.
_following = Subscriber(lambda: active_recorder() if "tilelang" in sys.modules else None)


class _Tables:
    """Of one compile, or one pass outside any. A text keeps the lines that it had when it first appeared."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._functions: set[Any] = set()
        self._texts: set[bytes] = set()

    def add(self, module: Any) -> None:
        entry, functions = self._recorder.parent(), module.functions
        worker_of(self._recorder).submit(lambda: self._write(entry, functions))

    def _write(self, entry: int, functions: Any) -> None:
        store = self._recorder.blob_writer.json
        for variable, function in functions.items():
            if function in self._functions or not isinstance(function, tvm.tirx.PrimFunc):
                continue
            text, places = text_and_places(name := str.__str__(variable.name_hint), function)
            if places and (text_hash := records.content_hash(text.encode())) not in self._texts:
                self._texts.add(text_hash)
                table = store([SourceLine(row, clean_text(file), line) for row, (file, line) in places.items()])
                listing = store(Listing("lines", (Part(name, table),)))
                self._recorder.writer.write(records.Attachment(entry, LINES_ROLE + text_hash.hex(), listing))
        self._functions = set(functions.values())


@_following.on(Compile)
def _begin_tables(recorder: Recorder, event: Compile) -> None:
    _following.attach(event, _Tables(recorder))


@_following.on(PassRun)
def _record_lines(recorder: Recorder, event: PassRun) -> Iterator[None]:
    tables = next(reversed(_following.attached_to_open_events()), None) or _Tables(recorder)
    _following.attach(event, tables)
    with recorder.guard:
        tables.add(event.before)
    yield
    if event.error is None:
        with recorder.guard:
            tables.add(event.after)
