"""What all the parts of an examination share."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tracer.api.programs import is_model
from tracer.errors import TracerError
from tracer.pipeline import model_program
from tracer.pipeline.blaming.cases import Case
from tracer.pipeline.blaming.evidence import Brief, Build, Call, Evidence, Step
from tracer.pipeline.blaming.judging.judge import Difference, Judge
from tracer.pipeline.blaming.stages import Stages
from tracer.pipeline.blaming.trials import attempt, run_script
from tracer.pipeline.blaming.verdict import Stage, Verdict
from tracer.pipeline.blaming.witness.hooks import install
from tracer.pipeline.blaming.witness.keeping import Orders
from tracer.settings import process
from tracer.store.arrays import Array

_STAGES: dict[str, Stage] = {"import": "importer", "schedule": "schedule", "pass": "pass", "codegen": "codegen"}


class Reference(NamedTuple):
    """The right results of a call, and how the real ones differ."""

    values: list[Array]
    difference: Difference


@dataclasses.dataclass
class Finding:
    """A verdict, and what it rests on. The culprit is the step of the stage `at`, or what came after the last."""

    verdict: Verdict
    stages: Stages | None = None
    at: int = 0
    call: Call | None = None
    judge: Judge | None = None
    reference: Reference | None = None
    is_race: bool = False
    cases: list[Case] = dataclasses.field(default_factory=list)  # Candidates for the reproducer, the smallest first.

    def report(self, reference: Reference, output: str, actual: list[Array]) -> None:
        """Put the first wrong element in the verdict."""
        self.reference, verdict, difference = reference, self.verdict, reference.difference
        verdict.failure, verdict.output = verdict.failure or "wrong_result", output
        if difference.element is None:
            shapes = (", ".join(str(list(each.shape)) for each in values) for values in (actual, reference.values))
            verdict.details.append("the result has the shape {}, not {}".format(*shapes))
        else:
            verdict.index = list(difference.element)
            verdict.expected, verdict.actual = difference.expected.item(), difference.actual.item()
            verdict.wrong_elements, verdict.elements = difference.wrong, difference.size

    def blame(self, step: Step) -> "Finding":
        verdict = self.verdict
        verdict.outcome, verdict.stage, verdict.place = "culprit", _STAGES.get(step.kind, "runtime"), step.place or None
        verdict.culprit = None if verdict.stage == "runtime" else step.name
        if step.kind == "pass":
            verdict.pass_name, verdict.pass_use = step.name, step.name + (f"#{step.use}" if step.use > 1 else "")
        return self


class Attempt(NamedTuple):
    """One run of the program. `status` is negative for a signal, and None if the time ran out."""

    evidence: Evidence
    status: int | None


class Inquiry:
    def __init__(self, folder: Path, brief: Brief, progress: Callable[[str], None]) -> None:
        self.folder, self.brief, self.progress = folder, brief, progress
        self.timeout = brief.timeout
        self._loaded: tuple[Path, Stages] | None = None

    def stages(self, evidence: Evidence, build: Build) -> Stages:
        if self._loaded is None or self._loaded[0] != evidence.folder / build.file:
            self.progress("reading the IR")
            self._loaded = evidence.folder / build.file, Stages(evidence.folder, build)
        return self._loaded[1]

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="trial-", dir=self.folder))

    def run_again(self, orders: Orders) -> Attempt:
        folder = self.new_folder()

        def run() -> int:
            witness = install(folder, orders)
            status, uncaught = self._run_program()
            witness.finish(uncaught)
            return status

        trial = attempt(run, self.timeout)
        return Attempt(Evidence(folder), trial.status if trial.value is None else trial.value)

    def _run_program(self) -> tuple[int, BaseException | None]:
        if not is_model(self.brief.target[0]):
            return run_script(self.brief.target)
        try:
            model_program.run_model(self.brief.target[0], self.brief.options, process.current().settings)
        except Exception as error:
            return 2 if isinstance(error, TracerError) else 1, error
        return 0, None
