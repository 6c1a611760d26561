"""Keeping the stores of kernels that never returned."""

from pathlib import Path

from tracer.render.store_text import Naming, append_to_stream, labels_in
from tracer.store import catalog, chunks, records, writer
from tracer.store.connection import Connection
from tracer.store.gaps import dropped_text
from tracer.store.reader import RunReader
from tracer.store.spool import Counter, Spool
from tracer.store.stores import StoreLog
from tracer.store.tray import Tray


def salvage_trays(connection: Connection, spool: Spool, paths: list[Path]) -> None:
    key = spool.folder.name
    if (run := next((run for run in catalog.live_runs(connection) if run.key == key), None)) is None:
        return
    log = StoreLog(RunReader(connection, run))
    settings = spool.manifest().configuration.settings
    room = max(settings.routine_max_stores - spool.total(Counter.STORES), 0)
    for tray in filter(None, map(Tray.left_at, paths)):
        rows = tray.rows()
        kept = rows[:room]
        room -= len(kept)
        if len(kept) and settings.debug_log_to_stream_files and (call := log.reader.entry(tray.call)):
            naming = Naming.of(settings, labels_in(log.reader))
            append_to_stream(
                settings, spool.stream_name(tray.name), naming, call.text, tray, kept, log.layout(tray.sites)
            )
        elif len(kept):
            data, bounds = chunks.encode(kept, log.layout(tray.sites))
            writer.add_chunk(connection, key, records.Chunk(tray.call, tray.first, len(kept), tray.sites, bounds, data))
        writer.add_note(
            connection, key, "the process ended in this call's logging twin, before the real kernel", tray.call
        )
        if dropped := tray.dropped + len(rows) - len(kept):
            writer.add_note(connection, key, dropped_text(dropped), tray.call, gap="stores", dropped=dropped)
