"""Where a run's time went: its passes and its calls, added up by name."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec

from tracer.store.format.model_nodes import ModelNode
from tracer.store.read.call_times import cpu_shares
from tracer.store.read.model_nodes import NodeFilter, distinct
from tracer.store.read.pass_costs import PassCost, pass_costs
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import RunReader

Key = TypeVar("Key")


class CallCost(msgspec.Struct, frozen=True):
    """All calls of a kernel or function. `file` and `line` are where the program first called it.

    `nodes` are those of the model behind these calls. `schedule` is the dlight rule or tuning record of a kernel.
    """

    name: str
    count: int
    seconds: float
    mean_seconds: float
    file: str | None
    line: int | None
    nodes: list[ModelNode] = []
    schedule: str | None = None
    cpu_share: float | None = None  # Processor time over wall time, in the calls of which both were recorded.


class LayerCost(msgspec.Struct):
    """The calls of kernels that stand for the same modules of the model; or the same nodes, where it has no modules.

    The one with no `nodes` has the calls whose nodes are unknown.
    """

    nodes: list[ModelNode]
    count: int
    seconds: float
    kernels: list[str]


class Stats(msgspec.Struct, frozen=True):
    """Each list has the costliest first. `functions` are the calls that ran kernels.

    `unfinished` counts the passes and calls that never ended, whose time is unknown and is left out. `schedules` has
    every kernel that went through a pass that chooses schedules, called or not, with None for one that got none.
    `launches` has the calls on a device, whose time is that of the host alone. They are in no other list.
    """

    run: int
    seconds: float | None
    passes: list[PassCost]
    codegen_seconds: float
    kernels: list[CallCost]
    functions: list[CallCost]
    unfinished: int
    was_pruned: bool
    layers: list[LayerCost] = []
    schedules: dict[str, str | None] = {}
    launches: list[CallCost] = []


class KernelCalls(NamedTuple):
    """The calls of one kernel for the same nodes. `first` is the id of the first, and `place` its place."""

    kernel: str
    nodes: tuple[ModelNode, ...]
    first: int
    place: int
    number: int
    seconds: float


def stats_of(reader: RunReader, chosen: NodeFilter | None = None) -> Stats:
    """With `chosen`, it has only the kernels' calls behind those nodes."""
    return _with_cpu_time(reader, _by_nodes(reader, chosen))


def kernel_calls(reader: RunReader) -> list[KernelCalls]:
    return _named_calls(reader, _totals(reader).kernels)


def _by_nodes(reader: RunReader, chosen: NodeFilter | None) -> Stats:
    whole, schedules = _totals(reader), _schedules(reader)
    if not reader.nodes.is_recorded:
        return whole
    calls = [each for each in _named_calls(reader, whole.kernels) if not chosen or chosen.finds(each.nodes)]
    kernels = []
    for name, own in _grouped(calls, lambda each: each.kernel).items():
        count, seconds, nodes = _added_up(own)
        file, line = (place.file, place.line) if (place := reader.place(own[0].place)) else (None, None)
        kernels.append(CallCost(name, count, seconds, seconds / count, file, line, nodes, schedules.get(name)))
    layers = []
    for own in _grouped(calls, lambda each: frozenset(node.module or node.name for node in each.nodes)).values():
        count, seconds, nodes = _added_up(own)
        layers.append(LayerCost(nodes, count, seconds, list(dict.fromkeys(each.kernel for each in own))))
    if chosen:
        names = {site.callee for build in reader.nodes.builds() for site in build if chosen.finds(site.nodes)}
        schedules = {name: schedule for name, schedule in schedules.items() if name in names}
        whole = msgspec.structs.replace(whole, passes=[], codegen_seconds=0.0, functions=[], launches=[])
    return msgspec.structs.replace(
        whole,
        kernels=sorted(kernels, key=lambda cost: -cost.seconds),
        layers=sorted(layers, key=lambda cost: -cost.seconds) if any(each.nodes for each in layers) else [],
        schedules=schedules,
    )


def _schedules(reader: RunReader) -> dict[str, str | None]:
    """Two builds may each have a kernel of one name."""
    found = reader.nodes.schedules().items()
    return {name: each[0] if len(each) == 1 else " or ".join(one or "none" for one in each) for name, each in found}


def _named_calls(reader: RunReader, kernels: list[CallCost]) -> list[KernelCalls]:
    names, callers = {each.name for each in kernels}, reader.callers()
    rows = (row for row in reader.rows_of_kind("call") if row.id not in callers)
    calls = itertools.chain(
        ((row, len(row.times), sum(row.times)) for row in rows),
        ((each.example, each.calls, each.nanoseconds / 1e9) for each in reader.logged.totals if not each.holds_calls),
    )
    found: dict[tuple[str, tuple[ModelNode, ...]], KernelCalls] = {}
    for row, count, seconds in calls:
        if row.text in names and row.ended is not None and not row.is_launch:
            key = row.text, tuple(reader.nodes.of_call(row))
            known = found.get(key) or KernelCalls(*key, row.id, row.place, 0, 0.0)
            found[key] = known._replace(number=known.number + count, seconds=known.seconds + seconds)
    return list(found.values())


def _grouped(calls: list[KernelCalls], key: Callable[[KernelCalls], Key]) -> dict[Key, list[KernelCalls]]:
    groups = defaultdict(list)
    for each in calls:
        groups[key(each)].append(each)
    return groups


def _added_up(calls: list[KernelCalls]) -> tuple[int, float, list[ModelNode]]:
    nodes = distinct(node for each in calls for node in each.nodes)
    return sum(each.number for each in calls), sum(each.seconds for each in calls), nodes


def _totals(reader: RunReader) -> Stats:
    tree = PassTree(reader)
    unfinished = sum(node.row.ended is None for node in tree.by_id.values())
    kernels: list[CallCost] = []
    functions: list[CallCost] = []
    launches: list[CallCost] = []
    for each in reader.call_totals():
        unfinished += each.begun - each.ended
        if each.ended:
            place, seconds = reader.place(each.place), each.nanoseconds / 1e9
            where = (place.file, place.line) if place else (None, None)
            costs = launches if each.is_launch else functions if each.holds_calls else kernels
            costs.append(CallCost(each.name, each.ended, seconds, seconds / each.ended, *where))
    # That of a build inside a pass is part of the pass's time.
    outside = (row for row in reader.of_kind("codegen") if all(up.kind != "pass" for up in reader.ancestors(row)))
    codegen = sum(row.seconds or 0.0 for row in outside)
    passes = sorted(pass_costs(reader, tree), key=lambda cost: -cost.own_seconds)
    was_pruned = any(reader.of_kind("truncated"))
    run = reader.info
    return Stats(run.id, run.seconds, passes, codegen, kernels, functions, unfinished, was_pruned, launches=launches)


def _with_cpu_time(reader: RunReader, stats: Stats) -> Stats:
    shares = cpu_shares(reader)

    def completed(costs: list[CallCost]) -> list[CallCost]:
        return [msgspec.structs.replace(each, cpu_share=shares.get(each.name)) for each in costs]

    return msgspec.structs.replace(stats, kernels=completed(stats.kernels), functions=completed(stats.functions))
