import sys

import click

from tracer.api.comparing import diff
from tracer.cli.options import database_flag, database_flags, json_option, run_argument, run_name, run_named, subcommand
from tracer.cli.output import diff_width, print_lines, program_output_to_stderr
from tracer.render.diff.layout import report_lines
from tracer.render.diff.summary import report_of
from tracer.session.editing import edit
from tracer.text.as_json import dumps


@subcommand("edit")
@run_argument
@click.option("--after", metavar="PASS", help="Edit the IR that came out of this pass.")
@click.option("--code", is_flag=True, help="Edit the generated code.")
@click.option("--function", metavar="NAME", help="Only this function.")
@click.option("--label", help="A name for the new run.")
@click.option("--yes", is_flag=True, help="Do not ask before running a command that was recorded elsewhere.")
@json_option
def command(
    which: str, after: str | None, code: bool, function: str | None, label: str | None, yes: bool, as_json: bool
) -> int:
    """Edit a run's IR or code in $EDITOR, run its program with the edit, and diff.

    The program and TVM stay as they are. The exit status is that of `tracer diff`.

    \b
      tracer edit --after LegalizeOps --function matmul
      tracer edit --code --function matmul
    """
    output = program_output_to_stderr() if as_json else None
    old, confirm = run_named(which), (lambda _: True) if yes else _ask
    new = edit(old, after=after, code=code, function=function, confirm=confirm, label=label, db=database_flag())
    result = diff(old, new)
    if output:
        print(dumps(result.as_dict(), indent=2), file=output, flush=True)
    else:
        report = report_of(result, (run_name(old), run_name(new)), flags=database_flags())
        print_lines([[], *report_lines(report, diff_width())])
    return {True: 0, False: 1, None: 3}[result.same]


def _ask(question: str) -> bool:
    print(f"tracer: {question}", file=sys.stderr)
    try:
        return click.confirm("Run it?", err=True)
    except click.Abort:
        print(file=sys.stderr)
        return False
