"""What the collector hands to the analyser: a journal of these records, and files of IR, in a private folder."""

import contextlib
import dataclasses
import os
import pickle
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tracer.diagnosis.kept_values import ClosureCall, ExternalCall, Opaque, leaves
from tracer.diagnosis.redaction import Redactor

StepKind = Literal["program", "edit", "import", "function", "schedule", "pass", "codegen", "call", "saving"]
StepKey = tuple[str, str, int]
RERUN_PREFIX = "rerun-"  # Of the folder in which a rerun leaves its evidence.
NATIVE_COMPILER = "native"  # The code generation that a C++ or device compiler does for tilelang.
_FORMATS = {
    "from_onnx": "ONNX",
    "from_exported_program": "PyTorch",
    "from_fx": "PyTorch FX",
    "from_tflite": "TFLite",
    "from_stablehlo": "StableHLO",
}


class StepSource(NamedTuple):
    """Python that makes a step again: an `expression` for a function of a module, after its `definitions`."""

    expression: str
    definitions: str = ""
    imports_tracer: bool = False  # Then it serves for a replay, and not for a reproducer.
    ignores_input: bool = False  # It makes its module from nothing, and may be called without one.

    def for_kernel(self, name: str) -> "StepSource":
        """Of a schedule. A kernel that was taken out of its module to be scheduled had another name there."""
        return self._replace(definitions=re.sub(r'func_name="\w+"', f'func_name="{name}"', self.definitions))


@dataclasses.dataclass
class Step:
    """Something that the program did with TVM. `use` counts the steps of this kind and name.

    The `source` covers all steps from the number `owner` on, since a pass made in C++ is part of one made in Python.
    """

    kind: StepKind
    name: str
    number: int = 0
    use: int = 0
    started: float = 0.0
    place: str = ""  # Where the script called it, unless TVM did.
    source: StepSource | None = None
    owner: int = 0
    node: str = ""  # The first value of the model's node that an import is at.
    enclosing: dict[int, str] = dataclasses.field(default_factory=dict)  # The steps that it ran inside, by number.
    context: str = ""  # Python for its pass context.
    rules: dict[str, str] = dataclasses.field(default_factory=dict)  # Those of dlight that it chose, by kernel.

    @property
    def key(self) -> StepKey:
        """The same in another run of the program."""
        return self.kind, self.name, self.use

    def __str__(self) -> str:
        return {
            "program": "the module as written",
            "edit": "the script's own edit of the module",
            "function": self.name,
            "import": f"the {_FORMATS.get(self.name, self.name)} importer",
            "schedule": f"the schedule step {self.name}",
            "pass": f"the pass {self.name}",
            "codegen": f"{self.name} code generation",
            "call": f"the call of {self.name}",
            "saving": "saving the IR",
        }[self.kind]


THE_PROGRAM = Step("program", "program")


class SavedHistory(NamedTuple):
    """A module's history. `file` has the module after each of the `steps`, then the values of an import's nodes."""

    file: str
    steps: list[Step]
    target: str
    context: str  # Python for the pass context.
    idle_passes: dict[int, list[Step]]  # They changed nothing. By the position of the module that they were given.
    built_by: str = ""  # The key of an earlier run. Then it comes from a file, and must never be compiled.
    tilelang: Mapping[str, Any] | None = None  # The options of the compile, if it was tilelang's.


class GpuBuild(NamedTuple):
    """The history of the device code of a compile."""

    history: SavedHistory


class StepInput(NamedTuple):
    """The `history` that leads up to a step which crashed, was slow or blew the IR up."""

    step: Step
    history: SavedHistory


@dataclasses.dataclass
class KeptCall:
    """For a call of a closure, the step and the `arguments` are those of the function that made it.

    A call that was timed has returned, but TVM has not handed out its result.
    """

    step: Step
    history: SavedHistory
    arguments: tuple[Any, ...]
    closure_calls: Sequence[ClosureCall] = ()
    result: Any = None  # For a kernel, its tensors as it left them.
    externals: Sequence[ExternalCall] = ()
    has_returned: bool = False
    has_result: bool = True

    @property
    def is_self_contained(self) -> bool:
        """Whether it can be made again with nothing but its module and its arguments."""
        takes_objects = any(isinstance(each, Opaque) for each in leaves(self.arguments))
        return not (self.externals or self.closure_calls or takes_objects or self.history.built_by)


