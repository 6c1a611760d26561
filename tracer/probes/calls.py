"""Calls of compiled functions straight from Python."""

import functools
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi

from tracer.log.intercept import Hook, around, hide_own_frames, intercept
from tracer.log.recorder import Recorder
from tracer.probes import kernels, virtual_machines
from tracer.probes.call_entries import KernelCall, keep_values, numbered_names
from tracer.probes.tracing.calls import traced_call
from tracer.probes.watching import Muted, active_recorder

_KINDS_WITH_KERNELS = ("llvm", "library")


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
    intercept(tvm.runtime.Module, "time_evaluator", _time_evaluator)


def _get_function(get: Callable[..., Any], module: Any, /, name: str, *args: Any, **kwargs: Any) -> Any:
    function = get(module, name, *args, **kwargs)
    kind = module.kind
    # A Relax executable's only kernel is not its `main`.
    build = kernels.build_of(module)
    kernel = build.find(name) if kind in _KINDS_WITH_KERNELS else build.kernels.get(name)
    if kernel or kind in _KINDS_WITH_KERNELS:
        hook: Hook | None = functools.partial(call_kernel, kernel.name if kernel else name, kernel)
    else:
        hook = virtual_machines.hook_for(module, kind, name)
    if hook is None:
        return function
    watched = _WatchedFunction.__new__(_WatchedFunction)
    watched.__move_handle_from__(function)
    watched.hook = hook
    return watched


def call_kernel(name: str, kernel: kernels.Kernel | None, call: Callable[..., Any], /, *args: Any) -> Any:
    recorder = active_recorder()
    entry = KernelCall(recorder, name, kernel, args, []) if recorder else None
    try:
        with traced_call(name, args, kernel, is_kernel=True):
            result = call(*args)
    except BaseException as error:
        hide_own_frames(error)
        if entry:
            entry.end(error)
        raise
    if entry:
        entry.end()
        if result is not None:
            entry.keep_result(result)
    return result


def _time_evaluator(make: Callable[..., Any], module: Any, /, func_name: str, *args: Any, **kwargs: Any) -> Any:
    """Timed calls vary in number, and must not be slowed, so all of them together are one entry."""

    def evaluate(evaluator: Callable[..., Any], /, *arguments: Any) -> Any:
        if not (recorder := active_recorder()):
            return evaluator(*arguments)
        virtual_machines.unwatch(module)
        with recorder.begin("call", func_name, {"timed": True}, f"timing {func_name}") as span:
            with recorder.guard:
                _keep_timed_inputs(recorder, span.id, module, func_name, arguments)
            with Muted():
                return evaluator(*arguments)

    return around(make(module, func_name, *args, **kwargs), evaluate)


def _keep_timed_inputs(recorder: Recorder, entry: int, module: Any, name: str, arguments: tuple[Any, ...]) -> None:
    """Only the inputs: what a kernel leaves in its outputs may depend on how often it ran."""
    kernel = kernels.build_of(module).find(name)
    if module.kind == "relax.VirtualMachine":
        keep_values(recorder, entry, "input", list(zip(numbered_names(len(arguments)), arguments, strict=True)))
    elif kernel and kernel.written is not None:
        described = zip(kernel.parameters, arguments, kernel.written, strict=False)
        keep_values(recorder, entry, "input", [(name, value) for name, value, written in described if not written])
    else:
        recorder.note(f"the arguments of the timed calls of {name} are not recorded", gap="values", parent=entry)
