import gc
from collections.abc import Callable
from typing import Any

import click

from tracer.cli.options import Command, database_flag, subcommand
from tracer.errors import CannotWrite
from tracer.recording.launcher import run_unrecorded
from tracer.recording.opening import OpenRun
from tracer.session.launching import record_program, say
from tracer.session.programs import is_model, program_of
from tracer.settings import process
from tracer.store.format.experiments import Change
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


def experiment_options(function: Callable[..., Any]) -> Any:
    replace = "After that pass, use the functions in FILE. code=FILE replaces generated code."
    function = click.option("--replace", metavar="PASS=FILE", multiple=True, help=replace)(function)
    return click.option("--skip", metavar="PASS", multiple=True, help="Leave this pass out.")(function)


@subcommand("run", ProgramCommand)
@program_options
@experiment_options
@click.argument("target", nargs=-1, metavar="(SCRIPT.py [ARGS]... | -m MODULE [ARGS]... | MODEL.onnx | MODEL.pt2)")
def command(
    label: str | None,
    shapes: tuple[str, ...],
    inputs: tuple[str, ...],
    python: str | None,
    skip: tuple[str, ...],
    replace: tuple[str, ...],
    target: tuple[str, ...],
) -> int:
    """Run a program unchanged, and record it.

    Options come before a script; what follows it is the script's. The exit status is the program's.
    A model is imported, compiled and called. Inputs that are not given are its examples, or are made from the seed.
    With --skip or --replace, the run is an experiment.

    \b
      tracer run --label baseline train.py --epochs 2
      tracer run --python old/bin/python train.py
      tracer run --skip FuseOps --replace LegalizeOps=edited.py train.py
      tracer run model.onnx --shape input_ids=1,16
    """
    gc.freeze()  # Python then ends sooner. Any later, it would keep a database from being closed.
    program, changes = program_of(target, shapes, inputs, python), _changes(skip, replace)
    try:
        run = OpenRun(process.current(), database_flag(), label, launched=True, changes=changes)
        return record_program(run, program).exit_code or 0
    except CannotWrite as error:  # It is raised only before the program has begun.
        if changes or is_model(target[0]):  # A model is run for the sake of its record alone.
            raise
        say(unrecorded(error))
    return run_unrecorded(program, process.current())


def _changes(skip: tuple[str, ...], replace: tuple[str, ...]) -> tuple[Change, ...]:
    if not (skip or replace):
        return ()
    from tracer.session.experiments import changes_from  # The program would wait for the reader that it loads.

    return tuple(changes_from(skip, replace))
