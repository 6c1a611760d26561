"""Removing runs, and then the blobs that no run uses.

Each step is a transaction that leaves the database whole, and what a kill leaves undone the next prune does.
"""

import contextlib
import itertools
from collections.abc import Iterable

import zstandard

from tracer.store.database import catalog
from tracer.store.database.blobs import PackWriter, claimed_size
from tracer.store.database.connection import Connection
from tracer.store.database.references import References
from tracer.store.files.spool import Spool
from tracer.store.format.records import Blob
from tracer.store.write.writer import delete_run

_FRAME_HEADER_BYTES = 18
_PACKS_A_TRANSACTION = 8


def remove_run(connection: Connection, key: str) -> bool:
    """Unless it has been pinned or removed since it was chosen."""
    with connection.writing() as sql:
        if (run := catalog.run_with_key(connection, key)) is None or run.pinned or run.is_live:
            return False
        delete_run(connection, sql, run.id)
    Spool.of(connection.path, key).remove()  # It is still there if a kill came as the run was being closed.
    return True


def free_unused(connection: Connection) -> None:
    """Remove the blobs that no run uses, and make the file as much smaller."""
    references = References(connection)
    with connection.reading():  # Most of the work, while others can still write.
        seen = {
            run.id for run in _add_runs(connection, references, set()) if run.status != "running" and not run.unread
        }
    with connection.writing() as sql:
        used = _announced(connection, _add_runs(connection, references, seen)) | references.used()
        unused = [row for row in connection.rows("SELECT hash FROM blobs") if row[0] not in used]
        sql.executemany("DELETE FROM blobs WHERE hash = ?", unused)
    with connection.reading():
        packs = _packs_with_holes(connection)
    for start in range(0, len(packs), _PACKS_A_TRANSACTION):
        _repack(connection, dict(packs[start : start + _PACKS_A_TRANSACTION]), references)
    connection.shrink()


def _add_runs(connection: Connection, references: References, but: set[int]) -> list[catalog.RunInfo]:
    runs = [run for run in catalog.all_runs(connection) if run.id not in but]
    for run in runs:
        references.add_run(run.id)
    return runs


def _announced(connection: Connection, runs: Iterable[catalog.RunInfo]) -> set[bytes]:
    """A process sends each blob once, before any record that names it. So a live run may yet use all that it sent."""
    hashes: set[bytes] = set()
    for run in runs:
        if run.is_live or run.unread:
            with contextlib.suppress(FileNotFoundError):
                hashes.update(Spool.of(connection.path, run.key).blob_hashes())
    return hashes


def _packs_with_holes(connection: Connection) -> list[tuple[int, list[bytes]]]:
    """Each with the blobs that are left in it."""
    rows = connection.rows("SELECT pack, hash, size FROM blobs ORDER BY pack")
    left = {pack: list(group) for pack, group in itertools.groupby(rows, lambda row: row[0])}
    return [
        (pack, [row[1] for row in left.get(pack, ())])
        for (pack,) in connection.rows("SELECT id FROM packs")
        if pack not in left
        or sum(row[2] for row in left[pack])
        < claimed_size(connection, connection.start_of("packs", pack, _FRAME_HEADER_BYTES))
    ]


def _repack(connection: Connection, packs: dict[int, list[bytes]], references: References) -> None:
    with connection.writing() as sql:
        writers = {is_text: PackWriter(sql, is_text=is_text) for is_text in (True, False)}
        for pack, hashes in packs.items():
            for blob_hash, data in references.blobs.each(hashes):
                # Another prune may have moved it already.
                if sql.execute("DELETE FROM blobs WHERE hash = ? AND pack = ?", [blob_hash, pack]).rowcount:
                    is_text = blob_hash not in references.tensors
                    writers[is_text].put(Blob(blob_hash, is_text, data))
        for writer in writers.values():
            writer.flush()
        # Readers keep packs by number. The last one stays, empty, so that SQLite gives out no number twice.
        for pack in packs:
            sql.execute("DELETE FROM packs WHERE id = ? AND id < (SELECT max(id) FROM packs)", [pack])
            sql.execute("UPDATE packs SET data = ? WHERE id = ?", [zstandard.compress(b""), pack])
