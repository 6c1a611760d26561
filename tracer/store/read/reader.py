"""The queries over one run. They give the calls that lie in blocks as if those were rows."""

import copy
import functools
import heapq
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import msgspec

from tracer.store.database.blobs import BlobReader, decompress
from tracer.store.database.catalog import RunInfo, stored_secrets
from tracer.store.database.connection import Connection
from tracer.store.format import graphs, model_nodes, records
from tracer.store.format.listings import Constant, Listing
from tracer.store.format.records import decoded
from tracer.store.read.call_stretches import CallStretch, among
from tracer.store.read.logged_calls import LoggedCalls
from tracer.store.read.model_nodes import RunNodes
from tracer.store.read.rows import IdSet as IdSet
from tracer.store.read.rows import Row as Row
from tracer.store.read.source_lines import SourceLines

_IN_TREE = "INDEXED BY entries_in_tree"
_CHILDREN = f"{_IN_TREE} WHERE run = ? AND parent = ?"


_ENTRIES = f"SELECT {', '.join(Row._fields)} FROM entries"


class CallTotal(NamedTuple):
    """The calls of one name. `nanoseconds` is the time of those that `ended`, and `place` is that of the first."""

    name: str
    holds_calls: bool
    is_launch: bool
    begun: int
    ended: int
    nanoseconds: float
    place: int
    started: int


