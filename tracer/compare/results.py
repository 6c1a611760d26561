"""What a comparison finds. Side `a` is the earlier run, and `b` the later."""

from collections import Counter
from typing import Any, Literal, NamedTuple

import msgspec

from tracer.compare.rules import Focus
from tracer.compare.sequences import Stretch
from tracer.store.database.catalog import RunInfo
from tracer.store.format.listings import SourceLine
from tracer.store.format.model_nodes import ModelNode
from tracer.store.read.steps import Step
from tracer.store.read.stores import Store
from tracer.text.as_json import plain

Side = Literal["a", "b"]
Effect = Literal["introduced", "carried", "removed", "renamed"]


class Change(msgspec.Struct, frozen=True):
    """A setting, a version or a part of the target that differs."""

    name: str
    a: Any
    b: Any


class SourceEdit(msgspec.Struct, frozen=True):
    """A source file that differs."""

    file: str
    stretches: list[Stretch]

    @property
    def line(self) -> int:
        """The first that differs."""
        return 1 + len(self.stretches[0].b) if self.stretches[0].same else 1


class Excerpt(msgspec.Struct, frozen=True):
    """The first stretch of lines that differs, and the count of all that do."""

    removed: list[str] = []
    added: list[str] = []
    changed_lines: int = 0

    @classmethod
    def of(cls, stretches: list[Stretch]) -> "Excerpt":
        if not (changed := [each for each in stretches if not each.same]):
            return cls()
        removed, added = changed[0].a, changed[0].b
        indent = min((len(line) - len(line.lstrip()) for line in removed + added if line.strip()), default=0)
        total = sum(len(each.a) + len(each.b) for each in changed)
        return cls([line[indent:] for line in removed], [line[indent:] for line in added], total)


class FunctionChange(msgspec.Struct, frozen=True):
    """One function in both runs. `a` and `b` are its names, or None where it is lacking."""

    a: str | None
    b: str | None
    stretches: list[Stretch]
    is_renaming: bool = False

    @property
    def names(self) -> list[str]:
        """One name; or two, if it was renamed."""
        return list(dict.fromkeys(filter(None, (self.a, self.b))))


class PassEffect(msgspec.Struct, frozen=True):
    """What a pass did to the difference between the runs. `functions` is filled only if it was asked for.

    With `is_input`, it was not the pass `reference` but whatever made the module that went into it.
    """

    reference: str
    effect: Effect
    is_input: bool = False
    only_in: Side | None = None
    functions: list[FunctionChange] = []

    @property
    def point(self) -> str:
        return f"{'before' if self.is_input else 'after'} {self.reference}"


class IRDifference(msgspec.Struct, frozen=True):
    """`pass_name` is None if the modules differed on their way into a top-level pass.

    `reference` names the pass in the run `shown_in`, `inside` the passes around it, and `agreeing`
    counts those before it. `renames` pairs the names of functions that were only renamed. `is_after_cut` says
    that a difference in an input may have begun in a pass that `tracer prune` removed.
    """

    pass_name: str | None
    function: str | None
    reference: str
    shown_in: Side
    agreeing: int
    excerpt: Excerpt
    other_functions: list[str]
    inside: list[str]
    only_in: Side | None = None
    failed_in: Side | None = None
    effect: Effect = "introduced"
    constants: list[str] = []
    renames: list[tuple[str, str]] = []
    is_after_cut: bool = False
    is_cause: bool = False  # Between two versions of TVM, it is the first that may explain the changed result.
    other_suspects: list[str] = []  # The next few passes that may.
    nodes: list[ModelNode] = []  # Of the model, behind the kernel or the first bindings that differ.
    source: SourceLine | None = None  # The line of Python behind the first statement that differs.


class CodeDifference(msgspec.Struct, frozen=True):
    function: str
    excerpt: Excerpt


class Element(NamedTuple):
    at: tuple[int, ...]
    a: Any
    b: Any


class Caller(NamedTuple):
    """The call of a graph function in which a kernel ran."""

    function: str
    call: int


