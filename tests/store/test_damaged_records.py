import contextlib
import sqlite3

import numpy as np
import pytest
from harness import refusal

import tracer


@pytest.mark.parametrize(
    "damage",
    [
        "tensors SET summary = '{}'",
        "tensors SET shape = '[2, true'",
        "tensors SET shape = '[5]'",
        "tensors SET dtype = 'flaot32'",
        "entries SET fields = '[]'",
        """entries SET fields = '{"x": {"$int": 5}}'""",
        f"""entries SET fields = '{{"x": {"[" * 100_000}'""",
    ],
    ids=range(7),
)
def test_damage_inside_a_row_gets_a_message(record, damage):
    record(lambda: tracer.get_logger().info("values", values=np.ones(4)))
    with contextlib.closing(sqlite3.connect("log_files/debug.db")) as connection, connection:
        connection.execute(f"UPDATE {damage}")
    run = tracer.open().run()
    assert "is damaged" in refusal(lambda: [list(run.entries()), run.tensors()[0].values])
