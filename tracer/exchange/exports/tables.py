"""A run as flat tables, which Parquet holds too, and those tables as JSON Lines."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import astuple

from tracer.store.read.entries import entry_of
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import RunReader
from tracer.store.read.stores import select_stores
from tracer.store.read.tensor_search import TensorFilter, entries_with_tensors
from tracer.store.read.tensors import tensors_of
from tracer.text.as_json import dumps
from tracer.text.stores import store_json

Record = tuple[Any, ...]


class ExportTable(NamedTuple):
    """`columns` are written as `name:type`, where the type is `int`, `float`, `text`, `json` or `ints`."""

    columns: str
    rows: Callable[[RunReader], Iterator[Record]]

    @property
    def types(self) -> dict[str, str]:
        return dict(column.split(":") for column in self.columns.split())


def _runs(reader: RunReader) -> Iterator[Record]:
    run = reader.info
    settings = {name: setting["value"] for name, setting in run.settings.items()}
    outcome = run.status, run.exit_code, run.started, run.seconds
    yield run.id, run.key, run.label, run.command, *outcome, run.facts.get("host"), settings, run.facts


def _entries(reader: RunReader) -> Iterator[Record]:
    return (astuple(entry_of(reader, depth, row)) for depth, row in reader.walk())


def _changes(reader: RunReader) -> Iterator[Record]:
    for node in PassTree(reader).by_id.values():
        for name in node.changed(reader):
            sides = (reader.listing(module or b"").named(name) for module in (node.before, node.after))
            yield node.row.id, node.name, name, *(parts[0].text.hex() if parts else None for parts in sides)


def _texts(reader: RunReader) -> Iterator[Record]:
    seen: set[bytes] = set()
    for module in dict.fromkeys(reader.attachments.values()):
        listing = reader.listing(module)
        for part in listing.parts:
            if part.text not in seen:
                seen.add(part.text)
                yield part.text.hex(), listing.language, part.name, reader.text(part.text)


def _tensors(reader: RunReader) -> Iterator[Record]:
    for row in filter(None, map(reader.entry, entries_with_tensors(reader, TensorFilter(), 0, 2**62))):
        for each in tensors_of(reader, row):
            summary = (None if value is None else float(value) for value in (each.min, each.max, each.mean))
            about = each.call, each.kernel, each.role, each.buffer, each.label, each.dtype, each.shape, each.hash
            yield *about, *summary, each.nan, each.inf


TABLES = {
    "runs": ExportTable(
        "id:int key:text label:text command:text status:text exit_code:int started:text seconds:float host:text "
        "settings:json facts:json",
        _runs,
    ),
    "entries": ExportTable(
        "id:int parent:int depth:int kind:text text:text level:text logger:text fields:json status:text time:float "
        "seconds:float process:int thread:text file:text line:int",
        _entries,
    ),
    "changes": ExportTable("entry:int pass:text function:text before:text after:text", _changes),
    "texts": ExportTable("hash:text language:text function:text text:text", _texts),
    "tensors": ExportTable(
        "call:int kernel:text role:text buffer:text label:text dtype:text shape:ints hash:text min:float max:float "
        "mean:float nan:int inf:int",
        _tensors,
    ),
}


def json_lines(reader: RunReader) -> Iterator[str]:
    for name, table in TABLES.items():
        columns = ["table", *table.types]
        yield from (dumps(dict(zip(columns, (name, *row), strict=True))) for row in table.rows(reader))
    yield from (
        dumps({"table": "stores"} | store_json(store)) for store in select_stores(reader, None, None, None, False)
    )
