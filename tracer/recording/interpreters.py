"""The Python that runs a program or one of tracer's helper processes: tracer's own, or the one after `--python`."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

from tracer import private_imports
from tracer.errors import TracerError

_ANSWER_SECONDS = 30
# Any version of Python can run this. A shell stops at its first line.
_QUESTION = """def ask():
    import json, platform, sys
    suffix, found = "", []
    if sys.version_info >= (3, 4):
        import importlib.machinery, importlib.util
        suffix = importlib.machinery.EXTENSION_SUFFIXES[0]
        found = [name for name in sys.argv[1:] if name in sys.modules or importlib.util.find_spec(name)]
    print("\\ntracer " + json.dumps([platform.python_version(), suffix, found]))
import sys
sys.path[:] = [entry for entry in sys.path if entry]
ask()
"""


class Interpreter(NamedTuple):
    """A Python of another environment. `modules` are those of the wanted ones that it can import."""

    path: str
    version: str
    modules: Sequence[str]


def interpreter_at(name: str | os.PathLike[str], wanted: Sequence[str] = ()) -> Interpreter:
    """`name` is the executable, a command on `PATH`, or the folder of an environment."""
    path, words = _executable(os.fspath(name)), f"--python: {os.fspath(name)}"
    try:
        command = [path, "-c", _QUESTION, *wanted]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWER_SECONDS)
        version, suffix, modules = json.loads(done.stdout.rpartition(b"\ntracer ")[2].partition(b"\n")[0])
    except (OSError, subprocess.TimeoutExpired, ValueError, TypeError):
        raise TracerError(f"{words} does not start as Python does. Name one such as .venv/bin/python.") from None
    minor = version.split(".")[:2]
    if minor != list(platform.python_version_tuple()[:2]):
        raise TracerError(
            f"{words} is Python {version}, and tracer is installed in {platform.python_version()}. "
            f"They must be of the same minor version: install tracer with Python {'.'.join(minor)}."
            if tuple(map(int, minor)) >= (3, 11)
            else f"{words} is Python {version}. tracer needs 3.11 or later."
        )
    if suffix != EXTENSION_SUFFIXES[0]:
        raise TracerError(
            f"{words} loads native modules named *{suffix}, and tracer's are *{EXTENSION_SUFFIXES[0]}. "
            "Install tracer with that kind of Python."
        )
    return Interpreter(path, version, modules)


def _executable(name: str) -> str:
    """Links are kept, since it is the link that makes a Python that of a virtual environment."""
    path = os.path.expanduser(name)
    if os.path.isdir(path):
        path = os.path.join(path, "bin", "python")
    elif os.sep not in path:
        import shutil  # A program waits for what is loaded before it starts.

        path = shutil.which(path) or path
    if not os.path.isfile(path):
        raise TracerError(f"--python: there is no {path or 'path'}. Name an interpreter, such as .venv/bin/python.")
    return str(Path(path).absolute())


def dependency_path() -> str:
    """Where another Python finds tracer's dependencies."""
    return os.pathsep.join(private_imports.folders or filter(os.path.isdir, sys.path))


def python_running(module: str, python: Interpreter | None = None) -> list[str]:
    """The command that runs one of tracer's modules, whatever files lie in the working folder."""
    installed_in = str(Path(__file__).absolute().parents[2])
    if python or private_imports.folders:
        setup = (
            f"sys.path.insert(0, {installed_in!r}); import tracer; del sys.path[0]; "
            f"import tracer.private_imports as p; p.install({dependency_path()!r})"
        )
    else:
        setup = f"sys.path.append({installed_in!r})"
    code = f"__package__ = 'tracer'; import sys; {setup}; import {module} as m; m.main()"
    return [python.path if python else sys.executable, "-P", "-c", code]
