"""Moving the segments of the call log into the database, and making rows of the calls that need to be rows."""

import sqlite3
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from tracer.store.database.blobs import PackWriter
from tracer.store.database.call_blocks import TABLE, BlockTable, put_block
from tracer.store.database.connection import Connection
from tracer.store.files.call_segments import DECLARATIONS, VALUES
from tracer.store.format import arrays, call_log, model_nodes, records
from tracer.store.format.arrays import Array
from tracer.store.format.call_blocks import CallBlock, Declarations, LoggedTensor, compressed, kernel_numbers
from tracer.store.format.call_totals import BlockHead
from tracer.store.read.block_rows import rows_of_call, tensors_of_call
from tracer.store.read.rows import Row
from tracer.store.write.rows import insert

_FEW_ENTRIES = 1000  # A run with no more than these in its call log keeps them all as rows.
_declarations = msgspec.json.Decoder(call_log.AnyDeclaration)


class Segment(NamedTuple):
    """One that had `length` whole records when it was looked at. Records after a gap of zeros make it `is_torn`."""

    path: Path
    length: int
    is_sealed: bool
    is_torn: bool

    @classmethod
    def at(cls, path: Path) -> "Segment":
        heads = _words(path)[:, 2]
        length = int(np.append(heads, 0).astype(bool).argmin())
        is_sealed = bool(length) and heads[length - 1] == call_log.END
        # Read again, since a live one may have grown past that zero meanwhile.
        is_torn = bool(heads[length:].any()) and not _words(path)[length, 2]
        return cls(path, length, bool(is_sealed), is_torn)

    def store(self, sql: sqlite3.Connection, run: int) -> None:
        """It raises `ValueError` if the files are damaged."""
        if not len(words := _words(self.path)[: self.length]):
            return
        query = f"SELECT length, eventful FROM {TABLE} WHERE run = ? AND id = ?"
        stored, eventful = sql.execute(query, [run, int(words[0, 0])]).fetchone() or (0, 0)
        if stored < self.length or (stored == self.length and eventful):
            block = CallBlock(words, self._declarations(kernel_numbers(words)))
            put_block(sql, run, block, compressed(self.path.with_suffix(VALUES).read_bytes()[: block.value_bytes()]))

    def remove(self) -> None:
        for path in (self.path, self.path.with_suffix(DECLARATIONS), self.path.with_suffix(VALUES)):
            path.unlink(missing_ok=True)

    def _declarations(self, kernels: set[int]) -> Declarations:
        lines = self.path.with_suffix(DECLARATIONS).read_bytes()
        found = _declarations.decode_lines(lines[: lines.rfind(b"\n") + 1])
        names = [name for each in found if isinstance(each, call_log.KernelNames) for name in each.names]
        return Declarations(
            {number: name for number, name in enumerate(names) if number in kernels},
            [each for each in found if isinstance(each, call_log.Function)],
            [each for each in found if isinstance(each, call_log.Slot)],
        )


def make_rows_of_eventful_calls(connection: Connection, sql: sqlite3.Connection, run: int) -> None:
    """For a run that will not grow. Afterwards each logged call went well, and holds nothing but its kernels."""
    table = BlockTable(connection, run)
    are_few = sum(head.entries for head in table.heads) <= _FEW_ENTRIES
    query = "SELECT DISTINCT parent FROM entries INDEXED BY entries_in_tree WHERE run = ? AND parent BETWEEN ? AND ?"
    nested = _callers_in_blocks(table)
    for head in table.heads:
        parents = {parent for (parent,) in sql.execute(query, [run, head.first_id, head.last_id])}
        parents |= {parent for parent in nested if head.first_id <= parent <= head.last_id}
        if (are_few or parents or head.eventful) and (block := table.block(head.id)):
            calls = np.union1d(block.eventful_calls(), _calls_holding(block, parents))
            _make_rows(sql, run, table, head, np.arange(len(block)) if are_few else calls)


