"""What comes before the tree: the run, how it ended, blame's verdict, what the marks mean, and the contents."""

import dataclasses
import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tracer.render.run.descriptions import Describer
from tracer.render.run.view import View
from tracer.settings.schema import Settings
from tracer.store.database.catalog import RunInfo
from tracer.store.format.fields import fields_text
from tracer.store.format.records import TOP
from tracer.store.read.reader import Row, RunReader
from tracer.text.items import Item, Omission, Shown
from tracer.text.lines import Line, Styled, dim, status_word
from tracer.text.words import circumstances, counted_with, duration, outcome_text, shortened

_LAST_CHILDREN = 200
_MOST_STEPS = 8
_MOST_LISTED = 200
_LONGEST_TITLE = 100


def heading_lines(describer: Describer) -> Iterator[Line]:
    yield title(describer.view.reader.info)
    yield [dim(circumstances(describer.view.reader.info))]
    if verdict := verdict_text(describer.view.reader):
        first, *more = verdict.split("\n")
        yield []
        yield [Styled(first, "bold")]
        yield from ([line] for line in more)
    if remarks := list(remark_lines(describer)):
        yield from [[], *remarks]


def run_name(run: RunInfo) -> str:
    return f"run {run.id} ({run.label})" if run.label else f"run {run.id}"


def title(run: RunInfo) -> Line:
    outcome = status_word(run.status, outcome_text(run))
    return [Styled(run_name(run), "bold"), f"  {run.command}  ", outcome, dim(f"  {duration(run.seconds)}".rstrip())]


def verdict_text(reader: RunReader) -> str:
    return "\n".join(row.text for row in reader.top_notes() if "blame" in row.values())


def is_verdict(item: Item) -> bool:
    return isinstance(item, Shown) and item.row.kind == "note" and not item.row.parent and "blame" in item.row.values()


def remark_lines(describer: Describer) -> Iterator[Line]:
    view, status = describer.view, describer.view.reader.info.status
    if status != "ok" and (path := last_path(view.reader)):
        names = [f"{row.kind} {row.text}" for row in path[-_MOST_STEPS:]]
        verb = {"running": "it is inside ", "failed": "its last failure is in "}.get(status, "it ended inside ")
        yield [verb, Styled(" > ".join(["…", *names] if len(path) > _MOST_STEPS else names), "bold")]
    if sought := view.contents.highlighter.sought:
        if count := len(view.highlights.own):
            matching = counted_with(count, "entry", "matches", "match")
            yield [Styled("* ", "yellow bold"), f"{matching} {sought}", dim("; > marks the path")]
        else:
            yield [f"nothing matches {sought}"]
    if (baseline := view.baseline) is None:
        return
    if count := len(view.differences.own):
        differing = counted_with(count, "entry", "differs", "differ")
        yield [Styled("! ", "magenta bold"), f"{differing} from {baseline.name}", dim("; ~ marks the path")]
    elif baseline.trouble:
        yield [f"no differences are marked: {baseline.trouble}"]
    else:
        yield [f"no entry differs from {baseline.name}"]


def last_path(reader: RunReader) -> list[Row]:
    """From the top down, the spans in which a run stopped or failed."""
    path: dict[int, Row] = {}
    parent, status = TOP, "failed" if reader.info.status == "failed" else "unfinished"
    while True:
        last = itertools.islice(reader.children(parent, backward=True), _LAST_CHILDREN)
        spans = (row for row in last if row.status and (row.status == status or status == "failed"))
        # A failure that other spans came after was caught.
        if (row := next(spans, None)) is None or row.status != status or row.id in path:
            return list(path.values())
        path[parent := row.id] = row


class Toc(NamedTuple):
    """The scopes in the order of the report, each with its depth. Of too many, the outermost are kept."""

    scopes: list[tuple[int, Shown]]
    left_out: int


@dataclasses.dataclass
class _Scope:
    depth: int
    position: int
    item: Shown
    height: int = 0
    size: int = 0


def title_of(scope: Shown) -> str:
    """With a scope's fields, which tell one epoch or step from the next."""
    row = scope.row
    fields = row.values() if row.kind == "scope" else {}
    return shortened(f"{row.text} {fields_text(fields)}" if fields else row.text, _LONGEST_TITLE)


def has_thresholds(settings: Settings) -> bool:
    return any(each is not None for each in _thresholds(settings))


def toc_of(view: View) -> Toc:
    counter = itertools.count()
    large = (scope for scope in _measured(view) if _is_large(scope, view))
    counted = (scope for scope, _ in zip(large, counter, strict=False))
    kept = heapq.nsmallest(_MOST_LISTED, counted, key=lambda scope: (scope.depth, scope.position))
    kept.sort(key=lambda scope: scope.position)
    return Toc([(scope.depth, scope.item) for scope in kept], next(counter) - len(kept))


def _thresholds(settings: Settings) -> tuple[float | None, ...]:
    return settings.toc_entry_minimal_depth, settings.toc_entry_minimal_size, settings.toc_entry_minimal_span


def _is_large(scope: _Scope, view: View) -> bool:
    row = scope.item.row
    ended = (view.reader.info.seconds or float("inf")) * 1e9 if row.ended is None else row.ended
    measures = zip((scope.height, scope.size, ended - row.started), _thresholds(view.settings), strict=True)
    return all(least is None or measure > least for measure, least in measures)


def _measured(view: View) -> Iterator[_Scope]:
    """Each scope, once all that it holds is counted."""
    path: list[_Scope] = []

    def closed(depth: int) -> Iterator[_Scope]:
        while len(path) >= depth:
            yield (scope := path.pop())
            if path:
                path[-1].height = max(path[-1].height, scope.height + 1)
                path[-1].size += scope.size

    for position, (depth, item) in enumerate(view.walk()):
        if len(path) >= depth:
            yield from closed(depth)
        if path:
            path[-1].height = path[-1].height or 1
            path[-1].size += item.count if isinstance(item, Omission) else 1
        if isinstance(item, Shown) and item.row.status:
            path.append(_Scope(depth, position, item))
    yield from closed(1)
