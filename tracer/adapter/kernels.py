"""What is known about the kernels of a compiled module, from the IR that they were built from."""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi

from tracer.adapter.graphs import GraphLabels
from tracer.adapter.repeats import Repeater
from tracer.adapter.versions import ir
from tracer.adapter.versions.names import missing
from tracer.adapter.versions.traversal import walk
from tracer.store.format.model_nodes import ModuleNodes

_ATTRIBUTE = "_tracer_build"
# By the address of a generated library, which Python wraps anew each time it is taken from `imports`.
_builds: "weakref.WeakValueDictionary[int, Build]" = weakref.WeakValueDictionary()


def written_parameters(function: Any) -> list[bool] | None:
    """For each parameter of a TIR function, whether it is stored to. None if the IR does not show that."""
    if missing:
        return None
    written: set[Any] = set()
    opaque: list[Any] = []

    def visit_block(block: Any) -> None:
        opaque.extend(block.match_buffers)

    def visit_call(call: Any) -> None:
        if not is_pure(call):
            opaque.append(call)

    visitors = [
        (tvm.tirx.BufferStore, lambda store: written.add(store.buffer)),
        (tvm.tirx.DeclBuffer, opaque.append),
        (ir.SBlock, visit_block),
        (ir.Call, visit_call),
    ]
    walk(function.body, visitors)
    return None if opaque else [parameter in written for parameter in ir.parameters(function)]


def updated_parameters(function: Any) -> list[bool]:
    """For each parameter, whether the function reads it before it first writes it."""
    first_is_read: dict[Any, bool] = {}

    def visit_store(store: Any) -> None:
        first_is_read.setdefault(store.buffer, False)

    def visit_load(load: Any) -> None:
        first_is_read.setdefault(ir.buffer_of(load), True)

    def visit_block(block: Any) -> None:
        if block.init is not None:  # It runs first, though the walk meets it last.
            walk(block.init, [(tvm.tirx.BufferStore, visit_store)])

    walk(function.body, [(ir.SBlock, visit_block)])
    walk(function.body, [(tvm.tirx.BufferStore, visit_store), (ir.TensorLoad, visit_load)])
    return [first_is_read.get(parameter, False) for parameter in ir.parameters(function)]


def is_pure(call: Any) -> bool:
    if not isinstance(call.op, tvm.ir.Op):
        return False
    effect = call.op.get_attr("TCallEffectKind")
    return effect is not None and getattr(effect, "value", effect) <= 1  # An annotation, or pure.


@dataclasses.dataclass
class Unallocated:
    """Stands for an output among a call's arguments until the callee has allocated it. Its shape may be unknown."""

    dtype: str
    find_shape: Callable[[], tuple[int, ...] | None]


class Kernel:
    """`function` is the kernel's TIR as it went into the build, and `portable` as it was for any back end."""

    def __init__(self, name: str, function: Any, target: Any) -> None:
        self.name = name
        self.function = self.portable = function
        self.target = target
        self.span = function.span

    @functools.cached_property
    def parameters(self) -> list[str]:
        return distinct_names(ir.parameters(self.function))

    @functools.cached_property
    def written(self) -> list[bool] | None:
        return written_parameters(self.function)

    @functools.cached_property
    def updated(self) -> list[bool]:
        return updated_parameters(self.function)

    @functools.cached_property
    def read(self) -> list[bool]:
        """For each parameter, whether what it holds before a call matters. Only if `written` is known."""
        return [not written or updated for written, updated in zip(self.written or (), self.updated, strict=True)]


@dataclasses.dataclass(eq=False)
class Build:
    """The kernels of a compiled module, by symbol. With `hides_calls`, its Relax functions are compiled too.

    `attachments` has what each subscriber keeps about it.
    """

    kernels: dict[str, Kernel] = dataclasses.field(default_factory=dict)
    labels: GraphLabels = dataclasses.field(default_factory=dict)
    hides_calls: bool = False
    nodes: ModuleNodes | None = None
    attachments: dict[object, Any] = dataclasses.field(default_factory=dict)
    repeaters: dict[str, Repeater] = dataclasses.field(default_factory=dict)  # For direct calls, by symbol.
    _libraries: list[Any] = dataclasses.field(default_factory=list)

    def add_library(self, library: Any) -> None:
        self._libraries.append(tvm_ffi.Array([library]))  # So that no other module gets its address meanwhile.
        _builds[library.__chandle__()] = self

    def add(self, source: Any, target: Any) -> None:
        module = source if isinstance(source, tvm.IRModule) else tvm.IRModule.from_expr(source)
        for function in module.functions.values():
            if isinstance(function, tvm.tirx.PrimFunc) and (symbol := function.attrs.get("global_symbol")):
                self.kernels[str(symbol)] = Kernel(str(symbol), function, target)
                self.hides_calls |= symbol.startswith("__vmtir__")

    def find(self, symbol: str) -> Kernel | None:
        """TVM also exports a module's only function as `main`."""
        is_alias = symbol == "main" and len(self.kernels) == 1
        return next(iter(self.kernels.values())) if is_alias else self.kernels.get(symbol)


def remember(runtime_module: Any, build: Build) -> None:
    vars(runtime_module)[_ATTRIBUTE] = build


def build_of(runtime_module: Any) -> Build:
    """Empty for a module that was not built while a run was open."""
    return vars(runtime_module).get(_ATTRIBUTE) or _builds.get(runtime_module.__chandle__()) or Build()


def numbered_names(count: int) -> list[str]:
    return [f"arg{number}" for number in range(count)]


def distinct_names(variables: Any) -> list[str]:
    """Fusion can give two buffers one name. The later gets a number, as in TVM's listings."""
    names: list[str] = []
    for own in map(ir.name_of, variables):
        candidates = (f"{own}_{number}" if number else own for number in itertools.count())
        names.append(next(name for name in candidates if name not in names))
    return names
