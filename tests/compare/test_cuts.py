"""Pruning made permanent, and the diff of a run that it has cut."""

import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
import tvm
from harness import refusal, texts
from programs import WEIGHTS, X, layer, machine

import tracer
from tracer import pipeline
from tracer.api.pruning import prune_run
from tracer.log import state

log = tracer.get_logger()


def training(steps=6, edited=None, epochs=("a", "b", "needle", "c")):
    for epoch in epochs:
        with tracer.scope(epoch):
            for step in range(steps):
                log.info("loss", step=step, value=-1 if (epoch, step) == edited else step / 2)


CUTS = {"debug_highlights": "needle", "debug_log_prune_upto": 1, "debug_log_truncate_children": 2}


def body(report):
    return report.rpartition("\n\n")[2].replace(", removed by tracer prune", "")


def test_it_says_what_will_go_and_removes_only_that_when_told(record):
    other, run = record(training), record(training)
    before = run.report(**CUTS)
    assert str(prune_run(run, **CUTS)) == "would remove from run 2: 3 scopes, 22 log events"
    assert len(list(run.entries())) == 28
    assert str(prune_run(run, apply=True, **CUTS)) == "removed from run 2: 3 scopes, 22 log events"
    assert [entry.kind for entry in run.entries()] == ["truncated", "scope", "truncated", "log", "log", "truncated"]
    assert body(run.report(**CUTS)) == body(run.report(debug_highlights="needle")) == body(before)
    assert "hide nothing" in str(prune_run(run, apply=True, **CUTS))
    prune_run(run, apply=True, debug_log_truncate_children=1)
    assert texts(run, "truncated") == ["2 scopes pruned", "5 earlier entries", "1 scope pruned"]
    assert len(list(other.entries())) == 28


def test_the_command_and_a_pinned_run(project, record):
    run = record(training, **CUTS)
    project.tracer("pin", "1")
    assert "tracer pin 1 --remove" in project.refusal("prune", "1", "--apply")
    project.tracer("pin", "1", "--remove")
    assert "removed from run 1: 3 scopes" in project.tracer("prune", "1", "--apply").stdout
    project.tracer("check")
    assert [line.get("count") for line in project.json_lines("show", "--all")] == [2, None, 4, None, None, 1]
    assert len(texts(run, "log")) == 2


def test_a_highlight_that_was_cut_still_holds_its_scope(record):
    cuts = CUTS | {"debug_highlights": "value=-1"}
    run = record(training, 6, ("b", 0), **cuts)
    prune_run(run, apply=True)
    assert "4 earlier entries (1 highlighted), removed" in run.report()
    assert not prune_run(run).entries


def test_it_refuses_a_live_run_and_a_missing_baseline(record):
    with tracer.record() as run:
        assert "still running" in refusal(prune_run, run, apply=True)
    assert "which differences to keep" in refusal(prune_run, run, apply=True, prev_run_prefix="absent")
    assert "its baseline is gone" in str(prune_run(record(training, prev_run_prefix="absent", **CUTS)))


def test_a_note_of_a_gap_outlives_its_scope(record):
    def program():
        with tracer.scope("gone"):
            state.recorder.note("something is missing", gap="values")

    run = record(program)
    prune_run(run, apply=True, debug_log_prune_upto=1)
    assert [(entry.kind, entry.depth) for entry in run.entries()] == [("truncated", 1), ("note", 1)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_diff_knows_what_was_cut(record, order):
    prune_run(cut := record(training), apply=True, **CUTS)

    def against(*arguments):
        return tracer.diff(*[cut, record(training, *arguments)][::order])

    for alike in (
        against(),
        against(6, ("a", 5)),
        against(6, ("needle", 3)),
        against(6, None, ["z", "a", "b", "needle"]),
    ):
        assert alike.same is None
        assert alike.not_compared == ["in run 1, 7 entries that tracer prune removed; a difference may begin there"]
    for step in (4, 5):
        found = against(6, ("needle", step)).log
        assert (found.a, found.b)[::order] == (f"loss step={step} value={step / 2}", f"loss step={step} value=-1")
    longer = against(7).log
    assert (longer.a, longer.b)[::order] == (None, "loss step=6 value=3.0")


def random_program(generator, depth=1):
    for _ in range(generator.randrange(2, 7)):
        name = generator.choice("abcdefg")
        if depth < 4 and generator.random() < 0.4:
            with tracer.scope(name):
                random_program(generator, depth + 1)
        else:
            (log.info if generator.random() < 0.8 else print)(name)


@pytest.mark.parametrize("seed", range(8))
def test_equal_runs_never_differ_however_each_is_cut(record, seed):
    runs = [record(random_program, random.Random(seed)) for _ in range(2)]
    generator = random.Random(seed)
    for run in runs * 2:
        cuts = {
            "debug_log_prune_upto": generator.randrange(4),
            "debug_log_truncate_children": generator.randrange(1, 5),
        }
        prune_run(run, apply=True, debug_highlights=generator.choice("abcdefg"), **cuts)
        assert tracer.diff(*runs).same is not False


def test_lines_of_threads_in_another_order(record):
    def program(names):
        with tracer.scope("pool"), ThreadPoolExecutor(1) as pool:
            list(pool.map(log.info, names))

    a, b = record(program, "abcd"), record(program, "dcba")
    prune_run(a, apply=True, debug_log_truncate_children=2)
    assert tracer.diff(a, b).same is None
    assert tracer.diff(a, record(program, "abcx")).same is False


def compile_and_call(weights=WEIGHTS):
    main = machine(layer(weights))["main"]
    for scale in (1, 2, 1):
        main(tvm.runtime.tensor(X * scale))


@pytest.mark.parametrize(
    "cuts",
    [
        {"debug_highlights": "R.nn.relu", "debug_log_prune_upto": 9},
        {"debug_log_truncate_children": 1},
        {"debug_highlights": "FlattenBuffer|relu", "debug_log_prune_upto": 9, "debug_log_truncate_children": 3},
    ],
)
def test_a_cut_compile_stays_comparable(project, record, cuts):
    cut, same, other = (record(compile_and_call, each, log_level=2) for each in (WEIGHTS, WEIGHTS, WEIGHTS + 1))
    assert prune_run(cut, apply=True, **cuts).entries["pass"] > 10
    assert (tracer.diff(cut, same).same, tracer.diff(same, cut).same, tracer.diff(cut, other).same) == (
        None,
        None,
        False,
    )
    with sqlite3.connect(cut.path) as sql:
        for table in ("attachments", "tensors"):
            orphans = (
                f"SELECT * FROM {table} t WHERE NOT EXISTS (SELECT 1 FROM entries WHERE (run, id) = (t.run, entry))"
            )
            assert sql.execute(orphans).fetchall() == []
    assert "removed by tracer prune" in cut.report(format="html")
    assert (cut.stats().was_pruned, same.stats().was_pruned) == (True, False)


def test_a_difference_from_a_removed_pass_is_not_put_before_any_pass(project, record):
    cut, _ = (record(pipeline.compile, layer(), allow_tf32=each) for each in (False, True))
    prune_run(cut, apply=True, debug_log_truncate_children=40)
    line = next(line for line in project.tracer("diff", status=1).stdout.splitlines() if line.startswith("IR"))
    assert "any pass" not in line
    assert "it may have begun in a pass that tracer prune removed" in line
