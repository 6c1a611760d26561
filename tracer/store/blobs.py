"""Texts and tensors by content hash. Neighbours are compressed together, in packs."""

import functools
import sqlite3

import zstandard

from tracer.store.connection import Connection, damaged
from tracer.store.records import Blob

_LARGEST_PACK = 1 << 30


class PackWriter:
    """Gathers one transaction's new blobs, of one sort, into packs."""

    def __init__(self, sql: sqlite3.Connection, *, is_text: bool) -> None:
        self._sql = sql
        # Versions of a function differ little, so text gains much from a long reach; tensors gain nothing.
        self._pack_bytes = 4 << 20 if is_text else 1 << 20
        self._parameters = (
            zstandard.ZstdCompressionParameters.from_level(9, window_log=22, hash_log=18, write_checksum=1)
            if is_text
            else zstandard.ZstdCompressionParameters.from_level(1, write_checksum=1)
        )
        self._content = bytearray()
        self._places: dict[bytes, tuple[int, int]] = {}

    def add(self, blob: Blob) -> None:
        known = self._sql.execute("SELECT 1 FROM blobs WHERE hash = ?", [blob.hash]).fetchone()
        if known or blob.hash in self._places:
            return
        self._places[blob.hash] = len(self._content), len(blob.data)
        self._content += blob.data
        if len(self._content) >= self._pack_bytes:
            self.flush()

    def flush(self) -> None:
        if not self._places:
            return
        data = zstandard.ZstdCompressor(compression_params=self._parameters).compress(self._content)
        pack = self._sql.execute("INSERT INTO packs (data) VALUES (?)", [data]).lastrowid
        rows = sorted((blob_hash, pack, *place) for blob_hash, place in self._places.items())
        self._sql.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?)", rows)
        self._content, self._places = bytearray(), {}


class BlobReader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Not around a method: that cycle would keep the database open until Python next collects garbage.
        self._pack = functools.lru_cache(maxsize=6)(functools.partial(_read_pack, connection))

    def find(self, blob_hash: bytes) -> bytes | None:
        row = self._connection.row("SELECT pack, start, size FROM blobs WHERE hash = ?", [blob_hash])
        return row and self._pack(row[0])[row[1] : row[1] + row[2]]

    def read(self, blob_hash: bytes) -> bytes:
        data = self.find(blob_hash)
        if data is None:
            raise damaged(self._connection.path, f"blob {blob_hash.hex()} is missing")
        return data


def decompress(connection: Connection, frame: bytes) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(frame) <= _LARGEST_PACK:
            raise damaged(connection.path, "compressed data claims a size that tracer never writes")
        return zstandard.decompress(frame)
    except zstandard.ZstdError as error:
        raise damaged(connection.path, str(error)) from None


def _read_pack(connection: Connection, pack: int) -> bytes:
    row = connection.row("SELECT data FROM packs WHERE id = ?", [pack])
    return decompress(connection, row[0] if row else b"")
