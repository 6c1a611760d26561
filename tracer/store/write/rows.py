"""Putting records into their tables."""

import itertools
import sqlite3
from collections.abc import Sequence

from msgspec.structs import astuple

from tracer.store.format import records

_ROWS_A_STATEMENT = 64


def insert(sql: sqlite3.Connection, table: str, run: int, rows: Sequence[records.Record]) -> None:
    # Many rows to a statement: half the cost of executemany, which steps and resets for each.
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        group = rows[start : start + _ROWS_A_STATEMENT]
        names = group[0].__struct_fields__
        columns = '", "'.join(names)
        values = ",".join([f"({run}{',?' * len(names)})"] * len(group))
        parameters = list(itertools.chain.from_iterable(map(astuple, group)))
        sql.execute(f'INSERT OR IGNORE INTO {table} (run, "{columns}") VALUES {values}', parameters)
