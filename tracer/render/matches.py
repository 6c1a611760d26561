"""The results of a search."""

from collections.abc import Iterable, Iterator

from tracer.compare.search import Match
from tracer.render.lines import Line, Styled, dim
from tracer.render.words import path_text

_AROUND = 80


def match_lines(matches: Iterable[Match]) -> Iterator[Line]:
    heading = None
    for match in matches:
        if match.kind != "ir":
            place = f"  {path_text(match.file)}:{match.line}" if match.file else ""
            yield [dim(f"{match.kind} "), *_marked(match), dim(place)]
            continue
        if heading != (heading := (match.id, match.function, match.appears, match.goes)):
            comes = f"appears after {match.appears}" if match.appears else "is in the input"
            goes = f"goes after {match.goes}" if match.goes else "stays"
            yield [dim("ir "), Styled(match.function or "", "bold"), f": {comes}, {goes}"]
        yield ["  ", *_marked(match)]


def _marked(match: Match) -> Line:
    start, end = match.span
    before, after = match.text[:start], match.text[end:]
    return [
        before if len(before) <= _AROUND else "…" + before[-_AROUND:],
        Styled(match.text[start:end], "yellow mark"),
        after if len(after) <= _AROUND else after[:_AROUND] + "…",
    ]
