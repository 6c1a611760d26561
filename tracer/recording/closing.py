"""Ending a run. Its owner does this, or else the next reader that finds the run's processes gone."""

import contextlib
from pathlib import Path

from tracer.errors import TracerError
from tracer.store import catalog, chunks, records, tray, writer
from tracer.store.connection import Connection
from tracer.store.reader import RunReader
from tracer.store.spool import Counter, Ending, Spool
from tracer.store.stores import StoreLog


def catch_up(database: Path, spool: Spool) -> None:
    """Move what a live run has written into its database. What fails now is tried again at the end."""
    with contextlib.suppress(TracerError, OSError), contextlib.closing(Connection(database)) as connection:
        writer.ingest(connection, spool.folder.name, spool)


def close_run(connection: Connection, spool: Spool) -> None:
    key = spool.folder.name
    try:
        ending = spool.ending() or Ending("killed")
        if ending.refusal is not None:
            writer.discard_run(connection, key)
        else:
            writer.ingest(connection, key, spool)
            _collect_leftovers(connection, spool)
    except FileNotFoundError:
        # Another process has closed the run, and then these change nothing; or the database was moved.
        ending = Ending("killed")
        writer.add_note(connection, key, f"the record ends early: its spool {spool.folder} is gone", "record")
    writer.end_run(connection, key, ending)
    spool.remove()


def settle(connection: Connection) -> None:
    """Bring live runs up to date, and close those whose processes have all gone."""
    for run in catalog.live_runs(connection) if connection.writable else []:
        spool = Spool.of(connection.path, run.key)
        if not spool.is_held():
            close_run(connection, spool)
        else:
            with contextlib.suppress(FileNotFoundError):  # Its owner has just closed it.
                writer.ingest(connection, run.key, spool)


def _collect_leftovers(connection: Connection, spool: Spool) -> None:
    key = spool.folder.name
    if spool.total(Counter.FAULTS):
        writer.add_note(connection, key, "the record is incomplete, after a fault in tracer", "record")
    for reason in sorted({path.read_text(errors="replace") for path in spool.folder.glob("*.unrecorded")}):
        writer.add_note(
            connection, key, f"a Python process ran unrecorded; it could not load tracer ({reason})", "record"
        )
    run = next((run for run in catalog.live_runs(connection) if run.key == key), None)
    for path in spool.folder.glob(f"*{tray.SUFFIX}"):
        if run and (left := tray.Tray.left_at(path)):
            room = max(run.setting("routine_max_stores") - spool.total(Counter.STORES), 0)
            _collect_tray(connection, RunReader(connection, run), left, room)


def _collect_tray(connection: Connection, reader: RunReader, left: tray.Tray, room: int) -> None:
    """Keep the stores of a kernel that never returned."""
    rows = left.rows()
    if len(kept := rows[:room]):
        data, bounds = chunks.encode(kept, StoreLog(reader).layout(left.sites))
        writer.add_chunk(
            connection, reader.info.key, records.Chunk(left.call, left.first, len(kept), left.sites, bounds, data)
        )
    if dropped := left.dropped + len(rows) - len(kept):
        writer.add_note(connection, reader.info.key, tray.dropped_text(dropped), "stores", left.call)