class ValueDifference(msgspec.Struct, frozen=True):
    """With no `index`, the tensors could not be compared by element, and `a` and `b` describe them.

    `role` is `input`, `constant`, `output`, `store` or `field`. The errors are the greatest among the finite
    elements; `nonfinite` counts those where a NaN or an inf meets something else. With `is_sample`, all
    figures are of the sample. With `is_hashed`, the values were not kept; `record_in_full` is then the value of that
    setting which would keep them.
    """

    kernel: str
    buffer: str
    index: tuple[int, ...] | None
    a: Any
    b: Any
    role: str
    differing: int | None = None
    size: int | None = None
    greatest_error: float | None = None
    logged_call: int | None = None  # The call in run `b`, if that run has routine logs.
    relative_error: float | None = None
    ulp_error: int | None = None
    nonfinite: int = 0
    worst: Element | None = None
    is_sample: bool = False
    dtypes: tuple[str, str] | None = None
    kernel_in_a: str | None = None  # If it has another name there.
    graph_value: str | None = None
    call: int | None = None  # Its id in run `b`, as `tracer tensors` lists it.
    caller: Caller | None = None
    step: Step | None = None  # In run `b`.
    stores: tuple[Store, Store] | None = None
    tensors: tuple[str, str] | None = None  # Their keys.
    nodes: list[ModelNode] = []  # Of the model: those that made the tensor, or the weight that it is.
    is_hashed: bool = False
    record_in_full: str | None = None

    @property
    def is_tolerated(self) -> bool:
        return self.differing == 0


class LineChange(msgspec.Struct, frozen=True):
    """A side that lacks the line is None. `scopes` are those around it, outermost first."""

    a: str | None
    b: str | None
    scopes: tuple[str, ...] = ()
    moved: bool = False


class LogDifference(LineChange, frozen=True):
    """The first line that differs. `differing` counts all that do."""

    differing: int = 0


class KernelTimeChange(msgspec.Struct):
    """The seconds that some kernels take in one call of their function. `kernel` is the slowest of them.

    `pass_name` is where their IR first parts, and `reference` what to type for that pass.
    """

    kernel: str
    a: float
    b: float
    causes: list[str]
    nodes: list[ModelNode]
    kernels_in_a: list[str]
    kernels_in_b: list[str]
    pass_name: str | None = None
    reference: str | None = None
    differs_from_the_start: bool = False

    @property
    def ratio(self) -> float | None:
        return self.b / self.a if self.a else None


class FunctionTimeChange(msgspec.Struct, frozen=True):
    """In seconds a call, from `count` measurements. `machine` says why it is put down to the machine, if it is."""

    function: str
    a: float
    b: float
    count: int
    kernels: list[KernelTimeChange]
    machine: str | None = None
    more_kernels: int = 0  # They have changed too, by less.
    workload: str | None = None  # Which of its calls these are, if it has several kinds.

    @property
    def title(self) -> str:
        return f"{self.function} {self.workload}" if self.workload else self.function


class CompileTimeChange(msgspec.Struct, frozen=True):
    """The processor time of a pass or a code generator, and of all of them. `lines` are the sizes of its inputs.

    If it `has_larger_input` in the run where it is slower, the pass `grown_by` made it so.
    """

    step: str
    a: float
    b: float
    total_a: float
    total_b: float
    lines: tuple[int, int]
    has_larger_input: bool
    grown_by: str | None


