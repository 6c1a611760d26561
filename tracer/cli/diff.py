import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import click

from tracer.api.baselines import baseline_of
from tracer.api.comparing import diff
from tracer.api.reporting import format_of
from tracer.api.runs import Run, reader_of
from tracer.cli.options import Command, database_flags, json_option, run_name, run_named, subcommand
from tracer.cli.output import diff_width, page_lines, say, write_text
from tracer.compare.rules import SETTINGS_OF_DIFF, Part
from tracer.errors import TracerError
from tracer.render.diff import page
from tracer.render.diff.layout import report_lines
from tracer.render.diff.summary import report_of
from tracer.settings import process
from tracer.text.as_json import dumps
from tracer.text.lines import line_text
from tracer.text.settings import shown_settings
from tracer.text.stores import naming_for
from tracer.text.words import with_tilde

_SKIP = 125  # What `git bisect run` takes for "this commit cannot be tested".


class _DiffCommand(Command):
    """With --bisect, trouble of any sort must not read as a bad commit."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _skipping_on_trouble("--bisect" in args):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _skipping_on_trouble(ctx.params["bisect"]):
            return super().invoke(ctx)


@contextlib.contextmanager
def _skipping_on_trouble(bisect: bool) -> Iterator[None]:
    try:
        yield
    except (TracerError, OSError, click.UsageError) as error:
        if not bisect:
            raise
        say(error.format_message() if isinstance(error, click.UsageError) else str(error))
        raise click.exceptions.Exit(_SKIP) from None


@subcommand("diff", _DiffCommand)
@click.argument("a", required=False)
@click.argument("b", default="last")
@click.option("--all", "everything", is_flag=True, help="List every difference, and not only the first of each kind.")
@click.option("--stat", is_flag=True, help="Print only the counts.")
@click.option("--only", type=click.Choice(get_args(Part)), help="Compare only this part.")
@click.option("--pass", "pass_name", metavar="PASS", help="Compare only the IR after this pass, and show all of it.")
@click.option("--function", metavar="NAME", help="Compare only this function, and show all of it.")
@click.option("--kernel", metavar="NAME", help="Compare only the values of this kernel.")
@click.option("--node", metavar="NAME", help="Compare only the values of this node or module of the model.")
@click.option("--unified", "-u", "layout", flag_value="unified", help="Put changed lines under each other (default).")
@click.option("--side-by-side", "-y", "layout", flag_value="sides", help="Put changed lines beside each other.")
@click.option("--format", "form", type=click.Choice(["text", "html"]), help="html is one page with every difference.")
@click.option("--output", "-o", metavar="FILE", help="Write to this file; as a page, if its name ends in .html.")
@click.option("--no-pager", is_flag=True, help="Do not page long output on a terminal.")
@click.option("--bisect", is_flag=True, help="Exit with 125 in place of 2 and 3, for `git bisect run`.")
@json_option
def command(
    a: str | None,
    b: str,
    stat: bool,
    layout: str | None,
    form: str | None,
    output: str | None,
    no_pager: bool,
    bisect: bool,
    as_json: bool,
    **focus: Any,
) -> int:
    """Name the first pass, function and value where two runs part.

    A is prev, or the baseline that prev_run_prefix names, and B is last unless given. The exit status is 0 if
    they are the same, 1 if they differ, 2 for trouble, and 3 if no difference was found but not all could be compared.

    \b
      tracer diff
      tracer diff baseline --diff-rtol=1e-3 --diff-atol=1e-5
      tracer diff --pass FuseOps --function main --side-by-side
      tracer diff old.db:3 last --format html -o diff.html
    """
    if as_json and form:
        raise click.UsageError("--json and --format each choose the form of the output; give one.")
    output = output if output and output != "-" else None
    if output and not (form or as_json):
        form = format_of(Path(output))
    old, new, remark = _runs(a, b)
    focus["everything"] |= form == "html" and not stat
    result = diff(old, new, **focus)
    result.notes[:0] = [remark] if remark else []
    names = run_name(old), run_name(new)
    naming = naming_for(reader_of(new), labelled=False)
    report = report_of(result, names, naming, flags=database_flags(), diff_flags=_diff_flags(), stat=stat)
    lines = report_lines(report, diff_width(), side_by_side=layout == "sides")
    if as_json:
        write_text([dumps(result.as_dict(), indent=2)], output, [old.path, new.path])
    elif form == "html":
        write_text(map(with_tilde, page.page_lines(report, (result.a, result.b), names)), output, [old.path, new.path])
    elif output:
        write_text(map(with_tilde, map(line_text, lines)), output, [old.path, new.path])
    else:
        page_lines(lines, may_page=not no_pager)
    return {True: 0, False: 1, None: _SKIP if bisect else 3}[result.same]


def _runs(a: str | None, b: str) -> tuple[Run, Run, str | None]:
    """With a remark on which run the first is, if that was not spelled out."""
    if a is None and (prefix := shown_settings(reader_of(new := run_named(b))).prev_run_prefix):
        baseline = baseline_of(reader_of(new), prefix)
        old = Run(baseline.path, baseline.info.id)
        return old, new, f"run {run_name(old)} is the baseline for prev_run_prefix={prefix}: {old.command}"
    old, new = run_named(a or "prev"), run_named(b)
    if (a or "prev").lower() != "prev":
        return old, new, None
    is_same_program = reader_of(old).info.program == reader_of(run_named("last")).info.program
    which = "the last earlier run of the same program" if is_same_program else "the run before, of another program"
    return old, new, f"prev is run {old.id}, {which}: {old.command}"


def _diff_flags() -> list[str]:
    """The settings on this command line that another diff needs, to see the same."""
    current = process.current()
    names = (name for name in SETTINGS_OF_DIFF if current.source(name).startswith("command line"))
    return [f"--{name.replace('_', '-')}={getattr(current.settings, name)}" for name in names]
