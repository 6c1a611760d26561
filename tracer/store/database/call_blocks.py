"""The table of call blocks. A database of format 1 that has only been read does not have it."""

import functools
import sqlite3
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from tracer.store.database.blobs import decompress
from tracer.store.database.connection import Connection, damaged
from tracer.store.format.call_totals import BlockHead, CallPattern
from tracer.store.format.records import decoded

if TYPE_CHECKING:
    from tracer.store.format.call_blocks import CallBlock
    from tracer.store.format.call_log import Slot

TABLE = "call_blocks"
COLUMNS = (*BlockHead._fields, "patterns", "tensors", "listings", "declarations", "records", "data")
_LARGEST_BLOCK = 1 << 30
_HASH_BYTES = 16


class BlockTable:
    """The blocks of one run, in the order in which they began."""

    def __init__(self, connection: Connection, run: int) -> None:
        self._connection, self._run = connection, run
        # Not around methods: that cycle would keep the database open until Python next collects garbage.
        self.block = functools.lru_cache(maxsize=4)(functools.partial(_read_block, connection, run))
        self.values = functools.lru_cache(maxsize=2)(functools.partial(_read_values, connection, run))

    @functools.cached_property
    def heads(self) -> list[BlockHead]:
        return sorted(map(BlockHead._make, self._select(", ".join(BlockHead._fields))), key=lambda head: head.started)

    @functools.cached_property
    def patterns(self) -> dict[int, list[CallPattern]]:
        """By block."""
        return {block: decoded(text, list[CallPattern]) for block, text in self._select("id, patterns")}

    def hashes(self, column: str) -> Iterator[bytes]:
        """Those of the blobs that the blocks need: their `tensors`, or their `listings`."""
        for (data,) in self._select(column):
            yield from (data[at : at + _HASH_BYTES] for at in range(0, len(data), _HASH_BYTES))

    def slots(self, key: int) -> "list[Slot]":
        """Of one block, without unpacking its records."""
        from tracer.store.format.call_blocks import Declarations

        row = self._connection.row(f"SELECT declarations FROM {TABLE} WHERE run = ? AND id = ?", [self._run, key])
        return decoded(decompress(self._connection, row[0], _LARGEST_BLOCK), Declarations).slots if row else []

    def _select(self, columns: str) -> Iterator[Any]:
        if self._connection.has_table(TABLE):
            yield from self._connection.rows(f"SELECT {columns} FROM {TABLE} WHERE run = ?", [self._run])


def put_block(sql: sqlite3.Connection, run: int, block: "CallBlock", values: bytes) -> None:
    """In place of any earlier version of it. `values` is a zstd frame."""
    key = int(block.words[0, 0])
    sql.execute(f"DELETE FROM {TABLE} WHERE run = ? AND id = ?", [run, key])
    if not len(block):
        return
    spans, parents, started = block.spans, block.call_parents, block.call_started
    figures = (
        *(key, spans.ids[0], spans.ids[-1], block.call_ids[-1], parents.min(), parents.max(), spans.threads[0]),
        *(started[0], started[-1], max(spans.started.max(), spans.ended.max())),
        *(len(block), len(spans.ids), len(block.eventful_calls()), block.hashed_only_count(), len(block.words)),
    )
    listings = {function.nodes for function in block.declarations.functions if function.nodes}
    packed, declarations = block.packed()
    contents = b"".join(sorted(block.blobs())), b"".join(sorted(listings)), declarations, packed, values
    sql.execute(
        f"INSERT INTO {TABLE} (run, {', '.join(COLUMNS)}) VALUES (?{', ?' * len(COLUMNS)})",
        [run, *map(int, figures), msgspec.json.encode(block.patterns()).decode(), *contents],
    )


def _read_block(connection: Connection, run: int, key: int) -> "CallBlock | None":
    """None if it has gone since its head was read, as when a run is closed."""
    from tracer.store.format.call_blocks import CallBlock  # It loads NumPy.

    row = connection.row(f"SELECT records, declarations FROM {TABLE} WHERE run = ? AND id = ?", [run, key])
    try:
        return row and CallBlock.unpacked(*(decompress(connection, each, _LARGEST_BLOCK) for each in row))
    except ValueError as error:
        raise damaged(connection.path, f"a block of calls: {error}") from None


def _read_values(connection: Connection, run: int, key: int) -> bytes:
    row = connection.row(f"SELECT data FROM {TABLE} WHERE run = ? AND id = ?", [run, key])
    return decompress(connection, row[0]) if row else b""
