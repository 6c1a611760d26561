import re
import shlex
import sqlite3

import pytest
from harness import ROOT

import tracer


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["docs/python.md", "docs/logging.md", "docs/pipeline.md"])
def test_the_python_on_a_page_runs(project, page):
    project.write("page.py", "\n".join(blocks(page, "python")))
    done = project.python("page.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert project.last().status == "ok"


@pytest.mark.parametrize("page", ["README.md", "docs/routine-logs.md"])
def test_a_transcript_is_what_the_commands_print(project, page):
    (project.folder / "examples").symlink_to(ROOT / "examples")
    for transcript in blocks(page, "console"):
        for step in transcript.split("$ tracer ")[1:]:
            command, *shown = step.splitlines()
            done = project.python("-m", "tracer", *shlex.split(command))
            assert done.returncode in (0, 1), done.stderr
            pattern = "\n".join(re.escape(line).replace("…", ".*") for line in shown)
            assert re.match(pattern, done.stdout, re.DOTALL), done.stdout


def test_the_queries_run():
    with tracer.record():
        tracer.get_logger().info("loss", value=0.5)
    connection = sqlite3.connect("log_files/debug.db")
    passes, losses = (
        connection.execute(query).fetchall() for query in blocks("docs/database.md", "sql")[0].splitlines()
    )
    assert (passes, losses[0][1]) == ([], 0.5)
