"""Writing a run: its header, the records of its spool, and its ending.

The position in each spool file is saved in the same transaction as the records before it. So any
process may move records at any time, and be killed while it does, and each record arrives once.
"""

import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import astuple

from tracer.settings import secrets
from tracer.store.database import call_blocks
from tracer.store.database.blobs import PackWriter
from tracer.store.database.catalog import LIVE
from tracer.store.database.connection import Connection
from tracer.store.database.references import References
from tracer.store.files.spool import Counter, Ending, Spool, read_batches
from tracer.store.format import records
from tracer.store.format.call_log import RECORD_BYTES
from tracer.store.format.records import TOP
from tracer.store.write.rows import insert

if TYPE_CHECKING:
    from tracer.store.write.call_blocks import Segment

TABLES: dict[type[records.Record], str] = {
    records.EntryRecord: "entries",
    records.Thread: "threads",
    records.Place: "places",
    records.Attachment: "attachments",
    records.TensorRecord: "tensors",
    records.Chunk: "chunks",
}
_DAMAGED = "damaged records before byte"
_BYTES_A_TRANSACTION = 32 << 20  # Other writers get their turn in between.


class RunHeader(msgspec.Struct):
    key: str
    label: str | None
    program: str
    command: str
    started: str
    settings: dict[str, Any]
    facts: dict[str, Any]


def begin_run(connection: Connection, header: RunHeader) -> int:
    with connection.writing() as sql:
        cursor = sql.execute(
            "INSERT INTO runs (key, label, program, command, started, settings, facts, status) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, 'running')",
            [*astuple(header)[:5], _json(header.settings), _json(header.facts)],
        )
    return int(cursor.lastrowid or 0)


def ingest(connection: Connection, key: str, spool: Spool) -> None:
    """Move what the spool holds by now into the database."""
    segments = _segments_of(spool)  # First, so that all they refer to is among the lines that are read.
    sizes = {path: path.stat().st_size for path in spool.files()}
    while _ingest_some(connection, key, spool, sizes):
        pass
    for segment in segments:
        _ingest_segment(connection, key, spool, segment)


def tables_of_runs(connection: Connection) -> list[str]:
    return [*TABLES.values(), *filter(connection.has_table, [call_blocks.TABLE])]


def settle_logged_calls(connection: Connection, sql: sqlite3.Connection, run: int) -> None:
    """Once a run, or a copy of it, has all its records."""
    if call_blocks.BlockTable(connection, run).heads:
        from tracer.store.write.call_blocks import make_rows_of_eventful_calls  # It loads NumPy.

        make_rows_of_eventful_calls(connection, sql, run)


def last_moment(connection: Connection, run: int) -> int:
    """When the latest entry began or ended."""
    (last,) = connection.row("SELECT coalesce(max(coalesce(ended, started)), 0) FROM entries WHERE run = ?", [run])
    return int(max([last, *(head.ended for head in call_blocks.BlockTable(connection, run).heads)]))


def end_run(connection: Connection, key: str, ending: Ending) -> None:
    """Set the outcome, unless another process has. Without `seconds`, the run ends at its last entry."""
    with connection.writing() as sql:
        if (run := _live_run(sql, key)) is None:
            return
        is_damaged = "SELECT 1 FROM entries WHERE run = ? AND id < 0 AND instr(text, ?)"
        settle_logged_calls(connection, sql, run)
        if sql.execute(is_damaged, [run, _DAMAGED]).fetchone():
            adopt_orphans(connection, sql, run)
            drop_what_lacks_blobs(connection, sql, run)
        seconds = last_moment(connection, run) / 1e9 if ending.seconds is None else ending.seconds
        sql.execute(
            "UPDATE runs SET status = ?, exit_code = ?, seconds = ? WHERE id = ?",
            [ending.status, ending.exit_code, seconds, run],
        )
        sql.execute("DELETE FROM spool_offsets WHERE run = ?", [run])


def add_note(connection: Connection, key: str, text: str, parent: int = records.TOP, **fields: Any) -> None:
    """Put a note last in a live run, unless it is there. A field `gap` says what the record lacks."""
    with connection.writing() as sql:
        if (run := _live_run(sql, key)) is not None:
            _add_note(connection, sql, run, secrets.known().masked(text), parent, fields)


