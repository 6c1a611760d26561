"""Walking back from one element: through the stores of a call, and from a tensor to the call that produced it."""

import functools
import heapq
import itertools
import math
from collections import defaultdict
from typing import Any

import msgspec
import numpy as np

from tracer.errors import TracerError, unknown
from tracer.store.format.model_nodes import ModelNode
from tracer.store.read.gaps import gaps_in, why_no_stores
from tracer.store.read.model_nodes import NodeFilter
from tracer.store.read.reader import Row, RunReader
from tracer.store.read.stores import Operand, Selection, Store, StoreLog
from tracer.store.read.tensors import Tensor, tensors_of

_MOST_ELEMENTS = 60
_LONGEST_WHOLE_CHAIN = 8
_CHAIN_END = 3
_COPIED, _PROGRAM_INPUT, _SAME_MEMORY = range(3)  # The sources of a tensor, from the least likely.


class ExplainedStore(msgspec.Struct):
    """A store, and where each element that it read came from. `nodes` are those of the model behind its call."""

    store: Store
    operands: list["Cause"] = []
    nodes: list[ModelNode] = []


class Cause(msgspec.Struct):
    """An element as a call saw it. `steps` are the stores that made it; `omitted` counts those left out.

    With no steps, `origin` says why the walk ends here: `input` (of the program, named in `source`),
    `argument` (a constant, or anything else that no logged call wrote), `uninitialised`, `not logged`,
    or `limit` (of depth or size). `nodes` are those of the model that made the element, or the weight that it is in.
    """

    kernel: str
    call: int
    buffer: str
    index: tuple[int, ...]
    value: Any
    steps: list[ExplainedStore] = []
    omitted: int = 0
    origin: str | None = "limit"
    source: str | None = None
    nodes: list[ModelNode] = []


class _Walk:
    def __init__(self, reader: RunReader) -> None:
        self.log, self.provenance = StoreLog(reader), _Provenance(reader)
        self._nodes = reader.nodes
        self.history = functools.cache(self._history)
        gaps = [(note.parent, note.values().get("gap")) for note in reader.of_kind("note")]
        self._has_fault = any(gap == "record" for _, gap in gaps)
        self._calls_with_gaps = {call for call, gap in gaps if gap}
        settings = reader.info.recorded_with()
        self._is_filtered = settings.routine_log_when != "always" or settings.routine_buffers

    def explain(self, root: Cause, depth: int, before: float = math.inf) -> None:
        """Breadth first, so that the size limit cuts evenly; but values that are not finite go first."""
        order = itertools.count()
        waiting = [(False, 1, next(order), root, before)]
        for _ in range(_MOST_ELEMENTS):
            if not waiting:
                break
            _, level, _, cause, before = heapq.heappop(waiting)
            chain = _accumulation(self._stores_behind(cause, before))
            if chain:
                cause.nodes = self._nodes.of_call(self.provenance.calls[chain[-1].call])
            elif self._nodes.is_recorded and (tensor := self.provenance.tensor(cause.call, cause.buffer)):
                cause.nodes = tensor.nodes
            if not chain or level > depth:
                continue
            shown = _worth_showing(chain)
            cause.value, cause.origin, cause.omitted = chain[-1].new, None, len(chain) - len(shown)
            cause.steps = [
                ExplainedStore(store, _operands(store, is_first=store is chain[0]), cause.nodes) for store in shown
            ]
            for step in cause.steps:
                for each in step.operands:
                    heapq.heappush(waiting, (_is_finite(each.value), level + 1, next(order), each, step.store.number))

    def _history(self, call: int, buffer: str, index: tuple[int, ...]) -> list[Store]:
        stores = self.log.stores(self.provenance.calls[call], Selection(buffer, index))
        return [store for store in stores if not store.fault]

    def _stores_behind(self, cause: Cause, before: float) -> list[Store]:
        """The stores to an element, up to the one that gave it its value. Where there are none, it says why."""
        stores = [each for each in self.history(cause.call, cause.buffer, cause.index) if each.number < before]
        if stores and _was_read_before(stores[-1], cause.value):
            stores.pop()
        tensor = None if stores else self.provenance.tensor(cause.call, cause.buffer)
        source = tensor and _has_element(tensor, cause.index) and self.provenance.source(tensor)
        if tensor and source:  # It was written before this call, perhaps in another shape.
            index = tuple(map(int, np.unravel_index(np.ravel_multi_index(cause.index, tensor.shape), source.shape)))
            if source.role == "input" or not (stores := self.history(source.call, source.buffer, index)):
                cause.origin = "input" if source.role == "input" else "not logged"
                cause.source = f"{source.buffer}{list(index)} of {source.kernel}"
                return []
        if stores and (cause.value is None or repr(stores[-1].new) == repr(cause.value)):
            return stores
        cause.origin = "not logged" if stores else self._origin_without_stores(cause.call, tensor)
        return []

    def _origin_without_stores(self, call: int, tensor: Tensor | None) -> str:
        has_every_store = not (self._is_filtered or call in self._calls_with_gaps or self.log.has_views(call))
        is_input = tensor is not None and tensor.role == "input"
        if self._has_fault or not (has_every_store or is_input):
            return "not logged"
        if not tensor:
            return "uninitialised"
        return "argument" if self.provenance.is_inside_a_graph(call) else "input"


