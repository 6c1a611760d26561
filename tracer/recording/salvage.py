"""Keeping the stores of kernels that never returned."""

from pathlib import Path

from tracer.store import catalog, chunks, records, writer
from tracer.store.connection import Connection
from tracer.store.reader import RunReader
from tracer.store.spool import Counter, Spool
from tracer.store.stores import StoreLog
from tracer.store.tray import Tray, dropped_text


def salvage_trays(connection: Connection, spool: Spool, paths: list[Path]) -> None:
    key = spool.folder.name
    if (run := next((run for run in catalog.live_runs(connection) if run.key == key), None)) is None:
        return
    log = StoreLog(RunReader(connection, run))
    room = max(run.setting("routine_max_stores") - spool.total(Counter.STORES), 0)
    for tray in filter(None, map(Tray.left_at, paths)):
        rows = tray.rows()
        if len(kept := rows[:room]):
            data, bounds = chunks.encode(kept, log.layout(tray.sites))
            writer.add_chunk(connection, key, records.Chunk(tray.call, tray.first, len(kept), tray.sites, bounds, data))
            room -= len(kept)
        if dropped := tray.dropped + len(rows) - len(kept):
            writer.add_note(connection, key, dropped_text(dropped), "stores", tray.call)
