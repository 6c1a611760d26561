"""From the words after `tracer run` to the program that they name."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from tracer.errors import TracerError, suggestion
from tracer.recording.interpreters import Interpreter, interpreter_at, python_running
from tracer.recording.launcher import Program
from tracer.settings import secrets

_MODEL_SUFFIXES = ".onnx", ".pt2"
_CHECKPOINT_SUFFIXES = ".pt", ".pth"
_WITH_TVM = "tvm", "tilelang"


def is_model(target: str) -> bool:
    return target.lower().endswith(_MODEL_SUFFIXES)


def model_options(
    shapes: Mapping[str, Sequence[int]] | None, inputs: Mapping[str, str | os.PathLike[str]] | None
) -> tuple[list[str], list[str]]:
    """The arguments of a Python equivalent, as `--shape` and `--input` take them."""
    return (
        [f"{name}={','.join(map(str, shape))}" for name, shape in (shapes or {}).items()],
        [f"{name}={os.fspath(path)}" for name, path in (inputs or {}).items()],
    )


def program_of(
    target: tuple[str, ...],
    shapes: Sequence[str] = (),
    inputs: Sequence[str] = (),
    python: str | os.PathLike[str] | None = None,
) -> Program:
    """`shapes` and `inputs` are a model's, as `NAME=1,16` and `NAME=FILE.npy`. `python` is what `--python` takes."""
    if not target:
        raise TracerError("name a script, a module after -m, or a model that ends in .onnx or .pt2.")
    secrets.remember(target)
    wanted = [*_WITH_TVM, *filter(None, [_module_name(target).partition(".")[0]])]
    interpreter = None if python is None else interpreter_at(python, wanted)
    if is_model(target[0]):
        return _model(target, shapes, inputs, interpreter)
    if target[0].lower().endswith(_CHECKPOINT_SUFFIXES):
        raise TracerError(
            f"{target[0]} is named like a checkpoint. Save the model with torch.export.save, as a .pt2 file."
        )
    if shapes or inputs:
        raise TracerError(f"--shape and --input are for a model, and {target[0]} does not end in .onnx or .pt2.")
    return _module(target, interpreter) if target[0].startswith("-") else _script(target, interpreter)


def _script(target: tuple[str, ...], python: Interpreter | None) -> Program:
    if not os.path.isfile(os.path.join(target[0], "__main__.py")):
        _check_file(target[0], "script")
    return Program(os.path.abspath(target[0]), shlex.join(target), [_path_of(python), *target], python)


def _module_name(target: tuple[str, ...]) -> str:
    return (target[0][2:] or "".join(target[1:2])) if target[0].startswith("-m") else ""


def _module(target: tuple[str, ...], python: Interpreter | None) -> Program:
    if not target[0].startswith("-m") or target == ("-m",):
        raise TracerError(f"{target[0]} is no option here; a module is run with -m MODULE.")
    name = _module_name(target)
    package = name.partition(".")[0]
    # Only the first part is looked up, since finding the rest would run the package's code here.
    if not package or not (PathFinder.find_spec(package, [os.getcwd()]) or _can_import(package, python)):
        raise TracerError(f"no module {name!r} in this folder or {_name_of(python)}. Check its name, or install it.")
    return Program(f"-m {name}", shlex.join(target), [_path_of(python), *target], python)


def _model(
    target: tuple[str, ...], shapes: Sequence[str], inputs: Sequence[str], python: Interpreter | None
) -> Program:
    if len(target) > 1:
        raise TracerError(f"a model takes no argument such as {target[1]!r}; give each shape its own --shape.")
    _check_file(target[0], "model")
    check_tvm("a model", python, ["tvm"])
    options = [
        word
        for flag, values in [("--shape", shapes), ("--input", inputs)]
        for value in values
        for word in (flag, value)
    ]
    arguments = [*python_running("tracer.pipeline.model_program", python), *target, *options]
    return Program(os.path.abspath(target[0]), shlex.join([*target, *options]), arguments, python)


def check_tvm(user: str, python: Interpreter | None = None, packages: Sequence[str] = _WITH_TVM) -> None:
    """Reading needs no TVM, so tracer may be installed without it."""
    if not any(_can_import(package, python) for package in packages):
        raise TracerError(
            f"{user} needs TVM, which {_name_of(python)} lacks. Install it with `pip install apache-tvm`."
        )


def _can_import(package: str, python: Interpreter | None) -> bool:
    return package in python.modules if python else package in sys.modules or find_spec(package) is not None


def _path_of(python: Interpreter | None) -> str:
    return python.path if python else sys.executable


def _name_of(python: Interpreter | None) -> str:
    return python.path if python else "this Python"


def _check_file(name: str, what: str) -> None:
    path = Path(name)
    if os.path.isdir(path):
        raise TracerError(f"{name} is a folder, not a {what}. Name a file in it.")
    if not os.path.exists(path):
        neighbours = (str(each) for each in path.parent.glob("*.py" if what == "script" else f"*{path.suffix}"))
        raise TracerError(f"there is no {what} {name}.{suggestion(name, neighbours) or ' Check the path.'}")
    if not os.access(path, os.R_OK):
        raise TracerError(f"cannot read the {what} {name}. Check its permissions.")
