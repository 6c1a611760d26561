import re

import pytest
import tvm
from programs import layer

import tracer
from tracer.cli.main import _COMMANDS


def offered(project, line):
    words = line.split(" ")
    environment = {"_TRACER_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(len(words) - 1)}
    done = project.tracer(env=environment)
    assert done.stderr == ""
    return [line.removeprefix("plain,") for line in done.stdout.split()]


def test_tab_completes_commands_runs_passes_and_settings(project, record):
    assert offered(project, "tracer show ") == offered(project, "tracer nothing --absent x") == []
    record(tvm.compile, layer(), "llvm", label="base", db="other.db")
    record(lambda: None, label="$(touch planted)", db="other.db")
    assert offered(project, "tracer sh") == ["show"]
    assert offered(project, "tracer diff --db other.db --log-level 2 1 ") == ["last", "prev", "base", "2", "1"]
    assert offered(project, "tracer ir --db other.db base --after Legal") == ["LegalizeOps"]
    assert offered(project, "tracer ir --db other.db base --function re") == ["relu"]
    assert offered(project, "tracer diff --diff-r") == ["--diff-rtol"]
    assert offered(project, "tracer run scr") == ["file,scr"]


@pytest.mark.parametrize("command", _COMMANDS)
def test_help_has_an_example_with_options_that_exist(project, command):
    text = project.tracer(command, "--help").stdout
    examples = re.findall(rf"^ {{4}}.*\btracer {command}\b(.*?)(?:\.py\b.*)?$", text, re.MULTILINE)
    settings = [f"--{name.replace('_', '-')}" for name in tracer.config()]
    assert examples
    for flag in re.findall(r" (--[\w-]+)", " ".join(examples)):
        assert flag in settings or flag in text.partition("Options:")[2]


@pytest.mark.parametrize("command", ["report", "diff 1 1"])
def test_output_to_a_stream_keeps_what_its_file_held(project, record, command):
    record(lambda: tracer.get_logger().info("hello"))
    with project.write("out.txt", "earlier\n").open("a") as file:
        project.tracer(*command.split(), "-o", "/dev/stdout", stdout=file)
    assert (project.folder / "out.txt").read_text().startswith("earlier\nrun 1")
