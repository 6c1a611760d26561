"""The calls of a run that lie in blocks, as if they were rows. NumPy is loaded only when a block is unpacked."""

import functools
import heapq
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from tracer.store.database.call_blocks import BlockTable
from tracer.store.format.call_totals import BlockHead, CallPattern
from tracer.store.format.records import TensorRecord
from tracer.store.read.rows import Row

if TYPE_CHECKING:
    from tracer.store.format.call_blocks import CallBlock


class LoggedTotal(NamedTuple):
    """The calls that stand where the `example` does, in calls of one pattern."""

    example: Row
    holds_calls: bool
    calls: int
    nanoseconds: int


class _Found(NamedTuple):
    key: int
    block: "CallBlock"
    span: int

    @property
    def call(self) -> int:
        return self.block.call_around(self.span)

    @property
    def is_call(self) -> bool:
        return bool(self.block.spans.calls[self.call] == self.span)


class LoggedCalls(BlockTable):
    _latest: BlockHead | None = None

    def entry(self, entry: int) -> Row | None:
        if (found := self._find(entry)) is None:
            return None
        from tracer.store.read.block_rows import row_of_span

        return row_of_span(found.block, found.span)

    def kernels_of(self, entry: int) -> list[Row] | None:
        """The children of a logged call or kernel, as far as they are logged with it. None for any other entry."""
        if (found := self._find(entry)) is None:
            return None
        from tracer.store.read.block_rows import rows_of_call

        parents, call = found.block.spans.parents, found.call
        rest = slice(found.span + 1, found.block.spans_of(call).stop)
        if rest.start == rest.stop or parents[rest.start] != entry:
            return []
        return [row for row in rows_of_call(found.block, call, rest) if row.parent == entry]

    def nodes_of(self, entry: int) -> bytes | None:
        return found.block.function(found.call).nodes if (found := self._find(entry)) and found.is_call else None

    def tensors_of(self, entry: int) -> list[TensorRecord] | None:
        """None for an entry that is not logged."""
        if (found := self._find(entry)) is None:
            return None
        from tracer.store.read.block_rows import tensors_of_call

        return tensors_of_call(self, found.key, found.block, found.call) if found.is_call else []

    def in_time_order(self, heads: list[BlockHead] | None = None) -> Iterator[Row]:
        """With as few blocks unpacked at a time as ran at a time."""
        chains: list[list[BlockHead]] = []
        for head in self.heads if heads is None else heads:
            if (chain := next((each for each in chains if each[-1].ended <= head.started), None)) is None:
                chains.append(chain := [])
            chain.append(head)
        rows = (itertools.chain.from_iterable(map(self._rows, chain)) for chain in chains)
        return heapq.merge(*rows, key=Row.order)

    def eventful(self) -> Iterator[Row]:
        """Those that failed or have not ended. Only a live run has any."""
        rows = self.in_time_order([head for head in self.heads if head.eventful])
        return (row for row in rows if row.status != "ok")

    @functools.cached_property
    def totals(self) -> list[LoggedTotal]:
        by_key: dict[int, list[CallPattern]] = {}
        for pattern in (each for head in self.heads for each in self.patterns.get(head.id, ())):
            by_key.setdefault(pattern.key, []).append(pattern)
        return [total for patterns in by_key.values() for total in self._totals(patterns)]

    def _totals(self, patterns: list[CallPattern]) -> Iterator[LoggedTotal]:
        from tracer.store.read.block_rows import rows_of_call

        if found := self._find(patterns[0].example):
            rows, count = rows_of_call(found.block, found.call), sum(each.count for each in patterns)
            callers = {row.parent for row in rows}
            for row, *times in zip(rows, *(each.nanoseconds for each in patterns), strict=False):
                yield LoggedTotal(row, row.id in callers, count, sum(times))

    def _rows(self, head: BlockHead) -> Iterator[Row]:
        from tracer.store.read.block_rows import rows_of_call

        if block := self.block(head.id):
            for call in range(len(block)):
                yield from rows_of_call(block, call)

    def _find(self, entry: int) -> _Found | None:
        """The ids of two blocks may interleave, and so may those of rows."""
        for head in itertools.chain([self._latest] if self._latest else [], self.heads):
            block = self.block(head.id) if head.first_id <= entry <= head.last_id else None
            if block and (span := block.span_with(entry)) is not None:
                self._latest = head
                return _Found(head.id, block, span)
        return None
