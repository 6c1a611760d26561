"""Seeing every pass, under whatever pass context and on whatever thread it runs."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tvm

from tracer.adapter import dispatch, graphs
from tracer.adapter.callers import script_line
from tracer.adapter.events import PassRequest, PassRun
from tracer.intercept import hide_own_frames, intercept

_Context = tvm.transform.PassContext
_all_instruments = _Context.instruments.fget
# Written directly, since override_instruments would call the exit and enter hooks of the user's own.
_set_instruments = next(field.setter for field in _Context.__tvm_ffi_type_info__.fields if field.name == "instruments")
_instruments: list[Any] = []
_spares_inputs = False
_MOST_RENAMED = 4096
_renamed: dict[Any, str] = {}


class _Thread(threading.local):
    folding_into: PassRun | None = None  # The pass whose folded build is running.
    last_called: tuple[int, str] = 0, ""  # The address of the info of the pass that Python called last, and from where.


thread = _Thread()


class _Instrument(tvm.instrument.PassInstrument):
    def run_before_pass(self, module: Any, info: Any) -> None:
        if folding_into := thread.folding_into:
            folding_into.nested_passes += 1
        elif dispatch.is_watched(PassRun):
            name, (called, line) = name_of(info), thread.last_called
            graphs.before_pass(name, module)
            try:
                dispatch.begin(PassRun(name, info, module, line if called == info.__chandle__() else ""))
            except BaseException as error:
                hide_own_frames(error)
                raise

    def run_after_pass(self, module: Any, info: Any) -> None:
        if thread.folding_into or not dispatch.is_watched(PassRun):
            return
        name = name_of(info)
        for event in reversed(dispatch.thread.open_events):
            if isinstance(event, PassRun) and event.name == name:
                event.after = module
                dispatch.end(event)
                return


class _Skipper(tvm.instrument.PassInstrument):
    def should_run(self, module: Any, info: Any) -> bool:
        return not dispatch.emit(PassRequest(name_of(info))).is_skipped


def install() -> None:
    _add_instrument(_Instrument())
    _Context.instruments = property(lambda context: tvm.runtime.convert(_users_instruments(context)))
    intercept(tvm.transform.Pass, "__call__", _call_pass)
    intercept(_Context, "__enter__", _change_context)
    intercept(_Context, "override_instruments", _change_context)


@functools.cache
def allow_skipping() -> None:
    """Emit a `PassRequest` before each pass from now on. It costs a call of Python for each, so it is not the rule."""
    _add_instrument(_Skipper())


def rename(info: Any, name: str) -> None:
    """Report the pass that has this info under another name."""
    _renamed[info] = name
    for oldest in list(_renamed)[:-_MOST_RENAMED]:
        _renamed.pop(oldest, None)


def name_of(info: Any) -> str:
    return (_renamed and _renamed.get(info)) or str(info.name)


def allow_replacing() -> None:
    """A subscriber may change a pass's result from now on. That may be the very module that the program gave it."""
    global _spares_inputs
    _spares_inputs = True


def watch_current_context() -> None:
    if dispatch.is_watched(PassRun):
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


def _add_instrument(instrument: Any) -> None:
    # PassRun contexts outlive the interpreter. Were this freed then, TVM would call into a dead Python.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(instrument))
    _instruments.append(instrument)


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
        if dispatch.is_watched(PassRun):
            _watch(context)


def _call_pass(call: Callable[..., Any], transform: Any, /, *args: Any, **kwargs: Any) -> Any:
    if thread.folding_into or not dispatch.is_watched(PassRun):
        return call(transform, *args, **kwargs)
    _watch(_Context.current())
    if _spares_inputs and args and isinstance(args[0], tvm.IRModule):
        args = args[0].clone(), *args[1:]
    thread.last_called = transform.info.__chandle__(), script_line()
    depth = len(dispatch.thread.open_events)
    try:
        return call(transform, *args, **kwargs)
    except BaseException as error:
        dispatch.end_inner_events(depth, error)
        raise
