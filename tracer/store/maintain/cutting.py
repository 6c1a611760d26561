"""Removing entries from a finished run for good, and leaving markers that say what was there."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from tracer.store.database.connection import Connection
from tracer.store.format.records import TOP
from tracer.store.read.reader import Row, RunReader

_TABLES = {"entries": "id", "attachments": "entry", "tensors": "entry", "chunks": "call"}
_CUT = "INSERT INTO temp.cut VALUES (?)"


class SiblingRange(NamedTuple):
    """The children of `parent` from `first` to `last`. `text` and `fields` are for their marker."""

    parent: int
    first: int
    last: int
    text: str
    fields: dict[str, Any]


def is_in_order(reader: RunReader, row: Row, parent: Row | None) -> bool:
    """Whether an entry's place among its siblings is the program's doing: it is of its parent's thread."""
    return row.thread == parent.thread if parent else row.thread in reader.main_threads


def siblings_in(reader: RunReader, stretch: SiblingRange) -> Iterator[Row]:
    for row in reader.children(stretch.parent, since=reader.entry(stretch.first)):
        yield row
        if row.id == stretch.last:
            return


def with_content(reader: RunReader, row: Row) -> Iterable[Row]:
    return itertools.chain([row], (inner for _, inner in reader.walk(row.id))) if row.status else [row]


def is_kept(row: Row) -> bool:
    """A note of what the record lacks, or blame's verdict, outlives the scope that it is in."""
    return row.kind == "note" and not row.values().keys().isdisjoint(["gap", "blame"])


def cut(connection: Connection, reader: RunReader, stretches: Iterable[SiblingRange]) -> None:
    """In one transaction. `reader` and `stretches` must read through `connection`, so that they see one moment."""
    run = reader.info.id
    with connection.writing() as sql:
        # Nothing of the run changes until all of it has been read.
        sql.execute("CREATE TEMP TABLE cut (id INTEGER PRIMARY KEY)")
        sql.execute("CREATE TEMP TABLE markers (parent, started, text, fields)")
        for stretch in stretches:
            parent, in_order, started = reader.entry(stretch.parent), 0, None
            for row in siblings_in(reader, stretch):
                started = row.started if started is None else started
                in_order += row.values()["in_order"] if row.kind == "truncated" else is_in_order(reader, row, parent)
                sql.executemany(_CUT, ([each.id] for each in with_content(reader, row) if not is_kept(each)))
            fields = msgspec.json.encode(stretch.fields | {"in_order": in_order}).decode()
            sql.execute("INSERT INTO temp.markers VALUES (?, ?, ?, ?)", [stretch.parent, started, stretch.text, fields])
        if reader.logged.heads:
            from tracer.store.write.call_blocks import make_rows_of_cut_blocks  # It loads NumPy.

            between = "SELECT id FROM temp.cut WHERE id BETWEEN ? AND ?"
            make_rows_of_cut_blocks(
                connection, sql, run, lambda *ends: [each for (each,) in sql.execute(between, ends)]
            )
        kept = [[row.id] for row in reader.of_kind("note") if is_kept(row)]
        (lowest,) = sql.execute("SELECT min(min(id), 0) FROM entries WHERE run = ?", [run]).fetchone()
        sql.executemany(
            f"UPDATE entries SET parent = {TOP} WHERE run = {run} AND id = ? "
            "AND (parent IN temp.cut OR parent IN (SELECT parent FROM temp.markers))",
            kept,
        )
        for table, column in _TABLES.items():
            sql.execute(f"DELETE FROM {table} WHERE run = ? AND {column} IN temp.cut", [run])
        sql.execute(
            "INSERT INTO entries (run, id, parent, kind, started, thread, place, text, fields, level, logger, status) "
            "SELECT ?, ? - rowid, parent, 'truncated', started, 0, 0, text, fields, '', '', '' FROM temp.markers",
            [run, lowest],
        )
        sql.execute("DROP TABLE temp.cut")
        sql.execute("DROP TABLE temp.markers")
