"""tilelang's compiles, its code generation, and the kernels that come from its cache."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import tvm

from tracer.adapter.builds import compiling, generate_code
from tracer.adapter.dispatch import during, emit, innermost, is_watched
from tracer.adapter.events import CacheHit, Compile, Event, NativeCompile
from tracer.adapter.kernels import Build
from tracer.adapter.tilelang.kernels import TileKernel, name_of
from tracer.intercept import around, intercept

COMPILE, LOWER = "tilelang.compile", "tilelang.lower"
_ATTRIBUTE = "_tracer_build"


def follow_lowering(module: ModuleType) -> None:
    intercept(module, "lower_with_context", _lower)
    intercept(module, "lower_to_host_device_ir", _lower)  # The autotuner may begin here.


def follow_code_generation(module: ModuleType) -> None:
    intercept(module.BackendContext, "codegen_device", functools.partial(_generate_code, "target"))
    intercept(module.BackendContext, "codegen_host", functools.partial(_generate_code, "target_host"))


def follow_compiles(module: ModuleType) -> None:
    intercept(module.JITKernel, "_compile_and_create_adapter", _compile)
    module.JITKernel.from_database = classmethod(around(module.JITKernel.from_database.__func__, _load_from_cache))


def follow_native_compiler(module: ModuleType) -> None:
    intercept(module.LibraryGenerator, "compile_lib", _compile_natively)


def follow_memory_cache(module: ModuleType) -> None:
    intercept(module.KernelCache, "lookup", _look_up)


def build_of(kernel: Any) -> Build:
    """Of a `JITKernel`. Subscribers know nothing of one that was not compiled while they watched."""
    build: Build = vars(kernel).setdefault(_ATTRIBUTE, Build())
    return build


def _compile(compile_: Callable[..., Any], kernel: Any, function: Any, out_idx: Any) -> Any:
    if not is_watched(Compile):
        return compile_(kernel, function, out_idx)
    with compiling(Compile(COMPILE, kernel.target, function, _settings_of(kernel), build_of(kernel))) as event:
        if event.pass_configs:
            kernel.pass_configs = {**(kernel.pass_configs or {}), **event.pass_configs}
            event.settings = _settings_of(kernel)
        return compile_(kernel, function, out_idx)


def _settings_of(kernel: Any) -> dict[str, Any]:
    settings = {"kernel": name_of(kernel.prim_func), "execution_backend": kernel.execution_backend}
    flags = {"compile_flags": _plain(kernel.compile_flags)} if kernel.compile_flags else {}
    return settings | flags | _options(kernel.pass_configs or {})


def _options(config: Any) -> dict[str, Any]:
    return {str.__str__(name): _plain(value) for name, value in config.items()}


def _plain(value: Any) -> Any:
    """A kernel may carry its `pass_configs` as an attribute, and then they are TVM's objects."""
    value = getattr(value, "value", value)
    if isinstance(value, Mapping):
        return _options(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Sequence):
        return list(map(_plain, value))
    return value if isinstance(value, int | float | None) else str(value)


def _lower(lower: Callable[..., Any], /, func_or_mod: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    if not is_watched(Compile) or isinstance(innermost(Event), Compile):
        return lower(func_or_mod, context, *args, **kwargs)
    settings = _options(tvm.transform.PassContext.current().config)
    with compiling(Compile(LOWER, context.target, func_or_mod, settings)) as event:
        if isinstance(func_or_mod, tvm.tirx.PrimFunc):
            event.build.kernels[name_of(func_or_mod)] = TileKernel(func_or_mod, context.target)
        return lower(func_or_mod, context, *args, **kwargs)


def _generate_code(target: str, generate: Callable[..., Any], context: Any, /, mod: Any, **kwargs: Any) -> Any:
    return generate_code(lambda module, _: generate(context, module, **kwargs), mod, getattr(context, target))


def _compile_natively(compile_: Callable[..., Any], generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (enclosing := innermost(Compile)) is None:
        return compile_(generator, *args, **kwargs)
    with during(NativeCompile(str(generator.target.kind.name), enclosing.build)):
        return compile_(generator, *args, **kwargs)


def _load_from_cache(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    kernel = load(*args, **kwargs)
    if not is_watched(CacheHit) or kernel.prim_func is None:
        return kernel
    if not emit(_hit(kernel, is_from_disk=True)).compiles_again:
        return kernel
    given = inspect.signature(load).bind(*args, **kwargs).arguments
    wanted = inspect.signature(type(kernel).__init__).parameters
    return type(kernel)(**{name: value for name, value in given.items() if name in wanted})


def _look_up(look_up: Callable[..., Any], cache: Any, /, **kwargs: Any) -> Any:
    in_memory = set(cache._memory_cache)
    key, kernel = look_up(cache, **kwargs)
    if key in in_memory and is_watched(CacheHit):
        emit(_hit(kernel, is_from_disk=False))
    return key, kernel


def _hit(kernel: Any, *, is_from_disk: bool) -> CacheHit:
    settings = _settings_of(kernel)
    return CacheHit(COMPILE, kernel.target, settings, build_of(kernel), is_from_disk, lambda: kernel.kernel_source)
