import click
import msgspec

from tracer.api.runs import reader_of
from tracer.cli.options import json_option, run_argument, run_named, subcommand
from tracer.cli.output import print_json_lines, print_lines
from tracer.render.tree import tree_lines


@subcommand("show")
@run_argument
@click.option("--all", "everything", is_flag=True, help="Do not fold idle passes and repeated calls.")
@json_option
def command(which: str, everything: bool, as_json: bool) -> None:
    """Show a run as a tree.

    RUN is a number, a label, last (the default), prev, or FILE.db[:RUN].
    """
    run = run_named(which)
    if as_json:
        # Nothing is highlighted without a pattern to match.
        print_json_lines(msgspec.structs.asdict(entry) | {"highlight": False} for entry in run.entries())
    else:
        print_lines(tree_lines(reader_of(run), fold=not everything))
