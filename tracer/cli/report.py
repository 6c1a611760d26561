from pathlib import Path

import click

from tracer.api.reporting import SUFFIXES, format_of, report_text
from tracer.api.runs import reader_of
from tracer.cli.options import node_option, run_argument, run_named, subcommand
from tracer.cli.output import say, write_text
from tracer.render.run.report_markdown import LONGEST_ISSUE
from tracer.text.settings import shown_settings

_LARGE_PAGE = 20 << 20


@subcommand("report")
@run_argument
@click.option("--format", type=click.Choice(list(SUFFIXES)), help="By default, what FILE's name suggests, or text.")
@click.option("-o", "--output", metavar="FILE", help="Write it here, and not to standard output.")
@click.option("--all", "everything", is_flag=True, help="Fold nothing, and include every IR diff and routine line.")
@node_option
def command(which: str, format: str | None, output: str | None, everything: bool, node: str | None) -> None:
    """Write a run as a report to read or send.

    The HTML is one file that works offline. The Markdown is made for a GitHub issue.

    \b
      tracer report -o run.html
      tracer report --format markdown --debug-highlights=nan --debug-log-prune-upto=3
    """
    run, path = run_named(which), Path(output).expanduser() if output and output != "-" else None
    format = format or format_of(path)
    settings, folder = shown_settings(reader := reader_of(run), uncut=everything), path.parent if path else Path.cwd()
    write_text(report_text(reader, settings, format, folder, everything=everything, node=node), path, [run.path])
    if path is None:
        return
    say(f"wrote {path}")
    if format == "markdown" and path.stat().st_size > LONGEST_ISSUE:
        say(f"a GitHub issue holds {LONGEST_ISSUE:,} characters, so attach the file, or prune or truncate the report")
    elif format == "html" and path.stat().st_size > _LARGE_PAGE:
        say("a page of this size is slow to open; prune or truncate the report to make it smaller")
