"""A run's calls, and the graph values that their tensors hold."""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tracer.adapter.pass_names import FUSES_KERNELS, GROUPS_OPERATORS, LOWER_THE_GRAPH
from tracer.compare.ir.history import FAILED, ModuleHistory, histories
from tracer.compare.pair import Pair
from tracer.compare.values.graphs import Value, ValueGraph
from tracer.compare.values.printed_graphs import parse_structure
from tracer.store.format import graphs, records
from tracer.store.format.graphs import GraphStructure
from tracer.store.format.listings import Part
from tracer.store.read.passes import PassNode
from tracer.store.read.reader import Row, RunReader
from tracer.store.read.tensors import recorded_fingerprint


class RecordedCall(NamedTuple):
    """A tensor's `hash` depends on whether it was kept, so it counts `by_fingerprint` if both runs have those."""

    row: Row
    tensors: list[records.TensorRecord]
    inner: list["RecordedCall"]
    by_fingerprint: bool

    def name(self) -> str:
        return self.row.text

    def inputs(self) -> Hashable:
        return self._content("input")

    def everything(self) -> Hashable:
        return self._content("input", "output")

    def shapes(self) -> Hashable:
        return frozenset((each.position, each.shape) for each in self.tensors)

    def _content(self, *roles: str) -> Hashable:
        return self.row.text, *(self._identity(each) for each in self.tensors if each.role in roles)

    def _identity(self, tensor: records.TensorRecord) -> Hashable:
        return (self.by_fingerprint and recorded_fingerprint(tensor.summary)) or tensor.hash, tensor.shape, tensor.dtype


class Holder(NamedTuple):
    """An output of a kernel, with the place of its call among those of the graph function."""

    position: int
    call: RecordedCall
    tensor: records.TensorRecord


class CallGraph(NamedTuple):
    """The graph behind one call of a Relax function, and the tensors that held its values."""

    graph: ValueGraph
    holders: dict[Value, Holder]


def with_inner(calls: list[RecordedCall]) -> Iterator[RecordedCall]:
    waiting = calls[::-1]
    while waiting:
        yield (call := waiting.pop())
        waiting += call.inner[::-1]


def top_calls(run: RunReader, *, by_fingerprint: bool) -> list[RecordedCall]:
    tensors = defaultdict(list)
    for tensor in run.tensors():
        tensors[tensor.entry].append(tensor)
    logged = run.logged.tensors_of
    calls = {
        row.id: RecordedCall(row, tensors[row.id] or logged(row.id) or [], [], by_fingerprint)
        for row in run.of_kind("call")
    }
    top: list[RecordedCall] = []
    for call in calls.values():
        (calls[call.row.parent].inner if call.row.parent in calls else top).append(call)
    return top


def call_at(run: RunReader, entry: int, *, has_inner_tensors: bool, by_fingerprint: bool) -> RecordedCall | None:
    def read(row: Row, has_tensors: bool) -> RecordedCall:
        inner = [read(each, has_inner_tensors) for each in run.children(row.id) if each.kind == "call"]
        return RecordedCall(row, run.tensors(row.id) if has_tensors else [], inner, by_fingerprint)

    return read(row, True) if (row := run.entry(entry)) else None


class Graphs:
    """The graphs that one run compiled."""

    def __init__(self, pair: Pair, run: RunReader) -> None:
        self._pair, self._run = pair, run
        self._graph = functools.cache(self._read)

    @functools.cached_property
    def _histories(self) -> list[ModuleHistory]:
        return sorted(histories(self._pair, self._run), key=lambda each: -each.steps[0].node.row.started)

    def behind(self, call: RecordedCall) -> CallGraph | None:
        """The record does not tie a call to its build, so this is the latest one that fits the kernels it called."""
        for history in self._histories:
            graph = self._graph(history, call.name()) if history.steps[0].node.row.started < call.row.started else None
            if graph and (holders := _holders(graph, call)) is not None:
                return CallGraph(graph, holders)
        return None

    @functools.cached_property
    def _is_recorded(self) -> bool:
        """Whether both runs have the structure of their graphs. Otherwise that of both is parsed from the IR."""
        lowering = ((run, row) for run in self._pair.runs for row in run.of_kind("pass") if row.text in LOWER_THE_GRAPH)
        return all(run.attachment(row.id, graphs.ROLE) for run, row in lowering)

    def _read(self, history: ModuleHistory, function: str) -> ValueGraph | None:
        kernels: dict[str, Part] = {}
        fused: dict[str, GraphStructure] = {}
        unfused = lowered = None
        for step in history.steps:
            name = "" if step.is_input else step.node.name
            if name in LOWER_THE_GRAPH:
                lowered = self._structures_before(step.node, function).get(function)
            if name in LOWER_THE_GRAPH or step.module is None or step.module == FAILED:
                break
            if name.startswith(GROUPS_OPERATORS):
                unfused = unfused or self._structures_before(step.node, function).get(function)
            if name == FUSES_KERNELS:
                fused |= {name: each for name, each in self._structures_before(step.node).items() if each.is_fused}
            parts = {part.name: part for part in self._run.listing(step.module).parts}
            if function in parts:
                kernels = parts | kernels  # Each as it first was, before any schedule.
        versions = [each for each in (unfused, lowered) if each]  # The first gives the order that the source had.
        if lowered is None or not all(each.is_plain for each in [*versions, *fused.values()]):
            return None
        graph = ValueGraph(self._run, fused, kernels)
        for version in versions:
            graph.read(version)
        return graph

    def _structures_before(self, node: PassNode, only: str | None = None) -> dict[str, GraphStructure]:
        run = self._run
        listing = run.attachment(node.row.id, graphs.ROLE) if self._is_recorded else node.before
        parts = [part for part in run.listing(listing).parts if only in (None, part.name)] if listing else []
        if self._is_recorded:
            return {part.name: records.decoded(run.text(part.text), GraphStructure) for part in parts}
        return {part.name: parse_structure(run, part) for part in parts if "@R.function" in run.text(part.text)}


def _holders(graph: ValueGraph, call: RecordedCall) -> dict[Value, Holder] | None:
    """None if the graph is not that of the call."""
    sites = defaultdict(list)
    for site in graph.sites:
        sites[site.kernel].append(site)
    kernels = [(position, each) for position, each in enumerate(call.inner) if each.tensors]
    counts = Counter(each.name() for _, each in kernels)
    if not counts.keys() <= sites.keys():
        return None
    holders: dict[Value, Holder] = {}
    turns = {name: iter(sites[name]) for name, count in counts.items() if count == len(sites[name])}
    for position, kernel in kernels:
        if kernel.name() not in turns:  # Some calls of it were left out, and there is no telling which.
            continue
        site = next(turns[kernel.name()])
        tensors = {each.position: each for each in kernel.tensors}
        for argument, value in enumerate(site.outputs, site.input_count):
            if value and (tensor := tensors.get(argument)):
                variable = tensor.label.partition(".")[0]
                if variable.isidentifier() and not site.variable.startswith(variable):
                    return None
                holders.setdefault(value, Holder(position, kernel, tensor))
    return holders
