import re
import shlex
import sqlite3

import duckdb
import pytest
from harness import ROOT
from manual import blocks, pages_with
from programs import call_graph, layer

import tracer


@pytest.mark.parametrize("page", ["python", "logging", "pipeline", "reports", "snapshots"])
def test_the_python_on_a_page_runs(project, page):
    project.write("page.py", "\n".join(blocks(f"docs/{page}.md", "python")))
    done = project.python("page.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert project.last().status == "ok"


def test_the_interpreters_example_runs(project):
    project.write("page.py", blocks("docs/interpreter.md", "python")[0])
    done = project.python("page.py")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("page", pages_with("console"))
def test_a_transcript_is_what_the_commands_print(project, with_torch, page):
    (project.folder / "examples").symlink_to(ROOT / "examples")
    for transcript in blocks(page, "console"):
        for step in transcript.split("$ ")[1:]:
            line, *shown = step.splitlines()
            line, _, file = line.partition(" > ")
            variables, _, command = line.partition("tracer ")
            environment = dict(each.split("=") for each in variables.split())
            done = project.python("-m", "tracer", *shlex.split(command), env=environment)
            assert done.returncode in (0, 1), done.stderr
            if file:
                (project.folder / file).write_text(done.stdout)
            pattern = "\n".join(re.escape(line).replace("…", ".*") for line in shown)
            assert re.match(pattern, done.stdout, re.DOTALL), done.stdout


def test_the_pytest_example_runs(project):
    script = str(ROOT / "examples/scale_columns.py")
    start = f"import pytest, runpy\nrun_the_layer = lambda: runpy.run_path({script!r})\n"
    project.write("test_page.py", start + blocks("docs/diff.md", "python")[0])
    statuses = [project.python("-m", "pytest", *flags).returncode for flags in ([], ["--update-tracer-baselines"], [])]
    assert statuses == [1, 0, 0]


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert target.exists() and (not anchor or anchor in anchors), (page, file, anchor)


def test_the_queries_run(record):
    run = record(lambda: [call_graph(layer()), tracer.get_logger().warning("loss", value=0.5)])
    connection = sqlite3.connect("log_files/debug.db")
    answers = [connection.execute(query).fetchall() for query in blocks("docs/database.md", "sql")[0].split(";")[:-1]]
    assert all(answers) and answers[1][0][1] == 0.5
    run.export("runs", format="parquet")
    assert len(duckdb.sql(blocks("docs/other-tools.md", "sql")[0]).fetchall()) == 10
