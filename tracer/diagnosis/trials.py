"""Trying something in a child process, which may crash or hang. A fork has TVM loaded already, and starts at once."""

import contextlib
import multiprocessing
import os
import pickle
import runpy
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from tracer.adapter.versions.saving import IRPickler
from tracer.diagnosis.collect.exceptions import error_text

Exit = tuple[int, BaseException | None]  # A status, and the exception that nothing caught.
STOPPED = 77  # The exit status of a trial that was about to have an effect outside blame's folder.

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Python's audit events, with how many of their first arguments are paths.
_CHANGES_TO_FILES = {
    "os.chmod": 1,
    "os.link": 2,
    "os.remove": 1,
    "os.rename": 2,
    "os.rmdir": 1,
    "os.truncate": 1,
    "shutil.rmtree": 1,
    "sqlite3.connect": 1,
}
_OTHER_EFFECTS = "os.exec", "os.posix_spawn", "os.system", "socket.connect", "socket.sendto", "subprocess.Popen"


class Trial(NamedTuple):
    """`status` is negative for a signal, and None if the time ran out."""

    status: int | None
    value: Any = None
    error: str = ""


class RunningTrial:
    """A trial that runs the source of the user's passes, which can do anything, must be `isolated_in` a folder."""

    def __init__(self, function: Callable[[], Any], isolated_in: Path | None = None) -> None:
        self._answer = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = multiprocessing.get_context("fork").Process(target=self._run, args=(function, isolated_in))
        self._child.start()

    def ending(self, seconds: float | None = None) -> Trial:
        self._child.join(seconds)
        status = self._child.exitcode
        self._child.kill()
        self._child.join()
        with self._answer, contextlib.suppress(EOFError, pickle.UnpicklingError):
            self._answer.seek(0)
            return Trial(status, *pickle.load(self._answer))
        return Trial(status)

    def _run(self, function: Callable[[], Any], isolated_in: Path | None) -> None:
        threading.Thread(target=_die_with, args=[os.getppid()], daemon=True).start()
        try:
            if isolated_in:
                _isolate(isolated_in)
            IRPickler(self._answer).dump((function(), ""))
        except Exception as error:
            pickle.dump((None, error_text(error)), self._answer)
        self._answer.flush()
        os._exit(0)


def run_trial(function: Callable[[], Any], seconds: float, isolated_in: Path | None = None) -> Trial:
    return RunningTrial(function, isolated_in).ending(seconds)


def run_script(arguments: Sequence[str]) -> Exit:
    """As `python` would, for use in a trial."""
    sys.argv[:] = arguments
    sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
    return exit_of(lambda: runpy.run_path(arguments[0], run_name="__main__"))


def exit_of(program: Callable[[], object]) -> Exit:
    try:
        program()
    except SystemExit as leaving:
        return leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None), None
    except Exception as error:
        return 1, error
    return 0, None


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _isolate(folder: Path) -> None:
    """From now on this process works in a new folder inside `folder`, and ends rather than change anything outside."""
    folder = folder.resolve()
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(prefix="scratch-", dir=folder)
    os.chdir(tempfile.tempdir)
    sys.dont_write_bytecode = True

    def is_outside(path: Any) -> bool:
        if isinstance(path, int) or (real := os.path.realpath(os.fsdecode(path))) == os.devnull:
            return False
        return not Path(real).is_relative_to(folder)

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        path_count = 1 if event == "open" and arguments[2] & _WRITING else _CHANGES_TO_FILES.get(event, 0)
        if any(map(is_outside, arguments[:path_count])) or (event in _OTHER_EFFECTS and _is_users(sys._getframe(1))):
            os._exit(STOPPED)  # A pass could catch an exception.

    sys.addaudithook(check)


def _is_users(frame: FrameType) -> bool:
    """Whether pass source made this call of the standard library. TVM may start a compiler."""
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", "__main__")) == "__main__"
