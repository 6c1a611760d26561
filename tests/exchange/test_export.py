import asyncio
import json
import os
from collections import defaultdict
from pathlib import Path

import duckdb
import numpy as np
import pytest
import tvm
from harness import TRACER, refusal
from programs import call_kernel, layer, logged, scale_function
from tvm.ir.instrument import DumpIR

import tracer

A, B = np.arange(16, dtype="float32").reshape(4, 4), np.array([1, 2, np.nan, 4], "float32")


def test_json_lines_hold_every_table(project):
    run, _ = logged(scale_function(), A, B, np.zeros_like(A))
    tables = defaultdict(list)
    for line in project.tracer("export", "--format", "jsonl", "-o", "-").stdout.splitlines():
        tables[(row := json.loads(line))["table"]].append(row)
    assert [row["id"] for row in tables["entries"]] == [entry.id for entry in run.entries()]
    np.testing.assert_array_equal([float(row["new"]) for row in tables["stores"]], (A * B).ravel())
    (change,) = (row for row in tables["changes"] if row["pass"] == "tirx.FlattenBuffer")
    (text,) = (row["text"] for row in tables["texts"] if row["hash"] == change["after"])
    assert text.strip() == run.ir(after="FlattenBuffer").strip()
    assert (tables["runs"][0]["status"], [row["nan"] for row in tables["tensors"]]) == ("ok", [0, 1, 4])


def test_duckdb_queries_the_runs_of_two_databases():
    big = np.full((4, 4), 2**60 + 1)
    for name, dtype, a, b in [("floats", "float32", A, B), ("integers", "int64", big, np.ones(4, "int64"))]:
        run, _ = logged(scale_function(dtype), a, b, np.zeros_like(a), db=f"{name}.db", label=name)
        for _ in range(2):
            assert run.export("runs", format="parquet") == []

    def query(table, columns, label):
        joined = f"'runs/{table}/*/*.parquet' t JOIN 'runs/runs/*/*.parquet' r USING (run)"
        return duckdb.sql(f"SELECT {columns} FROM {joined} WHERE r.label = '{label}'").fetchall()

    stores = query("stores", "index, new", "floats")
    np.testing.assert_array_equal([new for _, new in stores], [(A * B)[tuple(index)] for index, _ in stores])
    assert len(stores) == 16 and query("stores", "DISTINCT new_integer", "integers") == [(2**60 + 1,)]
    assert query("entries", "count(*) FILTER (kind = 'pass')", "integers") == [(len(run.passes()),)]
    assert query("tensors", "DISTINCT shape, settings->>'log_level'", "floats").count(([4, 4], "2")) == 1


def test_a_chrome_trace_nests_on_each_track_even_under_asyncio(record):
    async def task(number):
        await asyncio.sleep(0.01 * number)
        with tracer.scope(f"task{number}", value=float("nan")):
            await asyncio.sleep(0.05)

    async def tasks():
        await asyncio.gather(*map(task, range(3)))

    run = record(
        lambda: [asyncio.run(tasks()), call_kernel(scale_function(), A, B, A), tracer.get_logger().info("end")]
    )
    run.export("trace.json", format="chrome")
    events = json.loads(Path("trace.json").read_text(), parse_constant=pytest.fail)["traceEvents"]
    spans = {each["args"]["entry"]: each for each in events if each["ph"] == "X"}
    for entry in run.entries():
        assert entry.kind == "log" or (spans[entry.id]["name"], spans[entry.id]["dur"]) == (
            entry.text,
            pytest.approx(entry.seconds * 1e6),
        )
    for a in spans.values():
        for b in spans.values():
            assert a["tid"] != b["tid"] or not a["ts"] < b["ts"] < a["ts"] + a["dur"] < b["ts"] + b["dur"] - 1e-3
    assert [each["name"] for each in events if each["ph"] == "i"] == ["end"]


def test_a_dump_folder_is_named_as_tvms_own_and_imports_again(record):
    def build():
        with tvm.transform.PassContext(instruments=[DumpIR("theirs")]):
            tvm.compile(scale_function(), "llvm")

    record(build).export("ours", format="dumpir")
    assert sorted(os.listdir("ours")) == sorted(os.listdir("theirs"))
    assert tracer.diff(tracer.import_dump("ours"), tracer.import_dump("theirs")).ir is None


def test_nothing_is_overwritten_and_gaps_are_told(project, record):
    run = record(tvm.compile, layer(), "llvm")
    project.write("folder/mine.py", "mine")
    assert "not empty" in refusal(run.export, "folder", format="dumpir")
    assert "is a database" in refusal(run.export, "log_files/debug.db", format="jsonl")
    assert "cannot write" in refusal(run.export, "folder/mine.py", format="parquet")
    assert "Choose from: jsonl" in refusal(run.export, "x", format="csv")
    assert os.listdir("folder") == ["mine.py"] and Path("folder/mine.py").read_text() == "mine"
    logged(scale_function(), A, B, A, routine_max_stores=10)
    assert "6 stores past" in project.tracer("export", "--format=jsonl", "-o", "run.jsonl").stderr


@pytest.mark.parametrize("output", ["-", "/dev/stdout"])
def test_standard_output_is_appended_to_and_takes_no_folder(project, record, output):
    record(lambda: None)
    with project.write("all.jsonl", "earlier\n").open("a") as file:
        assert project.start(*TRACER, "export", "--format=jsonl", "-o", output, stdout=file).wait(60) == 0
    earlier, run = Path("all.jsonl").read_text().splitlines()
    assert (earlier, json.loads(run)["table"]) == ("earlier", "runs")
    assert "folder" in project.refusal("export", "--format=parquet", "-o", output)