def add_fact(connection: Connection, key: str, name: str, value: str) -> None:
    """Unless the run has one of that name."""
    with connection.writing() as sql:
        sql.execute("UPDATE runs SET facts = json_insert(facts, '$.' || ?, ?) WHERE key = ?", [name, value, key])


def add_chunk(connection: Connection, key: str, chunk: records.Chunk) -> None:
    with connection.writing() as sql:
        if (run := _live_run(sql, key)) is not None:
            insert(sql, "chunks", run, [chunk])


def discard_run(connection: Connection, key: str) -> None:
    """Take back a live run whose program refused its input, and so never began."""
    with connection.writing() as sql:
        if (run := _live_run(sql, key)) is None:
            return
        delete_run(connection, sql, run)
        sql.execute("UPDATE sqlite_sequence SET seq = seq - 1 WHERE name = 'runs' AND seq = ?", [run])


def delete_run(connection: Connection, sql: sqlite3.Connection, run: int) -> None:
    """Its blobs stay, since other runs may share them."""
    for table in [*tables_of_runs(connection), "spool_offsets"]:
        sql.execute(f"DELETE FROM {table} WHERE run = ?", [run])
    sql.execute("DELETE FROM runs WHERE id = ?", [run])


def _live_run(sql: sqlite3.Connection, key: str) -> int | None:
    row = sql.execute(f"SELECT id FROM runs WHERE key = ? AND {LIVE}", [key]).fetchone()
    return int(row[0]) if row else None


def _segments_of(spool: Spool) -> list["Segment"]:
    segments = []
    for path in spool.call_segments():
        from tracer.store.write.call_blocks import Segment  # It loads NumPy, which most runs here do not need.

        with contextlib.suppress(FileNotFoundError):  # Another process has moved it.
            segments.append(Segment.at(path))
    return segments


def _ingest_segment(connection: Connection, key: str, spool: Spool, segment: "Segment") -> None:
    """One that is still growing is stored again each time. A sealed one is removed, to keep the spool small."""
    with connection.writing() as sql:
        if (run := _live_run(sql, key)) is None:
            return
        is_damaged = segment.is_torn
        try:
            segment.store(sql, run)
        except FileNotFoundError:
            is_damaged |= segment.path.exists()
        except (ValueError, OverflowError):
            is_damaged = True
        if is_damaged:
            text = f"calls among the {_DAMAGED} {segment.length * RECORD_BYTES} of {segment.path.name} were not read"
            _add_note(connection, sql, run, text, records.TOP, {"gap": "record"})
    if segment.is_sealed:
        spool.set_flag(Counter.REMOVED_SEGMENTS)
        segment.remove()


def _ingest_some(connection: Connection, key: str, spool: Spool, sizes: dict[Path, int]) -> bool:
    """One transaction's worth. Returns whether there may be more."""
    with connection.writing() as sql:
        if (run := _live_run(sql, key)) is None:
            return False
        offsets = dict(sql.execute("SELECT file, done FROM spool_offsets WHERE run = ?", [run]))
        packs = {is_text: PackWriter(sql, is_text=is_text) for is_text in (True, False)}
        allowance = _BYTES_A_TRANSACTION
        for path, size in sizes.items():
            start = done = offsets.get(path.name, 0)
            for batch in read_batches(path, start, min(size, start + allowance)):
                done = batch.end
                in_files = [each for each in batch.records if type(each) is records.Blob and each.is_in_a_file]
                damaged = batch.damaged + sum(not _store_file(spool, each, packs[each.is_text]) for each in in_files)
                if damaged := damaged + _store(sql, run, batch.records, packs):
                    text = f"{damaged} {_DAMAGED} {done} of {path.name} were not read"
                    _add_note(connection, sql, run, text, records.TOP, {"gap": "record"})
            if done != start:
                sql.execute("INSERT OR REPLACE INTO spool_offsets VALUES (?, ?, ?)", [run, path.name, done])
            allowance -= done - start
        for pack in packs.values():
            pack.flush()
    return allowance <= 0


def _store_file(spool: Spool, blob: records.Blob, pack: PackWriter) -> bool:
    """False if it is damaged."""
    if pack.has(blob.hash):
        return True
    try:
        return pack.add(records.Blob(blob.hash, blob.is_text, spool.blob_path(blob.hash).read_bytes()))
    except FileNotFoundError:
        return False


