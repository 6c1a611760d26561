"""Calls of compiled code from Python: direct, timed, remote, or through a global function."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import tvm
import tvm_ffi

from tracer.adapter import abilities, caches, virtual_machines
from tracer.adapter.dispatch import Muted, during, emit, innermost, is_watched
from tracer.adapter.events import Call, Gap, KernelLookup
from tracer.adapter.kernels import Build, build_of
from tracer.adapter.repeats import run_logged
from tracer.intercept import Hook, around, hide_own_frames, intercept

# What TVM's modules, but for loaded libraries, offer beside compiled code.
# Over RPC, a dotted name is a global function of the server.
_NO_KERNEL_PREFIXES = ("__", "_get_")
_NO_KERNELS = frozenset("stats as_text as_python has_function get_symbol get_const_vars get_func_names".split())
_registered_hooks: dict[str, Hook] = {}


class _WatchedFunction(tvm_ffi.Function):
    """The same function to TVM. Only a call from Python goes through `hook`."""

    hook: Hook

    def __call__(self, *args: Any) -> Any:
        try:
            return self.hook(super().__call__, *args)
        except BaseException as error:
            hide_own_frames(error)
            raise


def install() -> None:
    intercept(tvm_ffi.Module, "get_function", _get_function)
    with abilities.attempting("timed calls", "values"):
        intercept(tvm.runtime.Module, "time_evaluator", _time_evaluator)
    with abilities.attempting("calls of global functions", "values"):
        intercept(tvm_ffi.core, "_register_global_func", _register_global)
        intercept(tvm_ffi.core, "_get_global_func", _get_global)
    abilities.follow("tvm.runtime.disco.session", _follow_disco, "the workers of Disco sessions", "values")


def call_kernel(build: Build, name: str, call: Callable[..., Any], /, *args: Any, is_timed: bool = False) -> Any:
    if not is_timed and (repeater := build.repeaters.get(name)) and (log := repeater(args)):
        return run_logged(log, call, args)
    if not is_watched(Call):
        return call(*args)
    kernel = build.find(name)
    event = Call(kernel.name if kernel else name, name, args, build, False, kernel=kernel, is_timed=is_timed)
    with during(event):
        result = event.run(call, args)
        event.result = None if is_timed else result
    if event.repeater:
        build.repeaters[name] = event.repeater
    return result


def call_graph(build: Build, name: str, parameters: Sequence[str], call: Callable[..., Any], /, *args: Any) -> Any:
    """For a Relax function that something other than a local virtual machine runs."""
    with during(Call(name, name, args, build, True, parameters)) as event:
        event.result = event.run(call, args)
    return event.result


def _hook_for(module: Any, name: str, *, is_timed: bool = False) -> Hook | None:
    if name == "vm_load_executable":
        return functools.partial(virtual_machines.create, build_of(module))
    if machine := virtual_machines.machine_of(module, name):
        return machine.hook_for(name, is_timed=is_timed)
    build = build_of(module)
    is_tvms_own = name in _NO_KERNELS or name.startswith(_NO_KERNEL_PREFIXES) or "." in name
    if is_tvms_own and name not in build.kernels and (module.kind != "library" or name.startswith("__tvm")):
        return None
    return functools.partial(call_kernel, build, name, is_timed=is_timed)


def _watched(function: Any, hook: Hook | None) -> Any:
    if hook is None or function is None:
        return function
    watched = _WatchedFunction.__new__(_WatchedFunction)
    watched.__move_handle_from__(function)
    watched.hook = hook
    return watched


def _get_function(get: Callable[..., Any], module: Any, /, name: str, *args: Any, **kwargs: Any) -> Any:
    if is_watched(KernelLookup) and module.kind == "llvm" and not str(name).startswith(_NO_KERNEL_PREFIXES):
        with during(KernelLookup(build_of(module))):
            function = get(module, name, *args, **kwargs)
    else:
        function = get(module, name, *args, **kwargs)
    return _watched(function, _hook_for(module, name))


def _time_evaluator(make: Callable[..., Any], module: Any, /, func_name: str, *args: Any, **kwargs: Any) -> Any:
    """Timed calls vary in number, and must not be slowed, so all of them together are one event."""
    evaluator = make(module, func_name, *args, **kwargs)
    hook = _hook_for(module, func_name, is_timed=True)

    def evaluate(*arguments: Any) -> Any:
        with Muted():
            result = evaluator(*arguments)
        if (event := innermost(Call)) and event.is_timed:
            event.measured = result.results
        return result

    return around(evaluator, lambda _, *arguments: hook(evaluate, *arguments)) if hook else evaluator


def _register_global(register: Callable[..., Any], name: str, function: Any, /, *args: Any) -> Any:
    registered = register(name, function, *args)
    _registered_hooks.pop(name, None)
    if isinstance(function, _WatchedFunction):
        _registered_hooks[name] = function.hook
    return registered


def _get_global(get: Callable[..., Any], name: str, /, *args: Any) -> Any:
    return _watched(get(name, *args), _registered_hooks.get(name) or caches.hook_for(str(name)))


def _follow_disco(session: ModuleType) -> None:
    def call_on_workers(call: Callable[..., Any], /, *args: Any) -> Any:
        emit(Gap("calls", "what the workers of a Disco session run is not recorded"))
        return call(*args)

    intercept(session.Session, "call_packed", call_on_workers)
