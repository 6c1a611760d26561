import itertools

import click

from tracer.cli.options import json_option, node_option, run_argument, run_named, subcommand
from tracer.cli.output import print_json_lines, print_lines, say
from tracer.render.tables import match_lines


@subcommand("search")
@click.argument("regex")
@run_argument
@node_option
@json_option
def command(regex: str, which: str, node: str | None, as_json: bool) -> None:
    """Find a pattern in the names of the model's nodes, in logs and in IR.

    For a line of IR, it names the pass after which the line appears, and the one after which it goes.

    \b
      tracer search 'T\\.exp'
    """
    run = run_named(which)
    matches = run.search(regex, node=node)
    if (first := next(matches, None)) is None:
        say(f"nothing in run {run.id} matches")
    elif as_json:
        print_json_lines(itertools.chain([first], matches))
    else:
        print_lines(match_lines(itertools.chain([first], matches)))
