"""Carrying the open scope into threads, pools and child processes, which Python starts with none."""

import functools
import os
import subprocess
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tracer.log import state
from tracer.log.intercept import around, intercept, when_imported

SCOPE_VARIABLE = "_TRACER_SCOPE"
_ATTRIBUTE = "_tracer_scope"
_environment_lock = threading.RLock()


class _Inherited:
    """A span of another process."""

    activity = ""

    def __init__(self, token: str) -> None:
        self.run_key, _, entry = token.partition(":")
        self.id = int(entry or 0)


def inherited_parent(run_key: str) -> int:
    """The entry that was open where this process was started."""
    inherited = _Inherited(os.environ.get(SCOPE_VARIABLE, ""))
    return inherited.id if inherited.run_key == run_key else 0


@functools.cache
def follow() -> None:
    intercept(threading.Thread, "start", _start_thread)
    intercept(threading.Thread, "_bootstrap_inner", _run_thread)
    intercept(subprocess.Popen, "__init__", _start_subprocess)
    when_imported("concurrent.futures.thread", lambda module: intercept(module.ThreadPoolExecutor, "submit", _submit))
    when_imported("multiprocessing.process", _follow_multiprocessing)
    os.register_at_fork(after_in_child=_renew_lock)


def _token() -> str | None:
    recorder = state.recorder
    return f"{recorder.run_key}:{recorder.parent()}" if recorder else None


def _start_thread(start: Callable[..., None], thread: threading.Thread) -> None:
    if state.recorder is not None:
        vars(thread)[_ATTRIBUTE] = state.span.get()
    start(thread)


def _run_thread(run: Callable[..., None], thread: threading.Thread) -> None:
    state.span.set(vars(thread).pop(_ATTRIBUTE, None))
    run(thread)


def _submit(submit: Callable[..., Any], pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    if state.recorder is None:
        return submit(pool, task, *args, **kwargs)
    span = state.span.get()

    def run_under_span() -> Any:
        state.span.set(span)
        return task(*args, **kwargs)

    return submit(pool, around(run_under_span, lambda run: run()))


def _start_subprocess(start: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    if (token := _token()) is None:
        return start(*args, **kwargs)
    environment = kwargs.get("env")
    if environment is not None:
        joins_the_run = state.RUN_VARIABLE in environment
        return start(*args, **kwargs | {"env": {**environment, SCOPE_VARIABLE: token}} if joins_the_run else kwargs)
    with _environment_lock:
        os.putenv(SCOPE_VARIABLE, token)
        try:
            return start(*args, **kwargs)
        finally:
            os.putenv(SCOPE_VARIABLE, os.environ.get(SCOPE_VARIABLE, ""))


def _follow_multiprocessing(module: ModuleType) -> None:
    def start(original: Callable[..., None], process: Any) -> None:
        if token := _token():
            vars(process)[_ATTRIBUTE] = token  # It is pickled along with the process.
        original(process)

    def bootstrap(original: Callable[..., int], process: Any, /, *args: Any, **kwargs: Any) -> int:
        inherited = _Inherited(vars(process).get(_ATTRIBUTE, ""))
        if state.recorder is not None and state.recorder.run_key == inherited.run_key:
            state.recorder.base = inherited.id
        return original(process, *args, **kwargs)

    intercept(module.BaseProcess, "start", start)
    intercept(module.BaseProcess, "_bootstrap", bootstrap)


def _renew_lock() -> None:
    global _environment_lock
    _environment_lock = threading.RLock()
