"""What the search has found: a verdict, what it rests on, and candidates for the reproducer."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from tvm import relax

from tracer.diagnosis.evaluate.differences import Difference
from tracer.diagnosis.evaluate.judge import Judge
from tracer.diagnosis.evaluate.values import same_shapes
from tracer.diagnosis.evidence import KeptCall, Step, StepSource
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.modules import entry_of
from tracer.diagnosis.verdict import CulpritStage, Verdict
from tracer.store.format.arrays import Array

_STAGES: dict[str, CulpritStage] = {
    "import": "importer",
    "function": "function",
    "schedule": "schedule",
    "pass": "pass",
    "codegen": "codegen",
}

Goal = Literal[
    "apply", "verify", "compile", "load", "call", "compare", "check_bounds", "check_indices", "check_reads", "show"
]


@dataclasses.dataclass
class Case:
    """A candidate for the reproducer: apply the `sources` to an IRModule or ONNX model, and go on to the `goal`.

    If it `is_lowered`, the sources include the pipeline that `tvm.compile` would run. A ready-made `script` is used as
    it is. It must raise what the program raised, or with the goal "compare" fail an assertion or exit.
    """

    input: Any
    sources: Sequence[StepSource]
    goal: Goal
    entry: str = "main"
    arguments: Sequence[Any] = ()
    expected: Sequence[Array] = ()
    tolerances: Sequence[Array] = ()
    is_lowered: bool = False
    import_options: str | None = None
    disabled_passes: Sequence[str] = ()
    is_race: bool = False
    script: str = ""
    remark: str = ""  # What is undefined. With the goal "show", the script makes the call and need not fail.
    unwritten: Sequence[int] = ()  # For "check_reads": the arguments whose contents must not change the `outputs`.
    outputs: Sequence[int] = ()
    formulas: dict[bytes, str] = dataclasses.field(default_factory=dict)  # For its seeded arrays, by their digests.

    @property
    def calls_a_graph(self) -> bool:
        is_model = self.import_options is not None
        return is_model or isinstance(self.input[entry_of(self.input, self.entry) or "main"], relax.Function)


class Mismatch(NamedTuple):
    """The right results of a call, and how the real ones differ."""

    values: list[Array]
    difference: Difference


@dataclasses.dataclass
class Finding:
    """A verdict, and what it rests on. The culprit is the step of the revision `at`, or what came after the last."""

    verdict: Verdict
    history: LoadedHistory | None = None
    at: int = 0
    call: KeptCall | None = None
    judge: Judge | None = None
    mismatch: Mismatch | None = None
    is_race: bool = False
    is_interpreted: bool = False  # No call has shown it. With a `history`, it is in a GPU kernel.
    cases: list[Case] = dataclasses.field(default_factory=list)  # Candidates for the reproducer, the smallest first.
    reduce: Callable[[], None] | None = None  # Finds the cases and a workaround, in place of the usual search.

    def report(self, mismatch: Mismatch, output: str, actual: list[Array]) -> None:
        """Put the first wrong element in the verdict."""
        self.mismatch, verdict, difference = mismatch, self.verdict, mismatch.difference
        verdict.failure, verdict.output = verdict.failure or "wrong_result", output
        if difference.element is None and same_shapes(actual, mismatch.values):
            found, right = (each[difference.output].dtype for each in (actual, mismatch.values))
            verdict.details.append(f"{output} has the type {found}, not {right}")
        elif difference.element is None:
            shapes = (", ".join(str(list(each.shape)) for each in values) for values in (actual, mismatch.values))
            verdict.details.append("the result has the shape {}, not {}".format(*shapes))
        else:
            verdict.index = list(difference.element)
            verdict.expected, verdict.actual = difference.expected.item(), difference.actual.item()
            verdict.wrong_elements, verdict.elements = difference.wrong, difference.size

    def blame(self, step: Step, at: int) -> "Finding":
        self.at, verdict = at, self.verdict
        verdict.outcome, verdict.stage, verdict.place = "culprit", _STAGES.get(step.kind, "runtime"), step.place or None
        verdict.culprit = None if verdict.stage == "runtime" else step.name
        if step.kind == "pass":
            verdict.pass_name, verdict.pass_use = step.name, step.name + (f"#{step.use}" if step.use > 1 else "")
        return self