class Comparison(msgspec.Struct):
    """`same` is None when no difference was found but something was not compared, or nothing was.

    `ir`, `code`, `value` and `log` are each the first difference of their kind, or None. `passes` follows the
    difference through the passes, and `tensors` the error through the calls. `lines` holds the log lines
    that differ, and `masked` those that agree only under a mask, if everything was asked for.
    `differing` counts the differences of each sort.
    """

    a: RunInfo
    b: RunInfo
    focus: Focus
    same: bool | None = None
    settings: list[Change] = []
    versions: list[Change] = []
    target: list[Change] = []
    edits: list[SourceEdit] = []  # Between runs of `tracer watch`. They explain a difference, and are none themselves.
    outcome: Change | None = None
    endings: tuple[str | None, str | None] = (None, None)  # Where and why each run ended, if the outcomes differ.
    ir: IRDifference | None = None
    code: CodeDifference | None = None
    value: ValueDifference | None = None
    log: LogDifference | None = None
    not_compared: list[str] = []
    notes: list[str] = []
    compared: Counter[str] = msgspec.field(default_factory=Counter)
    differing: Counter[str] = msgspec.field(default_factory=Counter)
    passes: list[PassEffect] = []
    tensors: list[ValueDifference] = []
    lines: list[LineChange] = []
    masked: list[LineChange] = []
    code_changes: list[FunctionChange] = []
    entries: set[int] = set()  # The ids in `b` of the passes, calls and lines that were kept as differences.

    times: list[FunctionTimeChange] = []
    compile_time: CompileTimeChange | None = None
    values_agree: bool = False  # Set only between two versions of TVM, if calls were compared and none differs.

    @property
    def ids(self) -> tuple[str, str]:
        return str(self.a.id), str(self.b.id)

    @property
    def time(self) -> KernelTimeChange | None:
        """The greatest change of a kernel's time that is beyond noise."""
        kernels = (kernel for function in self.times for kernel in function.kernels)
        return max(kernels, key=lambda each: abs(each.b - each.a), default=None)

    def as_dict(self) -> dict[str, Any]:
        """What `tracer diff --json` prints."""
        ir = self.ir
        return {
            "same": self.same,
            "settings": [_keys(each, "name", "a", "b") for each in self.settings],
            "ir": ir and {"pass": ir.pass_name, "function": ir.function},
            "ir_source": _keys(ir and ir.source, "file", "line"),
            "code": _keys(self.code, "function"),
            "value": self.value and _value_dict(self.value, "kernel", "buffer", "index", "a", "b"),
            "log": _keys(self.log, "a", "b"),
            "time": self.time and _time_dict(self.time),
            "times": [
                {
                    "function": x.function,
                    "workload": x.workload,
                    "a": x.a,
                    "b": x.b,
                    "count": x.count,
                    "kernels": list(map(_time_dict, x.kernels)),
                }
                for x in self.times
            ],
            "compile_time": _keys(self.compile_time, "step", "a", "b", "lines", "grown_by"),
            "not_compared": self.not_compared,
            "runs": {"a": self.a.id, "b": self.b.id},
            "versions": [_keys(each, "name", "a", "b") for each in self.versions],
            "target": [_keys(each, "name", "a", "b") for each in self.target],
            "edits": [{"file": each.file, "line": each.line, **_lines(each.stretches)} for each in self.edits],
            "experiments": {
                side: run.experiment and list(map(str, run.experiment.changes))
                for side, run in [("a", self.a), ("b", self.b)]
            },
            "outcome": _keys(self.outcome, "a", "b"),
            "notes": self.notes,
            "compared": dict(self.compared),
            "differing": dict(self.differing),
            "other_suspects": ir.other_suspects if ir else [],
            "values_agree": self.values_agree,
            "constants": ir.constants if ir else [],
            "step": plain(self.value and self.value.step),
            "ir_nodes": plain(ir.nodes) if ir else [],
            "passes": list(map(_pass_dict, self.passes)),
            "tensors": list(map(_tensor_dict, self.tensors)),
            "lines": [_keys(each, "a", "b", "scopes", "moved") for each in self.lines],
            "masked": [_keys(each, "a", "b", "scopes") for each in self.masked],
        }


def _keys(found: Any, *names: str) -> dict[str, Any] | None:
    return found and {name: getattr(found, name) for name in names}


def _value_dict(found: ValueDifference, *names: str) -> dict[str, Any]:
    return {name: getattr(found, name) for name in names} | {"nodes": plain(found.nodes)}


def _time_dict(found: KernelTimeChange) -> dict[str, Any]:
    figures = {"kernel": found.kernel, "a": found.a, "b": found.b, "ratio": found.ratio, "pass": found.pass_name}
    kernels = {"a": found.kernels_in_a, "b": found.kernels_in_b}
    return figures | {"causes": found.causes, "nodes": plain(found.nodes), "kernels": kernels}


def _lines(stretches: list[Stretch]) -> dict[str, list[str]]:
    changed = [each for each in stretches if not each.same]
    return {
        "removed": [line for each in changed for line in each.a],
        "added": [line for each in changed for line in each.b],
    }


def _pass_dict(found: PassEffect) -> dict[str, Any]:
    functions = [
        {"a": each.a, "b": each.b, "renaming": each.is_renaming, **_lines(each.stretches)} for each in found.functions
    ]
    keys = {"pass": found.reference, "effect": found.effect, "input": found.is_input, "only_in": found.only_in}
    return keys | {"functions": functions}


def _tensor_dict(found: ValueDifference) -> dict[str, Any]:
    names = ("kernel", "call", "buffer", "role", "graph_value", "index", "a", "b", "differing", "size", "nonfinite")
    errors = {"absolute": found.greatest_error, "relative": found.relative_error, "ulp": found.ulp_error}
    kept = {"sample": found.is_sample, "hashed": found.is_hashed}
    return _value_dict(found, *names) | errors | kept | {"step": plain(found.step)}
