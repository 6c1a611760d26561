"""Databases that released versions wrote. Never make a fixture anew; add one for each new format.

Each holds two runs of a kernel that multiplies [0, 1, 2, 3] by 2 and by 3, with routine logs.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from disks import on_own_disk, sql
from harness import ROOT, paths
from loops import loop, outputs

import tracer
from tracer.store.database.connection import FORMAT_VERSION

FIXTURES = [ROOT / f"tests/store/fixtures/format-{number}.db" for number in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
@pytest.mark.parametrize("read_only", [False, True])
def test_it_opens_whole(fixture, read_only):
    db = tracer.open(shutil.copy(fixture, "old.db"), read_only=read_only)
    assert db.check() == []
    for run, factor in zip(db.runs(), (2, 3), strict=True):
        expected = (np.arange(4) * factor).tolist()
        assert (run.label, run.status, paths(run, "log")) == (f"times{factor}", "ok", ["step/loss"])
        assert run.stores().new.tolist() == np.asarray(run.tensors()[-1]).tolist() == expected
        assert f"T.float32({factor}.0)" in run.ir(after="FlattenBuffer") and "define" in run.code()
    assert tracer.diff(*db.runs()).value.index == (1,)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_it_opens_on_read_only_media(project, fixture):
    shutil.copy(fixture, "old.db")
    script = """
        cp old.db log_files/debug.db
        mount -o remount,ro log_files
        tracer check >&2
        tracer snapshot -o copy.db >&2
        tracer diff --json || test $? = 1
    """
    assert json.loads(on_own_disk(project, script).stdout)["value"]["b"] == 3
    assert tracer.open("copy.db").run().stores().new.tolist() == [0, 3, 6, 9]


def test_reading_leaves_an_older_format_as_it_is_and_recording_migrates_it():
    shutil.copy(FIXTURES[0], "old.db")
    with tracer.open("old.db") as db:
        before = [list(run.entries()) for run in db.runs()]
    assert Path("old.db").read_bytes() == FIXTURES[0].read_bytes()
    assert len(outputs(loop(500, db="old.db"))) == 500
    assert sql("PRAGMA user_version", path="old.db") == [(FORMAT_VERSION,)]
    with tracer.open("old.db") as db:
        assert db.check() == [] and [list(run.entries()) for run in db.runs()[:2]] == before
