"""A run's view with its baseline, and the reports that are made of it."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tracer.errors import unknown
from tracer.render.run.descriptions import Describer
from tracer.render.run.filters import NodeView
from tracer.render.run.tree import text_report_lines
from tracer.render.run.view import View
from tracer.settings.schema import Settings
from tracer.store.files.output_files import output_file
from tracer.store.files.own_files import OwnFiles
from tracer.store.files.spool import Spool
from tracer.store.read.model_nodes import NodeFilter
from tracer.store.read.reader import RunReader
from tracer.text.lines import line_text
from tracer.text.words import with_tilde

SUFFIXES = {"text": ".txt", "markdown": ".md", "html": ".html"}
_MOST_LINES = {"text": 1000, "markdown": 10, "html": 1000}  # Of IR and of routine logs, under one entry.


def view_of(
    reader: RunReader, settings: Settings, *, fold: bool = False, fold_loops: bool = False, node: str | None = None
) -> View:
    """With the differences from the baseline marked, if the settings name one."""
    baseline = None
    if settings.prev_run_prefix is not None:
        from tracer.api.baselines import differences  # It loads NumPy.

        baseline = differences(reader, settings)
    if chosen := NodeFilter.checked(node, reader):
        return NodeView(reader, settings, chosen, baseline)
    return View(reader, settings, baseline=baseline, fold=fold, fold_loops=fold_loops)


def report_text(
    reader: RunReader,
    settings: Settings,
    format: str,
    folder: Path,
    *,
    everything: bool = False,
    node: str | None = None,
) -> Iterator[str]:
    """The lines of a report that is to lie in `folder`."""
    if format not in SUFFIXES:
        raise unknown("report format", format, SUFFIXES)
    view = view_of(reader, settings, fold=format != "text" and not everything, fold_loops=not everything, node=node)
    most_lines = None if everything else _MOST_LINES[format]
    describer = Describer(view, most_lines=most_lines, report_folder=os.path.abspath(folder))
    if format == "html":
        from tracer.render.run.report_html import html_lines

        return map(with_tilde, html_lines(describer, everything=everything))
    if format == "markdown":
        from tracer.render.run.report_markdown import markdown_lines

        return map(with_tilde, markdown_lines(describer, everything=everything))
    return map(with_tilde, map(line_text, text_report_lines(describer)))


def format_of(path: Path | None) -> str:
    by_suffix = {suffix: format for format, suffix in SUFFIXES.items()} | {".htm": "html", ".markdown": "markdown"}
    return by_suffix.get(path.suffix.lower() if path else "", "text")


def save(lines: Iterable[str], path: Path, databases: Sequence[Path]) -> None:
    with output_file(path, databases) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def write_report(reader: RunReader, settings: Settings, stem: Path, spool: Spool | None = None) -> Path | None:
    """Write the report that `debug_backend` asks for, if any, as `stem` and a suffix, in one step.

    It is entered among tracer's own files, as one of the run of `spool`. Anyone else's file is left alone.
    """
    if (suffix := SUFFIXES.get(settings.debug_backend)) is None:
        return None
    lines = report_text(reader, settings, settings.debug_backend, stem.parent)

    def fill(draft: Path) -> None:
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)

    return OwnFiles(stem.parent).write(stem.name + suffix, "report", spool, fill)


def print_report(reader: RunReader, settings: Settings) -> None:
    """For a run that keeps no file."""
    format = settings.debug_backend if settings.debug_backend in SUFFIXES else "text"
    with contextlib.suppress(BrokenPipeError):
        for line in report_text(reader, settings, format, Path.cwd()):
            print(line)
