"""Walking back from one element: through the stores of a call, and from a tensor to the call that produced it."""

import functools
import heapq
import itertools
import math
from typing import Any

import msgspec
import numpy as np

from tracer.errors import TracerError, unknown
from tracer.query.provenance import CacheRow, LostInCache, Provenance
from tracer.store.format.model_nodes import ModelNode
from tracer.store.read.gaps import gaps_in, why_no_stores
from tracer.store.read.model_nodes import NodeFilter
from tracer.store.read.reader import Row, RunReader
from tracer.store.read.steps import Step, Steps
from tracer.store.read.stores import Operand, Selection, Store, StoreLog
from tracer.store.read.tensors import Tensor

_DEPTH = 8
_MOST_ELEMENTS = 60
_LONGEST_WHOLE_CHAIN = 8
_CHAIN_END = 3
_LONGEST_PATH = 100


class ExplainedStore(msgspec.Struct):
    """A store, and where each element that it read came from.

    `nodes` are those of the model behind its call, and `step` is the step of a loop that the call was in.
    """

    store: Store
    operands: list["Cause"] = []
    nodes: list[ModelNode] = []
    step: Step | None = None


class Cause(msgspec.Struct):
    """An element as a call saw it. `steps` are the stores that made it; `omitted` counts those left out.

    With no steps, `origin` says why the walk ends here: `input` (of the program, named in `source`),
    `argument` (a constant, or anything else that no logged call wrote), `uninitialised`, `not logged`,
    `cache` (which cannot be followed, for the reason in `source`), or `limit` (of depth or size). `nodes` are those of
    the model that made the element, or the weight that it is in. `step` is that of `call`, and `through` the row of
    a KV cache that the element came by.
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
    step: Step | None = None
    through: CacheRow | None = None

    def nonfinite_operand(self) -> "tuple[ExplainedStore, Cause] | None":
        """The operand that passed a NaN on to this element, or else an inf, with the store that read it."""
        found = [(step, each) for step in self.steps for each in step.operands if not _is_finite(each.value)]
        return None if _is_finite(self.value) else max(found, key=lambda both: is_nan(both[1].value), default=None)

    def nonfinite_path(self) -> list["Cause"]:
        """From this element back to where its NaN or inf began, or to where the walk ended."""
        path = [self]
        while found := path[-1].nonfinite_operand():
            path.append(found[1])
        return path


class _Walk:
    def __init__(self, reader: RunReader) -> None:
        self.log, self.provenance = StoreLog(reader), Provenance(reader)
        self._nodes, self._steps = reader.nodes, Steps(reader)
        self.history = functools.cache(self._history)
        gaps = [(note.parent, note.values().get("gap")) for note in reader.of_kind("note")]
        self._has_fault = any(gap == "record" for _, gap in gaps)
        self._calls_with_gaps = {call for call, gap in gaps if gap}
        settings = reader.info.recorded_with()
        self._is_filtered = settings.routine_log_when != "always" or settings.routine_buffers

    def explain(self, root: Cause, depth: int | None, before: float = math.inf) -> None:
        """First the path of a NaN or inf; then the rest breadth first, so that the size limit cuts evenly.

        With no `depth`, that path is followed to its start, and the levels are counted from there.
        """
        root.step, order = self._steps.around(root.call), itertools.count()
        path = [root]
        self._expand(root, before, is_shown=True)
        while found := path[-1].nonfinite_operand():
            step, cause = found
            self._expand(cause, step.store.number, is_shown=len(path) < (depth or _LONGEST_PATH))
            path.append(cause)
        on_path = set(map(id, path))
        waiting: list[tuple[bool, int, int, Cause, int]] = []

        def wait_for_operands(cause: Cause, level: int, is_aside: bool) -> None:
            for step in cause.steps:
                for each in (each for each in step.operands if id(each) not in on_path):
                    heapq.heappush(waiting, (is_aside, level + 1, next(order), each, step.store.number))

        for level, cause in enumerate(path, 1):
            is_start = cause is path[-1]
            wait_for_operands(cause, 1 if is_start and depth is None else level, not is_start)
        for _ in range(_MOST_ELEMENTS - 1):
            if not waiting:
                break
            is_aside, level, _, cause, before = heapq.heappop(waiting)
            self._expand(cause, before, is_shown=level <= (depth or _DEPTH))
            wait_for_operands(cause, level, is_aside)

    def _expand(self, cause: Cause, before: float, *, is_shown: bool) -> None:
        chain = _accumulation(self._stores_behind(cause, before))
        if chain:
            cause.nodes = self._nodes.of_call(self.provenance.calls[chain[-1].call])
        elif self._nodes.is_recorded and (tensor := self.provenance.tensor(cause.call, cause.buffer)):
            cause.nodes = tensor.nodes
        if not (chain and is_shown):
            return
        shown, step = _worth_showing(chain), self._steps.around(chain[-1].call)
        cause.value, cause.origin, cause.omitted = chain[-1].new, None, len(chain) - len(shown)
        cause.steps = [
            ExplainedStore(store, _operands(store, step, is_first=store is chain[0]), cause.nodes, step)
            for store in shown
        ]

    def _history(self, call: int, buffer: str, index: tuple[int, ...]) -> list[Store]:
        stores = self.log.stores(self.provenance.entries[call], Selection(buffer, index))
        return [store for store in stores if not store.fault]

    def _stores_behind(self, cause: Cause, before: float) -> list[Store]:
        """The stores to an element, up to the one that gave it its value. Where there are none, it says why."""
        stores = [each for each in self.history(cause.call, cause.buffer, cause.index) if each.number < before]
        if stores and _was_read_before(stores[-1], cause.value):
            stores.pop()
        tensor = None if stores else self.provenance.tensor(cause.call, cause.buffer)
        found = self.provenance.source(tensor, cause.index) if tensor and _has_element(tensor, cause.index) else None
        if isinstance(found, LostInCache):
            cause.origin, cause.source = "cache", found.reason
            return []
        if found:  # It was written before this call.
            source, index, cause.through = found
            if source.role == "input" or not (stores := self.history(source.call, source.buffer, index)):
                cause.origin = "input" if source.role == "input" else "not logged"
                step = self._steps.around(source.call)
                where = step if step and step.call == source.call else f"{source.kernel}{f' in {step}' if step else ''}"
                cause.source = f"{source.buffer}{list(index)} of {where}"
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
    depth: int | None,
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


def why_in_tensor(reader: RunReader, tensor: Tensor, index: tuple[int, ...]) -> Cause:
    """For this very tensor. A name may fit several, such as a buffer before and after a kernel that updates it."""
    walk = _walk_of(reader)
    if tensor.call not in walk.provenance.entries:
        raise TracerError("this tensor is of a log event, so it has no stores. Choose one of a call.")
    return _explained(walk, tensor, index, None)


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


def _explained(walk: _Walk, tensor: Tensor, index: tuple[int, ...], depth: int | None) -> Cause:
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


def _operands(store: Store, step: Step | None, *, is_first: bool) -> list[Cause]:
    """What a store read. Past the first store of an accumulation, its own element is the store before."""
    distinct = {(each.buffer, each.index): each for each in store.operands}
    operands = (each for each in distinct.values() if is_first or not _is_target(each, store))
    return [Cause(store.kernel, store.call, each.buffer, each.index or (), each.value, step=step) for each in operands]


def _is_target(operand: Operand, store: Store) -> bool:
    return (operand.buffer, operand.index) == (store.buffer, store.index)


def is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _is_finite(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _accumulation(stores: list[Store]) -> list[Store]:
    """The last store, after those that it builds on by reading its own element, as in a reduction."""
    start = len(stores) - 1
    while start > 0 and any(_is_target(operand, stores[start]) for operand in stores[start].operands):
        start -= 1
    return stores[start:]


def _worth_showing(chain: list[Store]) -> list[Store]:
    if _is_finite(chain[-1].new):
        return chain if len(chain) <= _LONGEST_WHOLE_CHAIN else chain[-_CHAIN_END:]
    # The store from which on it was what it is. If that made a NaN out of an earlier inf, the inf's store too.
    last = _first_of_the_same(chain)
    own_inf = last > 0 and not _is_finite(chain[last - 1].new) and is_nan(chain[last].new)
    if own_inf and not any(is_nan(each.value) for each in chain[last].operands):
        return [chain[_first_of_the_same(chain[:last])], chain[last]]
    return [chain[last]]


def _first_of_the_same(chain: list[Store]) -> int:
    """The place of the store from which on the element had its last value."""
    value = repr(chain[-1].new)
    return len(chain) - sum(1 for _ in itertools.takewhile(lambda store: repr(store.new) == value, reversed(chain)))
