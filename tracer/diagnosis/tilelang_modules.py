"""For each revision of a tilelang kernel, a module that the interpreter can call as the program called the kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

from tracer.adapter import pass_names
from tracer.adapter.tilelang.plain_ir import CPU_TARGETS, allocates_twice, as_plain_ir
from tracer.diagnosis.evidence import Step
from tracer.diagnosis.modules import changed_functions, with_functions, with_obstacle
from tracer.pipeline.interpreter.kernels import is_packed
from tracer.pipeline.nodes import functions_of


def callable_modules(steps: Sequence[Step], modules: Sequence[Any], kind: str, options: Mapping[str, Any]) -> list[Any]:
    """`kind` is the target's, and `options` are the compile's."""

    def position_of(name: str | tuple[str, ...]) -> int:
        return next((at for at, step in enumerate(steps) if step.name.endswith(name)), 0)

    found = _with_their_hosts(modules)
    if kind in CPU_TARGETS:
        guarded = 0 if options.get("tl.disable_safe_memory_legalize") else position_of(pass_names.GUARDS_ACCESSES)
        found = [_as_plain_module(module, at < guarded) for at, module in enumerate(found)]
    else:
        for at in range(
            position_of(pass_names.SPLITS_OFF_KERNELS) or len(found), position_of(pass_names.ADDS_BARRIERS)
        ):
            found[at] = with_obstacle(found[at], "threads that await their barriers")
    wrapped = position_of(pass_names.WRAPS_NEGATIVE_INDICES)
    if wrapped and changed_functions(modules[wrapped - 1], modules[wrapped]):
        found[:wrapped] = [with_obstacle(each, "negative indices") for each in found[:wrapped]]
    return found


def is_followed_to_the_end(kind: str, options: Mapping[str, Any]) -> bool:
    """For a CPU, that backend calls the kernel from a wrapper of its own, and never compiles the host's function."""
    return kind in CPU_TARGETS and options.get("execution_backend") == "cython"


def _with_their_hosts(modules: Sequence[Any]) -> list[Any]:
    """The last passes are given only the device's functions. The host's stays as it was before it was packed."""
    found = [modules[0]]
    for module in modules[1:]:
        functions = functions_of(module)
        changes = {name: each for name, each in functions.items() if not is_packed(each)}
        is_whole = changes.keys() >= functions_of(found[-1]).keys()
        found.append(module if is_whole else with_functions(found[-1], changes))
    return found


def _as_plain_module(module: Any, guards_accesses: bool) -> Any:
    functions = functions_of(module)
    if any(map(allocates_twice, functions.values())):
        return with_obstacle(module, "two allocations of one buffer")
    plain = {name: as_plain_ir(each, guards_accesses=guards_accesses) for name, each in functions.items()}
    return with_functions(module, plain)