class RunReader:
    def __init__(self, connection: Connection, info: RunInfo) -> None:
        self.info = info
        self.blobs = BlobReader(connection)
        self.path = connection.path
        self.connection = connection
        self.listing = functools.lru_cache(maxsize=64)(functools.partial(_read_listing, self.blobs))
        self.hidden = IdSet()
        self.logged = LoggedCalls(connection, info.id)
        self._secrets = stored_secrets(connection, info.id)

    def without(self, hidden: IdSet) -> "RunReader":
        """A reader to which these entries, and their tensors, are not there."""
        reader = copy.copy(self)
        reader.hidden = hidden
        return reader

    def entry(self, entry_id: int) -> Row | None:
        if row := next(self._entries("WHERE run = ? AND id = ?", entry_id), None):
            return row
        return None if entry_id in self.hidden else self.logged.entry(entry_id)

    def children(self, parent: int, *, since: Row | None = None, backward: bool = False) -> Iterator[Row]:
        """In order or in reverse, from the child `since` on."""
        items = self.children_in_stretches(parent, since=since, backward=backward)
        if not self.logged.heads:
            return cast(Iterator[Row], items)
        return self._visible(row for item in items for row in ([item] if isinstance(item, Row) else item.rows()))

    def children_in_stretches(
        self, parent: int, *, since: Row | None = None, backward: bool = False
    ) -> Iterator[Row | CallStretch]:
        """The same, with neighbouring logged calls together. Those may be `hidden`."""
        rows = self._child_rows(parent, since, backward)
        if not self.logged.heads:
            return rows
        if (kernels := self.logged.kernels_of(parent)) is not None:
            if since:
                kernels = [
                    row for row in kernels if row.order() == since.order() or (row.order() < since.order()) == backward
                ]
            kernels = kernels[:: -1 if backward else 1]
            if not self._is_open:  # A call that holds more is a row by then.
                return iter(kernels)
            rows = iter(heapq.merge(rows, kernels, key=Row.order, reverse=backward))
        return among(self.logged, rows, parent, since, backward=backward)

    def child_count(self, parent: int, *, before: Row | None = None, most: int | None = None) -> int:
        end, bounds = ("AND (started, id) < (?, ?)", before.order()) if before else ("", ())
        query = f"SELECT count(*) FROM (SELECT 1 FROM entries {_CHILDREN} {end} LIMIT ?)"
        count = int(self.connection.row(query, [self.info.id, parent, *bounds, -1 if most is None else most])[0])
        count += sum(not before or row.order() < before.order() for row in self.logged.kernels_of(parent) or ())
        earlier = before and before._replace(id=before.id - 1)
        for stretch in among(self.logged, iter(()), parent, earlier, backward=True):
            count += stretch.totals().calls if isinstance(stretch, CallStretch) else 0
        return count if most is None else min(count, most)

    def ancestors(self, row: Row) -> Iterator[Row]:
        """From its parent upward."""
        seen = {row.id}  # A damaged file may hold a cycle.
        while (above := self.entry(row.parent)) and above.id not in seen:
            seen.add(above.id)
            yield (row := above)

    def walk(self, parent: int = records.TOP, *, with_logged_calls: bool = True) -> Iterator[tuple[int, Row]]:
        """Every entry under `parent` with its depth there, each before its children."""
        children = self.children if with_logged_calls or self._is_open else self._child_rows
        open_levels = [children(parent)]
        while open_levels:
            if (row := next(open_levels[-1], None)) is None:
                open_levels.pop()
                continue
            yield len(open_levels), row
            if row.status and row.id != parent:
                open_levels.append(children(row.id))

    def in_any_order(self) -> Iterator[Row]:
        return itertools.chain(self._entries("WHERE run = ?"), self._visible(self.logged.in_time_order()))

    def with_ids_in(self, stretches: list[tuple[int, int]]) -> Iterator[Row]:
        """The rows whose id is in one of these stretches, ends included, in the order they began."""
        query = f"""
            SELECT e.{", e.".join(Row._fields)} FROM json_each(?2) AS stretch CROSS JOIN entries AS e
            WHERE e.run = ?1
                AND e.id BETWEEN json_extract(stretch.value, '$[0]') AND json_extract(stretch.value, '$[1]')
            ORDER BY e.started, e.id
        """
        return self.rows(query, msgspec.json.encode(stretches).decode())

    def top_notes(self) -> Iterator[Row]:
        return self._entries(
            "INDEXED BY entries_by_kind WHERE run = ? AND kind = 'note' AND kind != 'log' AND parent = 0 "
            "ORDER BY started, id"
        )

    def of_kind(self, kind: str) -> Iterator[Row]:
        """The entries of one kind, in the order they began."""
        rows = self.rows_of_kind(kind)
        if kind != "call" or not self.logged.heads:
            return rows
        return iter(heapq.merge(rows, self._visible(self.logged.in_time_order()), key=Row.order))

    def rows_of_kind(self, kind: str) -> Iterator[Row]:
        """The same, without the logged calls. A run at `log_level` 2 has none of those."""
        if kind == "log":  # Logs come by the million, so they are spared the cost of that index.
            return self._entries("WHERE run = ? AND kind = 'log' ORDER BY started, id")
        return self._entries(
            "INDEXED BY entries_by_kind WHERE run = ? AND kind = ? AND kind != 'log' ORDER BY started, id", kind
        )

    def last_unfinished(self) -> Row | None:
        """The pass, code generation or call that began last among those that never ended."""
        rows = self._entries(
            "INDEXED BY entries_by_kind WHERE run = ? AND kind IN ('pass', 'codegen', 'call') AND kind != 'log' "
            "AND status = 'unfinished'"
        )
        logged = (row for row in self.logged.eventful() if row.status == "unfinished")
        return max(itertools.chain(rows, logged), key=Row.order, default=None)

    def warnings(self) -> Iterator[Row]:
        """The log events of that level, and the lines of output that hold the word."""
        return self._entries("WHERE run = ? AND (level = 'warning' OR (kind = 'output' AND text LIKE '%warning%'))")

    def count(self, kind: str) -> int:
        """The number of entries of a kind other than `log`."""
        query = "SELECT count(*) FROM entries WHERE run = ? AND kind = ? AND kind != 'log'"
        logged = sum(head.entries for head in self.logged.heads) if kind == "call" else 0
        return int(self.connection.row(query, [self.info.id, kind])[0]) + logged

    def call_totals(self) -> list[CallTotal]:
        """The costliest first."""
        query = """
            SELECT text, EXISTS (
                    SELECT 1 FROM entries INDEXED BY entries_in_tree WHERE run = ?1 AND parent = e.id AND +kind = 'call'
                ) AS holds_calls, instr(fields, ?2) > 0 AS is_launch,
                count(*), count(ended), total(ended - started), place, min(started)
            FROM entries AS e INDEXED BY entries_by_kind WHERE run = ?1 AND kind = 'call' AND kind != 'log'
                AND NOT instr(fields, ?3)
            GROUP BY text, holds_calls, is_launch
        """
        rows = self.connection.rows(query, [self.info.id, records.LAUNCH_ONLY, records.MEASURED])
        totals = list(map(CallTotal._make, rows))
        for row in self.calls_with(records.MEASURED):
            count = len(row.times)
            totals.append(CallTotal(row.text, False, False, count, count, sum(row.times) * 1e9, row.place, row.started))
        for row, holds_calls, count, time in self.logged.totals:
            ended = 0 if row.ended is None else count
            totals.append(CallTotal(row.text, holds_calls, row.is_launch, count, ended, time, row.place, row.started))
        found: dict[tuple[object, ...], CallTotal] = {}
        for each in sorted(totals, key=lambda each: each.started):
            if (known := found.setdefault(each[:3], each)) is not each:
                sums = known.begun + each.begun, known.ended + each.ended, known.nanoseconds + each.nanoseconds
                found[each[:3]] = CallTotal(*each[:3], *sums, known.place, known.started)
        return sorted(found.values(), key=lambda each: -each.nanoseconds)

    def calls_with(self, field: str) -> Iterator[Row]:
        """The rows of calls that have this field."""
        clauses = "INDEXED BY entries_by_kind WHERE run = ? AND kind = 'call' AND kind != 'log' AND instr(fields, ?)"
        return self._entries(clauses, f'"{field}":')

    def outermost_call_rows(self) -> Iterator[Row]:
        """The rows of calls that lie directly in no other call."""
        return self._entries(
            "AS e INDEXED BY entries_by_kind WHERE run = ?1 AND kind = 'call' AND kind != 'log' AND NOT EXISTS "
            "(SELECT 1 FROM entries WHERE run = ?1 AND id = e.parent AND +kind = 'call') ORDER BY started, id"
        )

    @functools.cached_property
    def logged_holders(self) -> IdSet:
        """The logged calls that have rows inside them. Only a live run has any."""
        query = f"SELECT DISTINCT parent FROM entries {_IN_TREE} WHERE run = ? AND parent BETWEEN ? AND ?"
        holders = IdSet()
        for head in self.logged.heads if self._is_open else ():
            for (entry,) in self.connection.rows(query, [self.info.id, head.first_id, head.last_id]):
                while row := self.logged.entry(entry):
                    holders.add(row.id)
                    entry = row.parent if row.parent < row.id else records.TOP
        return holders

    @property
    def _is_open(self) -> bool:
        return self.info.is_live or bool(self.info.unread)

    def callers(self) -> set[int]:
        """The ids of the rows that hold a row of a call."""
        query = "SELECT DISTINCT parent FROM entries WHERE run = ? AND kind = 'call' AND kind != 'log'"
        return {parent for (parent,) in self.connection.rows(query, [self.info.id])}

    @functools.cached_property
    def threads(self) -> dict[int, records.Thread]:
        rows = self._select(records.Thread, "threads", "")
        return {row[0]: records.Thread(*row) for row in rows}

    @functools.cached_property
    def main_threads(self) -> set[int]:
        """One, unless the program replaced itself with `exec`."""
        return {thread.id for thread in self.threads.values() if thread.main}

    @functools.cached_property
    def places(self) -> dict[int, records.Place]:
        return {row[0]: records.Place(*row) for row in self._select(records.Place, "places", "")}

    @functools.cached_property
    def attachments(self) -> dict[tuple[int, str], bytes]:
        """The hash of each listing, by entry and role."""
        rows = self._select(
            records.Attachment, "attachments", "AND role NOT IN (?, ?, ?)", graphs.ROLE, *model_nodes.ROLES
        )
        return {(entry, role): listing for entry, role, listing in rows}

    @functools.cached_property
    def source_lines(self) -> SourceLines:
        return SourceLines(self)

    @functools.cached_property
    def nodes(self) -> RunNodes:
        return RunNodes(self)

    def attachment(self, entry: int, role: str) -> bytes | None:
        rows = self._select(records.Attachment, "attachments", "AND entry = ? AND role = ?", entry, role)
        found = next((listing for _, _, listing in rows), None)
        return found or (self.logged.nodes_of(entry) if role == model_nodes.ROLE else None)

    def place(self, place: int) -> records.Place | None:
        return next((records.Place(*row) for row in self._select(records.Place, "places", "AND id = ?", place)), None)

    def text(self, text_hash: bytes) -> str:
        return self.blobs.read(text_hash).decode(errors="replace")

    def constants(self, constants_hash: bytes | None) -> list[Constant]:
        return decoded(self.blobs.read(constants_hash), list[Constant]) if constants_hash else []

    def tensors(self, entry: int | None = None) -> list[records.TensorRecord]:
        """Those of one entry, inputs first; or those of the whole run, but for its logged calls."""
        if entry is not None and entry not in self.hidden and (logged := self.logged.tensors_of(entry)) is not None:
            return logged
        condition, parameters = ("", []) if entry is None else ("AND entry = ?", [entry])
        rows = self._select(records.TensorRecord, "tensors", f"{condition} ORDER BY entry, role, position", *parameters)
        return [records.TensorRecord(*row) for row in rows if row[0] not in self.hidden]

    def chunk_heads(self, call: int) -> list[tuple[int, int, bytes, str]]:
        """For each chunk of a call: its first store, its count, its sites' hash and its bounds."""
        query = "SELECT first, count, sites, bounds FROM chunks WHERE run = ? AND call = ? ORDER BY first"
        return list(self.connection.rows(query, [self.info.id, call]))

    def chunk_data(self, call: int, first: int) -> bytes:
        query = "SELECT data FROM chunks WHERE run = ? AND call = ? AND first = ?"
        return decompress(self.connection, self.connection.row(query, [self.info.id, call, first])[0])

    def calls_with_stores(self) -> list[Row]:
        return list(
            self._entries("WHERE run = ?1 AND id IN (SELECT call FROM chunks WHERE run = ?1) ORDER BY started, id")
        )

    def store_count(self, call: int | None = None) -> int:
        """That of one call, or of the whole run."""
        condition, parameters = ("", []) if call is None else ("AND call = ?", [call])
        query = f"SELECT total(count) FROM chunks WHERE run = ? {condition}"
        return int(self.connection.row(query, [self.info.id, *parameters])[0])

    def rows(self, query: str, *parameters: Any) -> Iterator[Row]:
        """The entries that a query selects. Its first parameter is the run."""
        rows = map(Row._make, self.connection.rows(query, [self.info.id, *parameters]))
        return map(self._masked, rows) if self._secrets.values else rows

    def _child_rows(self, parent: int, since: Row | None = None, backward: bool = False) -> Iterator[Row]:
        sign, order = ("<=", "started DESC, id DESC") if backward else (">=", "started, id")
        start, bounds = (f"AND (started, id) {sign} (?, ?)", since.order()) if since else ("", ())
        return self._entries(f"{_CHILDREN} {start} ORDER BY {order}", parent, *bounds)

    def _entries(self, clauses: str, *parameters: Any) -> Iterator[Row]:
        return self._visible(self.rows(f"{_ENTRIES} {clauses}", *parameters))

    def _visible(self, rows: Iterator[Row]) -> Iterator[Row]:
        return (row for row in rows if row.id not in self.hidden) if self.hidden else rows

    def _masked(self, row: Row) -> Row:
        return row._replace(text=self._secrets.masked(row.text), fields=self._secrets.masked_json(row.fields))

    def _select(self, record: type[records.Record], table: str, clauses: str, *parameters: Any) -> Iterator[Any]:
        columns = '", "'.join(record.__struct_fields__)
        query = f'SELECT "{columns}" FROM {table} WHERE run = ? {clauses}'
        return self.connection.rows(query, [self.info.id, *parameters])


def _read_listing(blobs: BlobReader, listing_hash: bytes) -> Listing:
    return decoded(blobs.read(listing_hash), Listing)
