"""What the adapter reports. Most events last a while: their fields with a default are filled in by their end."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, dataclass_transform

from tracer.adapter.graphs import CallSites
from tracer.adapter.kernels import Build, Kernel
from tracer.adapter.repeats import LoggedCall, Repeater
from tracer.adapter.versions import ir
from tracer.store.format.model_nodes import ModelNode

HOST = "the host"


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
class Event:
    """`parent` is the event that was open on this thread when it began."""

    parent: "Event | None" = None
    error: BaseException | None = None
    was_abandoned = False  # It raised inside TVM, which caught the error and went on.
    waiting_handlers: list[Iterator[None]]
    attachments: dict[object, Any]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(eq=False, repr=False)(cls)


class Import(Event):
    """A call of an `importer`, such as `from_onnx`, `from_exported_program` or `from_fx`. `after` is the module made.

    `model` is what the importer reads: an exported program has been decomposed by then. It is None if unknown.
    `node_values` has what was made of each output of an ONNX node, or of each PyTorch node, by its name.
    `parameters` maps the name of a Relax parameter to the model's name for that input or weight.
    `weights` maps the model's name of a weight to the TVM tensor that the module holds for it.
    """

    importer: str
    model: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    script_line: str
    after: Any = None
    node_values: dict[str, Any] = dataclasses.field(default_factory=dict)
    parameters: dict[str, str] = dataclasses.field(default_factory=dict)
    weights: dict[str, Any] = dataclasses.field(default_factory=dict)

    def name_input(self, name: str, value: Any) -> None:
        if isinstance(value, ir.GenericConst):
            self.weights[name] = ir.value_of(value)
        elif isinstance(value, ir.Var):
            self.parameters[ir.name_of(value)] = name


class NodeImport(Event):
    """The importer converts one node. `source` is the `NodeProto` or `fx.Node`.

    `value` is what it made: mostly a Relax variable or, from ONNX, a call that is bound only when a later node uses it.
    It may also be a constant, a tuple, a Python number or list, or the value of an earlier node.
    """

    node: ModelNode
    source: Any
    value: Any = None


class ModelExport(Event):
    """A model of `relax.frontend.nn` has become the module `after`.

    `made` has each node with its variable, in order. `parameters` names the weights, in the order of passing.
    """

    after: Any
    made: list[tuple[ModelNode, Any]]
    parameters: list[str]


class RuleChoice(Event):
    """A rule of dlight has made a schedule for this TIR function."""

    function: Any
    rule: str


class ExpressionDefinition(Event):
    """`te.compute` has made this `operation`."""

    operation: Any
    script_line: str


class KernelCreation(Event):
    """A call of `te.create_prim_func`. `script_line` is empty if TVM made it."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    script_line: str
    function: Any = None


class ScheduleStep(Event):
    """A primitive of a schedule. A subscriber may set `is_skipped` as it begins."""

    name: str
    schedule: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    script_line: str
    is_skipped: bool = False


class PassCreation(Event):
    """How a pass was made: by calling `factory`, a dotted name in TVM, with `arguments`.

    For a pass written in Python, `factory` is the decorator, `options` are its arguments and `body` is what it
    decorated. `arguments` then belong to the class's constructor, and are None for a function.
    """

    made: Any
    factory: str
    arguments: tuple[Sequence[Any], Mapping[str, Any]] | None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    body: Any = None


class PassRequest(Event):
    """TVM asks whether to run a pass. A subscriber may set `is_skipped`."""

    name: str
    is_skipped: bool = False


class PassRun(Event):
    """`script_line` is empty if TVM called it. The `nested_` fields count the folded builds that it started."""

    name: str
    info: Any
    before: Any
    script_line: str
    after: Any = None
    nested_builds: int = 0
    nested_passes: int = 0
    nested_seconds: float = 0.0


class Compile(Event):
    """A build by TVM, or by the pipeline if it has no `source`.

    One that a pass starts, as constant folding does thousands of times, `is_folded`: what happens in it is only
    counted on that pass. A subscriber may clear the flag as it begins, or add to tilelang's `pass_configs`.
    """

    name: str
    target: Any
    source: Any = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    build: Build = dataclasses.field(default_factory=Build)
    is_in_pass: bool = False
    is_folded: bool = False
    pass_configs: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_tilelangs(self) -> bool:
        return self.name.startswith("tilelang.")