def make_rows_of_cut_blocks(
    connection: Connection, sql: sqlite3.Connection, run: int, entries_between: Callable[[int, int], list[int]]
) -> None:
    """Before entries are removed for good. A block that has any of them goes, and its other calls become rows."""
    table = BlockTable(connection, run)
    for head in table.heads:
        if (entries := entries_between(head.first_id, head.last_id)) and (block := table.block(head.id)):
            is_lost = np.isin(block.call_ids, entries)
            if np.isin(block.spans.ids, entries).any():
                _make_rows(sql, run, table, head, np.flatnonzero(~is_lost))
                sql.execute(f"DELETE FROM {TABLE} WHERE run = ? AND id = ?", [run, head.id])


def make_rows_of_incomplete_blocks(connection: Connection, sql: sqlite3.Connection, run: int) -> None:
    """Of those that have lost a parent or a blob, so that they can be repaired as rows are."""
    table = BlockTable(connection, run)
    for head in table.heads:
        if block := table.block(head.id):
            parents = set(block.call_parents.tolist()) - {records.TOP}
            blobs = block.blobs() | {each.nodes for each in block.declarations.functions if each.nodes}
            found = [connection.row("SELECT 1 FROM entries WHERE run = ? AND id = ?", [run, each]) for each in parents]
            found += [connection.row("SELECT 1 FROM blobs WHERE hash = ?", [each]) for each in blobs]
            if not all(found):
                _make_rows(sql, run, table, head, np.arange(len(block)))


def _callers_in_blocks(table: BlockTable) -> set[int]:
    """The parents of logged calls, as far as they may be logged themselves."""
    found: set[int] = set()
    for head in table.heads:
        others = (each for each in table.heads if each.started < head.ended and head.started < each.ended)
        least, greatest = head.least_parent, head.greatest_parent
        may_be_nested = any(each is not head and each.first_id <= greatest and least <= each.last_id for each in others)
        if may_be_nested and (block := table.block(head.id)):
            found.update(block.call_parents.tolist())
    return found


def _calls_holding(block: CallBlock, entries: Iterable[int]) -> Array:
    spans = np.flatnonzero(np.isin(block.spans.ids, list(entries)))
    return np.asarray(block.spans.calls.searchsorted(spans, "right") - 1)


def _make_rows(sql: sqlite3.Connection, run: int, table: BlockTable, head: BlockHead, calls: Array) -> None:
    if not len(calls) or (block := table.block(head.id)) is None:
        return
    packs, tensors, attachments = PackWriter(sql, is_text=False), [], []
    query = f"INSERT OR IGNORE INTO entries (run, {', '.join(Row._fields)}) VALUES ({run}{', ?' * len(Row._fields)})"
    for call in calls.tolist():
        sql.executemany(query, rows := rows_of_call(block, call))
        tensors += [_with_blob(each, packs) for each in tensors_of_call(table, head.id, block, call)]
        if nodes := block.function(call).nodes:
            attachments.append(records.Attachment(rows[0].id, model_nodes.ROLE, nodes))
    packs.flush()
    insert(sql, "tensors", run, tensors)
    insert(sql, "attachments", run, attachments)
    (values,) = sql.execute(f"SELECT data FROM {TABLE} WHERE run = ? AND id = ?", [run, head.id]).fetchone()
    put_block(sql, run, block.without(calls), values)


def _with_blob(tensor: records.TensorRecord, packs: PackWriter) -> records.TensorRecord:
    if not isinstance(tensor, LoggedTensor):
        return tensor
    packs.add(records.Blob(tensor.hash, False, tensor.data))
    values = arrays.from_bytes(tensor.data, tensor.dtype, [-1])
    record = records.TensorRecord(*msgspec.structs.astuple(tensor)[:-1])
    record.summary = arrays.summary_text(values, records.fingerprint_of(tensor.data))
    return record


def _words(path: Path) -> Array:
    data = path.read_bytes()
    return np.frombuffer(data, np.int64, len(data) // call_log.RECORD_BYTES * 3).reshape(-1, 3)
