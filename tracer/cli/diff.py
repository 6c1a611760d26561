import shutil

import click

from tracer.api.comparing import diff
from tracer.api.runs import reader_of, shown_with
from tracer.cli.options import database_flags, json_option, run_name, run_named, subcommand
from tracer.cli.output import print_json, print_lines
from tracer.render.verdict import verdict_lines


@subcommand("diff")
@click.argument("a", default="prev")
@click.argument("b", default="last")
@json_option
def command(a: str, b: str, as_json: bool) -> int:
    """Name the first pass, function and value where two runs part.

    A is prev and B is last unless given. The exit status is 0 if they are the same, 1 if they differ,
    2 for trouble, and 3 if no difference was found but not all could be compared.

    \b
      tracer diff
      tracer diff baseline
    """
    runs = run_named(a), run_named(b)
    result = diff(*runs)
    if a.lower() == "prev":
        last = reader_of(run_named("last")).info
        which = (
            "the last earlier run of the same program"
            if result.a.program == last.program
            else "the run before, of another program"
        )
        result.notes.insert(0, f"prev is run {result.a.id}, {which}: {result.a.command}")
    if as_json:
        print_json(result.as_dict())
    else:
        decimals = shown_with(reader_of(runs[1]), "print_decimals_precision")
        width = max(shutil.get_terminal_size((160, 0)).columns, 120)
        print_lines(verdict_lines(result, (run_name(runs[0]), run_name(runs[1])), database_flags(), decimals, width))
    return {True: 0, False: 1, None: 3}[result.same]
