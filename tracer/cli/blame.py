import shlex
import signal
import sys

import click

from tracer.cli.options import database_flag, database_flags, json_option, subcommand
from tracer.cli.output import print_json, print_lines
from tracer.cli.run import ProgramCommand, program_options
from tracer.diagnosis.command import DEFAULT_TIMEOUT, find_culprit
from tracer.diagnosis.evidence import Request
from tracer.diagnosis.verdict import Verdict
from tracer.settings import process
from tracer.text.lines import dim


@subcommand("blame", ProgramCommand)
@click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    help=f"A run of the program that takes longer is a hang. By default {DEFAULT_TIMEOUT:g}.",
)
@click.option("--expect", metavar="FILE.npy", help="The right result of the program's last call.")
@click.option(
    "--rerun", is_flag=True, help="Let blame run the program again to try workarounds, with all that the program does."
)
@program_options
@json_option
@click.argument("target", nargs=-1, metavar="(SCRIPT.py [ARGS]... | MODEL.onnx | MODEL.pt2)")
def command(
    timeout: float,
    expect: str | None,
    rerun: bool,
    label: str | None,
    shapes: tuple[str, ...],
    inputs: tuple[str, ...],
    python: str | None,
    as_json: bool,
    target: tuple[str, ...],
) -> int:
    """Find what broke a program, and write a reproducer.

    It explains wrong results, exceptions, crashes and hangs, and needs no good run. The program runs once.
    The exit status is 0 if nothing is wrong, 1 if it names a culprit, 2 for trouble, and 3 if it cannot tell.

    \b
      tracer blame model.onnx --shape input_ids=1,16
      tracer blame --timeout 30 train.py --epochs 1
    """
    for number in (signal.SIGTERM, signal.SIGHUP):  # The program has a session of its own, and must be ended too.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    request = Request(target, timeout, expect, rerun, shapes, inputs, python)
    verdict = find_culprit(request, process.current(), database_flag(), label)
    if as_json:
        print_json(verdict.as_json())
    else:
        print_lines(verdict.lines())
        if verdict.status and verdict.run is not None:
            print_lines([[], [dim("next".ljust(12)), shlex.join(["tracer", *_next(verdict), *database_flags()])]])
    return verdict.status


def _next(verdict: Verdict) -> list[str]:
    if verdict.pass_name and verdict.change and verdict.build_run != 0:
        function = ["--function", verdict.function] if verdict.function else []
        return [
            "ir",
            str(verdict.build_run or verdict.run),
            "--after",
            verdict.pass_use or verdict.pass_name,
            *function,
            "--diff",
        ]
    return ["show", str(verdict.run)]
