import os

from disks import DATABASE, holds_noise, record_noise, sql
from harness import texts

import tracer


def outcomes(merged):
    return [(run.id, run.outcome) for run in merged]


def test_each_run_is_taken_in_once(project):
    record_noise(1)
    record_noise(1, 2, db="other.db", label="theirs")
    record_noise(3, db="other.db")
    tracer.open("other.db").pin("theirs")
    assert "took 2 runs" in project.tracer("merge", "other.db", "other.db").stdout
    assert [run["outcome"] for run in project.json("merge", "other.db", DATABASE)] == ["known"] * 5
    db = tracer.open()
    assert [(run["label"], run["pinned"]) for run in project.json("runs")] == [
        (None, False),
        ("theirs", True),
        (None, False),
    ]
    assert holds_noise(db.run("theirs"), 1, 2) and sql("SELECT count(*) FROM blobs") == [(3,)]
    assert tracer.diff(db.run(3), db.run("other.db:2")).same and db.check() == []


def test_a_later_state_of_a_run_takes_the_place_of_a_snapshot():
    log = tracer.get_logger()
    record_noise(1)
    with tracer.record(db="far.db"):
        log.info("first")
        early = tracer.open("far.db").snapshot()
        log.info("second")
        late = tracer.open("far.db").snapshot()
        assert outcomes(tracer.open("far.db").merge(late)) == [(1, "known")]
        log.info("third")
    db = tracer.open()
    assert outcomes(db.merge(early, late, early)) == [(2, "added"), (2, "updated"), (2, "known")]
    assert (db.run(2).status, texts(db.run(2), "log")) == ("running", ["first", "second"])
    assert outcomes(db.merge("far.db", late)) == [(2, "updated"), (2, "known")]
    assert (db.run(2).status, texts(db.run(2), "log")) == ("ok", ["first", "second", "third"])


def test_a_wrong_name_is_refused_before_anything_is_taken(project):
    record_noise(1, db="other.db")
    project.write("notes.db", "notes " * 50)
    assert "there is no database absent.db" in project.refusal("merge", "other.db", "absent.db")
    assert "not a tracer database" in project.refusal("merge", "other.db", "notes.db")
    assert not os.path.exists(DATABASE)


def test_a_damaged_run_is_left_out_and_spoils_no_later_one(project):
    record_noise(1, db="other.db")
    record_noise(2, db="other.db")
    sql("UPDATE packs SET data = (SELECT data FROM packs WHERE id = 2) WHERE id = 1", path="other.db")
    assert [run["outcome"] for run in project.json("merge", "other.db", status=1)] == ["damaged", "added"]
    assert holds_noise(record_noise(1), 1) and tracer.open().check() == []
