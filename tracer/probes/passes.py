"""Seeing every pass, under whatever pass context and on whatever thread it runs."""

import contextlib
import ctypes
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import tvm

from tracer.log.intercept import hide_own_frames, intercept
from tracer.log.recorder import Recorder
from tracer.log.spans import Span
from tracer.probes import labels
from tracer.probes.printing import Snapshot
from tracer.probes.tracing import passes as traced_passes
from tracer.probes.watching import active_recorder, traced_settings
from tracer.probes.worker import worker_of

_Context = tvm.transform.PassContext
_all_instruments = _Context.instruments.fget
# Written directly, since override_instruments would call the exit and enter hooks of the user's own.
_set_instruments = next(field.setter for field in _Context.__tvm_ffi_type_info__.fields if field.name == "instruments")


@dataclasses.dataclass
class _OpenPass:
    name: str
    span: Span
    nested_builds: int = 0
    nested_passes: int = 0
    nested_seconds: float = 0.0


class _Thread(threading.local):
    def __init__(self) -> None:
        self.passes: list[_OpenPass] = []
        self.folding_into: _OpenPass | None = None
        self.compiles = 0


_thread = _Thread()


class _Instrument(tvm.instrument.PassInstrument):
    def run_before_pass(self, module: Any, info: Any) -> None:
        if folding_into := _thread.folding_into:
            folding_into.nested_passes += 1
        elif recorder := active_recorder():
            try:
                _begin(recorder, module, str(info.name))
            except BaseException as error:
                hide_own_frames(error)
                raise
        traced_passes.before(module, info)

    def run_after_pass(self, module: Any, info: Any) -> None:
        traced_passes.after(module, info)
        if _thread.folding_into or not (recorder := active_recorder()):
            return
        name = info.name
        depth = next(
            (depth for depth in reversed(range(len(_thread.passes))) if _thread.passes[depth].name == name), None
        )
        if depth is not None:
            _unwind(depth + 1, RuntimeError("the pass raised, and TVM went on"))
            _end(recorder, module)


_instruments: list[Any] = []


def install() -> None:
    add_instrument(_Instrument())
    _Context.instruments = property(lambda context: tvm.runtime.convert(_users_instruments(context)))
    intercept(tvm.transform.Pass, "__call__", _call_pass)
    intercept(_Context, "__enter__", _change_context)
    intercept(_Context, "override_instruments", _change_context)


def add_instrument(instrument: Any) -> None:
    """Let it see every pass from now on. The program does not see it."""
    # Pass contexts outlive the interpreter. Were this freed then, TVM would call into a dead Python.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(instrument))
    _instruments.append(instrument)


def watch_current_context() -> None:
    if recorder := active_recorder():
        with recorder.guard:
            _watch(_Context.current())
    elif _is_wanted():
        _watch(_Context.current())


@contextlib.contextmanager
def inner_context(opt_level: int, disabled: list[str], defaults: dict[str, Any]) -> Iterator[None]:
    """The current pass context with these changed. Its instruments go on seeing passes, and are not entered again."""
    outer = _Context.current()
    disabled = [*outer.disabled_pass, *disabled]
    with _Context(opt_level, list(outer.required_pass), disabled, config=defaults | dict(outer.config)) as context:
        _set_instruments(context, _users_instruments(outer))
        try:
            watch_current_context()
            yield
        finally:
            _set_instruments(context, [])


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Within it the program has no turn between passes, so a constant is hashed only once."""
    _thread.compiles += 1
    try:
        yield
    finally:
        _thread.compiles -= 1


def inside_a_pass() -> bool:
    return bool(_thread.passes)


def folded_build(build: Callable[[], Any]) -> Any:
    """Run a build that a pass has started, and only count it, on that pass."""
    if _thread.folding_into:
        return build()
    enclosing = _thread.folding_into = _thread.passes[-1]
    started = time.perf_counter()
    try:
        return build()
    finally:
        _thread.folding_into = None
        enclosing.nested_builds += 1
        enclosing.nested_seconds += time.perf_counter() - started


def is_folding() -> bool:
    return _thread.folding_into is not None


def _is_wanted() -> bool:
    return bool(len(_instruments) > 1 or active_recorder() or traced_settings())


def _users_instruments(context: Any) -> list[Any]:
    return [each for each in _all_instruments(context) if not any(map(each.same_as, _instruments))]


def _watch(context: Any) -> None:
    instruments = list(_all_instruments(context))
    if absent := [ours for ours in _instruments if not any(map(ours.same_as, instruments))]:
        _set_instruments(context, [*instruments, *absent])


def _change_context(change: Callable[..., Any], context: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Off meanwhile: when one of the user's hooks raises, TVM logs the name of every instrument.
    if users := _users_instruments(context):
        _set_instruments(context, users)
    try:
        return change(context, *args, **kwargs)
    finally:
        if _is_wanted():
            _watch(context)


def _call_pass(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _thread.folding_into:
        return call(*args, **kwargs)
    watch_current_context()
    depth, traced_depth = len(_thread.passes), traced_passes.depth()
    try:
        return call(*args, **kwargs)
    except BaseException as error:
        hide_own_frames(error)
        _unwind(depth, error)  # TVM tells no instrument that a pass has raised.
        traced_passes.unwind(traced_depth)
        raise


def _begin(recorder: Recorder, module: Any, name: str) -> None:
    span = recorder.begin("pass", name, {}, f"running the pass {name}")
    _thread.passes.append(_OpenPass(name, span))
    with recorder.guard:
        if len(_thread.passes) == 1 and not _thread.compiles:
            worker_of(recorder).forget_constants()  # The program has had its turn, and may have overwritten one.
        worker_of(recorder).attach_ir(span.id, "before", Snapshot.of(module))
        labels.before_pass(name, module)


def _end(recorder: Recorder, module: Any) -> None:
    entry = _close(None)
    with recorder.guard:
        worker = worker_of(recorder)
        worker.attach_ir(entry, "after", Snapshot.of(module))
        # Pools end their workers without warning, as soon as the results are in.
        if not recorder.first_process and not _thread.passes:
            worker.catch_up()


def _unwind(depth: int, error: BaseException) -> None:
    while len(_thread.passes) > depth:
        _close(error)


def _close(error: BaseException | None) -> int:
    closing = _thread.passes.pop()
    if closing.nested_builds:
        closing.span.added |= {
            "nested_builds": closing.nested_builds,
            "nested_passes": closing.nested_passes,
            "nested_seconds": round(closing.nested_seconds, 6),
        }
    closing.span.end(error)
    return closing.span.id