def why(
    reader: RunReader,
    buffer: str | None,
    index: tuple[int, ...],
    kernel: str | None,
    call: int | None,
    node: str | None,
    depth: int,
) -> Cause:
    if buffer is None and node is None:
        raise TracerError("name a buffer, or a node of the model whose result is to be explained.")
    walk, where = _walk_of(reader), f"the routine logs of run {reader.info.id}"
    calls = walk.provenance.calls
    if kernel is not None and kernel not in (names := [row.text for row in calls.values()]):
        raise unknown("kernel", kernel, names, where)
    if call is not None and call not in calls:
        raise unknown("call", str(call), map(str, calls), where)
    chosen = [row for row in calls.values() if kernel in (None, row.text) and call in (None, row.id)]
    if nodes := NodeFilter.checked(node, reader):
        chosen = [row for row in chosen if nodes.finds(reader.nodes.of_call(row))]
        if not chosen:
            raise TracerError(f"no such call in {where} is known to be of {node}. `tracer tensors --node` lists them.")
    if buffer is None:
        ids = {row.id for row in chosen}
        if not (results := [each for each in walk.provenance.tensors if each.call in ids and each.role == "output"]):
            raise TracerError(f"no result of {node} is in {where}. Name one of its buffers.")
        return _explained(walk, results[-1], index, depth)
    root = _last_stored(walk, chosen, buffer, index, where)
    if root is None:
        is_narrowed = (kernel, call, node) != (None, None, None)
        return _explained(walk, _tensor_named(walk, chosen, buffer, where, is_narrowed=is_narrowed), index, depth)
    walk.explain(root, depth)
    return root


def why_in_tensor(reader: RunReader, tensor: Tensor, index: tuple[int, ...], depth: int) -> Cause:
    """For this very tensor. A name may fit several, such as a buffer before and after a kernel that updates it."""
    return _explained(_walk_of(reader), tensor, index, depth)


def _walk_of(reader: RunReader) -> _Walk:
    if not reader.store_count():
        raise TracerError("; ".join([why_no_stores(reader), *gaps_in(reader, ("stores", "record"))[:1]]))
    return _Walk(reader)


def _last_stored(walk: _Walk, calls: list[Row], buffer: str, index: tuple[int, ...], where: str) -> Cause | None:
    """In the last call that stored to a buffer of this name, if any did."""
    targets = [(row, site.target) for row in calls for site in walk.log.sites(row.id) if not site.fault]
    if writers := [(row, target) for row, target in reversed(targets) if target.buffer == buffer]:
        if row := next((row for row, _ in writers if walk.history(row.id, buffer, index)), None):
            return Cause(row.text, row.id, buffer, index, None)
        rank = len(writers[0][1].index or ())
        hint = f"{buffer} has rank {rank}" if rank != len(index) else "`tracer stores` lists those that are"
        raise TracerError(f"no store to {buffer}{list(index)} is in {where}; {hint}.")
    return None


def _tensor_named(walk: _Walk, calls: list[Row], name: str, where: str, *, is_narrowed: bool) -> Tensor:
    """The last one. In a chosen kernel or call, a name is first a parameter's; otherwise first a graph variable's."""
    ids = {row.id for row in calls}
    tensors = [each for each in walk.provenance.tensors if each.call in ids]
    if not (named := [each for each in reversed(tensors) if name in (each.buffer, each.label)]):
        stored = [site.target.buffer for row in calls for site in walk.log.sites(row.id) if not site.fault]
        raise unknown("buffer", name, stored + [each.buffer for each in tensors], where)

    def fit(tensor: Tensor) -> tuple[bool, bool]:
        is_variable = tensor.label == name or not walk.provenance.is_inside_a_graph(tensor.call)
        return tensor.buffer == name if is_narrowed else is_variable, tensor.role == "output"

    return max(named, key=fit)


def _explained(walk: _Walk, tensor: Tensor, index: tuple[int, ...], depth: int) -> Cause:
    if not _has_element(tensor, index):
        raise TracerError(f"{tensor.buffer} has the shape {list(tensor.shape)}, so there is no element {list(index)}.")
    value = np.asarray(tensor)[index].item() if tensor.whole else None
    root = Cause(tensor.kernel, tensor.call, tensor.buffer, index, value)
    # No store of its own call made an input.
    walk.explain(root, depth, before=-math.inf if tensor.role == "input" else math.inf)
    return root


def _was_read_before(store: Store, value: Any) -> bool:
    """Whether the value was bound to a variable before this store replaced it."""
    return value is not None and repr(store.new) != repr(value) == repr(store.old)


def _has_element(tensor: Tensor, index: tuple[int, ...]) -> bool:
    return len(index) == len(tensor.shape) and all(0 <= at < size for at, size in zip(index, tensor.shape, strict=True))


def _operands(store: Store, *, is_first: bool) -> list[Cause]:
    """What a store read. Past the first store of an accumulation, its own element is the store before."""
    distinct = {(each.buffer, each.index): each for each in store.operands}
    operands = (each for each in distinct.values() if is_first or not _is_target(each, store))
    return [Cause(store.kernel, store.call, each.buffer, each.index or (), each.value) for each in operands]


def _is_target(operand: Operand, store: Store) -> bool:
    return (operand.buffer, operand.index) == (store.buffer, store.index)


def _is_finite(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _accumulation(stores: list[Store]) -> list[Store]:
    """The last store, after those that it builds on by reading its own element, as in a reduction."""
    start = len(stores) - 1
    while start > 0 and any(_is_target(operand, stores[start]) for operand in stores[start].operands):
        start -= 1
    return stores[start:]


def _worth_showing(chain: list[Store]) -> list[Store]:
    if not _is_finite(chain[-1].new):  # The store from which on it was never finite again.
        return [list(itertools.takewhile(lambda store: not _is_finite(store.new), reversed(chain)))[-1]]
    return chain if len(chain) <= _LONGEST_WHOLE_CHAIN else chain[-_CHAIN_END:]


class _Provenance:
    """The calls of a run, and which of them wrote the tensor that another reads."""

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
