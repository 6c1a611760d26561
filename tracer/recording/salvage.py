"""Keeping the stores of kernels that never returned."""

from pathlib import Path

from tracer.recording.kept_stores import keep_stores
from tracer.render.store_text import labels_in
from tracer.store import catalog, writer
from tracer.store.connection import Connection
from tracer.store.gaps import dropped_text
from tracer.store.reader import RunReader
from tracer.store.spool import Counter, Spool
from tracer.store.stores import StoreLog
from tracer.store.tray import Tray


def salvage_trays(connection: Connection, spool: Spool, paths: list[Path]) -> None:
    key = spool.folder.name
    if (run := catalog.run_with_key(connection, key)) is None or not run.is_live:
        return
    log = StoreLog(RunReader(connection, run))
    settings = spool.manifest().configuration.settings
    labels = labels_in(log.reader)
    room = max(settings.routine_max_stores - spool.total(Counter.STORES), 0)
    for tray in filter(None, map(Tray.left_at, paths)):
        rows = tray.rows()
        kept = rows[:room]
        room -= len(kept)
        kernel = call.text if (call := log.reader.entry(tray.call)) else ""
        if chunk := keep_stores(settings, spool, tray, kept, log.layout(tray.sites), kernel, labels):
            writer.add_chunk(connection, key, chunk)
        writer.add_note(
            connection, key, "the process ended in this call's logging twin, before the real kernel", tray.call
        )
        if dropped := tray.dropped + len(rows) - len(kept):
            writer.add_note(connection, key, dropped_text(dropped), tray.call, gap="stores", dropped=dropped)
