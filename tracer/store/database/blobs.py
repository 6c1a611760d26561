"""Texts and tensors by content hash. Neighbours are compressed together, in packs."""

import contextlib
import functools
import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

import zstandard

from tracer.store.database.connection import Connection, damaged
from tracer.store.format.records import Blob, content_hash

_LARGEST_PACK = 1 << 30
_LARGEST_AT_ONCE = 24 << 20
_PIECE = 1 << 20


class PackWriter:
    """Gathers one transaction's new blobs, of one sort, into packs."""

    def __init__(self, sql: sqlite3.Connection, *, is_text: bool) -> None:
        self._sql = sql
        # Versions of a function differ little, so text gains much from a long reach; tensors gain nothing.
        self._pack_bytes = 4 << 20 if is_text else 1 << 20
        self._parameters = (
            zstandard.ZstdCompressionParameters.from_level(3, window_log=22, hash_log=18, write_checksum=1)
            if is_text
            else zstandard.ZstdCompressionParameters.from_level(1, write_checksum=1)
        )
        self._content = bytearray()
        self._places: dict[bytes, tuple[int, int]] = {}

    def has(self, blob_hash: bytes) -> bool:
        query = "SELECT 1 FROM blobs WHERE hash = ?"
        return blob_hash in self._places or bool(self._sql.execute(query, [blob_hash]).fetchone())

    def add(self, blob: Blob) -> bool:
        """False for a new blob that does not match its hash. Kept, it would spoil later runs too."""
        if self.has(blob.hash):
            return True
        if is_whole := content_hash(blob.data) == blob.hash:
            self.put(blob)
        return is_whole

    def put(self, blob: Blob) -> None:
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
        tried = None
        # Twice, if a prune has moved it in between. The number of a pack is never used again.
        while place := self._place(blob_hash):
            if place == tried:
                raise damaged(self._connection.path, f"blob {blob_hash.hex()} is not in its pack")
            pack, start, size = tried = place
            content, is_frame = self._pack(pack)
            data = self._streamed(content, start, size, blob_hash) if is_frame else content[start : start + size]
            if len(data) == size:
                return data
        return None

    def read(self, blob_hash: bytes) -> bytes:
        data = self.find(blob_hash)
        if data is None:
            raise damaged(self._connection.path, f"blob {blob_hash.hex()} is missing")
        return data

    def each(self, hashes: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Those that are there, with their content, in the order that unpacks each pack once."""
        for _, blob_hash in sorted((place, each) for each in hashes if (place := self._place(each))):
            if (data := self.find(blob_hash)) is not None:
                yield blob_hash, data

    def _place(self, blob_hash: bytes) -> Any:
        return self._connection.row("SELECT pack, start, size FROM blobs WHERE hash = ?", [blob_hash])

    def _streamed(self, frame: bytes, start: int, size: int, blob_hash: bytes) -> bytes:
        """A blob of a large pack gets its memory only once it has proved to be what its hash says."""
        digest = hashlib.sha256()
        with _checked(self._connection), zstandard.ZstdDecompressor().stream_reader(frame) as stream:
            stream.seek(max(start, 0))
            for done in range(0, size, _PIECE):
                if not (piece := stream.read(min(_PIECE, size - done))):
                    break
                digest.update(piece)
            if stream.tell() != start + size or not digest.digest().startswith(blob_hash):
                raise damaged(self._connection.path, f"blob {blob_hash.hex()} is not what its hash says")
        with zstandard.ZstdDecompressor().stream_reader(frame) as stream:
            stream.seek(start)
            return stream.read(size)


def decompress(connection: Connection, frame: bytes, limit: int = _LARGEST_AT_ONCE) -> bytes:
    """A chunk, a block, or a pack of the usual size."""
    claimed_size(connection, frame, limit)
    with _checked(connection):
        return zstandard.decompress(frame)


def claimed_size(connection: Connection, frame: bytes, limit: int = _LARGEST_PACK) -> int:
    """What a frame says that it holds. Its first 18 bytes tell."""
    with _checked(connection):
        if not 0 <= (size := zstandard.frame_content_size(frame)) <= limit:
            raise damaged(connection.path, "compressed data claims a size that tracer never writes")
    return size


def _read_pack(connection: Connection, pack: int) -> tuple[bytes, bool]:
    """Its content; or with True, its frame, if it is too large to unpack on trust."""
    if (row := connection.row("SELECT data FROM packs WHERE id = ?", [pack])) is None:
        return b"", False
    is_large = claimed_size(connection, row[0]) > _LARGEST_AT_ONCE
    return row[0] if is_large else decompress(connection, row[0]), is_large


@contextlib.contextmanager
def _checked(connection: Connection) -> Iterator[None]:
    try:
        yield
    except (zstandard.ZstdError, TypeError) as error:
        raise damaged(connection.path, str(error)) from None
