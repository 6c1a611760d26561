import os
import shlex
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import click

from tracer.api.launching import run_program
from tracer.cli.options import Command, database_flag, subcommand
from tracer.errors import TracerError, suggestion
from tracer.recording.capture import python_running
from tracer.recording.launcher import Program
from tracer.settings import process


def _is_model(target: str) -> bool:
    return target.lower().endswith(".onnx")


class _RunCommand(Command):
    def ends_options(self, argument: str) -> bool:
        return not _is_model(argument)

    def program(self, ctx: click.Context) -> str | None:
        return next(iter(ctx.params["target"]), None)


@subcommand("run", _RunCommand)
@click.option("--label", help="A name for the run, such as baseline.")
@click.option("--shape", "shapes", metavar="NAME=1,16", multiple=True, help="The shape of a model's input.")
@click.option("--input", "inputs", metavar="NAME=FILE.npy", multiple=True, help="The values of a model's input.")
@click.argument("target", nargs=-1, metavar="(SCRIPT.py [ARGS]... | -m MODULE [ARGS]... | MODEL.onnx)")
def command(label: str | None, shapes: tuple[str, ...], inputs: tuple[str, ...], target: tuple[str, ...]) -> int:
    """Run a program unchanged, and record it.

    Options come before a script; what follows it is the script's. The exit status is the program's.
    An ONNX model is imported, compiled and called, on inputs made from the seed unless they are given.

    \b
      tracer run --label baseline train.py --epochs 2
      tracer run model.onnx --shape input_ids=1,16
    """
    if not target:
        raise click.UsageError("name a script, a module after -m, or an ONNX model.")
    if _is_model(target[0]):
        program = _model(target, shapes, inputs)
    elif shapes or inputs:
        raise TracerError(f"--shape and --input are for a model, and {target[0]} does not end in .onnx.")
    else:
        program = _module(target) if target[0].startswith("-") else _script(target)
    return run_program(program, process.current(), database_flag(), label)


def _script(target: tuple[str, ...]) -> Program:
    if not os.path.isfile(os.path.join(target[0], "__main__.py")):
        _check_file(target[0], "script")
    return Program(os.path.abspath(target[0]), shlex.join(target), [sys.executable, *target])


def _module(target: tuple[str, ...]) -> Program:
    if not target[0].startswith("-m") or target == ("-m",):
        raise click.UsageError(f"{target[0]} is no option here; a module is run with -m MODULE.")
    name = target[0][2:] or target[1]
    package = name.partition(".")[0]
    # Only the first part is looked up, since finding the rest would run the package's code here.
    if not package or not (
        PathFinder.find_spec(package, [os.getcwd()]) or package in sys.modules or find_spec(package)
    ):
        raise TracerError(f"no module {name!r} in this folder or this Python. Check its name, or install it.")
    return Program(f"-m {name}", shlex.join(target), [sys.executable, *target])


def _model(target: tuple[str, ...], shapes: tuple[str, ...], inputs: tuple[str, ...]) -> Program:
    if len(target) > 1:
        raise click.UsageError(f"a model takes no argument such as {target[1]!r}; give each shape its own --shape.")
    _check_file(target[0], "model")
    options = [
        word
        for flag, values in [("--shape", shapes), ("--input", inputs)]
        for value in values
        for word in (flag, value)
    ]
    arguments = [*python_running("tracer.pipeline.model_program"), *target, *options]
    return Program(os.path.abspath(target[0]), shlex.join([*target, *options]), arguments)


def _check_file(name: str, what: str) -> None:
    path = Path(name)
    if os.path.isdir(path):
        raise TracerError(f"{name} is a folder, not a {what}. Name a file in it.")
    if not os.path.exists(path):
        neighbours = (str(each) for each in path.parent.glob("*.py" if what == "script" else "*.onnx"))
        raise TracerError(f"there is no {what} {name}.{suggestion(name, neighbours) or ' Check the path.'}")
    if not os.access(path, os.R_OK):
        raise TracerError(f"cannot read the {what} {name}. Check its permissions.")
