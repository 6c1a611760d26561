"""Logged calls among the other children of an entry, in stretches that a view can fold without reading each call."""

import dataclasses
import heapq
import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from tracer.store.database.call_blocks import BlockTable
from tracer.store.format.call_totals import BlockHead
from tracer.store.read.rows import IdSet, Row

if TYPE_CHECKING:
    from tracer.store.format.arrays import Array
    from tracer.store.format.call_blocks import CallBlock


class StretchTotals(NamedTuple):
    """`first` and `last` are ids, in the order of the walk. `fields` has those of each name's calls."""

    calls: int
    first: int
    last: int
    seconds: float
    fields: dict[str, str]


@dataclasses.dataclass
class CallStretch:
    """Neighbouring calls of one block. `chosen` has their ordinals in the order of the walk, or is None for all."""

    table: BlockTable
    head: BlockHead
    parent: int
    backward: bool
    chosen: "Array | None" = None

    def rows(self) -> Iterator[Row]:
        from tracer.store.read.block_rows import row_of_span

        if unpacked := self.unpacked():
            block, calls = unpacked
            yield from (row_of_span(block, span) for span in block.spans.calls[calls].tolist())

    def totals(self) -> StretchTotals:
        if self.chosen is None or not (unpacked := self.unpacked()):
            head, patterns = self.head, self.table.patterns.get(self.head.id, [])
            first, last = (head.last_call, head.first_id) if self.backward else (head.first_id, head.last_call)
            seconds = sum(each.nanoseconds[0] for each in patterns) / 1e9
            return StretchTotals(head.calls, first, last, seconds, {each.name: each.fields for each in patterns})
        block, calls = unpacked
        spans = block.spans.calls[calls]
        seconds = int((block.spans.ended[spans] - block.spans.started[spans]).sum()) / 1e9
        functions = map(block.declarations.functions.__getitem__, dict.fromkeys(block.call_functions[calls].tolist()))
        first, last = block.call_ids[calls[[0, -1]]].tolist()
        return StretchTotals(len(calls), first, last, seconds, {each.name: each.fields for each in functions})

    def apart(self, folded: Collection[str] | None, marks: Iterable[IdSet]) -> Iterator["Row | CallStretch"]:
        """With those calls as rows that are eventful, are marked, or are the first of a name not among the `folded`."""
        marked = {entry for each in marks for entry in each.between(self.head.first_id, self.head.last_id)}
        new_names = set() if folded is None else self.totals().fields.keys() - folded
        if not (new_names or marked or self.head.eventful):
            yield self
        elif unpacked := self.unpacked():
            block, calls = unpacked
            names, eventful = [each.name for each in block.declarations.functions], set(block.eventful_calls().tolist())
            columns = calls.tolist(), block.call_ids[calls].tolist(), block.call_functions[calls].tolist()
            start = 0
            for at, (call, entry, function) in enumerate(zip(*columns, strict=True)):
                if names[function] in new_names or entry in marked or call in eventful:
                    if entry not in marked and call not in eventful:
                        new_names.discard(names[function])
                    yield from [self.of(calls[start:at])] if start < at else []
                    yield from self.of(calls[at : at + 1]).rows()
                    start = at + 1
            yield from [self.of(calls[start:])] if start < len(calls) else []

    def of(self, calls: "Array") -> "CallStretch":
        return dataclasses.replace(self, chosen=calls)

    def unpacked(self) -> "tuple[CallBlock, Array] | None":
        if (block := self.table.block(self.head.id)) is None:
            return None
        if self.chosen is not None:
            return block, self.chosen
        return block, (block.call_parents == self.parent).nonzero()[0][:: -1 if self.backward else 1]


def among(
    table: BlockTable, rows: Iterator[Row], parent: int, since: Row | None, *, backward: bool
) -> Iterator[Row | CallStretch]:
    """The `rows` of an entry's children with its logged calls between them, in order or in reverse."""
    sign, turns = -1 if backward else 1, itertools.count()
    start = sign * since.started if since else -math.inf
    waiting: list[tuple[int, int, Row | CallStretch]] = []

    def wait(moment: int, item: Row | CallStretch) -> None:
        heapq.heappush(waiting, (moment, next(turns), item))

    def wait_for_a_row() -> None:
        if row := next(rows, None):
            wait(sign * row.started, row)

    def bounds(head: BlockHead) -> list[int]:
        return sorted([sign * head.started, sign * head.last_started])

    wait_for_a_row()
    for head in table.heads:
        if head.least_parent <= parent <= head.greatest_parent and bounds(head)[1] >= start:
            wait(bounds(head)[0], CallStretch(table, head, parent, backward))
    while waiting:
        moment, _, item = heapq.heappop(waiting)
        limit = waiting[0][0] if waiting else math.inf
        if isinstance(item, Row):
            yield item
            wait_for_a_row()
        elif item.chosen is None and _is_all_of(item.head, parent) and start < moment and bounds(item.head)[1] <= limit:
            yield item
        elif unpacked := item.unpacked():
            block, calls = unpacked
            moments = sign * block.call_started[calls]
            first, stop = moments.searchsorted(start), moments.searchsorted(limit, "right")
            if since and first < len(calls) and moments[first] == start:
                first += sign * block.call_ids[calls[first]] < sign * since.id
            if first < stop:
                yield item.of(calls[first:stop])
            if (stop := max(first, stop)) < len(calls):
                wait(int(moments[stop]), item.of(calls[stop:]))


def _is_all_of(head: BlockHead, parent: int) -> bool:
    return head.least_parent == parent == head.greatest_parent
