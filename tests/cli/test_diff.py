import contextlib
import html.parser
import json
import os
import pty
import sqlite3

import numpy as np
import pytest
from harness import ROOT, TRACER
from programs import WEIGHTS, call_graph, layer

import tracer

log = tracer.get_logger()


@pytest.fixture
def runs(record):
    def work(weights):
        with tracer.scope("<b>step</b>"):
            log.info("<script>alert(1)</script>", total=float(call_graph(layer(weights)).sum()))

    changed = WEIGHTS.copy()
    changed[2, 5] += 1
    return record(work, WEIGHTS, log_level=2), record(work, changed, log_level=2)


def say(*lines):
    for line in lines:
        log.info(line)


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_views_of_a_changed_weight(project, runs):
    def text(*arguments, status=1, **options):
        return project.tracer("diff", *arguments, status=status, **options).stdout

    first = text()
    assert 'a constant has other values: metadata["ir.GenericConst"][0]: float32[4, 8]' in first
    assert ("[2, 5]: 2.62 -> 3.62   (1 of 32 elements)" in first, len(first.splitlines()) < 24) == (True, True)
    assert "@@ main @@" in text(*first.splitlines()[-1].split()[3:])
    assert all(title in text("--all").splitlines() for title in ("Passes", "Values", "Logs"))
    assert ("1 introduced" in (stat := text("--stat")), "R.matmul" in stat) == (True, False)
    sides = text("--only=logs", "-y", env={"COLUMNS": "120"}).splitlines()
    assert [line.count("total=") for line in sides if " | " in line] == [2]
    assert text("--function", "relu", status=0).startswith("run 2 is the same as run 1 in relu\n")
    found = json.loads(text("--kernel=relu", "--json"))
    assert (found["ir"], found["log"], {each["kernel"] for each in found["tensors"]}) == (None, None, {"relu"})
    assert [each["absolute"] for each in found["tensors"]] == [6, 6]

    assert text("--format=html", "-o", "diff.html") == ""
    text("-o", "by_name.html")
    assert (project.folder / "by_name.html").read_text() == (project.folder / "diff.html").read_text()
    page = Page((project.folder / "diff.html").read_text())
    assert ("<script>alert(1)</script>" in page.text, "mark" in page.tags) == (True, True)
    assert (page.tags & {"script", "b", "link"}, page.attributes & {"src", "href"}) == (set(), set())

    for arguments, words in [
        (["--pass=Legalize"], "Did you mean LegalizeOps?"),
        (["--kernel=relo"], "Did you mean relu?"),
        (["--only=logs", "--kernel=relu"], "Leave one out"),
        (["-o", "log_files/debug.db"], "is a database"),
        (["-o", "log_files/debug.db/diff.txt"], "cannot write log_files/debug.db/diff.txt"),
    ]:
        assert words in project.refusal("diff", *arguments)


def test_exit_statuses_across_two_files_and_for_bisect(project, record):
    record(say, "loss 1.0", db="old.db")
    record(say, "loss 1.1")
    record(say, "loss 1.0", log_level_limit="error")
    for arguments, status in [
        ("old.db 1", 1),
        ("old.db:1 1 --diff-atol=0.2 --bisect", 0),
        ("old.db 2", 3),
        ("old.db 2 --bisect", 125),
        ("absent.db --bisect", 125),
        ("--bisect --diff-atol=-1", 125),
        ("--bisect --only=all", 125),
    ]:
        assert "Traceback" not in project.tracer("diff", *arguments.split(), status=status).stderr


def test_only_long_output_on_a_terminal_goes_through_the_pager(project, record):
    for word in "ab":
        record(say, *(f"{word}{number}" for number in range(40)))
    pager = project.write("pager", "#!/bin/sh\ncat > paged.txt\n")
    pager.chmod(0o755)
    for arguments, is_paged in [([], False), (["--all", "--no-pager"], False), (["--all"], True)]:
        ours, theirs = pty.openpty()
        done = project.call(
            *TRACER, "diff", *arguments, stdin=theirs, stdout=theirs, env={"PAGER": str(pager), "LINES": "30"}
        )
        os.close(theirs), os.close(ours)
        assert (done.returncode, (project.folder / "paged.txt").exists()) == (1, is_paged)
    assert "b39" in (project.folder / "paged.txt").read_text()


def test_a_run_ends_with_its_verdict_against_the_baseline(project, record):
    record(say, "other", label="main-old")
    record(print, "1.0", label="main-new")
    record(say, "later")
    project.write("program.py", "import sys; print(sys.argv[1])")

    def verdict(prefix, *arguments):
        return project.tracer("run", f"--prev-run-prefix={prefix}", *arguments).stderr.splitlines()

    assert verdict("main", "program.py", "1.5")[-2:] == [
        "tracer: run 4 differs from run 2: 1 line of the logs",
        "tracer: next: tracer diff 2 4",
    ]
    assert project.json("diff", status=1)["runs"] == {"a": 2, "b": 4}
    assert verdict("main", "--diff-atol=1", "program.py", "1.5")[-1] == "tracer: run 5 is the same as run 2"
    assert "no verdict: prev_run_prefix" in verdict("absent", "program.py", "1")[-1]
    assert "--label absent" in project.refusal("diff")


def test_a_baseline_may_be_another_database(record, capfd):
    record(say, "a", log_file_stem="release-1")
    with contextlib.closing(sqlite3.connect("log_files/release-notes.db")) as foreign:
        foreign.execute("CREATE TABLE notes (text)")
    record(lambda: log.info("a", w=np.ones(1)), prev_run_prefix="release")
    assert "tracer: run 1 differs from run log_files/release-1.db:1: 1 line of the logs\n" in capfd.readouterr().err


def test_the_fixture_compares_a_test_with_its_baseline(project):
    project.write(
        "test_model.py",
        """
        import os, pytest, tracer

        @pytest.mark.tracer(diff_atol=0.1)
        @pytest.mark.parametrize("name", ["a/b", "a b"])
        def test_loss(tracer_baseline, name):
            print(name)
            tracer.get_logger().info("loss", value=float(os.environ["LOSS"]))
        """,
    )

    def pytest_run(loss, *arguments):
        environment = {"LOSS": loss, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return project.python("-m", "pytest", "-p", "tracer.pytest_plugin", "-q", *arguments, env=environment).stdout

    assert "there is no baseline" in pytest_run("1", "-x")
    assert "2 passed" in pytest_run("1", "--update-tracer-baselines")
    assert "2 passed" in pytest_run("1.05", "-s")
    failure = pytest_run("2", "-x")
    assert ("1 failed" in failure, "+ loss value=2.0" in failure) == (True, True)
    assert [path.suffix for path in (project.folder / "baselines/test_model").iterdir()] == [".db", ".db"]


def test_a_baseline_of_time_does_not_pass_on_one_call(project):
    project.write(
        "test_speed.py",
        f"""
        import pytest, sys
        sys.path.append({str(ROOT / "tests")!r})
        from programs import call_graph, layer

        @pytest.mark.tracer(only="time")
        def test_layer(tracer_baseline):
            call_graph(layer())
        """,
    )
    assert project.python("-m", "pytest", "--update-tracer-baselines").returncode == 0
    assert "1 measurement cannot show noise" in project.python("-m", "pytest").stdout


def test_a_dash_for_the_output_is_standard_output(project):
    project.run("print(1)")
    assert project.tracer("diff", 1, 1, "-o", "-").stdout.startswith("run 1 is the same")
    assert not (project.folder / "-").exists()
