"""Which earlier call a call's tensor came from, as told by its content and its place in memory."""

from collections import defaultdict

from tracer.store.reader import Row, RunReader
from tracer.store.tensors import Tensor, tensors_of

_COPIED, _PROGRAM_INPUT, _SAME_MEMORY = range(3)


class Provenance:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self.calls = {row.id: row for row in reader.of_kind("call")}
        self.tensors = [
            Tensor(reader, self.calls[each.entry], each) for each in reader.tensors() if each.entry in self.calls
        ]
        self._graphs = {row.parent for row in self.calls.values()}
        self._by_hash = defaultdict(list)
        for tensor in self.tensors:
            self._by_hash[tensor.hash, tensor.dtype].append(tensor)

    def tensor(self, call: int, buffer: str) -> Tensor | None:
        return next((each for each in tensors_of(self._reader, self.calls[call]) if each.buffer == buffer), None)

    def is_inside_a_graph(self, call: int) -> bool:
        return self.calls[call].parent in self.calls

    def source(self, tensor: Tensor) -> Tensor | None:
        """The kernel output or the program input that this tensor is, if one is on record."""
        call = self.calls[tensor.call]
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
        ranked = {order: other for other in others if (order := rank(other, self.calls[other.call]))}
        return ranked[max(ranked)] if ranked else None
