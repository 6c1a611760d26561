"""Calls of compiled functions straight from Python."""

import functools
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi

from tracer.log.intercept import Hook, around, hide_own_frames, intercept
from tracer.probes import kernels, virtual_machines
from tracer.probes.call_entries import KernelCall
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
    if kind in _KINDS_WITH_KERNELS:
        hook: Hook | None = functools.partial(_call_kernel, name, kernels.kernels_of(module).get(name))
    else:
        hook = virtual_machines.hook_for(module, kind, name)
    if hook is None:
        return function
    watched = _WatchedFunction.__new__(_WatchedFunction)
    watched.__move_handle_from__(function)
    watched.hook = hook
    return watched


def _call_kernel(name: str, kernel: kernels.Kernel | None, call: Callable[..., Any], /, *args: Any) -> Any:
    if not (recorder := active_recorder()):
        return call(*args)
    entry = KernelCall(recorder, name, kernel, args)
    try:
        result = call(*args)
    except BaseException as error:
        hide_own_frames(error)
        entry.end(error)
        raise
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
        with recorder.begin("call", func_name, {"timed": True}, f"timing {func_name}"), Muted():
            return evaluator(*arguments)

    return around(make(module, func_name, *args, **kwargs), evaluate)
