"""Running tracer as its users do."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from tvm_versions import respelled

import tracer

ROOT = Path(__file__).parents[1]
TRACER = [sys.executable, "-m", "tracer"]


def need(tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(respelled(textwrap.dedent(text)).lstrip("\n"))
        return path

    def call(self, *command, env=None, **options):
        options = {"text": True, "cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.run(list(map(str, command)), env=os.environ | (env or {}), timeout=240, **options)

    def python(self, *arguments, **options):
        return self.call(sys.executable, *arguments, **options)

    def tracer(self, *arguments, status=0, **options):
        done = self.call(*TRACER, *arguments, **options)
        assert done.returncode == status, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.tracer(*arguments, "--json", **options).stdout)

    def json_lines(self, *arguments, **options):
        return [json.loads(line) for line in self.tracer(*arguments, "--json", **options).stdout.splitlines()]

    def refusal(self, *arguments, **options):
        """The one line with which a command turns down bad input."""
        done = self.tracer(*arguments, status=2, **options)
        assert done.stdout == ""
        (line,) = done.stderr.splitlines()
        return line

    def run(self, source, *options, **keywords):
        """Record a script under `tracer run`, and return the run."""
        self.write("program.py", source)
        self.tracer("run", *options, "program.py", **keywords)
        return self.last()

    def start(self, *command, **options):
        return subprocess.Popen(list(map(str, command)), cwd=self.folder, text=True, **options)

    def last(self):
        return tracer.open(self.folder / "log_files/debug.db").run()


def programs_own(stderr):
    return "".join(line for line in stderr.splitlines(keepends=True) if not line.startswith("tracer: "))


def texts(run, kind):
    return [entry.text for entry in run.entries() if entry.kind == kind]


def paths(run, *kinds):
    """Each entry of these kinds as `outer/inner/text`."""
    names = {None: []}
    found = []
    for entry in run.entries():
        names[entry.id] = [*names[entry.parent], entry.text]
        if entry.kind in kinds:
            found.append("/".join(names[entry.id]))
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def refusal(attempt, *args, **kwargs):
    with pytest.raises(tracer.TracerError) as raised:
        attempt(*args, **kwargs)
    return str(raised.value)
