import shlex
import signal
import sys

import click

from tracer.cli.options import database_flag, database_flags, json_option, subcommand
from tracer.cli.output import print_json, print_lines
from tracer.cli.run import ProgramCommand, python_option
from tracer.diagnosis.sanitizer.command import Request, check_program
from tracer.diagnosis.sanitizer.report import DEFAULT_TIMEOUT, Report
from tracer.settings import process
from tracer.text.lines import dim


@subcommand("sanitize", ProgramCommand)
@click.option(
    "--shape",
    "shapes",
    metavar="NAME=1,16",
    multiple=True,
    help="A symbolic size, or the shape of a buffer or of a model's input.",
)
@click.option("--input", "inputs", metavar="NAME=FILE.npy", multiple=True, help="The values of a model's input.")
@click.option("--all-blocks", is_flag=True, help="Run every block of a large grid, and not only a sample.")
@click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    help=f"A kernel whose evaluation takes longer is not checked. By default {DEFAULT_TIMEOUT:g}.",
)
@click.option("--label", help="A name for the run.")
@python_option
@json_option
@click.argument("target", nargs=-1, metavar="(SCRIPT.py [ARGS]... | -m MODULE [ARGS]... | MODEL.onnx | MODEL.pt2)")
def command(
    shapes: tuple[str, ...],
    inputs: tuple[str, ...],
    all_blocks: bool,
    timeout: float,
    label: str | None,
    python: str | None,
    as_json: bool,
    target: tuple[str, ...],
) -> int:
    """Find races and bad accesses in kernels, with no GPU.

    It checks every kernel that the program compiles: on the real arguments if it is called, and else on seeded ones.
    The exit status is 0 if all are clean, 1 for findings, 2 for trouble, and 3 if something was not checked.

    \b
      tracer sanitize kernels.py
      tracer sanitize --shape n=4096 --all-blocks kernels.py
    """
    for number in (signal.SIGTERM, signal.SIGHUP):  # The program has a session of its own, and must be ended too.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    request = Request(target, shapes, inputs, python, all_blocks, timeout)
    report = check_program(request, process.current(), database_flag(), label)
    if as_json:
        print_json(report.as_json())
    else:
        print_lines(report.lines())
        if report.findings and report.run is not None:
            print_lines([[], [dim("next".ljust(12)), shlex.join(["tracer", *_next(report), *database_flags()])]])
    return report.status


def _next(report: Report) -> list[str]:
    use = report.findings[0].pass_use
    is_change = use and "leaves out" not in report.findings[0].cause
    return ["ir", str(report.run), "--after", use, "--diff"] if use and is_change else ["view", str(report.run)]