class Returned(NamedTuple):
    number: int
    result: Any
    has_result: bool
    externals: Sequence[ExternalCall]


class ExternalProgress(NamedTuple):
    """The call with this `number` has entered an external function, or has come back from it."""

    number: int
    call: ExternalCall


class Repeated(NamedTuple):
    """A call with the very arguments and results of the earlier one that has this `number`."""

    step: Step
    number: int


class FailedStep(NamedTuple):
    """A step that raised, crashed or stalled. `history` leads up to it."""

    step: Step
    history: SavedHistory | None
    error: str = ""
    was_caught: bool = False


class Growth(NamedTuple):
    """Without a `function`, it cancels the last record: that module has been compiled after all."""

    step: Step
    function: str
    before: int
    after: int


class ExitRecord(NamedTuple):
    """The exception that ended the program, its place and the function of TVM's that raised it, if any.

    `dropped` counts the calls that were not kept. `reached` has the steps that the program came to, including those
    that a trial left out.
    """

    uncaught: str = ""
    place: str = ""
    tvm_function: str = ""
    dropped: int = 0
    reached: frozenset[StepKey] = frozenset()


class Request(NamedTuple):
    """What the user asks. The fields from `status` on are filled in when the program has ended."""

    target: tuple[str, ...]
    timeout: float
    expect: str | None = None
    may_rerun: bool = False
    shapes: Sequence[str] = ()
    inputs: Sequence[str] = ()
    python: str | None = None
    status: int | None = None  # None if the time ran out.
    stopped: float = 0.0
    kernel: str = ""  # The call that the run's record shows as unfinished or failed.
    reproducer: Path = Path()
    database: Path = Path()
    redactor: Redactor = Redactor()


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._records = os.open(folder / "journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._now = os.open(folder / "now", os.O_WRONLY | os.O_CREAT, 0o600)
        self._lock = threading.Lock()  # A large record takes several writes.

    def write(self, record: object) -> int:
        """Returns its size."""
        with self._lock, open(self._records, "wb", closefd=False) as file:
            return file.write(pickle.dumps(record))

    def mark(self, step: Step | None) -> None:
        """Note the step that is running, in case the process dies in it."""
        os.pwrite(self._now, pickle.dumps(step), 0)


class Evidence:
    """`calls` are those that differ from each other. `calls_by_key` has the repeats too, in order and by `Step.key`.

    A replay may begin with kernels alone. `graph` is then the module whose graph calls them.
    """

    def __init__(self, folder: Path, graph: Any = None) -> None:
        self.folder, self.graph = folder, graph
        records = _read(folder / "journal")
        self.calls: list[KeptCall] = [each for each in records if isinstance(each, KeptCall)]
        by_number = {call.step.number: call for call in self.calls}
        self.calls_by_key: dict[StepKey, KeptCall] = {}
        for each in records:
            if isinstance(each, KeptCall | Repeated):
                self.calls_by_key[each.step.key] = each if isinstance(each, KeptCall) else by_number[each.number]
            elif isinstance(each, ExternalProgress):
                call = by_number[each.number]
                call.externals = [*call.externals[: -1 if each.call.has_returned else None], each.call]
            elif isinstance(each, Returned):
                call = by_number[each.number]
                call.has_returned, (_, call.result, call.has_result, call.externals) = True, each
        self.notes: list[str] = list(dict.fromkeys(each for each in records if isinstance(each, str)))
        self.failure: FailedStep | None = next((each for each in records if isinstance(each, FailedStep)), None)
        self.step_inputs = {each.step.key: each.history for each in records if isinstance(each, StepInput)}
        self.gpu_builds = [each.history for each in records if isinstance(each, GpuBuild)]
        growths = [each for each in records if isinstance(each, Growth)]
        self.growth = growths[-1] if growths and growths[-1].function else None
        self.began: float = next((each for each in records if isinstance(each, float)), 0.0)
        self.exit: ExitRecord = next((each for each in records if isinstance(each, ExitRecord)), ExitRecord())
        self.unfinished: Step | None = next(iter(_read(folder / "now", most=1)), None)
        self.returned_calls = [call for call in self.calls if call.has_returned]


def count_reruns(folder: Path) -> int:
    return len(list(folder.glob(f"{RERUN_PREFIX}*")))


def _read(path: Path, most: int = -1) -> list[Any]:
    records: list[Any] = []
    # A program that is killed may leave half a record.
    with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        while len(records) != most:
            records.append(pickle.load(file))
    return records
