"""A database whose end is cut off."""

import random
import re
from pathlib import Path

import pytest
from disks import DATABASE, holds_noise, noise, sql
from harness import refusal

import tracer
from tracer.api.merging import merge

PAGE = 4096
RUNS = 4


@pytest.fixture
def whole(record):
    def program(seed):
        tracer.get_logger().info("noise", value=noise(seed))
        for step in range(400):
            tracer.get_logger().info(f"step {step} of {seed}")

    for seed in range(1, RUNS + 1):
        record(program, seed, never_capture_stdout=True)
    sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return Path(DATABASE).read_bytes()


def entries(run, path):
    return [row[1:] for row in sql("SELECT * FROM entries WHERE run = ?", run, path=path)]


def test_merge_rescues_whole_runs_and_no_others_at_any_length(whole):
    generator = random.Random(15)
    lengths = [1, 100, PAGE - 1, PAGE, PAGE + 1, 2 * PAGE, 9 * PAGE]
    lengths += [generator.randrange(1, 12 * PAGE) for _ in range(12)]
    # As the second run is stored, SQLite moves some of the first to new pages, near the middle of the file.
    lengths += [generator.randrange(1, len(whole) * 2 // 5) for _ in range(12)]
    for length in set(lengths):
        cut, rescued = Path(f"cut-{length}.db"), Path(f"rescued-{length}.db")
        cut.write_bytes(whole[:-length])
        merged = merge(rescued, [cut])
        taken = {run.source_id: run.id for run in merged if run.outcome == "added"}
        assert sorted(run.source_id for run in merged) == [1, 2, 3, 4], length
        assert set(taken) >= ({1, 2} if length <= 12 * PAGE else {1}), length
        with tracer.open(rescued) as db:
            assert db.check() == []
            for number, copy in taken.items():
                assert entries(copy, rescued) == entries(number, DATABASE) and holds_noise(db.run(copy), number)
        with tracer.open(cut) as db:
            assert set(taken) <= {run.id for run in db.runs()}
            named = set(map(int, re.findall(r"^run (\d+):", "\n".join(db.check()), re.MULTILINE)))
            assert named == {1, 2, 3, 4} - set(taken), length
        assert cut.read_bytes() == whole[:-length]


@pytest.mark.parametrize("length", [20 * PAGE + 100, 20 * PAGE])
def test_the_commands_say_what_is_damaged_and_write_nothing(project, whole, length):
    Path("cut.db").write_bytes(whole[:-length])
    done = project.tracer("runs", "--db=cut.db", "--json")
    assert '"id": 1' in done.stdout and '"id": 2' in done.stdout
    assert f"the last {length:,} bytes" in done.stderr and "run 4: " in done.stderr
    assert "tracer merge --db rescued.db cut.db" in done.stderr
    assert "damaged, and left out" in project.tracer("merge", "--db=rescued.db", "cut.db", status=1).stdout
    project.write("program.py", "print('ran')")
    assert "tracer merge --db rescued.db" in project.refusal("run", "--db=cut.db", "program.py")
    assert "cut short" in refusal(tracer.open("cut.db").pin, 1)
    assert Path("cut.db").read_bytes() == whole[:-length]


def test_a_file_without_its_tables_is_refused(whole):
    for length in (20, 100, PAGE, PAGE + 1, 5 * PAGE):
        Path("cut.db").write_bytes(whole[:length])
        assert re.search("cut short|not a tracer database", refusal(merge, Path("rescued.db"), [Path("cut.db")]))


def test_one_unreadable_header_costs_only_its_run(whole):
    sql("UPDATE runs SET facts = 'x' WHERE id = 2")
    merged = merge(Path("rescued.db"), [Path(DATABASE)])
    assert {run.source_id: run.outcome for run in merged} == {1: "added", 2: "damaged", 3: "added", 4: "added"}
