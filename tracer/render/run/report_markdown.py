"""A run's report as Markdown for a GitHub issue.

Users' text goes only into code spans and fences. Escapes would not do: GitHub finds mentions, issue numbers and
addresses in escaped text too.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from tracer.query.stats import stats_of
from tracer.render import stats
from tracer.render.run.descriptions import Describer
from tracer.render.run.heading import (
    has_thresholds,
    is_verdict,
    remark_lines,
    title_of,
    toc_of,
    verdict_text,
)
from tracer.render.run.ir_excerpts import Excerpts
from tracer.text.items import Item, Shown
from tracer.text.lines import Line, Link, Styled, all_styled, line_text
from tracer.text.words import circumstances, duration, outcome_text, phrases, printable

LONGEST_ISSUE = 65_536
_IR_BUDGET = 40_000
_DEEPEST_LIST = 8  # Parsers give up on lists that nest much deeper.
_LINES_A_FENCE = 1000
_HARMLESS = re.compile(r"(?:[a-zA-Z0-9 ,;()…µ-]|(?<=\d)[.:](?=\d)|(?<=[a-z])_(?=[a-z])|(?<=tir)\.|(?<=tirx)\.)*")


def markdown_lines(describer: Describer, *, everything: bool) -> Iterator[str]:
    view, run = describer.view, describer.view.reader.info
    yield f"## Run {run.id}{f' {_code(run.label)}' if run.label else ''}: {_words(outcome_text(run))}"
    yield from ["", f"{_code(run.command)} {duration(run.seconds)}".rstrip(), "", _words(circumstances(run)), ""]
    if verdict := verdict_text(view.reader):
        yield from [*_fenced([line] for line in verdict.split("\n")), ""]
    for line in remark_lines(describer):
        yield from [_code(line_text(line)), ""]
    anchored = set()
    if has_thresholds(view.settings):
        toc = toc_of(view)
        anchored = {item.row.id for _, item in toc.scopes}
        yield from ["### Contents", ""]
        for depth, scope in toc.scopes:
            yield f"{_bullet(depth)}[{_code(title_of(scope))}](#user-content-e{scope.row.id})"
        yield from [f"- … {toc.left_out:,} more", ""] if toc.left_out else [""]
    yield from ["### Entries", ""]
    passes = []
    for depth, item in view.walk():
        if not is_verdict(item):
            yield from _item_lines(describer, depth, item, anchored)
        if isinstance(item, Shown) and item.row.kind == "pass":
            passes.append(item)
    for number, table in enumerate(stats.tables(stats_of(view.reader, view.chosen))):
        yield from ["", "### Costs", ""] if number == 0 else [""]
        yield from _table_lines(table)
    yield from _ir_lines(Excerpts(view, None if everything else _IR_BUDGET), passes)


def _item_lines(describer: Describer, depth: int, item: Item, anchored: set[int]) -> Iterator[str]:
    parts = [phrases([item.highlight and "🟡", item.differs and "🔺"], "")]
    if isinstance(item, Shown):
        anchor = f'<a name="user-content-e{item.row.id}"></a>' if item.row.id in anchored else ""
        parts += [describer.wording.time_tag(item.row.started).strip() + anchor]
    yield _bullet(depth) + " ".join(filter(None, [*parts, _inline(describer.line(item))]))
    indent = "  " * min(depth, _DEEPEST_LIST)
    language = "diff" if isinstance(item, Shown) and item.row.kind == "pass" else ""
    yield from (indent + line for line in _fenced(describer.lines_under(item), language))


def _ir_lines(excerpts: Excerpts, passes: list[Shown]) -> Iterator[str]:
    heading = ["", "### What the passes did"]
    for item in passes:
        if lines := list(_fenced(excerpts.lines(item), "diff")):
            yield from [*heading, "", "<details><summary>", "", _code(item.row.text), "", "</summary>", ""]
            yield from [*lines, "", "</details>"]
            heading = []


def _table_lines(table: stats.Table) -> Iterator[str]:
    yield f"| {' | '.join(table.header)} |"
    yield "|" + "".join("--:|" if column in table.right else "---|" for column in range(len(table.header)))
    for row in table.rows:
        texts = enumerate(line_text([cell]) for cell in row)
        cells = (text if column in table.right else _code(text).replace("|", "\\|") for column, text in texts)
        yield f"| {' | '.join(cells)} |"
    if table.rest:
        yield f"| … {table.rest} |"


def _bullet(depth: int) -> str:
    return "  " * (min(depth, _DEEPEST_LIST) - 1) + (f"- (depth {depth}) " if depth > _DEEPEST_LIST else "- ")


def _inline(line: Line) -> str:
    parts = []
    for form, group in itertools.groupby((piece for piece in all_styled(line) if piece.text), _form):
        text = "".join(piece.text for piece in group)
        if form == "match":
            parts.append(f"<ins><b>{_code(text)}</b></ins>")
        elif form == "code":
            parts.append(_code(text))
        else:
            words = _words(text.strip()) if form == "words" else f"[{_code(text)}]({form})"
            parts.append(f" {words} " if words and form == "words" else words or " ")
    return "".join(parts).strip()


def _form(piece: Styled) -> str:
    if isinstance(piece, Link) and not piece.address.startswith("file:"):  # GitHub allows no such link.
        return f"<{piece.address}>"
    return "match" if piece.style == "match" else "code" if piece.style in ("", "bold") else "words"


def _words(text: str) -> str:
    """Tracer's own words stay plain, unless there is any doubt."""
    return text if _HARMLESS.fullmatch(text) else _code(text)


def _code(text: str) -> str:
    if not text.strip():
        return " " if text else ""
    text = printable(text)
    ticks = "`" * (_longest_ticks(text) + 1)
    padding = " " if "`" in (text[0], text[-1]) or text[0] == text[-1] == " " else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def _fenced(lines: Iterable[Line], language: str = "") -> Iterator[str]:
    texts = map(line_text, lines)
    while batch := list(itertools.islice(texts, _LINES_A_FENCE)):
        fence = "`" * max(_longest_ticks("\n".join(batch)) + 1, 3)
        yield from [fence + language, *batch, fence]


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text))) if "`" in text else 0
