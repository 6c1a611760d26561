"""A logged call as the rows that it stands for."""

from tracer.store.database.call_blocks import BlockTable
from tracer.store.format.call_blocks import CallBlock, status_of, tensor_record
from tracer.store.format.records import CALL_LOGGER, TensorRecord
from tracer.store.read.rows import Row


def rows_of_call(block: CallBlock, call: int, chosen: slice | None = None) -> list[Row]:
    """The call and then its kernels, each before those inside it; or only the `chosen` spans among them."""
    spans, function, thread = block.spans, block.function(call), int(block.spans.threads[call])
    chosen = chosen or block.spans_of(call)
    columns = (each[chosen].tolist() for each in (spans.ids, spans.parents, spans.started, spans.ended, spans.heads))
    place, fields, rows = function.place, function.fields, []
    for entry, parent, started, ended, head in zip(*columns, strict=True):
        name, status = block.name(head), status_of(head, ended)
        rows.append(
            Row(entry, parent, "call", started, ended or None, thread, place, name, fields, "", CALL_LOGGER, status)
        )
    return rows


def row_of_span(block: CallBlock, span: int) -> Row:
    return rows_of_call(block, block.call_around(span), slice(span, span + 1))[0]


def tensors_of_call(table: BlockTable, key: int, block: CallBlock, call: int) -> list[TensorRecord]:
    """Inputs first."""
    entry = int(block.call_ids[call])
    found = [
        tensor_record(entry, slot, fingerprint, None if at is None else table.values(key)[at : at + slot.size])
        for slot, fingerprint, at in block.tensors_of(call)
    ]
    return sorted(found, key=lambda tensor: (tensor.role, tensor.position))
