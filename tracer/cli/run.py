import gc
from collections.abc import Callable
from typing import Any

import click

from tracer.cli.options import Command, database_flag, subcommand
from tracer.errors import CannotWrite
from tracer.recording.launcher import run_unrecorded
from tracer.session.launching import run_program, say
from tracer.session.programs import is_model, program_of
from tracer.settings import process
from tracer.text.remarks import unrecorded


class ProgramCommand(Command):
    """What follows a script is the script's."""

    def ends_options(self, argument: str) -> bool:
        return not is_model(argument)

    def program(self, ctx: click.Context) -> str | None:
        return next(iter(ctx.params["target"]), None)


python_option = click.option(
    "--python", metavar="PATH", help="Run it with this Python and its TVM. Nothing need be installed there."
)


def program_options(function: Callable[..., Any]) -> Any:
    for option in [
        python_option,
        click.option(
            "--input", "inputs", metavar="NAME=FILE.npy", multiple=True, help="The values of a model's input."
        ),
        click.option("--shape", "shapes", metavar="NAME=1,16", multiple=True, help="The shape of a model's input."),
        click.option("--label", help="A name for the run, such as baseline."),
    ]:
        function = option(function)
    return function


@subcommand("run", ProgramCommand)
@program_options
@click.argument("target", nargs=-1, metavar="(SCRIPT.py [ARGS]... | -m MODULE [ARGS]... | MODEL.onnx | MODEL.pt2)")
def command(
    label: str | None, shapes: tuple[str, ...], inputs: tuple[str, ...], python: str | None, target: tuple[str, ...]
) -> int:
    """Run a program unchanged, and record it.

    Options come before a script; what follows it is the script's. The exit status is the program's.
    A model is imported, compiled and called. Inputs that are not given are its examples, or are made from the seed.

    \b
      tracer run --label baseline train.py --epochs 2
      tracer run --python old/bin/python train.py
      tracer run model.onnx --shape input_ids=1,16
    """
    gc.freeze()  # Python then ends sooner. Any later, it would keep a database from being closed.
    program = program_of(target, shapes, inputs, python)
    try:
        return run_program(program, process.current(), database_flag(), label)
    except CannotWrite as error:
        if is_model(target[0]):  # It is run for the sake of its record alone.
            raise
        say(unrecorded(error))
    return run_unrecorded(program, process.current())
