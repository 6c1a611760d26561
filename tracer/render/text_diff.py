"""Two texts as a unified diff, with the changed words marked."""

import re
from collections.abc import Iterator, Sequence

from tracer.compare.sequences import blocks
from tracer.render.lines import Line, Styled, dim
from tracer.store.listings import Listing, changed_functions
from tracer.store.reader import RunReader
from tracer.store.sources import function_text

_WORD = re.compile(r"[\w.]+|\s+|.")
_CONTEXT_LINES = 3
_LONGEST_MARKED_LINE = 4000


def listing_diff_lines(
    reader: RunReader, before: Listing, after: Listing, function: str | None, fill_limit: int
) -> Iterator[Line]:
    for name in changed_functions(before, after):
        if function in (None, name):
            yield [Styled(f"@@ {name} @@", "cyan bold")]
            yield from unified_lines(*(function_text(reader, listing, name, fill_limit) for listing in (before, after)))


def unified_lines(old: str, new: str) -> Iterator[Line]:
    a, b = old.splitlines(), new.splitlines()
    stretches = blocks(a, b)
    for position, (same, in_a, in_b) in enumerate(stretches):
        if not same:
            yield from changed_lines(a[in_a.start : in_a.stop], b[in_b.start : in_b.stop])
            continue
        head = _CONTEXT_LINES if position else 0
        tail = _CONTEXT_LINES if position < len(stretches) - 1 else 0
        lines = b[in_b.start : in_b.stop]
        if len(lines) > head + tail + 1:
            yield from ([f"  {line}"] for line in lines[:head])
            yield [dim(f"  … {len(lines) - head - tail} lines alike")]
            lines = lines[len(lines) - tail :]
        yield from ([f"  {line}"] for line in lines)


def changed_lines(removed: Sequence[str], added: Sequence[str], width: int | None = None) -> Iterator[Line]:
    """With a `width`, each line is cut down to the stretch around its first change."""
    paired = len(removed) == len(added)
    for sign, style, lines, others in [("-", "red", removed, added), ("+", "green", added, removed)]:
        for position, line in enumerate(lines):
            pieces = _marked(line, others[position]) if paired else [(line, False)]
            shown = pieces if width is None else _window(pieces, width)
            yield [
                Styled(f"{sign} ", style),
                *(Styled(text, f"{style} mark" if mark else style) for text, mark in shown),
            ]


def _marked(line: str, other: str) -> list[tuple[str, bool]]:
    if max(len(line), len(other)) > _LONGEST_MARKED_LINE:
        return [(line, False)]
    words = _WORD.findall(line)
    return [("".join(words[own.start : own.stop]), not same) for same, own, _ in blocks(words, _WORD.findall(other))]


def _window(pieces: list[tuple[str, bool]], width: int) -> list[tuple[str, bool]]:
    total = sum(len(text) for text, _ in pieces)
    if total <= width:
        return pieces
    if len(pieces) > 1 and not pieces[0][1] and len(pieces[0][0]) > 2 * width // 3:
        lead = pieces[0][0]
        pieces = [(f"{lead[: width // 4]} … {lead[-(width // 4) :]}", False), *pieces[1:]]
    kept, room = [], width
    for text, mark in pieces:
        kept.append((text[:room], mark))
        if len(text) > room:
            return [*kept, ("…", False)]
        room -= len(text)
    return kept
