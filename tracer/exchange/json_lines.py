"""A run as JSON Lines. Each line names its `table`."""

from collections.abc import Iterator

from tracer.exchange.tables import TABLES
from tracer.render.as_json import dumps
from tracer.render.store_text import store_json
from tracer.store.reader import RunReader
from tracer.store.stores import select_stores


def json_lines(reader: RunReader) -> Iterator[str]:
    for name, table in TABLES.items():
        columns = ["table", *table.types]
        yield from (dumps(dict(zip(columns, (name, *row), strict=True))) for row in table.rows(reader))
    yield from (
        dumps({"table": "stores"} | store_json(store)) for store in select_stores(reader, None, None, None, False)
    )
