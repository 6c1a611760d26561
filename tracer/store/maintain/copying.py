"""Copying one run into another database, for a snapshot or a merge. The cost is that of the run alone."""

import datetime
import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from tracer.errors import TracerError
from tracer.settings.secrets import Secrets
from tracer.store.database import call_blocks, catalog
from tracer.store.database.blobs import PackWriter
from tracer.store.database.catalog import RunInfo
from tracer.store.database.connection import Connection, damaged
from tracer.store.database.references import References
from tracer.store.format import records
from tracer.store.write import writer
from tracer.store.write.rows import insert
from tracer.store.write.writer import TABLES, delete_run

_HEADER = "key, label, program, command, status, exit_code, started, seconds, settings, facts"


def copy_run(source: Connection, wanted: RunInfo, target: Connection, *, keep_number: bool = False) -> RunInfo | None:
    """Returns the copy; or None if the target has the run already, other than as an earlier snapshot of it."""
    with source.reading(), target.writing() as sql:
        if (run := catalog.run_numbered(source, wanted.id)) is None or run.key != wanted.key:
            raise TracerError(f"the run is no longer in {source.path}.")
        is_cut = run.is_live or run.unread
        seconds = _age(source, run) if is_cut else run.seconds
        number = run.id if keep_number else None
        if known := catalog.run_with_key(target, run.key):
            is_later = run.status != "running" or (seconds or 0) > (known.seconds or 0)
            if not (known.is_snapshot and is_later):
                return None
            delete_run(target, sql, number := known.id)
        header = [*source.row(f"SELECT {_HEADER} FROM runs WHERE id = ?", [run.id])]
        header[3:9] = (
            run.command,
            run.status,
            run.exit_code,
            run.started,
            seconds,
            msgspec.json.encode(run.settings).decode(),
        )
        copy = sql.execute(f"INSERT INTO runs (id, {_HEADER}) VALUES (?{',?' * 10})", [number, *header]).lastrowid or 0
        if known and known.pinned:
            catalog.mark_pinned(sql, copy, True)
        _copy_rows(source, run.id, sql, copy)
        _copy_blobs(source, run.id, sql)
        if is_cut:
            writer.settle_logged_calls(target, sql, copy)
            writer.adopt_orphans(target, sql, copy)  # The files of a spool are not read at one instant.
            _note_the_cut(sql, copy, run, seconds or 0)
        return catalog.run_numbered(target, copy)


def _age(source: Connection, run: RunInfo) -> float:
    last = writer.last_moment(source, run.id) / 1e9
    if run.status != "running":
        return float(run.seconds or last)
    passed = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(run.started)
    return float(max(passed.total_seconds(), last))


def _copy_rows(source: Connection, run: int, sql: sqlite3.Connection, copy: int) -> None:
    for record, table in TABLES.items():
        columns = '", "'.join(record.__struct_fields__ + ("ended",) * (record is records.EntryRecord))
        rows = source.rows(
            f'SELECT "{columns}" FROM {table} WHERE run = ?', [run], at_once=1 if table == "chunks" else 512
        )
        if record is records.EntryRecord and (secrets := catalog.stored_secrets(source, run)).values:
            rows = _masked_entries(rows, secrets)
        marks = ",?" * (columns.count(",") + 1)
        sql.executemany(f'INSERT INTO {table} (run, "{columns}") VALUES ({copy}{marks})', rows)
    if source.has_table(call_blocks.TABLE):
        columns, marks = ", ".join(call_blocks.COLUMNS), ",?" * len(call_blocks.COLUMNS)
        rows = source.rows(f"SELECT {columns} FROM {call_blocks.TABLE} WHERE run = ?", [run], at_once=1)
        sql.executemany(f"INSERT INTO {call_blocks.TABLE} (run, {columns}) VALUES ({copy}{marks})", rows)


def _masked_entries(rows: Iterator[Any], secrets: Secrets) -> Iterator[Any]:
    for *entry, ended in rows:
        yield *msgspec.structs.astuple(records.masked(records.EntryRecord(*entry), secrets)), ended


def _copy_blobs(source: Connection, run: int, sql: sqlite3.Connection) -> None:
    references = References(source)
    references.add_run(run)
    packs = {is_text: PackWriter(sql, is_text=is_text) for is_text in (True, False)}
    lacking = references.needed()
    for blob_hash, data in references.blobs.each(references.used()):
        is_text = blob_hash not in references.tensors
        if not packs[is_text].add(records.Blob(blob_hash, is_text, data)):
            raise damaged(source.path, f"blob {blob_hash.hex()} is not what its hash says")
        lacking.discard(blob_hash)
    if lacking:
        raise damaged(source.path, f"blob {min(lacking).hex()} is missing")
    for pack in packs.values():
        pack.flush()


def _note_the_cut(sql: sqlite3.Connection, copy: int, run: RunInfo, seconds: float) -> None:
    """In a live run, give each open span its time so far, and a note that says so."""
    now = int(seconds * 1e9)
    notes = [(records.TOP, f"the last {run.unread:,} bytes of the record were not copied", '{"gap":"record"}')]
    if not run.unread:
        is_open = "run = ? AND kind != 'log' AND status = 'unfinished'"
        spans = sql.execute(f"SELECT id, kind, text, started FROM entries WHERE {is_open} ORDER BY started", [copy])
        notes = [
            (span, f"at this snapshot, the {kind} {text} had been open for {(now - started) / 1e9:,.2f} s", "{}")
            for span, kind, text, started in spans
        ]
        sql.execute(f"UPDATE entries SET ended = {now} WHERE {is_open}", [copy])
    (lowest,) = sql.execute("SELECT min(coalesce(min(id), 0), 0) FROM entries WHERE run = ?", [copy]).fetchone()
    level = "warning" if run.unread else "info"
    entries = [
        records.EntryRecord(lowest - count, parent, "note", now + 1, 0, 0, text, fields, level)
        for count, (parent, text, fields) in enumerate(notes, 1)
    ]
    insert(sql, "entries", copy, entries)
