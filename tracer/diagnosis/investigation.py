"""What every part of the analyser shares: the request, a folder to work in, and ways to run the program again."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tracer.diagnosis.collect.collector import RerunOptions
from tracer.diagnosis.collect.steps import install
from tracer.diagnosis.evidence import RERUN_PREFIX, Evidence, Request, SavedHistory
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.replay import Replay
from tracer.diagnosis.tilelang_replay import TileReplay
from tracer.diagnosis.trials import Exit, exit_of, run_script, run_trial
from tracer.errors import TracerError
from tracer.pipeline.model_program import run_model
from tracer.session.programs import is_model
from tracer.settings import process


class ProgramRun(NamedTuple):
    """One run of the program, or of a replay. `status` is negative for a signal, and None if the time ran out."""

    evidence: Evidence
    status: int | None


class Investigation:
    def __init__(self, folder: Path, request: Request, progress: Callable[[str], None]) -> None:
        self.folder, self.request, self.progress = folder, request, progress
        self.timeout, self.is_model = request.timeout, is_model(request.target[0])
        # A model has no code of the user's, so compiling and calling it is blame's own work.
        self.may_run_again = request.may_rerun or self.is_model
        self._loaded: tuple[Path, LoadedHistory] | None = None

    def load(self, evidence: Evidence, saved: SavedHistory) -> LoadedHistory:
        if self._loaded is None or self._loaded[0] != evidence.folder / saved.file:
            self.progress("reading the IR")
            self._loaded = evidence.folder / saved.file, LoadedHistory(evidence.folder, saved, evidence.graph)
        return self._loaded[1]

    def new_folder(self, prefix: str = "trial-") -> Path:
        return Path(tempfile.mkdtemp(prefix=prefix, dir=self.folder))

    def run_again(self, options: RerunOptions) -> ProgramRun:
        assert self.may_run_again
        return self.run_program(options, self.new_folder("trial-" if self.is_model else RERUN_PREFIX))

    def run_program(self, options: RerunOptions, folder: Path) -> ProgramRun:
        status = self._run_with_collector(self._program, options, folder)
        return ProgramRun(Evidence(folder), status)

    def replay(self, replay: Replay | TileReplay, options: RerunOptions) -> ProgramRun:
        folder = self.new_folder()
        status = self._run_with_collector(lambda: exit_of(replay.run), options, folder, isolated_in=self.folder)
        return ProgramRun(Evidence(folder, replay.graph), status)

    def run_reproducer(self, script: Path) -> ProgramRun:
        folder = self.new_folder()
        status = self._run_with_collector(lambda: run_script((str(script),)), RerunOptions(), folder, self.folder)
        return ProgramRun(Evidence(folder), status)

    def _run_with_collector(
        self, work: Callable[[], Exit], options: RerunOptions, folder: Path, isolated_in: Path | None = None
    ) -> int | None:
        def run() -> int:
            collector = install(folder, options)
            status, uncaught = work()
            collector.finish(uncaught)
            return status

        trial = run_trial(run, self.timeout, isolated_in)
        return trial.status if trial.value is None else int(trial.value)

    def _program(self) -> Exit:
        request = self.request
        if not self.is_model:
            return run_script(request.target)
        settings = process.current().settings
        status, error = exit_of(lambda: run_model(request.target[0], request.shapes, request.inputs, settings))
        return 2 if isinstance(error, TracerError) else status, error
