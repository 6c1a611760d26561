"""Walking a run's tree from any entry on, forward or back; and the entries that a live run has gained."""

import heapq
import itertools
from collections.abc import Iterator

from tracer.store.format.records import TOP
from tracer.store.read.reader import IdSet, Row, RunReader


def entries_after(reader: RunReader, start: Row | None) -> Iterator[Row]:
    """Each before its children; with no `start`, all."""
    yield from (row for _, row in reader.walk(start.id if start else TOP))
    for above in itertools.chain([start], reader.ancestors(start)) if start else ():
        for row in itertools.islice(reader.children(above.parent, since=above), 1, None):
            yield row
            if row.status:
                yield from (inner for _, inner in reader.walk(row.id))


def entries_before(reader: RunReader, start: Row | None) -> Iterator[Row]:
    """In the reverse of that order."""
    if start is None:
        yield from _reversed_walk(reader, reader.children(TOP, backward=True))
    for above in itertools.chain([start], reader.ancestors(start)) if start else ():
        if above is not start:
            yield above
        earlier = itertools.islice(reader.children(above.parent, since=above, backward=True), 1, None)
        yield from _reversed_walk(reader, earlier)


def _reversed_walk(reader: RunReader, siblings: Iterator[Row]) -> Iterator[Row]:
    levels = [siblings]
    spans: dict[int, Row] = {}  # Those entered, outermost first. A damaged file may hold a cycle.
    while levels:
        if (row := next(levels[-1], None)) is None:
            levels.pop()
            if spans:
                yield spans.popitem()[1]
        elif row.status and row.id not in spans:
            spans[row.id] = row
            levels.append(reader.children(row.id, backward=True))
        else:
            yield row


_LARGEST_ID = 2**63 - 1


class Arrivals:
    """Processes take ids in blocks, so new ones turn up between old ones. Those seen are kept as stretches."""

    def __init__(self) -> None:
        self._last_of: dict[int, int] = {}
        self._first_of: dict[int, int] = {}
        self._last_logged: dict[int, int] = {}  # By block.
        self._logged = IdSet()

    def since_last_time(self, reader: RunReader) -> Iterator[Row]:
        """In the order in which they began."""
        stretches = sorted(self._last_of.items())
        lows = [-_LARGEST_ID, *(last + 1 for _, last in stretches)]
        highs = [*(first - 1 for first, _ in stretches), _LARGEST_ID]
        rows = self._new_rows(reader.with_ids_in(list(zip(lows, highs, strict=True))))
        return iter(heapq.merge(rows, self._new_logged(reader), key=Row.order))

    def _new_rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            first, last = self._first_of.pop(row.id - 1, row.id), self._last_of.pop(row.id + 1, row.id)
            self._last_of[first], self._first_of[last] = last, first
            if row.id not in self._logged:  # When a run closes, some logged calls become rows.
                yield row

    def _new_logged(self, reader: RunReader) -> Iterator[Row]:
        grown = [head for head in reader.logged.heads if head.last_id > self._last_logged.get(head.id, 0)]
        self._last_logged |= {head.id: head.last_id for head in grown}
        for row in reader.logged.in_time_order(grown):
            if row.id not in self._logged:
                self._logged.add(row.id)
                yield row
