"""Which call wrote the tensor that another reads, and which wrote a row of a KV cache."""

from collections import defaultdict
from typing import NamedTuple

import msgspec
import numpy as np

from tracer.store.format.caches import CacheAccess
from tracer.store.format.records import decoded
from tracer.store.read.reader import Row, RunReader
from tracer.store.read.tensors import Tensor, tensors_of

_COPIED, _PROGRAM_INPUT, _SAME_MEMORY = range(3)  # The sources of a tensor, from the least likely.


class CacheRow(msgspec.Struct, frozen=True):
    """A row of a KV cache. `tracer show` numbers the caches in the same way."""

    cache: int
    row: int


class Source(NamedTuple):
    """An element of a kernel's output or of a program's input, and the row of a cache `through` which it came."""

    tensor: Tensor
    at: tuple[int, ...]
    through: CacheRow | None


class LostInCache(NamedTuple):
    reason: str


class Provenance:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self.calls = {row.id: row for row in reader.of_kind("call")}
        transfers = {row.id: row for row in reader.of_kind("transfer") if "cache" in row.values()}
        self._accesses = {entry: decoded(row.fields, CacheAccess) for entry, row in transfers.items()}
        self.entries = self.calls | transfers
        self.tensors = [
            Tensor(reader, self.entries[each.entry], each) for each in reader.tensors() if each.entry in self.entries
        ]
        self._graphs = {row.parent for row in self.entries.values()}
        self._by_hash = defaultdict(list)
        for tensor in self.tensors:
            self._by_hash[tensor.hash, tensor.dtype].append(tensor)
        self._by_cache = defaultdict(list)
        for row in transfers.values():
            self._by_cache[self._cache_of(row)].append(row)

    def tensor(self, call: int, buffer: str) -> Tensor | None:
        return next((each for each in tensors_of(self._reader, self.entries[call]) if each.buffer == buffer), None)

    def is_inside_a_graph(self, call: int) -> bool:
        return self.entries[call].parent in self.calls

    def source(self, tensor: Tensor, index: tuple[int, ...]) -> Source | LostInCache | None:
        """Where an element was made, perhaps in another shape. None if that is not on record."""
        through = None
        while True:
            if self._is_read_from_a_cache(tensor):
                written = self._written(tensor, index)
                if isinstance(written, LostInCache):
                    return written
                tensor, index, through = written.tensor, written.at, through or written.through
            if (found := self._same_tensor(tensor)) is None:
                return None
            index = tuple(map(int, np.unravel_index(np.ravel_multi_index(index, tensor.shape), found.shape)))
            if not self._is_read_from_a_cache(tensor := found):
                return Source(tensor, index, through)

    def _is_read_from_a_cache(self, tensor: Tensor) -> bool:
        return tensor.call in self._accesses and tensor.role == "output"

    def _cache_of(self, access: Row) -> tuple[int | None, int]:
        thread = self._reader.threads.get(access.thread)
        return thread.process if thread else None, self._accesses[access.id].cache

    def _written(self, read: Tensor, index: tuple[int, ...]) -> Source | LostInCache:
        """The element of the tensor that was last written to that row."""
        view, access = self.entries[read.call], self._accesses[read.call]
        if access.computed_by:
            return LostInCache(f"{access.computed_by} computed it, and tracer cannot see inside that")
        row, name = index[0], f"row {index[0]} of cache {access.cache}"
        earlier = (each for each in reversed(self._by_cache[self._cache_of(view)]) if each.order() < view.order())
        last = next((each for each in earlier if self._accesses[each.id].writes(row)), None)
        if self._reader.count("truncated"):
            return LostInCache(f"tracer prune may have removed the last write to {name}")
        write = last and self._accesses[last.id]
        if write and write.changed_by:
            return LostInCache(f"{name} was last written by {write.changed_by}")
        if not (last and write and (rows := self.tensor(last.id, "rows"))):
            return LostInCache(f"no write to {name} is in this run")
        return Source(rows, (row - (write.first_row or 0), *index[1:]), CacheRow(access.cache, row))

    def _same_tensor(self, tensor: Tensor) -> Tensor | None:
        """The output or the program input that this tensor is."""
        call = self.entries[tensor.call]
        enclosing = {row.id for row in self._reader.ancestors(call)}
        # A graph's output comes from a kernel inside it; any other tensor, from one before.
        deadline = call.ended if call.id in self._graphs and tensor.role == "output" else call.started

        def rank(other: Tensor, row: Row) -> tuple[int, int] | None:
            same_memory = other._address == tensor._address
            if other.role == "input":
                return (_PROGRAM_INPUT, -row.started) if row.id in enclosing and same_memory else None
            if row.id in self._graphs or row.ended is None or row.ended > (deadline or 0):
                return None
            if same_memory:
                return _SAME_MEMORY, row.started
            # Inside a graph, equal values in other memory are a coincidence. Between calls they may be a copy.
            return None if self.is_inside_a_graph(call.id) else (_COPIED, row.started)

        others = (each for each in self._by_hash[tensor.hash, tensor.dtype] if each.call != call.id)
        ranked = {order: other for other in others if (order := rank(other, self.entries[other.call]))}
        return ranked[max(ranked)] if ranked else None
