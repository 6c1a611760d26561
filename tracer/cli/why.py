from typing import Any

import click
import msgspec

from tracer.api.runs import reader_of
from tracer.cli.options import (
    database_flags,
    index_option,
    json_option,
    node_option,
    run_argument,
    run_name,
    run_named,
    subcommand,
)
from tracer.cli.output import print_json, print_lines
from tracer.cli.stores import say_gaps
from tracer.query.why import Cause
from tracer.render.why import cause_lines
from tracer.text.stores import naming_for, store_json


@subcommand("why")
@run_argument
@click.option(
    "--buffer", metavar="B", help="A buffer, a graph variable, or output. With --node, by default its result."
)
@index_option(required=True)
@click.option("--kernel", metavar="K", help="The kernel; by default the last that stored to the buffer.")
@click.option("--call", metavar="ID", type=int, help="The call, if not the kernel's last.")
@node_option
@click.option(
    "--depth",
    type=click.IntRange(1, 100),
    help="How many stores to go back; by default 8, or to where a NaN or inf began.",
)
@json_option
def command(which: str, as_json: bool, **element: Any) -> None:
    """Walk back through the stores that led to one element.

    \b
      TRACER=T tracer run script.py
      tracer why --buffer C --index 2,3
      tracer why --node h.3.attn --index 0,2,3
    """
    run = run_named(which)
    cause = run.why(**element)
    if as_json:
        print_json(_cause_json(cause))
    else:
        print_lines(cause_lines(cause, naming_for(reader_of(run)), run_name(run), database_flags()))
    say_gaps(reader_of(run))


def _cause_json(cause: Cause) -> dict[str, Any]:
    steps = [
        msgspec.structs.asdict(step)
        | {"store": store_json(step.store), "operands": list(map(_cause_json, step.operands))}
        for step in cause.steps
    ]
    return msgspec.structs.asdict(cause) | {"steps": steps}
