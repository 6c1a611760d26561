"""Analyses one script after another. Each runs in a fork, so that the tests load TVM once and not three times each."""

import importlib
import json
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tracer.diagnosis import analyser
from tracer.diagnosis.collect.collector import RerunOptions
from tracer.diagnosis.evidence import Request
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.reproduce import reproducers
from tracer.diagnosis.trials import run_script, run_trial


def analyse(folder, timeout, expect, rerun):
    os.chdir(folder)
    request = Request(
        ("program.py",), timeout, expect, rerun, reproducer=Path(folder, "reproducer"), database=Path(folder)
    )
    investigation, verdicts = Investigation(Path(tempfile.mkdtemp(dir=folder)), request, print), []
    run = investigation.run_program(RerunOptions(), investigation.new_folder())
    investigation.request = request._replace(stopped=time.monotonic())
    analyser.analyse(investigation, run, verdicts.append)
    return verdicts[-1].as_json()


class ForkedScript:
    """Runs a reproducer for real, in a fork. The command's tests run it in a Python of its own."""

    def __init__(self, folder):
        self.folder = folder

    def ending(self, seconds):
        with tempfile.TemporaryFile() as errors:

            def run():
                os.dup2(errors.fileno(), 2)
                sys.dont_write_bytecode = True
                os.chdir(tempfile.mkdtemp(dir=self.folder.parent))
                status, error = run_script([str(self.folder / "reproduce.py")])
                os.write(2, "".join(traceback.format_exception(error) if error else []).encode())
                return status

            trial = run_trial(run, seconds)
            errors.seek(0)
            return trial.status if trial.value is None else trial.value, errors.read()


reproducers.ScriptProcess = ForkedScript
for name in sys.argv[1:]:
    importlib.import_module(name)
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
for line in iter(sys.stdin.readline, ""):
    request = json.loads(line)
    trial = run_trial(lambda: analyse(*request), 200)  # noqa: B023
    print(json.dumps(trial.value or {"trouble": trial.error}), file=answers, flush=True)
