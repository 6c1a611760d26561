"""From the words after `tracer run` to the program that they name."""

import os
import shlex
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from tracer.errors import TracerError, suggestion
from tracer.recording.launcher import Program
from tracer.recording.output.capture import python_running
from tracer.settings import secrets

_MODEL_SUFFIXES = ".onnx", ".pt2"
_CHECKPOINT_SUFFIXES = ".pt", ".pth"


def is_model(target: str) -> bool:
    return target.lower().endswith(_MODEL_SUFFIXES)


def program_of(target: tuple[str, ...], shapes: Sequence[str] = (), inputs: Sequence[str] = ()) -> Program:
    """`shapes` and `inputs` are a model's, as `NAME=1,16` and `NAME=FILE.npy`."""
    if not target:
        raise TracerError("name a script, a module after -m, or a model that ends in .onnx or .pt2.")
    secrets.remember(target)
    if is_model(target[0]):
        return _model(target, shapes, inputs)
    if target[0].lower().endswith(_CHECKPOINT_SUFFIXES):
        raise TracerError(
            f"{target[0]} is named like a checkpoint. Save the model with torch.export.save, as a .pt2 file."
        )
    if shapes or inputs:
        raise TracerError(f"--shape and --input are for a model, and {target[0]} does not end in .onnx or .pt2.")
    return _module(target) if target[0].startswith("-") else _script(target)


def _script(target: tuple[str, ...]) -> Program:
    if not os.path.isfile(os.path.join(target[0], "__main__.py")):
        _check_file(target[0], "script")
    return Program(os.path.abspath(target[0]), shlex.join(target), [sys.executable, *target])


def _module(target: tuple[str, ...]) -> Program:
    if not target[0].startswith("-m") or target == ("-m",):
        raise TracerError(f"{target[0]} is no option here; a module is run with -m MODULE.")
    name = target[0][2:] or target[1]
    package = name.partition(".")[0]
    # Only the first part is looked up, since finding the rest would run the package's code here.
    if not package or not (
        PathFinder.find_spec(package, [os.getcwd()]) or package in sys.modules or find_spec(package)
    ):
        raise TracerError(f"no module {name!r} in this folder or this Python. Check its name, or install it.")
    return Program(f"-m {name}", shlex.join(target), [sys.executable, *target])


def _model(target: tuple[str, ...], shapes: Sequence[str], inputs: Sequence[str]) -> Program:
    if len(target) > 1:
        raise TracerError(f"a model takes no argument such as {target[1]!r}; give each shape its own --shape.")
    _check_file(target[0], "model")
    check_tvm("a model")
    options = [
        word
        for flag, values in [("--shape", shapes), ("--input", inputs)]
        for value in values
        for word in (flag, value)
    ]
    arguments = [*python_running("tracer.pipeline.model_program"), *target, *options]
    return Program(os.path.abspath(target[0]), shlex.join([*target, *options]), arguments)


def check_tvm(user: str) -> None:
    """Reading needs no TVM, so tracer may be installed without it."""
    if find_spec("tvm") is None:
        raise TracerError(f"{user} needs TVM, which this Python lacks. Install it with `pip install apache-tvm`.")


def _check_file(name: str, what: str) -> None:
    path = Path(name)
    if os.path.isdir(path):
        raise TracerError(f"{name} is a folder, not a {what}. Name a file in it.")
    if not os.path.exists(path):
        neighbours = (str(each) for each in path.parent.glob("*.py" if what == "script" else f"*{path.suffix}"))
        raise TracerError(f"there is no {what} {name}.{suggestion(name, neighbours) or ' Check the path.'}")
    if not os.access(path, os.R_OK):
        raise TracerError(f"cannot read the {what} {name}. Check its permissions.")
