"""Compiles and code generation."""

import contextlib
import importlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tvm

from tracer.log.intercept import intercept
from tracer.log.recorder import Recorder
from tracer.log.spans import Span
from tracer.probes import kernels, labels, passes
from tracer.probes.generated_code import attach_code, source_of
from tracer.probes.tracing import passes as traced_passes
from tracer.probes.tracing.builds import TracedBuild
from tracer.probes.watching import Muted, Traced, active_recorder, traced_settings
from tracer.probes.worker import worker_of
from tracer.settings.schema import DEFAULTS


class _Thread(threading.local):
    # Set inside relax.build. The tirx.build that it calls is part of the same compile.
    relax_build: kernels.Build | None = None


_thread = _Thread()


def install() -> None:
    # Where they are defined too, since pickle looks them up there.
    for package, home, hook in [
        (tvm.relax, "tvm.relax.vm_build", _build_relax),
        (tvm.tirx, "tvm.tirx.build", _build_tir),
    ]:
        intercept(importlib.import_module(home), "build", hook)
        intercept(importlib.import_module(home), "build", _trace_build)
        package.build = importlib.import_module(home).build
    tvm.register_global_func("tirx.build", tvm.tirx.build, override=True)  # FoldConstant builds through this.
    intercept(importlib.import_module("tvm.tirx.build"), "codegen_build", generate_code)
    intercept(tvm.runtime.Executable, "jit", _jit)


def _trace_build(build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not (settings := traced_settings()) or not (args or "mod" in kwargs):
        return build(*args, **kwargs)
    if traced_passes.depth():  # A pass's own builds are part of that pass.
        with Traced(DEFAULTS):
            return build(*args, **kwargs)
    if TracedBuild.current():
        return build(*args, **kwargs)
    source = args[0] if args else kwargs["mod"]
    passes.watch_current_context()
    with TracedBuild(settings, "build", _target(args, kwargs) or "llvm") as traced:
        traced.start(source)
        return build(*args, **kwargs)


def _build_relax(build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not (recorder := active_recorder()):
        return build(*args, **kwargs)
    outer = _thread.relax_build
    built = _thread.relax_build = kernels.Build()
    try:
        executable = _compile(recorder, "relax.build", _target(args, kwargs), lambda: build(*args, **kwargs))
    finally:
        _thread.relax_build = outer
    with recorder.guard:
        built.labels = labels.of_this_build()
        kernels.remember(executable.mod, built)
    return executable


def _build_tir(build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not (recorder := active_recorder()):
        return build(*args, **kwargs)
    target = _target(args, kwargs)
    if passes.inside_a_pass():
        return _compile(recorder, "tirx.build", target, lambda: build(*args, **kwargs))
    if _thread.relax_build is None:
        library = _compile(recorder, "tirx.build", target, lambda: build(*args, **kwargs))
    else:
        library = build(*args, **kwargs)
    with recorder.guard:
        source = args[0] if args else kwargs["mod"]
        built = _thread.relax_build or kernels.Build()
        built.add(source if isinstance(source, tvm.IRModule) else tvm.IRModule.from_expr(source), target)
        kernels.remember(library, built)
    return library


def _target(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return (args[1] if len(args) > 1 else kwargs.get("target")) or tvm.target.Target.current()


def _compile(recorder: Recorder, name: str, target: Any, build: Callable[[], Any]) -> Any:
    if passes.inside_a_pass() and recorder.settings.log_level < 3:
        return passes.folded_build(build)
    with compile_entry(recorder, name, {"target": str(target)} if target else {}):
        return build()


@contextlib.contextmanager
def compile_entry(recorder: Recorder, name: str, fields: dict[str, Any]) -> Iterator[Span]:
    nested = passes.inside_a_pass()
    passes.watch_current_context()
    if not nested:
        worker_of(recorder).forget_constants()
    try:
        with recorder.begin("compile", name, fields, "compiling") as span, passes.compiling():
            yield span
    finally:
        if not nested:
            with recorder.guard:
                worker_of(recorder).forget()
                if not recorder.first_process:
                    worker_of(recorder).catch_up()


def generate_code(generate: Callable[..., Any], module: Any, target: Any) -> Any:
    """Run a code generator, and record and trace its code."""
    library = _record_code(generate, module, target)
    if traced_settings() and (traced := TracedBuild.current()):
        traced.generated(library, str(target.kind.name))
    return library


def _record_code(generate: Callable[..., Any], module: Any, target: Any) -> Any:
    if passes.is_folding() or not (recorder := active_recorder()):
        return generate(module, target)
    kind = str(target.kind.name)
    with recorder.begin("codegen", kind, {"target": str(target)}, f"generating {kind} code") as span:
        library = generate(module, target)
    with recorder.guard:
        # Not on the worker: the first call of a kernel hands the LLVM module to the JIT, which changes it.
        try:
            source = source_of(library, kind)
        except RuntimeError as error:
            recorder.note(f"TVM does not show its {kind} code: {error}", gap="code", parent=span.id)
        else:
            symbols = (each.attrs.get("global_symbol") or name.name_hint for name, each in module.functions.items())
            names = {str(symbol).removeprefix("__tvm_ffi_") for symbol in symbols}
            worker_of(recorder).submit(lambda: attach_code(recorder, span.id, kind, source, names))
    return library


def _jit(jit: Callable[..., Any], executable: Any, /, **kwargs: Any) -> Any:
    """For the C target, this compiles a library and loads it: a new module, with the same kernels."""
    with Muted():
        module = jit(executable, **kwargs)
    if module is not executable.mod:
        kernels.remember(module, kernels.build_of(executable.mod))
    return module
