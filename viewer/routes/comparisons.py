"""Two runs: the verdict, and each difference in turn."""

import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from tracer.api.comparing import diff
from tracer.api.runs import reader_of
from tracer.compare.results import Comparison, FunctionChange, LineChange, PassEffect, ValueDifference
from tracer.compare.sequences import Stretch
from tracer.errors import TracerError
from tracer.render.diff.layout import content_lines, labelled_lines
from tracer.render.diff.summary import first_differences, headline, summary_around
from tracer.render.diff.values import element_text, value_contents
from tracer.store.read.reader import RunReader
from tracer.text.model_nodes import last_node_text
from tracer.text.stores import naming_for
from tracer.text.words import listed, phrases, printable
from tracer.viewer.diff_rows import DiffRows
from tracer.viewer.request import ApiRequest, ResultCache, pieces

_PAGE = 100
_MOST_POINTS = 500
_WIDTH = 170

Difference = PassEffect | ValueDifference | LineChange | list[FunctionChange]


class _Compared(NamedTuple):
    key: Hashable
    result: Comparison
    differences: list[Difference]


_comparisons: ResultCache[_Compared] = ResultCache(2)
_diff_rows: ResultCache[DiffRows] = ResultCache(2)


def summary(request: ApiRequest) -> dict[str, Any]:
    """What `tracer diff` prints, and the error of each kernel's output."""
    _, result, found = _compared(request)
    first = first_differences(result, result.ids, naming_for(request.reader()), with_excerpts=False)
    return {
        "same": result.same,
        "headline": printable(headline(result, result.ids).text),
        "lines": list(map(pieces, labelled_lines(summary_around(first, result, result.ids), _WIDTH))),
        "count": len(found),
        "errors": _points(result, found),
    }


def differences(request: ApiRequest) -> dict[str, Any]:
    """The page of differences that holds the one numbered `step`."""
    _, result, found = _compared(request)
    first = max(min(request.get("step", int, 0), len(found) - 1), 0) // _PAGE * _PAGE
    reader = request.reader()
    return {"first": first, "differences": [_item(result, each, reader) for each in found[first : first + _PAGE]]}


def diff_rows(request: ApiRequest) -> dict[str, Any]:
    (key, _, found), step = _compared(request), request.get("step", int)
    difference = found[step] if 0 <= step < len(found) else None
    if difference is None or isinstance(difference, ValueDifference):
        raise TracerError(f"difference {step + 1} is not one of text. Choose another from the list.")
    return _diff_rows.get((key, step), lambda: _rows_of(difference, request.reader())).answer(request)


def _compared(request: ApiRequest) -> _Compared:
    runs = request.run("with"), request.run()
    tolerance = {f"diff_{name}": value for name in ("atol", "rtol") if (value := request.optional(name, str))}
    # A live run is compared as it was when the page was opened, so that the steps keep their numbers.
    stamps = [(run.path, reader_of(run).info.key, run.status, run.seconds) for run in runs]
    moment = request.optional("moment", str) if any(run.status == "running" for run in runs) else None
    key = *stamps, *tolerance.items(), moment

    def compare() -> _Compared:
        result = diff(*runs, everything=True, **tolerance)  # type: ignore[arg-type]
        return _Compared(key, result, list(_in_order(result)))

    return _comparisons.get(key, compare)


def _in_order(result: Comparison) -> Iterator[Difference]:
    yield from (each for each in result.passes if each.effect in ("introduced", "renamed"))
    if result.code_changes and not result.ir:
        yield result.code_changes
    yield from (each for each in result.tensors if not each.is_tolerated)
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
    naming = naming_for(reader, labelled=False)
    lines = content_lines(value_contents(difference, result.ids[0], naming), _WIDTH)
    more = {"lines": list(map(pieces, lines)), "tensors": difference.tensors, "index": difference.index}
    return _listed_as("value", _named(difference), element_text(difference, naming.decimals, " → ")) | more


def _named(value: ValueDifference) -> str:
    is_whole_result = value.role == "output" and not value.caller
    return phrases([not is_whole_result and last_node_text(value.nodes), value.kernel], ": ")


def _listed_as(kind: str, title: str, detail: str) -> dict[str, Any]:
    return {"kind": kind, "title": printable(title), "detail": printable(detail)}


def _rows_of(difference: PassEffect | LineChange | list[FunctionChange], reader: RunReader) -> DiffRows:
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