def _store(sql: sqlite3.Connection, run: int, batch: Sequence[Any], packs: dict[bool, PackWriter]) -> int:
    """Returns how many of the records turned out to be damaged."""
    try:
        return _store_all(sql, run, batch, packs)
    except OverflowError:  # A number that no process wrote.
        return 1 if len(batch) == 1 else sum(_store(sql, run, [record], packs) for record in batch)


def _store_all(sql: sqlite3.Connection, run: int, batch: Iterable[Any], packs: dict[bool, PackWriter]) -> int:
    by_type = defaultdict(list)
    for record in batch:
        by_type[type(record)].append(record)
    for record_type, table in TABLES.items():
        insert(sql, table, run, by_type[record_type])
    sql.executemany(
        # Joined as text, since json_patch would drop a field whose value is null.
        "UPDATE entries SET ended = ?2, status = ?3, started = coalesce(?4, started), "
        "fields = CASE WHEN ?5 = '{}' THEN fields "
        "WHEN fields = '{}' THEN ?5 ELSE substr(fields, 1, length(fields) - 1) || ',' || substr(?5, 2) END "
        f"WHERE run = {run} AND id = ?1",
        map(astuple, by_type[records.End]),
    )
    for facts in by_type[records.Facts]:
        sql.execute("UPDATE runs SET facts = json_patch(facts, ?) WHERE id = ?", [_json(facts.facts), run])
    return sum(not packs[blob.is_text].add(blob) for blob in by_type[records.Blob] if not blob.is_in_a_file)


def _add_note(
    connection: Connection, sql: sqlite3.Connection, run: int, text: str, parent: int, fields: dict[str, Any]
) -> None:
    same = "SELECT 1 FROM entries WHERE run = ? AND id < 0 AND text = ? AND parent = ?"
    if sql.execute(same, [run, text, parent]).fetchone():
        return
    # Processes count their ids up from 1, so those below zero are free.
    (lowest,) = sql.execute("SELECT min(coalesce(min(id), 0), 0) FROM entries WHERE run = ?", [run]).fetchone()
    last = last_moment(connection, run)
    level = "warning" if "gap" in fields else "info"
    note = records.EntryRecord(lowest - 1, parent, "note", last + 1, 0, 0, text, _json(fields), level)
    insert(sql, "entries", run, [records.masked(note, secrets.known())])


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def adopt_orphans(connection: Connection, sql: sqlite3.Connection, run: int) -> None:
    """Entries whose parent is lost go to the top. Otherwise no walk of the tree would reach them."""
    if call_blocks.BlockTable(connection, run).heads:
        from tracer.store.write.call_blocks import make_rows_of_incomplete_blocks

        make_rows_of_incomplete_blocks(connection, sql, run)
    parents = "SELECT DISTINCT parent FROM entries INDEXED BY entries_in_tree WHERE run = ?"
    for (parent,) in sql.execute(parents, [run]).fetchall():
        if (
            parent != TOP
            and not sql.execute("SELECT 1 FROM entries WHERE run = ? AND id = ?", [run, parent]).fetchone()
        ):
            sql.execute("UPDATE entries SET parent = ? WHERE run = ? AND parent = ?", [TOP, run, parent])


def drop_what_lacks_blobs(connection: Connection, sql: sqlite3.Connection, run: int) -> None:
    """What is left then reads as not recorded, and not as a damaged database."""
    for table, column in [("tensors", "coalesce(sample, tensors.hash)"), ("chunks", "sites")]:
        there = f"SELECT 1 FROM blobs b WHERE b.hash = {column}"
        sql.execute(f"DELETE FROM {table} WHERE run = ? AND length({column}) AND NOT EXISTS ({there})", [run])
    references = References(connection)
    for (listing,) in sql.execute("SELECT DISTINCT listing FROM attachments WHERE run = ?", [run]).fetchall():
        references.forget()
        references.add_listings([listing])
        if not all(sql.execute("SELECT 1 FROM blobs WHERE hash = ?", [each]).fetchone() for each in references.texts):
            sql.execute("DELETE FROM attachments WHERE run = ? AND listing = ?", [run, listing])
