import click

from tracer.cli.options import json_option, run_argument, run_named, subcommand
from tracer.cli.output import print_json, print_lines, say
from tracer.render.tables import pass_lines


@subcommand("passes")
@run_argument
@click.option("--changed", is_flag=True, help="Leave out the passes that changed nothing.")
@click.option("--lines", is_flag=True, help="Count the lines of IR that each added and removed.")
@json_option
def command(which: str, changed: bool, lines: bool, as_json: bool) -> None:
    """List a run's passes, with the functions that each changed.

    \b
      tracer passes prev --changed
    """
    run = run_named(which)
    passes = run.passes(changed=changed, lines=lines)
    if as_json:
        print_json(passes)
    elif passes:
        print_lines(pass_lines(passes))
    else:
        say(f"run {run.id} holds no passes{' that changed the IR' if changed else ''}")
