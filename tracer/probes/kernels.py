"""What is known about the kernels of a compiled module, from the IR that they were built from."""

import functools
from typing import Any

import tvm
import tvm_ffi

_ATTRIBUTE = "_tracer_kernels"


def written_parameters(function: Any) -> list[bool] | None:
    """For each parameter of a TIR function, whether it is stored to. None if the IR does not show that."""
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
        (tvm.s_tir.SBlock, visit_block),
        (tvm.ir.Call, visit_call),
    ]
    tvm_ffi.structural_walk(function.body, visitors)
    return None if opaque else [parameter in written for parameter in function.params]


def is_pure(call: Any) -> bool:
    if not isinstance(call.op, tvm.ir.Op):
        return False
    effect = call.op.get_attr("TCallEffectKind")
    return effect is not None and int(effect.value) <= 1  # An annotation, or pure.


class Kernel:
    """`function` is the kernel's TIR as it went into the build, and `module` the module around it."""

    def __init__(self, name: str, function: Any, module: Any, target: Any) -> None:
        self.name = name
        self.function = function
        self.module = module
        self.target = target
        self.extras: dict[Any, Any] = {}

    @functools.cached_property
    def parameters(self) -> list[str]:
        return [str(parameter.name) for parameter in self.function.params]

    @functools.cached_property
    def written(self) -> list[bool] | None:
        return written_parameters(self.function)


def remember(runtime_module: Any, kernels: dict[str, Kernel]) -> None:
    vars(runtime_module)[_ATTRIBUTE] = kernels


def kernels_of(runtime_module: Any) -> dict[str, Kernel]:
    """By symbol. Empty for a module that was not built while a run was open."""
    kernels: dict[str, Kernel] = vars(runtime_module).get(_ATTRIBUTE, {})
    return kernels


def kernels_in(module: Any, target: Any) -> dict[str, Kernel]:
    kernels = {}
    for function in module.functions.values():
        if isinstance(function, tvm.tirx.PrimFunc) and (symbol := function.attrs.get("global_symbol")):
            kernels[str(symbol)] = Kernel(str(symbol), function, module, target)
    return kernels
