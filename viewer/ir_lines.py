"""Lines of IR and of code, numbered as the view of the passes shows them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tracer.compare.sequences import Aligner
from tracer.store.format.listings import Listing, changed_functions
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import function_text
from tracer.text.settings import fill_limit_for

_WORD = re.compile(r"\w+")
_LEAST_LIKENESS = 0.7
_HEADINGS = ("@", "def ", "T.func_attr", "R.func_attr", "#")


class IRLine(NamedTuple):
    """`side` is `a` before a pass, and `b` after it. `number` counts from 1 in the function."""

    function: str
    side: str
    number: int
    text: str


def all_lines(reader: RunReader, listing: Listing, functions: Iterable[str], side: str) -> Iterator[IRLine]:
    for name in functions:
        yield from _numbered(reader, listing, name, side)


def changed_lines(reader: RunReader, before: Listing, after: Listing, function: str | None = None) -> Iterator[IRLine]:
    """Those that a pass removed or added. A line that it only indented is neither."""
    for name in changed_functions(before, after):
        if function in (None, name):
            old, new = _numbered(reader, before, name, "a"), _numbered(reader, after, name, "b")
            for is_same, removed, added in Aligner().split(old, new, lambda line: line.text):
                yield from () if is_same else removed + added


def first_statement(lines: list[IRLine]) -> IRLine | None:
    """Of a pass's changed lines, one that it added if there is any."""
    return min(lines, key=lambda line: (line.text.startswith(_HEADINGS), line.side == "a"), default=None)


def likest(lines: list[IRLine], quoted: Iterable[str]) -> IRLine | None:
    """The line behind the first of the `quoted` that has one. A quotation leaves out the types, or is cut short."""
    words = [set(_WORD.findall(line.text)) for line in lines]
    for wanted in filter(None, (set(_WORD.findall(text)) for text in quoted)):
        scores = [(len(wanted & own) / len(wanted), -len(own)) for own in words]
        if scores and max(scores)[0] >= _LEAST_LIKENESS:
            return lines[scores.index(max(scores))]
    return None


def _numbered(reader: RunReader, listing: Listing, name: str, side: str) -> list[IRLine]:
    lines = function_text(reader, listing, name, fill_limit_for(reader)).splitlines()
    return [IRLine(name, side, number, text.strip()) for number, text in enumerate(lines, 1)]
