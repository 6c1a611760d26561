import os
import random
import shutil
import subprocess

import numpy as np
import pytest
import zstandard
from disks import DATABASE, sql
from harness import TRACER, need, texts

import tracer
from tracer.settings.resolve import Configuration
from tracer.store.database import catalog
from tracer.store.database.connection import FORMAT_VERSION, Connection
from tracer.store.files.spool import Manifest, Spool, SpoolWriter
from tracer.store.format import records
from tracer.store.read.reader import RunReader
from tracer.store.write import writer


def test_a_run_keeps_what_it_was(project):
    need("git")
    subprocess.run(
        "git init -q && git -c user.name=n -c user.email=n@example.com commit -q --allow-empty -m x",
        shell=True,
        check=True,
    )
    run = project.run("print('hello')", "--label", "first", "--log-level=2")
    assert (run.id, run.label, run.status, run.exit_code, run.command) == (1, "first", "ok", 0, "program.py")
    assert run.facts["git_commit"] == project.call("git", "rev-parse", "HEAD").stdout.strip()
    assert (run.facts["host"], run.facts["tvm"][:4]) == (os.uname().nodename, "0.27")
    assert run.settings["log_level"] == {"value": 2, "source": "command line --log-level"}


def test_the_file_alone_is_the_whole_record(project):
    project.write("program.py", "print('hello')")
    project.tracer("run", "program.py")
    assert os.listdir("log_files") == ["debug.db"]
    shutil.copy(DATABASE, "copy.db")
    shutil.rmtree("log_files")
    assert texts(tracer.open("copy.db").run(), "output") == ["hello"]


def test_plain_sql_reads_it(record):
    record(lambda: tracer.get_logger("train").info("loss", value=0.25))
    assert sql("SELECT run, logger, text, json_extract(fields, '$.value') FROM logs") == [(1, "train", "loss", 0.25)]
    assert sql("PRAGMA user_version") == [(FORMAT_VERSION,)]
    assert sql("PRAGMA journal_mode") == [("wal",)]
    assert sql("SELECT name FROM _sqlite_migrations") == [("format_1",), ("format_2",)]


def test_a_newer_format_is_refused_and_untouched(project):
    project.tracer("run", project.write("program.py", ""))
    sql(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = (project.folder / DATABASE).read_bytes()
    for command in (["runs"], ["run", "program.py"]):
        assert "Upgrade tracer" in project.refusal(*command)
    assert (project.folder / DATABASE).read_bytes() == before


@pytest.mark.parametrize("kind", ["text", "sqlite"])
def test_another_file_is_refused_and_untouched(project, kind):
    project.write("program.py", "open('started', 'w')")
    sql("CREATE TABLE runs (id)", path="other.db") if kind == "sqlite" else project.write("other.db", "notes " * 50)
    before = (project.folder / "other.db").read_bytes()
    for command in (["runs", "--db=other.db"], ["run", "--db=other.db", "program.py"], ["show", "other.db:1"]):
        assert "other.db is not a tracer database" in project.refusal(*command)
    assert (project.folder / "other.db").read_bytes() == before
    assert sorted(os.listdir()) == ["other.db", "program.py"]


def test_a_missing_or_cut_database_gets_a_message(project):
    assert "there is no database log_files/debug.db" in project.refusal("runs")
    project.run("print('x')")
    (project.folder / "cut.db").write_bytes((project.folder / DATABASE).read_bytes()[:9000])
    assert "damaged or cut short" in project.refusal("show", "--db=cut.db")


def test_a_pack_that_claims_a_huge_size_is_refused(record):
    record(lambda: tracer.get_logger().info("x", value=np.ones(3)))
    frame = zstandard.compress(b"")[:4] + b"\xe0" + (2**40).to_bytes(8, "little") + b"\x01\x00\x00"
    sql("UPDATE packs SET data = ?", frame)
    with pytest.raises(tracer.TracerError, match="claims a size"):
        np.asarray(tracer.open().run().tensors()[0])


def test_many_processes_make_and_fill_one_database(project):
    project.write("program.py", "import sys\nfor n in range(50): print(sys.argv[1], n)")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started = [project.start(*TRACER, "run", "program.py", number, **quiet) for number in range(6)]
    assert [each.wait() for each in started] == [0] * 6
    outputs = sorted(texts(run, "output") for run in tracer.open().runs())
    assert outputs == [[f"{number} {n}" for n in range(50)] for number in range(6)]


@pytest.fixture
def live(project):
    """A run with no program, and a writer for its spool."""
    connection, key = Connection(project.folder / "x.db", create=True), "0" * 32
    spool = Spool.of(connection.path, key)
    spool.create(Manifest(Configuration(), 0, 0, False))
    writer.begin_run(connection, writer.RunHeader(key, None, "p", "p", "", {}, {}))
    return connection, key, spool, SpoolWriter(spool)


@pytest.mark.parametrize("seed", range(5))
def test_records_arrive_once_however_the_spool_is_cut_into_batches(live, seed):
    connection, key, spool, spool_writer = live
    generator, expected, blobs, stack = random.Random(seed), [], {}, [records.TOP]
    for time in range(300):
        if len(stack) > 1 and generator.random() < 0.3:
            spool_writer.write(records.End(stack.pop(), time, "ok", None))
            continue
        is_span, text = generator.random() < 0.4, "".join(generator.choices('aé\n"\\\0', k=5))
        entry = records.EntryRecord(
            spool_writer.new_id(), stack[-1], "log", time, 0, 0, text, status="unfinished" * is_span
        )
        expected.append((len(stack), entry.id, text))
        spool_writer.write(entry)
        stack += [entry.id] * is_span
        data = generator.randbytes(generator.randrange(4))
        blobs[records.content_hash(data)] = data
        spool_writer.write(records.Blob(records.content_hash(data), is_span, data))
    (path,) = spool.files()
    whole = path.read_bytes()
    for cut in [*sorted(generator.sample(range(len(whole)), 10)), len(whole), len(whole)]:
        path.write_bytes(whole[:cut])
        writer.ingest(connection, key, spool)
    reader = RunReader(connection, catalog.last_run(connection))
    assert [(depth, row.id, row.text) for depth, row in reader.walk()] == expected
    assert [row.id for _, row in reader.walk() if row.status == "unfinished"] == stack[1:]
    assert {each: reader.blobs.read(each) for each in blobs} == blobs


def test_a_damaged_record_is_counted_and_the_rest_kept(live):
    connection, key, spool, spool_writer = live
    for number in (1, 2, 3):
        spool_writer.write(records.EntryRecord(number, records.TOP, "log", number, 0, 0, f"event {number}"))
    (path,) = spool.files()
    path.write_bytes(path.read_bytes().replace(b'"event 2"', b"\0\0\0"))
    writer.ingest(connection, key, spool)
    first, third, note = [row for _, row in RunReader(connection, catalog.last_run(connection)).walk()]
    assert (first.text, third.text, note.values()) == ("event 1", "event 3", {"gap": "record"})
