"""Which blobs runs use. Rows name some, and listings and their lists of constants name the rest."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from tracer.store.database.blobs import BlobReader
from tracer.store.database.call_blocks import BlockTable
from tracer.store.database.connection import Connection, damaged
from tracer.store.format.listings import Constant, Listing

Decoded = TypeVar("Decoded")


class References:
    """Gathers the hashes run by run. A listing that it has met before is not read again.

    `constants` are used where they are there: of a large one, only the hash was recorded.
    """

    def __init__(self, connection: Connection) -> None:
        self.blobs = BlobReader(connection)
        self.texts: set[bytes] = set()
        self.tensors: set[bytes] = set()
        self.constants: set[bytes] = set()
        self._connection = connection
        self._opened: set[bytes] = set()

    def add_run(self, run: int) -> None:
        blocks = BlockTable(self._connection, run)
        self.tensors.update(filter(None, self._column("coalesce(sample, hash)", "tensors", run)))
        self.tensors.update(blocks.hashes("tensors"))
        self.add_listings(blocks.hashes("listings"))
        self.texts.update(self._column("sites", "chunks", run))
        self.add_listings(self._column("listing", "attachments", run))

    def add_listings(self, listings: Iterable[bytes]) -> None:
        parts = {part for listing in self._new(listings, Listing) for part in listing.parts}
        self.texts.update(part.text for part in parts)
        for constants in self._new((part.constants for part in parts if part.constants), list[Constant]):
            self.constants.update(constant.hash for constant in constants)

    def clear(self) -> None:
        """Empty the sets. What the listings so far name is not gathered again."""
        self.texts, self.tensors, self.constants = set(), set(), set()

    def forget(self) -> None:
        """Start anew."""
        self.clear()
        self._opened.clear()

    def needed(self) -> set[bytes]:
        return self.texts | self.tensors

    def used(self) -> set[bytes]:
        return self.texts | self.tensors | self.constants

    def _column(self, column: str, table: str, run: int) -> Iterator[bytes]:
        return (row[0] for row in self._connection.rows(f"SELECT DISTINCT {column} FROM {table} WHERE run = ?", [run]))

    def _new(self, hashes: Iterable[bytes], form: type[Decoded]) -> Iterator[Decoded]:
        new = set(hashes) - self._opened
        self.texts |= new
        for blob_hash, data in self.blobs.each(new):
            self._opened.add(blob_hash)
            try:
                yield msgspec.json.decode(data, type=form)
            except ValueError:
                raise damaged(self._connection.path, f"blob {blob_hash.hex()} is no listing") from None
