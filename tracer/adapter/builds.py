"""Compiles and code generation, and the libraries that come of them."""

import contextlib
import contextvars
import functools
import importlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import tvm
import tvm_ffi

from tracer.adapter import dispatch, passes
from tracer.adapter.abilities import attempting
from tracer.adapter.dispatch import Muted, during, innermost, is_watched
from tracer.adapter.events import (
    BytecodeGeneration,
    CodeGeneration,
    Compile,
    Event,
    LibraryExport,
    LibraryLoad,
    PassRun,
)
from tracer.adapter.graphs import labels_of_this_build
from tracer.adapter.kernels import Build, build_of, remember
from tracer.intercept import intercept

_CUDA_CALLBACK = "tvm_callback_cuda_compile"
_cuda_compiler: contextvars.ContextVar[Callable[[str], bytearray] | None] = contextvars.ContextVar("cuda", default=None)


def install() -> None:
    # Where they are defined too, since pickle looks them up there.
    with attempting("compiles of graphs", "code"):
        graphs = importlib.import_module("tvm.relax.vm_build")
        intercept(graphs, "build", _build_relax)
        tvm.relax.build = graphs.build
        intercept(graphs, "_vmcodegen", generate_bytecode)
    with attempting("compiles of kernels", "code"):
        kernels = importlib.import_module("tvm.tirx.build")
        intercept(kernels, "build", _build_tir)
        tvm.tirx.build = kernels.build
        tvm.register_global_func("tirx.build", tvm.tirx.build, override=True)  # FoldConstant builds through this.
        intercept(kernels, "codegen_build", generate_code)
    with attempting("generated code", "code"):
        intercept(tvm.target.codegen, "build_module", generate_code)
    with attempting("the kernels of exported libraries"):
        intercept(tvm.runtime.Executable, "jit", _jit)
        intercept(tvm.runtime.Module, "export_library", _export)
        intercept(tvm_ffi._ffi_api, "ModuleLoadFromFile", _load)
        intercept(tvm.runtime.module, "load_module", _load)  # It also takes archives, which it links into another file.
        tvm.runtime.load_module = tvm.runtime.module.load_module


class compiling(during[Compile]):
    """A context for which a `Compile` is open."""

    def __enter__(self) -> Compile:
        event, enclosing = self._event, innermost(PassRun)
        event.is_in_pass = event.is_folded = enclosing is not None
        self._outer, self._started = passes.thread.folding_into, time.perf_counter()
        if not self._outer:
            passes.watch_current_context()
        super().__enter__()
        if event.is_folded:
            passes.thread.folding_into = enclosing
        return event

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        enclosing, passes.thread.folding_into = passes.thread.folding_into, self._outer
        if enclosing and not self._outer:
            enclosing.nested_builds += 1
            enclosing.nested_seconds += time.perf_counter() - self._started
        super().__exit__(kind, error, traceback)


def generate_code(generate: Callable[..., Any], /, mod: Any, target: Any) -> Any:
    if passes.thread.folding_into or not is_watched(CodeGeneration):
        return generate(mod, target)
    target = tvm.target.Target(target) if isinstance(target, str | dict) else target
    with during(CodeGeneration(mod, target, _open_build())) as event:
        event.library = generate(mod, event.target)
        if event.replacer:
            event.library = event.replacer(event.library, lambda: generate(mod, event.target))
        event.build.add_library(event.library)
        remember(event.library, event.build)
    return event.library


def source_of(library: Any, kind: str) -> str:
    """The generated code of a runtime module, for a target of this kind."""
    return str(library.inspect_source({"llvm": "ll", "cuda": "cuda"}.get(kind, "")))


@contextlib.contextmanager
def cuda_compiled_by(compiler: Callable[[str], bytearray]) -> Iterator[None]:
    _patch_cuda_compiler()
    token = _cuda_compiler.set(compiler)
    try:
        yield
    finally:
        _cuda_compiler.reset(token)


@functools.cache
def _patch_cuda_compiler() -> None:
    """TVM has one compiler for the process. All other builds still get that one."""
    tvms_own = tvm.get_global_func(_CUDA_CALLBACK)
    tvm.register_global_func(_CUDA_CALLBACK, lambda code: (_cuda_compiler.get() or tvms_own)(code), override=True)


def _build_relax(build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not is_watched(Compile):
        return build(*args, **kwargs)
    with compiling(_compile_event("relax.build", args, kwargs)) as event:
        executable = build(*args, **kwargs)
    event.build.labels = labels_of_this_build()
    remember(executable.mod, event.build)
    return executable


def _build_tir(build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not is_watched(Compile):
        return build(*args, **kwargs)
    own = _compile_event("tirx.build", args, kwargs)
    enclosing = innermost(Event)
    if isinstance(enclosing, Compile):  # The kernels of a Relax module are part of its compile.
        event, library = enclosing, build(*args, **kwargs)
    else:
        with compiling(own) as event:
            library = build(*args, **kwargs)
    if not event.is_in_pass:
        event.build.add(own.source, own.target)
        remember(library, event.build)
    return library


def _compile_event(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Compile:
    given = dict(zip(["mod", "target"], args, strict=False)) | kwargs
    return Compile(name, given.get("target") or tvm.target.Target.current(), given.get("mod"))


def _open_build() -> Build:
    event = innermost(Compile)
    return event.build if event else Build()


def generate_bytecode(generate: Callable[..., Any], builder: Any, module: Any, /, *args: Any) -> Any:
    if passes.thread.folding_into or not is_watched(BytecodeGeneration):
        return generate(builder, module, *args)
    with during(BytecodeGeneration(module, _open_build())):
        return generate(builder, module, *args)


def _jit(jit: Callable[..., Any], executable: Any, /, **kwargs: Any) -> Any:
    """For the C target, this compiles a library and loads it: a new module, with the same kernels."""
    with Muted():
        module = jit(executable, **kwargs)
    if module is not executable.mod:
        remember(module, build_of(executable.mod))
    return module


def _export(export: Callable[..., Any], module: Any, /, file_name: Any, **kwargs: Any) -> Any:
    result = export(module, file_name, **kwargs)
    if isinstance(file_name, str | os.PathLike) and os.path.isfile(file_name):
        dispatch.emit(LibraryExport(os.path.realpath(file_name), build_of(module)))
    return result


def _load(load: Callable[..., Any], /, path: Any) -> Any:
    module = load(path)
    if os.path.isfile(path):
        remember(module, dispatch.emit(LibraryLoad(os.path.realpath(path), build_of(module))).build)
    return module
