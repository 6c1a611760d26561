"""Calls of tilelang's kernels, which take and return PyTorch's tensors."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tracer.adapter.dispatch import Muted, during, emit, is_watched
from tracer.adapter.events import Call, Gap
from tracer.adapter.kernels import Build
from tracer.adapter.tilelang.builds import build_of
from tracer.adapter.tilelang.kernels import TileKernel
from tracer.intercept import around, intercept


def follow_calls(module: ModuleType) -> None:
    intercept(module.JITKernel, "_set_adapter", _set_adapter)
    intercept(module.JITKernel, "__call__", _call_earlier_kernel)


def follow_timing(module: ModuleType) -> None:
    intercept(module, "do_bench", _time)
    if hasattr(package := sys.modules["tilelang.profiler"], "do_bench"):
        package.do_bench = module.do_bench  # type: ignore[attr-defined]


def _set_adapter(set_adapter: Callable[..., None], kernel: Any, adapter: Any) -> None:
    set_adapter(kernel, adapter)
    _watch(kernel)


def _call_earlier_kernel(call: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not build_of(kernel).kernels:  # It was compiled before the first `tracer.record()`.
        _watch(kernel)
    return call(kernel, *args, **kwargs)


def _watch(compiled: Any) -> None:
    """tilelang's profiler calls the adapter, and not the kernel."""
    if compiled.prim_func is None or compiled.adapter is None:
        return
    returned = list(compiled.adapter.result_idx)
    build, kernel = build_of(compiled), TileKernel(compiled.prim_func, compiled.target, returned, compiled.pass_configs)
    build.kernels[kernel.name] = kernel
    hook = functools.partial(_call, build, kernel, returned)
    compiled.torch_function = compiled.adapter.func = around(compiled.adapter.func, hook)


def _call(
    build: Build, kernel: TileKernel, returned: list[int], call: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if not is_watched(Call):
        return call(*args, **kwargs)
    if _is_being_captured(args):
        emit(Gap("calls", f"the calls of {kernel.name} in a CUDA graph are not recorded"))
        return call(*args, **kwargs)
    fits = len(args) + len(returned) == len(kernel.parameters)
    arguments = kernel.with_outputs(args) if fits else list(args)
    # Muted, since some execution backends go on to call a function of TVM's.
    with during(Call(kernel.name, kernel.name, arguments, build, False, kernel=kernel)) as event, Muted():
        result = event.run(functools.partial(call, **kwargs), args)
        for at, output in zip(returned if fits else (), [result] if len(returned) == 1 else result or (), strict=False):
            arguments[at] = output
    return result


def _is_being_captured(arguments: tuple[Any, ...]) -> bool:
    """Reading a tensor would end the capture with an error."""
    is_on_gpu = any(getattr(each, "is_cuda", False) for each in arguments)
    return is_on_gpu and bool(sys.modules["torch"].cuda.is_current_stream_capturing())


def _time(time: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Recording would slow the calls, and so change what the autotuner chooses."""
    emit(Gap("calls", "the calls that tilelang's do_bench times are not recorded"))
    with Muted():
        return time(*args, **kwargs)
