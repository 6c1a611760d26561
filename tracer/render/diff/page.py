"""A comparison as one page that needs no other file, and runs no script."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from tracer.render.diff.layout import Content, Hunks, Report
from tracer.render.diff.texts import DiffRow, Words, rows_of
from tracer.render.html.markup import details_tag, escaped, line_html
from tracer.render.html.style import HEAD
from tracer.store.database.catalog import RunInfo
from tracer.text.words import circumstances, duration, outcome_text, phrases


def page_lines(report: Report, runs: Sequence[RunInfo], names: Sequence[str]) -> Iterator[str]:
    """The earlier run comes first, and is on the left throughout."""
    left, right = (
        escaped(f"run {name}" + (f" ({run.label})" if run.label else "")) for run, name in zip(runs, names, strict=True)
    )
    heads = f'<th class="out">- {left}</th><th class="in">+ {right}</th>'
    yield HEAD
    yield f"<title>{escaped(report.headline.text)}</title>"
    yield f'<body class="diff"><h1>{line_html([report.headline])}</h1>'
    yield from _runs(runs, heads)
    yield "<dl>"
    for title, contents, _ in [*report.summary, report.next]:
        if body := "\n".join(_items(contents, heads)):
            yield f"<dt>{escaped(title)}</dt><dd>{body}</dd>"
    yield "</dl>"
    for title, contents, is_folded in report.details:
        yield f"{details_tag(not is_folded)}<summary>{escaped(title)}</summary>"
        yield from _items(contents, heads)
        yield "</details>"
    yield "</html>"


def _runs(runs: Sequence[RunInfo], heads: str) -> Iterator[str]:
    yield f'<table class="runs"><tr><td></td>{heads}</tr>'
    facts = {
        "command": [run.command for run in runs],
        "started": list(map(circumstances, runs)),
        "outcome": [phrases([outcome_text(run), duration(run.seconds)], " after ") for run in runs],
    }
    for title, texts in facts.items():
        yield f"<tr><th>{title}</th>{''.join(f'<td>{escaped(text)}</td>' for text in texts)}</tr>"
    yield "</table>"


def _items(items: Iterable[Content], heads: str) -> Iterator[str]:
    for is_hunks, group in itertools.groupby(items, lambda item: isinstance(item, Hunks)):
        yield f"<table><thead><tr>{heads}</tr></thead>" if is_hunks else "<pre>"
        for item in group:
            yield from map(_row, rows_of(item.stretches)) if isinstance(item, Hunks) else [line_html(item)]
        yield "</table>" if is_hunks else "</pre>"


def _row(row: DiffRow) -> str:
    if row.skipped:
        return f'<tr><td colspan="2" class="dim">… {row.skipped} lines alike</td></tr>'
    return f"<tr>{_cell(row.a, '' if row.same else 'out')}{_cell(row.b, '' if row.same else 'in')}</tr>"


def _cell(words: Words | None, style: str) -> str:
    content = "".join(f"<mark>{escaped(text)}</mark>" if mark and text else escaped(text) for text, mark in words or ())
    return f'<td class="{style}">{content}</td>' if style and words is not None else f"<td>{content}</td>"
