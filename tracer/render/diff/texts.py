"""Two texts as a unified diff or side by side, with the changed words marked."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Indel

from tracer.compare.sequences import Aligner, Stretch, blocks
from tracer.store.format.listings import Listing, changed_functions
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import function_text
from tracer.text.lines import ADDED, REMOVED, Line, Styled, dim
from tracer.text.words import printable

_WORD = re.compile(r"[\w.]+|\s+|.")
_CONTEXT_LINES = 3
_LONGEST_MARKED_LINE = 4000
_MOST_SEARCHED_PAIRS = 400
_LEAST_SIMILARITY = 0.5

Words = list[tuple[str, bool]]  # The pieces of a line, and whether each is marked.


class DiffRow(NamedTuple):
    """A line of each text, or None. With `skipped`, it stands for that many lines that are alike."""

    a: Words | None
    b: Words | None
    same: bool
    skipped: int = 0


def listing_diff_lines(
    reader: RunReader, listings: Sequence[Listing], function: str | None, fill_limit: int
) -> Iterator[Line]:
    """`listings` are those before and after a pass."""
    for name in changed_functions(*listings):
        if function in (None, name):
            yield [hunk_heading(name)]
            yield from unified_lines(function_stretches(reader, listings, name, fill_limit))


def hunk_heading(name: str) -> Styled:
    return Styled(f"@@ {name} @@", "cyan bold")


def function_stretches(reader: RunReader, listings: Sequence[Listing], name: str, fill_limit: int) -> list[Stretch]:
    before, after = (function_text(reader, listing, name, fill_limit).splitlines() for listing in listings)
    stretches = Aligner().stretches(before, after)
    # Only now, since a line that has merely lost its source is no change.
    a, b = (
        iter(reader.source_lines.commented(lines, listing, name))
        for lines, listing in zip((before, after), listings, strict=True)
    )
    return [
        Stretch(each.same, list(itertools.islice(a, len(each.a))), list(itertools.islice(b, len(each.b))))
        for each in stretches
    ]


def rows_of(stretches: Sequence[Stretch]) -> Iterator[DiffRow]:
    for position, stretch in enumerate(stretches):
        if not stretch.same:
            yield from (changed_row(a, b) for a, b in paired_lines(stretch.a, stretch.b))
            continue
        head = _CONTEXT_LINES if position else 0
        tail = _CONTEXT_LINES if position < len(stretches) - 1 else 0
        lines = list(zip(stretch.a, stretch.b, strict=True))
        if len(lines) > head + tail + 1:
            yield from (DiffRow([(a, False)], [(b, False)], True) for a, b in lines[:head])
            yield DiffRow(None, None, True, len(lines) - head - tail)
            lines = lines[len(lines) - tail :]
        yield from (DiffRow([(a, False)], [(b, False)], True) for a, b in lines)


def unified_lines(stretches: Sequence[Stretch], width: int | None = None) -> Iterator[Line]:
    """With a `width`, each line is cut down to the stretch around its first change."""
    for same, group in itertools.groupby(rows_of(stretches), lambda row: row.same):
        rows = list(group)
        if same:
            for row in rows:
                yield [_skipped(row)] if row.b is None else ["  ", *_styled(row.b, "", width)]
        else:
            yield from ([REMOVED, *_styled(row.a, "red", width)] for row in rows if row.a is not None)
            yield from ([ADDED, *_styled(row.b, "green", width)] for row in rows if row.b is not None)


def side_by_side_lines(stretches: Sequence[Stretch], width: int, *, cut: bool) -> Iterator[Line]:
    """Long lines are wrapped; or with `cut`, cut down to the stretch around their first change."""
    column = (width - 3) // 2
    for row in rows_of(stretches):
        if row.skipped:
            yield [_skipped(row)]
            continue
        sign = " " if row.same else "<" if row.b is None else ">" if row.a is None else "|"
        left, right = (
            _wrapped(_styled(_escaped(words or []), "" if row.same else style, column - 1 if cut else None), column)
            for words, style in [(row.a, "red"), (row.b, "green")]
        )
        for old, new in itertools.zip_longest(left, right, fillvalue=()):
            padding = " " * (column - sum(len(piece.text) for piece in old))
            yield [*old, padding, dim(f" {sign} " if new else f" {sign}"), *new]


def _skipped(row: DiffRow) -> Styled:
    return dim(f"  … {row.skipped} lines alike")


def paired_lines(removed: list[str], added: list[str]) -> Iterator[tuple[str | None, str | None]]:
    """Each line beside the one that it most likely became."""
    if len(removed) == len(added) or not 0 < len(removed) * len(added) <= _MOST_SEARCHED_PAIRS:
        yield from itertools.zip_longest(removed, added)
        return
    similarity = {
        (x, y): Indel.normalized_similarity(a[:_LONGEST_MARKED_LINE], b[:_LONGEST_MARKED_LINE])
        for x, a in enumerate(removed)
        for y, b in enumerate(added)
    }
    x, y = max(similarity, key=similarity.__getitem__)
    if similarity[x, y] < _LEAST_SIMILARITY:
        yield from [*((line, None) for line in removed), *((None, line) for line in added)]
    else:
        yield from paired_lines(removed[:x], added[:y])
        yield removed[x], added[y]
        yield from paired_lines(removed[x + 1 :], added[y + 1 :])


def changed_row(a: str | None, b: str | None) -> DiffRow:
    if a is None or b is None or max(len(a), len(b)) > _LONGEST_MARKED_LINE:
        return DiffRow(None if a is None else [(a, False)], None if b is None else [(b, False)], False)
    old, new = _WORD.findall(a.replace("\n", "\\n")), _WORD.findall(b.replace("\n", "\\n"))
    found = blocks(old, new)
    return DiffRow(
        [("".join(old[own.start : own.stop]), not same) for same, own, _ in found],
        [("".join(new[own.start : own.stop]), not same) for same, _, own in found],
        False,
    )


def _escaped(words: Words) -> Words:
    """As wide as it will be on the screen."""
    return [(printable(text).replace("\t", "    "), mark) for text, mark in words]


def _styled(words: Words, style: str, width: int | None) -> list[Styled]:
    shown = words if width is None else _window(words, width)
    return [Styled(text, f"{style} mark" if mark else style) for text, mark in shown]


def _wrapped(pieces: list[Styled], width: int) -> Iterator[list[Styled]]:
    line: list[Styled] = []
    room = width
    for text, style in pieces:
        while len(text) > room:
            yield [*line, Styled(text[:room], style)]
            line, text, room = [], text[room:], width
        line.append(Styled(text, style))
        room -= len(text)
    yield line


def _window(pieces: Words, width: int) -> Words:
    """Long stretches without a mark give way first."""
    excess = sum(len(text) for text, _ in pieces) - width
    kept, room, edge = [], width, width // 5
    for position, (text, mark) in enumerate(pieces):
        spare = min(excess, len(text) - 2 * edge - 3)
        if not mark and spare > 0 and position < len(pieces) - 1:
            head = (len(text) - spare - 3) // 2
            text, excess = f"{text[:head]} … {text[head + spare + 3 :]}", excess - spare
        kept.append((text[:room], mark))
        if len(text) > room:
            return [*kept, ("…", False)]
        room -= len(text)
    return kept
