"""Blame in a fork of this process, for sweeps of many small programs. TVM and the frameworks are loaded only once."""

import contextlib
import gc
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tracer
from tracer.diagnosis import analyser
from tracer.diagnosis.collect.collector import RerunOptions
from tracer.diagnosis.evidence import Request
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.reproduce import reproducers
from tracer.diagnosis.trials import run_script, run_trial
from tracer.diagnosis.verdict import Verdict

TIMEOUT = 120


class _ForkedScript:
    """Runs a reproducer for real, though not in a Python of its own."""

    def __init__(self, folder: Path) -> None:
        self._script = str(folder / "reproduce.py")

    def ending(self, seconds: float) -> tuple[int | None, bytes]:
        def run() -> tuple[int, bytes]:
            status, error = run_script([self._script])
            return status, repr(error).encode()

        trial = run_trial(run, seconds)
        return trial.value or (trial.status, b"")


def blame(program: str, prepare: Callable[[Path], object] = str, needs_nodes: bool = False) -> tuple[Verdict, str]:
    """The verdict, and what the program wrote into the file `truth`. `prepare` may put its files into its folder.

    The nodes behind a later step's fault are read from the run's record, so if it `needs_nodes` the real command runs.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.py").write_text(program)
        prepare(folder)
        gc.freeze()  # Or each fork copies every page as it looks for garbage.
        trial = run_trial(lambda: _analyse(folder), 10 * TIMEOUT)
        verdict = trial.value or Verdict("unknown", f"blame failed: {trial.error or trial.status}")
        if verdict.outcome == "culprit" and verdict.stage != "importer" and needs_nodes:
            with contextlib.chdir(folder):
                verdict = tracer.blame("program.py", timeout=TIMEOUT)
        truth = (folder / "truth").read_text() if (folder / "truth").exists() else ""
    return verdict, truth


def _analyse(folder: Path) -> Verdict:
    os.chdir(folder)
    for descriptor in 1, 2:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    reproducers.ScriptProcess = _ForkedScript
    request = Request(("program.py",), TIMEOUT, reproducer=folder / "reproducer", database=folder)
    investigation, verdicts = Investigation(Path(tempfile.mkdtemp(dir=folder)), request, str), []
    run = investigation.run_program(RerunOptions(), investigation.new_folder())
    investigation.request = request._replace(stopped=time.monotonic())
    analyser.analyse(investigation, run, verdicts.append)
    return verdicts[-1]
