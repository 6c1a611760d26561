"""A run as plain text: its tree, a report around that, or its entries as they arrive."""

from collections.abc import Iterator

from tracer.query.stats import stats_of
from tracer.render import stats
from tracer.render.run.descriptions import Describer
from tracer.render.run.heading import has_thresholds, heading_lines, is_verdict, title_of, toc_of
from tracer.render.run.view import Walk
from tracer.store.read.reader import Row
from tracer.text.entries import signs_of
from tracer.text.items import Shown
from tracer.text.lines import Line, dim


def tree_lines(describer: Describer, walk: Walk) -> Iterator[Line]:
    yield from heading_lines(describer)
    yield []
    yield from item_lines(describer, walk)


def item_lines(describer: Describer, walk: Walk) -> Iterator[Line]:
    margin, view = describer.wording.margin, describer.view
    has_signs = bool(view.highlights.own or view.differences.own)
    above = None
    for depth, item in walk:
        above = depth - 1 if above is None else min(above, depth - 1)
        if is_verdict(item):
            continue
        started = item.row.started if isinstance(item, Shown) else None
        yield [*margin(depth - above, started, signs_of(item) if has_signs else ""), *describer.line(item)]
        for line in describer.lines_under(item):
            yield [*margin(depth - above + 1, None, "  " if has_signs else ""), *line]


def event_lines(describer: Describer, depth: int, row: Row, is_end: bool) -> Iterator[Line]:
    """An entry of a live run as it arrives, or the end of one."""
    wording, item = describer.wording, describer.view.item(row)
    signs = signs_of(item) if describer.view.contents.highlighter else ""
    if not is_end:
        is_open = row.status == "unfinished" and describer.view.reader.info.status == "running"
        yield [*wording.margin(depth, row.started, signs), *describer.line(item, is_open=is_open)]
    elif row.kind != "scope" or wording.end_is_news(row) or item.highlight:
        yield [*wording.margin(depth, row.ended, signs), dim("end of "), *describer.line(item)]
    else:
        return
    margin = wording.margin(depth + 1, None, " " * len(signs))
    yield from ([*margin, *line] for line in describer.lines_under(item))


def text_report_lines(describer: Describer) -> Iterator[Line]:
    view = describer.view
    yield from heading_lines(describer)
    if has_thresholds(view.settings):
        toc = toc_of(view)
        yield from [[], ["Contents"]]
        for depth, item in toc.scopes:
            yield [*describer.wording.margin(depth, item.row.started), title_of(item)]
        if toc.left_out:
            yield [f"… {toc.left_out:,} more"]
    yield []
    yield from item_lines(describer, view.walk())
    yield from stats.table_lines(stats.tables(stats_of(view.reader, view.chosen)))
