"""Carrying the run and its open scope into threads, pools and child processes."""

import ctypes
import functools
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from tracer import private_imports
from tracer.intercept import around, intercept, when_imported
from tracer.log import state
from tracer.log.spans import open_span
from tracer.settings import secrets

SCOPE_VARIABLE = "_TRACER_SCOPE"
_BOOT_FOLDER = str(Path(__file__).parents[1] / "boot")
_PYTHON = re.compile(r"python[\d.]*t?")
# After any options that take a value, a group of flags with one that skips PYTHONPATH or sitecustomize.
_ISOLATING_FLAG = re.compile(r"(?:-[WX] ?\S+ |-[^\Wcm]+ )*-[^\WcmWX]*([IES])")
_ATTRIBUTE = "_tracer_scope"
_environment_lock = threading.RLock()


def inherited_parent(run_key: str, token: str | None = None) -> int:
    """The entry of this run that was open where this process was started."""
    key, _, entry = (os.environ.get(SCOPE_VARIABLE, "") if token is None else token).partition(":")
    return int(entry) if key == run_key else 0


def joining_variables(spool: Path, python_path: str | None) -> dict[str, str]:
    """The variables that make a Python process join the run with this spool."""
    paths = python_path.split(os.pathsep) if python_path else []
    paths = paths if paths[:1] == [_BOOT_FOLDER] else [_BOOT_FOLDER, *paths]
    variables = {state.RUN_VARIABLE: str(spool), "PYTHONPATH": os.pathsep.join(paths)}
    if private_imports.folders:
        variables[private_imports.PATH_VARIABLE] = os.pathsep.join(private_imports.folders)
    return variables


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
        vars(thread)[_ATTRIBUTE] = open_span.get()
    start(thread)


def _run_thread(run: Callable[..., None], thread: threading.Thread) -> None:
    open_span.set(vars(thread).pop(_ATTRIBUTE, None))
    run(thread)


def _submit(submit: Callable[..., Any], pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    if state.recorder is None:
        return submit(pool, task, *args, **kwargs)
    span = open_span.get()

    def run_under_span() -> Any:
        open_span.set(span)
        return task(*args, **kwargs)

    return submit(pool, around(run_under_span, lambda run: run()))


def _start_subprocess(start: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    if (recorder := state.recorder) is None or _is_started_by_tracer():
        return start(*args, **kwargs)
    python_arguments = _python_arguments(command := args[1] if len(args) > 1 else kwargs.get("args"))
    if python_arguments and (flag := _ISOLATING_FLAG.match(python_arguments)):
        recorder.note(f"a process ran unrecorded: Python was started with -{flag[1]}", gap="record")
    if not isinstance(given := kwargs.get("env"), Mapping):
        return _with_joining_environment(start, *args, **kwargs)
    # An environment that the program built for another kind of child stays as it is.
    if state.RUN_VARIABLE in given or python_arguments is not None:
        handed_over = repr([command, dict(given)])
        kwargs["env"] = {**secrets.for_child(handed_over), **given, **_variables_for_child(given.get("PYTHONPATH"))}
    return start(*args, **kwargs)


def _is_started_by_tracer() -> bool:
    """Its own helper processes choose their environment themselves."""
    frame = sys._getframe(3)
    while frame.f_back and frame.f_globals.get("__name__") == "subprocess":
        frame = frame.f_back
    caller = str(frame.f_globals.get("__name__"))
    return caller.startswith("tracer.") and caller not in (__name__, around.__module__)  # Those pass a call on.


def _python_arguments(command: Any) -> str | None:
    """What follows the name of the program, if that is Python."""
    if isinstance(command, str | bytes | os.PathLike):
        command = os.fsdecode(command).split()
    if not (isinstance(command, list | tuple) and command and isinstance(command[0], str | bytes | os.PathLike)):
        return None
    is_python = _PYTHON.fullmatch(os.path.basename(os.fsdecode(command[0])))
    return " ".join(map(str, command[1:])) if is_python else None


def _variables_for_child(python_path: Any) -> dict[str, str]:
    if (recorder := state.recorder) is None:
        return {}
    variables = joining_variables(recorder.spool.folder, python_path and os.fsdecode(python_path))
    return variables | {SCOPE_VARIABLE: _token() or ""}


def _with_joining_environment(start: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """Children inherit the run's variables even if the program has changed or cleared its environment."""
    getenv = ctypes.PyDLL(None).getenv  # Unlike `os.environ`, it knows what `os.putenv` has set.
    getenv.restype = ctypes.c_char_p
    with _environment_lock:
        variables = _variables_for_child(getenv(b"PYTHONPATH"))
        earlier = {name: getenv(name.encode()) for name in variables}
        for name, value in variables.items():
            os.putenv(name, value)
        try:
            start(*args, **kwargs)
        finally:
            for name, value in earlier.items():
                if value is None:
                    os.unsetenv(name)
                else:
                    os.putenv(name, value)


def _follow_multiprocessing(module: ModuleType) -> None:
    def start(original: Callable[..., None], process: Any) -> None:
        if token := _token():
            vars(process)[_ATTRIBUTE] = token  # It is pickled along with the process.
        _with_joining_environment(original, process)

    def bootstrap(original: Callable[..., int], process: Any, /, *args: Any, **kwargs: Any) -> int:
        if (recorder := state.recorder) and (token := vars(process).get(_ATTRIBUTE)):
            recorder.base = inherited_parent(recorder.run_key, token)
        return original(process, *args, **kwargs)

    intercept(module.BaseProcess, "start", start)
    intercept(module.BaseProcess, "_bootstrap", bootstrap)


def _renew_lock() -> None:
    global _environment_lock
    _environment_lock = threading.RLock()
