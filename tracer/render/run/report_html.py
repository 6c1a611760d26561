"""A run's report as one page that needs no other file, and runs no script."""

import dataclasses
import itertools
from collections.abc import Iterator

from tracer.query.stats import Stats, stats_of
from tracer.render import stats
from tracer.render.html.markup import details_tag, diff_line_html, escaped, line_html
from tracer.render.html.style import HEAD
from tracer.render.run.descriptions import Describer
from tracer.render.run.heading import is_verdict, remark_lines, run_name, title_of, toc_of, verdict_text
from tracer.render.run.ir_excerpts import Excerpts
from tracer.render.run.nonfinite_calls import NonfiniteCalls
from tracer.render.run.view import View, Walk
from tracer.text.entries import signs_of
from tracer.text.items import Item, Omission, Shown
from tracer.text.lines import Styled, status_word
from tracer.text.words import circumstances, outcome_text, phrases, shortened

_IR_BUDGET = 3_000_000
_DEEPEST_IN_TOC = 8
_MOST_OPEN_LINES = 2000
_CHILDREN_A_PART = 1000
_DEEPEST = 60  # Browsers stop nesting elements at a few hundred levels.


def html_lines(describer: Describer, *, everything: bool) -> Iterator[str]:
    view, run = describer.view, describer.view.reader.info
    costs = stats_of(view.reader, view.chosen)
    yield HEAD + '\n<link rel="icon" href="data:,">'
    yield f"<title>{escaped(run_name(run))}: {escaped(shortened(run.command, 100))}</title>"
    yield '<body class="run">'
    yield from _navigation(view, has_costs=bool(costs.passes or costs.kernels))
    outcome = status_word(run.status, outcome_text(run))
    yield f'<main><h1 id="top">{line_html([run_name(run), " ", outcome])}</h1>'
    yield f"<p><code>{escaped(run.command)}</code></p>"
    yield f'<p class="dim">{escaped(circumstances(run))}</p><p class="dim">{escaped(stats.summary(costs))}</p>'
    if verdict := verdict_text(view.reader):
        yield from ['<pre class="verdict">', *map(escaped, verdict.split("\n")), "</pre>"]
    yield from (f"<p>{line_html(line)}</p>" for line in remark_lines(describer))
    nonfinite = NonfiniteCalls(view.reader)
    yield from nonfinite.remarks()
    yield from _costs(costs)
    yield f'<h2 id="entries">Entries</h2><div id="tree" class="{escaped(view.settings.time_tagged)}">'
    excerpts = Excerpts(view, None if everything else _IR_BUDGET, markup=12)
    yield from _Tree(describer, excerpts, nonfinite).lines(view.walk())
    yield "</div></main></html>"


def _navigation(view: View, *, has_costs: bool) -> Iterator[str]:
    toc = toc_of(view)
    yield '<nav><h2><a href="#top">Contents</a></h2>' + ('<a href="#costs">Costs</a>' if has_costs else "")
    yield '<a href="#entries">Entries</a>'
    for depth, item in toc.scopes:
        marks = phrases([_mark_classes(item), item.row.status != "ok" and "red"], " ")
        indent = f"padding-left:{min(depth, _DEEPEST_IN_TOC) * 1.5}ch"
        name = escaped(title_of(item))
        yield f'<a href="#e{item.row.id}" class="{marks}" style="{indent}">{name}</a>'
    yield f'<p class="dim">… {toc.left_out:,} more</p></nav>' if toc.left_out else "</nav>"


def _costs(costs: Stats) -> Iterator[str]:
    """Each table is a bar chart too."""
    if tables := list(stats.tables(costs)):
        yield '<h2 id="costs">Costs</h2>'
    for table in tables:
        styles = [' class="number"' if column in table.right else "" for column in range(len(table.header))]
        titles = [f"<th{style}>{title}</th>" for style, title in zip(styles, table.header, strict=True)]
        yield f"<table><tr>{titles[0]}<td></td>{''.join(titles[1:])}</tr>"
        for row, time in zip(table.rows, table.seconds or [0.0] * len(table.rows), strict=False):
            name, *cells = (f"<td{style}>{line_html([cell])}</td>" for style, cell in zip(styles, row, strict=True))
            bar = f'<td class="bar"><div style="width:{time / (max(table.seconds, default=0) or 1):.1%}"></div></td>'
            yield f"<tr>{name}{bar}{''.join(cells)}</tr>"
        yield f'<tr><td class="dim" colspan="2">… {table.rest}</td></tr></table>' if table.rest else "</table>"


