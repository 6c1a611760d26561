"""Verifying a database: SQLite's own structure, every hash, and all that runs refer to."""

import contextlib
from collections.abc import Iterator

from tracer.errors import TracerError
from tracer.store.database import catalog
from tracer.store.database.blobs import BlobReader, decompress
from tracer.store.database.call_blocks import BlockTable
from tracer.store.database.connection import Connection, Damaged
from tracer.store.database.references import References
from tracer.store.format.records import TOP, content_hash
from tracer.store.write.writer import tables_of_runs

_UNREACHED = f"""
    WITH RECURSIVE reached(id) AS (
        SELECT {TOP} UNION ALL
        SELECT e.id FROM reached CROSS JOIN entries e INDEXED BY entries_in_tree
        WHERE e.run = ?1 AND e.parent = reached.id AND e.id != {TOP}
    )
    SELECT (SELECT count(*) FROM entries WHERE run = ?1) + 1 - count(*) FROM reached
"""
_NOT_JSON = "SELECT count(*) FROM entries WHERE run = ? AND NOT json_valid(fields)"


def faults_in(connection: Connection) -> list[str]:
    """Each as a sentence. None if the database is whole."""
    faults: list[str] = []
    try:
        with connection.reading():
            for fault in _faults(connection):
                faults.append(fault)  # One by one, to keep those before an error.
    except Damaged as error:
        faults.append(f"the check could not go on: {error.detail}")
    return faults


def plain_damage(connection: Connection) -> list[str]:
    """What shows without a full check: an end that is cut off, and the runs that cannot be read."""
    runs, unreadable = catalog.readable_runs(connection)
    faults = dict.fromkeys(unreadable, "its header cannot be read")
    if connection.missing_bytes:
        faults |= {run.id: "a part of its record is missing" for run in runs if not _can_be_read(connection, run)}
    cut = [f"the last {connection.missing_bytes:,} bytes of the file are missing"] if connection.missing_bytes else []
    return cut + [f"run {number}: {fault}" for number, fault in sorted(faults.items())]


def _can_be_read(connection: Connection, run: catalog.RunInfo) -> bool:
    references = References(connection)
    try:
        for table in tables_of_runs(connection):
            for _ in connection.rows(f"SELECT * FROM {table} WHERE run = ?", [run.id], at_once=1):
                pass
        references.add_run(run.id)
        return references.needed() <= {blob_hash for blob_hash, _ in references.blobs.each(references.used())}
    except Damaged:
        return False


def _faults(connection: Connection) -> Iterator[str]:
    yield from plain_damage(connection)
    for (text,) in connection.rows("PRAGMA integrity_check(20)"):
        if text != "ok":
            yield from (f"SQLite: {line}" for line in text.splitlines() if not line.startswith("***"))
    for table in tables_of_runs(connection):
        for (run,) in connection.rows(f"SELECT DISTINCT run FROM {table} WHERE run NOT IN (SELECT id FROM runs)"):
            yield f"the table {table} has rows of a run {run}, which is not there"
    whole, spoilt = _sorted_blobs(connection)
    if spoilt:
        yield f"texts or tensors that cannot be read, or do not match their hashes: {spoilt:,}"
    references = References(connection)
    for run in catalog.readable_runs(connection)[0]:
        references.forget()
        yield from (f"run {run.id}: {fault}" for fault in _run_faults(connection, run, references, whole))


def _sorted_blobs(connection: Connection) -> tuple[set[bytes], int]:
    """Those that match their hashes, and the number of the others."""
    blobs, whole, count = BlobReader(connection), set(), 0
    for (blob_hash,) in connection.rows("SELECT hash FROM blobs ORDER BY pack, start"):
        count += 1
        with contextlib.suppress(Damaged):
            if content_hash(blobs.read(blob_hash)) == blob_hash:
                whole.add(blob_hash)
    return whole, count - len(whole)


def _run_faults(
    connection: Connection, run: catalog.RunInfo, references: References, whole: set[bytes]
) -> Iterator[str]:
    # In a live run, a line of output can arrive before the scope that it is in.
    if not (run.is_live or run.unread) and (count := connection.row(_UNREACHED, [run.id])[0]):
        yield f"entries that hang from no parent: {count:,}"
    if count := connection.row(_NOT_JSON, [run.id])[0]:
        yield f"entries whose fields are not JSON: {count:,}"
    try:
        references.add_run(run.id)
        if lacking := references.needed() - whole:
            yield f"texts or tensors that are missing or damaged: {len(lacking):,}"
    except Damaged as error:
        yield f"its IR cannot be read: {error.detail}"
    try:
        for (frame,) in connection.rows("SELECT data FROM chunks WHERE run = ?", [run.id], at_once=1):
            decompress(connection, frame)
    except Damaged as error:
        yield f"its routine logs cannot be read: {error.detail}"
    try:
        blocks = BlockTable(connection, run.id)
        for head in blocks.heads:
            blocks.block(head.id), blocks.values(head.id), blocks.patterns[head.id]
    except TracerError as error:
        yield f"its repeated calls cannot be read: {error.detail if isinstance(error, Damaged) else error}"
