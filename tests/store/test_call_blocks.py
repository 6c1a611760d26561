"""Logged calls read, fold, copy and prune as rows do."""

import contextlib
import itertools
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import tvm
from disks import sql
from harness import ROOT, paths, texts
from loops import START, loop, outputs, setting, stepper

import tracer
from tracer.api.runs import reader_of
from tracer.render.run.view import View
from tracer.settings.schema import DEFAULTS
from tracer.store.files import call_segments
from tracer.store.read.tensor_search import TensorFilter, entries_with_tensors
from tracer.store.read.timeline import last_moment, spans_between
from tracer.store.write import call_blocks
from tracer.text.items import Omission


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(call_segments, "_FULL_RECORDS", 300)


def mixed_program(seed):
    """Calls of two machines, among log lines and in scopes."""
    generator, steps = random.Random(seed), [(stepper(n), tvm.runtime.tensor(np.ones(n, "float32"))) for n in (4, 8)]
    with tracer.record(never_capture_stdout=True) as run:
        for part in range(14):
            with tracer.scope("part", number=part) if generator.random() < 0.3 else contextlib.nullcontext():
                for call in range(generator.choice([1, 2, 30, 200])):
                    step, w = generator.choice(steps)
                    step(tvm.runtime.tensor(START * (np.inf if generator.random() < 0.02 else call)), w)
            if generator.random() < 0.5:
                tracer.get_logger().info("between")
    return run


def with_rows_only(run, monkeypatch):
    """A copy of a run in which every logged call has become a row."""
    from tracer.store.database.connection import Connection

    copy = tracer.open(shutil.copy(run.path, "rows.db")).run(run.id)
    monkeypatch.setattr(call_blocks, "_FEW_ENTRIES", 10**9)
    with contextlib.closing(Connection(Path("rows.db"))) as connection, connection.writing() as transaction:
        call_blocks.make_rows_of_eventful_calls(connection, transaction, run.id)
    assert sql("SELECT count(*) FROM call_blocks", path="rows.db") == [(0,)]
    return copy


def comparable(items):
    return [
        (each.count, each.first, each.last, round(each.seconds * 1e9)) if isinstance(each, Omission) else each
        for each in items
    ]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("seed", range(3))
def test_blocks_answer_as_rows_do(small_blocks, monkeypatch, seed):
    run = mixed_program(seed)
    assert sql("SELECT count(*) > 5 FROM call_blocks") == [(1,)]
    sql("PRAGMA wal_checkpoint(TRUNCATE)")
    copy, generator = with_rows_only(run, monkeypatch), random.Random(seed)
    blocks, rows = reader_of(run), reader_of(copy)
    assert list(run.entries()) == list(copy.entries()) and tracer.diff(run, copy).same
    assert list(blocks.of_kind("call")) == list(rows.of_kind("call")) and blocks.count("call") == rows.count("call")
    assert blocks.call_totals() == rows.call_totals()
    for nonfinite in (False, True):
        found, expected = (
            [(t.key, t.hash, t.max, t.inf) for t in each.tensors(nonfinite=nonfinite)] for each in (run, copy)
        )
        assert found == expected != []
    views = [View(reader, DEFAULTS, fold=True) for reader in (blocks, rows)]
    assert comparable(item for _, item in views[0].walk()) == comparable(item for _, item in views[1].walk())
    everything = [row for _, row in rows.walk()]
    for row, backward in itertools.product(generator.sample(everything, 25), [False, True]):
        assert blocks.entry(row.id) == row
        for ask in [
            lambda reader, row=row, backward=backward: list(reader.children(row.parent, since=row, backward=backward)),
            lambda reader, row=row: reader.child_count(row.parent, before=row),
            lambda reader, row=row, backward=backward: entries_with_tensors(
                reader, TensorFilter("w", backward), row.id, -9 if backward else 9
            ),
        ]:
            assert ask(blocks) == ask(rows)
        pages = [view.page(row.parent, 5, **{"before" if backward else "after": row.id}) for view in views]
        assert comparable(pages[0].items) == comparable(pages[1].items) and pages[0][1:] == pages[1][1:]
    for grain in (1, 10**6, 10**9):
        drawn = [
            sum(span.merged for span in spans_between(each, 0, last_moment(each), grain)) for each in (blocks, rows)
        ]
        assert drawn[0] == drawn[1]


def test_a_fold_and_the_totals_unpack_only_the_first_block(small_blocks):
    run = loop(3000)
    reader = reader_of(run)
    *_, (_, fold) = View(reader, DEFAULTS, fold=True).walk()
    assert fold.text.startswith("2,999 more calls of main")
    assert {each.name: each.count for each in run.stats().kernels} == {"add": 3000, "take": 3000}
    assert len(reader.logged.heads) > 40 and reader.logged.block.cache_info().misses <= 1