@dataclasses.dataclass
class _Level:
    is_open: bool
    children: int = 0

    def end(self) -> str:
        return "</details>" if self.children > _CHILDREN_A_PART else ""


class _Tree:
    """The entries as nested `<details>`. A browser lays out only what is open, so little is."""

    def __init__(self, describer: Describer, excerpts: Excerpts, nonfinite: NonfiniteCalls) -> None:
        self._describer, self._excerpts, self._nonfinite = describer, excerpts, nonfinite
        self._open_lines = 0

    def lines(self, walk: Walk, top: int = 1, *, is_open: bool = True) -> Iterator[str]:
        levels = [_Level(is_open)]
        items = (each for each in itertools.chain(walk, [(0, Omission("deeper", 0))]) if not is_verdict(each[1]))
        for (depth, item), (next_depth, _) in itertools.pairwise(items):
            while len(levels) > depth - top + 1:
                yield levels.pop().end() + "</details>"
            level = levels[-1]
            if level.children and level.children % _CHILDREN_A_PART == 0:
                title = f'<span class="dim">from entry {level.children + 1:,} on</span>'
                yield f'{level.end()}<details class="part"><summary>{title}</summary>'
                level.is_open = False
            level.children += 1
            self._open_lines += level.is_open
            if next_depth > depth and depth < _DEEPEST:
                assert isinstance(item, Shown)
                opens = self._opens(item)
                yield f"{details_tag(opens)}{self._head('summary', depth, item)}"
                yield from self._under(item, fold_ir=True)
                levels.append(_Level(level.is_open and opens))
            else:
                yield from self._leaf(depth, item)
        yield "</details>".join(level.end() for level in reversed(levels))

    def _opens(self, item: Shown) -> bool:
        is_notable = item.highlight or item.differs or item.row.status != "ok"
        return self._open_lines < _MOST_OPEN_LINES * (5 if is_notable else 1)

    def _leaf(self, depth: int, item: Item) -> Iterator[str]:
        inside: Iterator[str] = iter(())
        if isinstance(item, Shown):
            inside = self._under(item, fold_ir=item.is_match)
        elif item.is_fold:
            inside = self.lines(self._describer.view.walk_fold(item, depth), depth, is_open=False)
        if (first := next(inside, None)) is None:
            yield self._head("p", depth, item)
        else:
            opens = isinstance(item, Shown) and (item.is_match or not item.row.status) and self._opens(item)
            yield f"{details_tag(opens)}{self._head('summary', depth, item)}{first}"
            yield from inside
            yield "</details>"

    def _head(self, tag: str, depth: int, item: Item) -> str:
        attributes = time = ""
        line = [*self._nonfinite.mark(item), *self._describer.line(item)]
        if isinstance(item, Shown):
            attributes = f' id="e{item.row.id}"' if item.row.status else ""
            time = (text := self._describer.wording.time_tag(item.row.started)) and f"<time>{text}</time>"
        if item.highlight or item.differs:
            attributes += f' class="{_mark_classes(item)}"'
            signs = signs_of(item)
            line = [Styled(signs[0].strip(), "yellow bold"), Styled(signs[1].strip(), "magenta bold"), " ", *line]
        level = f"[{depth}] " if depth > _DEEPEST else ""
        return f"<{tag}{attributes}>{time}{level}{line_html(line)}</{tag}>"

    def _under(self, item: Shown, *, fold_ir: bool) -> Iterator[str]:
        texts = map(line_html, self._describer.lines_under(item))
        if (first := next(texts, None)) is not None:
            yield from itertools.chain(["<pre>", first], texts, ["</pre>"])
        if item.row.kind == "pass" and (ir := "".join(map(diff_line_html, self._excerpts.lines(item)))):
            block = f'<pre class="ir">{ir}</pre>'
            yield f'<details><summary class="dim">IR diff</summary>{block}</details>' if fold_ir else block


def _mark_classes(item: Item) -> str:
    return phrases([item.highlight and "highlighted", item.differs and "differs"], " ")