class CodeGeneration(Event):
    """As it begins, a subscriber may change the `target`, and may set a `replacer`.

    That takes the generated library and the function that made it, and returns the library to use.
    """

    module: Any
    target: Any
    build: Build
    library: Any = None
    replacer: Callable[[Any, Callable[[], Any]], Any] | None = None
    edited_source: str = ""  # What that library was made from. LLVM would print it in other words.


class BytecodeGeneration(Event):
    module: Any
    build: Build


class NativeCompile(Event):
    """tilelang has a C++ or device compiler build the code that it has generated for this kind of target."""

    kind: str
    build: Build


class CacheHit(Event):
    """tilelang takes a kernel from its cache, in place of the compile that `name`, `target` and `settings` describe.

    For one from the disk, a subscriber may set `compiles_again`.
    """

    name: str
    target: Any
    settings: Mapping[str, Any]
    build: Build
    is_from_disk: bool
    read_code: Callable[[], str]
    compiles_again: bool = False


class KernelLookup(Event):
    """TVM fetches kernels from a library. LLVM makes its machine code only then, the first time."""

    build: Build


class LibraryExport(Event):
    path: str
    build: Build


class LibraryLoad(Event):
    """Subscribers fill in the `build` with what they know of the file."""

    path: str
    build: Build


class Call(Event):
    """The program calls compiled code: a Relax function if it `is_graph`, and else a kernel.

    `name` is what the program called it. `function` is its name in the IR, which differs for a saved function and is
    None for a closure. A timed call stands for all its repeats. Without `has_result`, TVM has discarded the result.
    As it begins, a subscriber may name the `externals` whose calls it wants to see. If `can_log_kernels()`, it may
    set a `kernel_log`, which then gets the kernels in place of any `InnerCall`, and also a `repeater`.
    `started` and `ended` are on the monotonic clock, and leave out the subscribers' work. `is_on_device` is known only
    of a virtual machine's calls.
    """

    name: str
    function: str | None
    arguments: Sequence[Any]
    build: Build
    is_graph: bool
    parameters: Sequence[str] = ()
    kernel: Kernel | None = None
    is_timed: bool = False
    has_result: bool = True
    closure: Any = None
    externals: frozenset[str] = frozenset()
    result: Any = None
    is_on_device: bool = False
    can_log_kernels: Callable[[], bool] | None = None
    kernel_log: LoggedCall | None = None
    repeater: Repeater | None = None
    started: int = 0
    ended: int = 0
    cpu_seconds: float | None = None
    measured: Sequence[float] = ()  # What the time evaluator has found.

    @property
    def known_kernel(self) -> Kernel | None:
        """The `kernel`, if the arguments fit it."""
        return self.kernel if self.kernel and len(self.kernel.parameters) == len(self.arguments) else None

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        cpu_before, self.started = time.thread_time(), time.monotonic_ns()
        try:
            return function(*arguments)
        finally:
            self.ended = time.monotonic_ns()
            self.cpu_seconds = time.thread_time() - cpu_before

    @functools.cached_property
    def call_sites(self) -> CallSites:
        return CallSites(self.build.labels, self.function or "")


class InnerCall(Call):
    """A Relax function calls a kernel, or another Relax function."""


class ExternalCall(Event):
    """In the course of the `caller`, a Relax function calls a function that is not part of its module."""

    name: str
    arguments: Sequence[Any]
    caller: Call
    result: Any = None


class CacheCall(Event):
    """Python calls one of the global functions of TVM's KV caches."""

    name: str
    arguments: Sequence[Any]
    result: Any = None


class Copy(Event):
    """`source` and `destination` name a device, or are `HOST`. `reason` reads as a sentence."""

    name: str
    tensor: Any
    source: str
    destination: str
    reason: str


class CopyAvoided(Event):
    name: str
    tensor: Any
    destination: str
    reason: str


class Overwrite(Event):
    """The program is about to write into a tensor that it already had, which may be a constant of some IR."""


class Gap(Event):
    """Something that the adapter cannot see. `text` reads as a sentence.

    What is unseen is whole `calls`; or the arguments or the result of the open call, its `values`; or only the
    `inner_calls` of the open call.
    """

    unseen: Literal["calls", "values", "inner_calls"]
    text: str
