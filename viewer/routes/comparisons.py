"""Two runs: the verdict, and each difference in turn."""

import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from tracer.compare.results import (
    Comparison,
    CompileTimeChange,
    FunctionChange,
    FunctionTimeChange,
    LineChange,
    PassEffect,
    ValueDifference,
)
from tracer.compare.sequences import Stretch
from tracer.errors import TracerError
from tracer.render.diff.layout import Section, content_lines, labelled_lines
from tracer.render.diff.summary import first_differences, headline, summary_around
from tracer.render.diff.times import compile_lines, time_lines
from tracer.render.diff.values import element_text, value_contents
from tracer.store.read.reader import RunReader
from tracer.text.lines import Line, Styled
from tracer.text.model_nodes import last_node_text
from tracer.text.stores import naming_for
from tracer.text.words import duration, listed, phrases, printable
from tracer.viewer.comparing import Causes, compared, tolerance_of
from tracer.viewer.diff_rows import DiffRows
from tracer.viewer.request import ApiRequest, ResultCache, pieces
from tracer.viewer.wording import in_page_words

_PAGE = 100
_MOST_POINTS = 500
_WIDTH = 170

TextDifference = PassEffect | LineChange | list[FunctionChange]
Difference = TextDifference | ValueDifference | FunctionTimeChange | CompileTimeChange


class _Compared(NamedTuple):
    key: Hashable
    result: Comparison
    differences: list[Difference]


_diff_rows: ResultCache[DiffRows] = ResultCache(2)


def summary(request: ApiRequest) -> dict[str, Any]:
    """What `tracer diff` prints, the links to the causes, and the error of each kernel's output."""
    _, result, found = _compared(request)
    more = {"count": len(found), "errors": _points(result, found), "tolerance": tolerance_of(request)}
    return _verdict(request, result, Causes(request, result).all()) | more


def slowdown(request: ApiRequest) -> dict[str, Any]:
    """What `tracer diff --only time` prints, and the links to the causes."""
    _, result = compared(request, only="time")
    return _verdict(request, result, list(Causes(request, result).of_times()))


def differences(request: ApiRequest) -> dict[str, Any]:
    """The page of differences that holds the one numbered `step`."""
    _, result, found = _compared(request)
    first = max(min(request.get("step", int, 0), len(found) - 1), 0) // _PAGE * _PAGE
    reader = request.reader()
    return {"first": first, "differences": [_item(result, each, reader) for each in found[first : first + _PAGE]]}


def causes(request: ApiRequest) -> dict[str, Any]:
    """Where the difference numbered `step` leads."""
    (_, result, found), step = _compared(request), request.get("step", int)
    return {"links": Causes(request, result).of(found[step]) if 0 <= step < len(found) else []}


def diff_rows(request: ApiRequest) -> dict[str, Any]:
    (key, _, found), step = _compared(request), request.get("step", int)
    difference = found[step] if 0 <= step < len(found) else None
    if not isinstance(difference, PassEffect | LineChange | list):
        raise TracerError(f"difference {step + 1} is not one of text. Choose another from the list.")
    return _diff_rows.get((key, step), lambda: _rows_of(difference, request.reader())).answer(request)


def _compared(request: ApiRequest) -> _Compared:
    key, result = compared(request)
    return _Compared(key, result, list(_in_order(result)))


def _verdict(request: ApiRequest, result: Comparison, links: list[dict[str, Any]]) -> dict[str, Any]:
    first = first_differences(result, result.ids, naming_for(request.reader(), labelled=False), with_excerpts=False)
    sections = summary_around(first, result, result.ids)
    lines = labelled_lines((_in_page_words(each) if each.title == "notes" else each for each in sections), _WIDTH)
    title = printable(headline(result, result.ids).text)
    return {"same": result.same, "headline": title, "lines": list(map(pieces, lines)), "links": links}


