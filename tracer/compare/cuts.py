"""Runs that `tracer prune --apply` has cut. What one run lacks is hidden in the other, so it is no difference."""

import bisect
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from tracer.compare.sequences import Aligner, paired_in_any_order
from tracer.store.format.records import TOP
from tracer.store.maintain.cutting import is_in_order, is_kept, with_content
from tracer.store.read.reader import IdSet, Row, RunReader

# From the most telling to the least.
_KEYS: list[Callable[[Row], Hashable]] = [
    lambda row: (row.kind, row.text, row.fields if row.kind in ("scope", "log", "output") else ""),
    lambda row: (row.kind, row.text),
    lambda row: row.kind,
]


class _Children(NamedTuple):
    """`in_order` has None for each child that was cut. The `unordered` ones may come anywhere among them."""

    in_order: list[Row | None]
    unordered: list[Row]
    was_cut: bool


def cut_alike(a: RunReader, b: RunReader) -> tuple[RunReader, RunReader]:
    """The two runs, each without what was cut from the other."""
    return _without_counterparts(a, b), _without_counterparts(b, a)


def _without_counterparts(run: RunReader, cut: RunReader) -> RunReader:
    if not (markers := list(cut.of_kind("truncated"))):
        return run
    above_a_cut = {TOP}
    for marker in markers:
        if marker.parent not in above_a_cut:
            above_a_cut.update(above.id for above in cut.ancestors(marker))
    hidden = IdSet()
    waiting: list[tuple[Row | None, Row | None]] = [(None, None)]
    while waiting:
        parents = waiting.pop()
        for kept, own in _pairs(_children(cut, parents[0]), _children(run, parents[1])):
            if kept is None:
                for row in with_content(run, own):
                    if not is_kept(row):
                        hidden.add(row.id)
            elif kept.id in above_a_cut:
                waiting.append((kept, own))
    return run.without(hidden)


def _children(run: RunReader, parent: Row | None) -> _Children:
    in_order: list[Row | None] = []
    unordered: list[Row] = []
    was_cut = False
    for row in run.children(parent.id if parent else TOP):
        if row.kind == "truncated":
            in_order += [None] * row.values()["in_order"]
            was_cut = True
        else:
            (in_order if is_in_order(run, row, parent) else unordered).append(row)
    return _Children(in_order, unordered, was_cut)


def _pairs(cut: _Children, other: _Children) -> Iterator[tuple[Row | None, Row]]:
    """Children of the other run, each with its counterpart; or with None, if that was cut."""
    # From the end, which is what truncation keeps.
    for kept, own in paired_in_any_order(
        cut.unordered[::-1], other.unordered[::-1], *_KEYS[: 1 if other.was_cut else 2]
    ):
        if own and (kept or cut.was_cut):
            yield kept, own
    rows, at, done = other.in_order, 0, 0
    finder = _Finder(rows, is_in_step=len(rows) == len(cut.in_order))
    for start, kept_rows in _kept_stretches(cut.in_order):
        first = at if start == 0 else finder.place(kept_rows[0], at + start - done, at)
        done = start + len(kept_rows)
        is_last = done == len(cut.in_order)
        end = len(rows) if is_last else finder.place(kept_rows[-1], first + len(kept_rows) - 1, first) + 1
        yield from ((None, row) for row in rows[at:first] if row)
        yield from _aligned(kept_rows, [row for row in rows[first:end] if row])
        at = end
    if done < len(cut.in_order):
        yield from ((None, row) for row in rows[at:] if row)


def _kept_stretches(rows: list[Row | None]) -> Iterator[tuple[int, list[Row]]]:
    stretch: list[Row] = []
    for position, row in enumerate([*rows, None]):
        if row:
            stretch.append(row)
        elif stretch:
            yield position - len(stretch), stretch
            stretch = []


class _Finder:
    def __init__(self, rows: list[Row | None], *, is_in_step: bool) -> None:
        """`is_in_step` says that both parents had as many children. Then the fields need not agree."""
        self._rows, self._key = rows, _KEYS[1 if is_in_step else 0]
        self._places: dict[Hashable, list[int]] = {}
        for position, row in enumerate(rows):
            for key in [each(row) for each in _KEYS[:2]] if row else ():
                self._places.setdefault(key, []).append(position)

    def place(self, row: Row, expected: int, least: int) -> int:
        """Where the counterpart of `row` is: at the place that the counts suggest, or the nearest one like it."""
        if expected < len(self._rows):
            there = self._rows[expected]
            if there is None or self._key(there) == self._key(row):
                return expected
        for key in _KEYS[:2]:
            places = self._places.get(key(row), [])
            near = bisect.bisect_left(places, max(expected, least))
            if choices := [each for each in places[max(near - 1, 0) : near + 1] if each >= least]:
                return min(choices, key=lambda each: abs(each - expected))
        return min(expected, len(self._rows))


def _aligned(a: list[Row], b: list[Row], level: int = 0) -> Iterator[tuple[Row, Row]]:
    """The spans among them in pairs, by ever less of their content."""
    a, b = ([row for row in rows if row.status] for rows in (a, b))
    for same, old, new in Aligner().split(a, b, _KEYS[level]):
        if same:
            yield from zip(old, new, strict=True)
        elif level + 1 < len(_KEYS):
            yield from _aligned(old, new, level + 1)
