"""The queries over one run."""

import copy
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from tracer.store.database.blobs import BlobReader, decompress
from tracer.store.database.catalog import RunInfo, stored_secrets
from tracer.store.database.connection import Connection
from tracer.store.format import graphs, model_nodes, records
from tracer.store.format.fields import decode_fields
from tracer.store.format.listings import Constant, Listing
from tracer.store.format.records import decoded
from tracer.store.read.model_nodes import RunNodes
from tracer.store.read.source_lines import SourceLines

_CHILDREN = "INDEXED BY entries_in_tree WHERE run = ? AND parent = ?"


class Row(NamedTuple):
    """An entry as it is stored."""

    id: int
    parent: int
    kind: str
    started: int
    ended: int | None
    thread: int
    place: int
    text: str
    fields: str
    level: str
    logger: str
    status: str

    @property
    def seconds(self) -> float | None:
        return None if self.ended is None else (self.ended - self.started) / 1e9

    def order(self) -> tuple[int, int]:
        """Siblings are in the order of this."""
        return self.started, self.id

    def values(self) -> dict[str, Any]:
        return decode_fields(self.fields)


_ENTRIES = f"SELECT {', '.join(Row._fields)} FROM entries"


class IdSet:
    """Ids lie close together, so each takes one bit of a page."""

    def __init__(self) -> None:
        self._pages: defaultdict[int, int] = defaultdict(int)

    def add(self, entry: int) -> None:
        self._pages[entry >> 10] |= 1 << (entry & 1023)

    def __contains__(self, entry: int) -> bool:
        return bool(self._pages.get(entry >> 10, 0) >> (entry & 1023) & 1)

    def __len__(self) -> int:
        return sum(page.bit_count() for page in self._pages.values())

    def __bool__(self) -> bool:
        return bool(self._pages)


class RunReader:
    def __init__(self, connection: Connection, info: RunInfo) -> None:
        self.info = info
        self.blobs = BlobReader(connection)
        self.path = connection.path
        self.connection = connection
        self.listing = functools.lru_cache(maxsize=64)(functools.partial(_read_listing, self.blobs))
        self.hidden = IdSet()
        self._secrets = stored_secrets(connection, info.id)

    def without(self, hidden: IdSet) -> "RunReader":
        """A reader to which these entries, and their tensors, are not there."""
        reader = copy.copy(self)
        reader.hidden = hidden
        return reader

    def entry(self, entry_id: int) -> Row | None:
        return next(self._entries("WHERE run = ? AND id = ?", entry_id), None)

    def children(self, parent: int, *, since: Row | None = None, backward: bool = False) -> Iterator[Row]:
        """In order or in reverse, from the child `since` on."""
        sign, order = ("<=", "started DESC, id DESC") if backward else (">=", "started, id")
        start, bounds = (f"AND (started, id) {sign} (?, ?)", since.order()) if since else ("", ())
        return self._entries(f"{_CHILDREN} {start} ORDER BY {order}", parent, *bounds)

    def child_count(self, parent: int, *, before: Row | None = None, most: int | None = None) -> int:
        end, bounds = ("AND (started, id) < (?, ?)", before.order()) if before else ("", ())
        query = f"SELECT count(*) FROM (SELECT 1 FROM entries {_CHILDREN} {end} LIMIT ?)"
        return int(self.connection.row(query, [self.info.id, parent, *bounds, -1 if most is None else most])[0])

    def ancestors(self, row: Row) -> Iterator[Row]:
        """From its parent upward."""
        seen = {row.id}  # A damaged file may hold a cycle.
        while (above := self.entry(row.parent)) and above.id not in seen:
            seen.add(above.id)
            yield (row := above)

    def walk(self, parent: int = records.TOP) -> Iterator[tuple[int, Row]]:
        """Every entry under `parent` with its depth there, each before its children."""
        open_levels = [self.children(parent)]
        while open_levels:
            if (row := next(open_levels[-1], None)) is None:
                open_levels.pop()
                continue
            yield len(open_levels), row
            if row.status and row.id != parent:
                open_levels.append(self.children(row.id))

    def in_any_order(self) -> Iterator[Row]:
        return self._entries("WHERE run = ?")

    def with_ids_in(self, stretches: list[tuple[int, int]]) -> Iterator[Row]:
        """Those whose id is in one of these stretches, ends included, in the order they began."""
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
        if kind == "log":  # Logs come by the million, so they are spared the cost of that index.
            return self._entries("WHERE run = ? AND kind = 'log' ORDER BY started, id")
        return self._entries(
            "INDEXED BY entries_by_kind WHERE run = ? AND kind = ? AND kind != 'log' ORDER BY started, id", kind
        )

    def warnings(self) -> Iterator[Row]:
        """The log events of that level, and the lines of output that hold the word."""
        return self._entries("WHERE run = ? AND (level = 'warning' OR (kind = 'output' AND text LIKE '%warning%'))")

    def count(self, kind: str) -> int:
        """The number of entries of a kind other than `log`."""
        query = "SELECT count(*) FROM entries WHERE run = ? AND kind = ? AND kind != 'log'"
        return int(self.connection.row(query, [self.info.id, kind])[0])

    def call_totals(self) -> Iterator[tuple[str, int, int, int, float, int]]:
        """By name and by whether they hold calls: how many began, how many ended, their time, the first one's place."""
        query = """
            SELECT text, EXISTS (
                    SELECT 1 FROM entries INDEXED BY entries_in_tree WHERE run = ?1 AND parent = e.id AND +kind = 'call'
                ) AS holds_calls, count(*), count(ended), total(ended - started) AS time, place, min(started)
            FROM entries AS e INDEXED BY entries_by_kind WHERE run = ?1 AND kind = 'call' AND kind != 'log'
            GROUP BY text, holds_calls ORDER BY time DESC
        """
        return (row[:-1] for row in self.connection.rows(query, [self.info.id]))

    def callers(self) -> set[int]:
        """The ids of the entries that hold a call."""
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
        return next((listing for _, _, listing in rows), None)

    def place(self, place: int) -> records.Place | None:
        return next((records.Place(*row) for row in self._select(records.Place, "places", "AND id = ?", place)), None)

    def text(self, text_hash: bytes) -> str:
        return self.blobs.read(text_hash).decode(errors="replace")

    def constants(self, constants_hash: bytes | None) -> list[Constant]:
        return decoded(self.blobs.read(constants_hash), list[Constant]) if constants_hash else []

    def tensors(self, entry: int | None = None) -> list[records.TensorRecord]:
        """Those of one entry, inputs first; or those of the whole run."""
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

    def _entries(self, clauses: str, *parameters: Any) -> Iterator[Row]:
        rows = self.rows(f"{_ENTRIES} {clauses}", *parameters)
        return (row for row in rows if row.id not in self.hidden) if self.hidden else rows

    def _masked(self, row: Row) -> Row:
        return row._replace(text=self._secrets.masked(row.text), fields=self._secrets.masked_json(row.fields))

    def _select(self, record: type[records.Record], table: str, clauses: str, *parameters: Any) -> Iterator[Any]:
        columns = '", "'.join(record.__struct_fields__)
        query = f'SELECT "{columns}" FROM {table} WHERE run = ? {clauses}'
        return self.connection.rows(query, [self.info.id, *parameters])


def _read_listing(blobs: BlobReader, listing_hash: bytes) -> Listing:
    return decoded(blobs.read(listing_hash), Listing)