def test_reports_fold_and_exports_list(project):
    loop(4000)
    for kind in ("text", "markdown", "html"):
        project.tracer("report", "--format", kind, "-o", f"run.{kind}")
        text = Path(f"run.{kind}").read_text()
        assert "3,999 more calls of main" in text and len(text) < 700_000
    project.tracer("export", "--format", "jsonl", "-o", "run.jsonl")
    lines = list(map(json.loads, Path("run.jsonl").read_text().splitlines()))
    assert [each["min"] for each in lines if each.get("role") == "output"] == list(range(1, 4001))
    assert sum(each.get("kind") == "call" for each in lines) == 12_000


def test_a_nan_is_found_late_and_hashed_tensors_are_counted_as_unchecked(project):
    loop(900, setting(800, 1, np.nan))
    assert "in step 800 of main" in project.tracer("tensors", "--nonfinite").stdout
    loop(900, setting(800, 1, np.nan), max_run_tensor_bytes=0)
    assert "not checked for NaN and inf: 1,7" in project.tracer("tensors", "--nonfinite").stderr


def test_merging_and_removing_runs_keeps_what_blocks_need(small_blocks):
    loop(10)
    loop(700, setting(300, 5, 9), weights=5000)
    with tracer.open() as db:
        db.prune(keep_runs=1, apply=True)
        assert db.check() == []
    with tracer.record(db="other.db"):
        pass
    with tracer.open("other.db") as db:
        db.merge("log_files/debug.db")
        assert db.check() == []
        weights = [each.values[5] for each in db.run(2).tensors() if each.buffer == "w"]
    assert weights == [1] * 299 + [9] * 401


def test_pruning_a_run_removes_logged_calls_for_good(project, small_blocks):
    step, w = stepper(), tvm.runtime.tensor(START)
    with tracer.record(never_capture_stdout=True) as run, tracer.scope("loop"):
        for call in range(600):
            step(tvm.runtime.tensor(START + call), w)
    project.tracer("prune", run.id, "--debug-log-truncate-children=70", "--apply")
    assert [each.min for each in outputs(project.last())] == list(range(530, 600))
    assert tracer.open().check() == []


def test_a_live_run_and_its_snapshot_show_the_running_call(small_blocks):
    from tracer.adapter.calls import call_kernel
    from tracer.adapter.kernels import Build

    def kernel(number):
        if number == 1100:
            tracer.get_logger().info("inside")
            seen.append([each.status for each in run.entries() if each.kind == "call"])
            seen.append(
                [item.row.text for _, item in View(reader_of(run), DEFAULTS, fold=True).walk() if hasattr(item, "row")]
            )
            seen.append(tracer.open().snapshot(run.id))

    seen, build = [], Build()
    with tracer.record(never_capture_stdout=True) as run:
        for number in range(1, 1201):
            call_kernel(build, "kernel", kernel, number)
    statuses, shown, path = seen
    assert statuses == ["ok"] * 1099 + ["unfinished"] and shown == ["kernel", "kernel", "inside"]
    with tracer.open(path) as db:
        assert db.check() == [] and "the call kernel had been open" in texts(db.run(), "note")[0]
    assert paths(run, "log") == ["kernel/inside"] and len(texts(run, "call")) == 1200


@pytest.mark.parametrize("seed", range(6))
def test_a_damaged_segment_is_told_of_and_spoils_nothing_else(seed):
    generator, step, w = random.Random(seed), stepper(), tvm.runtime.tensor(START)
    with tracer.record(never_capture_stdout=True) as run:
        for _ in range(500):
            step(w, w)
        (path,) = Path("log_files").glob(f"*-spool/*/*.{'calls' if seed % 3 else 'declarations'}")
        with path.open("r+b") as file:
            file.seek(24 * generator.randrange(1, 2000) if seed % 3 else 0)
            file.write(bytes(96) if seed % 2 else generator.randbytes(96))
    assert any("were not read" in text for text in texts(run, "note")) and tracer.open().check() == []
    assert tracer.diff(run, run).same is None


def test_check_finds_a_damaged_block():
    loop(500)
    sql("UPDATE call_blocks SET records = substr(records, 1, 200)")
    assert "its repeated calls cannot be read" in tracer.open().check()[0]


def test_blocks_that_format_2_wrote_open_whole():
    """The fixture holds `loop(400, weights=2000, max_run_tensor_bytes=12_000)`."""
    db = tracer.open(shutil.copy(ROOT / "tests/store/fixtures/format-2-loop.db", "old.db"))
    results = outputs(db.run())
    assert db.check() == [] and paths(db.run(), "call") == ["main", "main/take", "main/add"] * 400
    assert [each.min for each in results] == [*range(1, 250), *[None] * 151]
    assert tracer.diff(db.run(), loop(400, weights=2000), only="values").same