def _in_page_words(section: Section) -> Section:
    lines = map(pieces, content_lines(section.contents, _WIDTH))
    return Section(section.title, [[Styled(in_page_words(text), style) for text, style in line] for line in lines])


def _in_order(result: Comparison) -> Iterator[Difference]:
    yield from (each for each in result.passes if each.effect in ("introduced", "renamed"))
    if result.code_changes and not result.ir:
        yield result.code_changes
    yield from (each for each in result.tensors if not each.is_tolerated)
    yield from result.times
    yield from [result.compile_time] if result.compile_time else []
    yield from result.lines
    if result.code_changes and result.ir:  # It only follows from the IR.
        yield result.code_changes


def _item(result: Comparison, difference: Difference, reader: RunReader) -> dict[str, Any]:
    if isinstance(difference, PassEffect):
        return _listed_as("IR", difference.point, listed([each.names[-1] for each in difference.functions]))
    if isinstance(difference, list):
        return _listed_as("code", "generated code", listed([each.names[-1] for each in difference]))
    if isinstance(difference, LineChange):
        change = "moved" if difference.moved else "added" if difference.a is None else "changed"
        title = f"a line {'removed' if difference.b is None else change}"
        return _listed_as("log", title, (difference.b or difference.a or "")[:200])
    if isinstance(difference, FunctionTimeChange):
        return _of_time(difference.title, difference, time_lines([difference], everything=True))
    if isinstance(difference, CompileTimeChange):
        return _of_time(difference.step, difference, compile_lines(difference))
    naming = naming_for(reader, labelled=False)
    lines = content_lines(value_contents(difference, result.ids[0], naming), _WIDTH)
    more = {"lines": list(map(pieces, lines)), "tensors": difference.tensors, "index": difference.index}
    return _listed_as("value", _named(difference), element_text(difference, naming.decimals, " → ")) | more


def _of_time(title: str, change: FunctionTimeChange | CompileTimeChange, lines: Iterator[Line]) -> dict[str, Any]:
    figures = f"{duration(change.a)} → {duration(change.b)}"
    return _listed_as("time", title, figures) | {"lines": list(map(pieces, lines))}


def _named(value: ValueDifference) -> str:
    is_whole_result = value.role == "output" and not value.caller
    return phrases([not is_whole_result and last_node_text(value.nodes), value.kernel], ": ")


def _listed_as(kind: str, title: str, detail: str) -> dict[str, Any]:
    return {"kind": kind, "title": printable(title), "detail": printable(detail)}


def _rows_of(difference: TextDifference, reader: RunReader) -> DiffRows:
    if isinstance(difference, LineChange):
        a, b = ([] if text is None else text.split("\n") for text in (difference.a, difference.b))
        return DiffRows("text", [(" > ".join(difference.scopes) or "at the top", [Stretch(False, a, b)])])
    roles = ("code",) if isinstance(difference, list) else ("before", "after")
    module = next((listing for (_, role), listing in reader.attachments.items() if role in roles), None)
    functions = difference if isinstance(difference, list) else difference.functions
    language = reader.listing(module).language if module else "text"
    return DiffRows(language, ((" → ".join(each.names), each.stretches) for each in functions))


def _points(result: Comparison, found: list[Difference]) -> list[dict[str, Any]]:
    """Where there are too many outputs to draw, each point is the worst of its neighbours."""
    steps = {id(each): step for step, each in enumerate(found)}
    outputs = [each for each in result.tensors if each.role == "output" and each.size]
    size = max(math.ceil(len(outputs) / _MOST_POINTS), 1)
    groups = (outputs[at : at + size] for at in range(0, len(outputs), size))
    worst = (max(group, key=lambda each: (each.nonfinite > 0, each.greatest_error or 0)) for group in groups)
    return [
        {
            "kernel": printable(_named(each)),
            "call": each.call,
            "function": each.caller and printable(each.caller.function),
            "error": each.greatest_error,
            "nonfinite": each.nonfinite,
            "step": steps.get(id(each)),
            "of": size,
        }
        for each in worst
    ]
