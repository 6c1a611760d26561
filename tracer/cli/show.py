from typing import Any, get_args

import click
import msgspec

from tracer.api.reporting import view_of
from tracer.api.runs import Run, reader_of
from tracer.cli.options import json_option, node_option, run_argument, run_named, subcommand
from tracer.cli.output import has_no_reader, page_lines, print_json_lines, print_lines
from tracer.errors import TracerError, unknown
from tracer.query.following import follow
from tracer.render.run.descriptions import Describer
from tracer.render.run.filters import filtered, is_chosen, with_warnings_folded, without_unshown_records
from tracer.render.run.heading import title
from tracer.render.run.tree import event_lines, tree_lines
from tracer.render.run.view import View, Walk
from tracer.settings.schema import Settings, Severity
from tracer.store.format.records import TOP
from tracer.store.read.entries import entry_of
from tracer.store.read.reader import RunReader
from tracer.text.items import Item, Omission
from tracer.text.lines import dim
from tracer.text.settings import shown_settings
from tracer.text.words import circumstances

_KINDS = "scope log output compile pass codegen call transfer error note truncated".split()
_MOST_LINES = 5


def _kinds(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> set[str]:
    kinds = {kind.strip().lower() for each in given for kind in each.split(",")}
    if invalid := sorted(kinds.difference(_KINDS)):
        raise unknown("kind of entry", invalid[0], _KINDS)
    return kinds


@subcommand("show")
@run_argument
@click.option("--depth", type=click.IntRange(1), metavar="N", help="Only this many levels.")
@click.option("--scope", type=int, default=TOP, metavar="ID", help="Only this entry, and what it holds.")
@click.option(
    "--kind", "kinds", multiple=True, callback=_kinds, metavar="KIND", help=f"Only these: {', '.join(_KINDS)}."
)
@click.option("--level", type=click.Choice(get_args(Severity), False), help="Leave out log events below this.")
@node_option
@click.option("--all", "everything", is_flag=True, help="Fold nothing, and list every record and routine line.")
@click.option("--follow", "-f", "following", is_flag=True, help="Print entries as they arrive, until the run ends.")
@click.option("--no-pager", is_flag=True, help="Do not page long output on a terminal.")
@json_option
def command(
    which: str,
    depth: int | None,
    scope: int,
    kinds: set[str],
    level: str | None,
    node: str | None,
    everything: bool,
    following: bool,
    no_pager: bool,
    as_json: bool,
) -> None:
    """Show a run as a tree. Passes that changed nothing, and repeated calls and warnings, fold into one line.

    RUN is a number, a label, last (the default), prev, or FILE.db[:RUN].

    \b
      tracer show --depth 2 --logs-print-scope-ids
      tracer show --debug-highlights='nan|inf' --debug-log-prune-upto=3
    """
    run = run_named(which)
    reader = reader_of(run)
    settings = shown_settings(reader, uncut=everything)
    most_lines = None if everything else _MOST_LINES
    if following:
        if scope != TOP or node is not None:
            option = "--scope" if node is None else "--node"
            raise TracerError(f"--follow shows a whole run. Leave out {option}, or narrow it with --depth or --kind.")
        return _follow(run, settings, depth, kinds, level, most_lines, as_json)
    view = view_of(reader, settings, fold=not (everything or as_json or kinds), node=node)
    walk: Walk = view.walk(scope, depth)
    if kinds or level:
        walk = filtered(walk, kinds, level, with_paths=not as_json)
    if view.fold:
        walk = with_warnings_folded(walk if level else without_unshown_records(walk, reader), reader)
    if as_json:
        # --depth asks for no deeper line, not even a marker.
        return print_json_lines(_json(reader, *each) for each in walk if getattr(each[1], "reason", "") != "deeper")
    return page_lines(tree_lines(Describer(view, most_lines=most_lines), walk), may_page=not no_pager)


def _json(reader: RunReader, depth: int, item: Item) -> dict[str, Any]:
    marks = {"highlight": item.highlight, "differs": item.differs}
    if isinstance(item, Omission):
        position = {"id": item.stored_as, "parent": item.parent or None, "depth": depth}
        return position | {"kind": "truncated", "text": item.text, "reason": item.reason, "count": item.count} | marks
    return msgspec.structs.asdict(entry_of(reader, depth, item.row)) | marks


def _follow(
    run: Run,
    settings: Settings,
    depth: int | None,
    kinds: set[str],
    level: str | None,
    most_lines: int | None,
    as_json: bool,
) -> None:
    began = reader_of(run).info
    if not as_json:
        print_lines([title(began), [dim(circumstances(began))], []])
    for reader, events in follow(lambda: reader_of(run)):
        view = View(reader, settings, is_growing=True)
        chosen = (each for each in events if each.depth <= (depth or each.depth) and is_chosen(each.row, kinds, level))
        if as_json:
            print_json_lines(_json(reader, each.depth, view.item(each.row)) for each in chosen if not each.is_end)
        else:
            describer = Describer(view, most_lines=most_lines)
            print_lines(line for each in chosen for line in event_lines(describer, *each))
        if has_no_reader():
            return
    if began.status != reader.info.status and not as_json:
        print_lines([[], title(reader.info)])
