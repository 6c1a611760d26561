"""The edits to the source files, as the first section of a comparison's report."""

from collections.abc import Iterator, Sequence

from tracer.compare.results import Edit
from tracer.render.diff_report import Hunks, Item, Section
from tracer.render.lines import dim
from tracer.render.words import counted, listed, path_text

_MOST_FILES = 4
_MOST_PLACES = 3
_MOST_LINES = 6


def edit_section(edits: Sequence[Edit]) -> Section:
    return Section("edit", _items(edits))


def _items(edits: Sequence[Edit]) -> Iterator[Item]:
    for edit in edits[:_MOST_FILES]:
        yield [f"{path_text(edit.file)}:{edit.line}"]
        changed = [each for each in edit.stretches if not each.same]
        shown = [(each.a[:_MOST_LINES], each.b[:_MOST_LINES]) for each in changed[:_MOST_PLACES]]
        yield from (Hunks.of(*lines) for lines in shown)
        if rest := sum(len(each.a + each.b) for each in changed) - sum(len(a + b) for a, b in shown):
            yield [dim(f"  and {counted(rest, 'more changed line')}")]
    if others := [path_text(edit.file) for edit in edits[_MOST_FILES:]]:
        yield [dim(f"also in {listed(others)}")]
