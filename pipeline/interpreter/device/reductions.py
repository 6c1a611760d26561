"""Reductions across threads: as a schedule writes them, as `tvm_thread_allreduce`, and as tilelang's `AllReduce`."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tracer.adapter.versions import ir
from tracer.pipeline.interpreter.arithmetic import Operation
from tracer.pipeline.interpreter.device import barriers
from tracer.pipeline.interpreter.device.accesses import DeviceAccess, first_elements
from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame, Poison, merged
from tracer.pipeline.interpreter.device.grids import THREAD_AXES, Lanes
from tracer.pipeline.interpreter.device.pointers import operand
from tracer.pipeline.interpreter.device.warps import from_lanes
from tracer.pipeline.interpreter.expressions import type_of
from tracer.pipeline.interpreter.faults import Unsupported
from tracer.pipeline.interpreter.frames import nothing
from tracer.pipeline.interpreter.hazards import WARP
from tracer.pipeline.interpreter.sites import SiteStatements
from tracer.store.format.arrays import Array

REDUCERS: dict[str, Operation] = {
    "sum": np.add,
    "max": np.fmax,
    "min": np.fmin,
    "maxnan": np.maximum,
    "minnan": np.minimum,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
}
ALL_REDUCE = re.compile(
    r"tl::AllReduce<tl::(\w+?)Op(Nan)?(?:_\w+)?, (\d+), (\d+)(?:, (\d+))?"
    r"(?:, tl::(?:NamedBarrier<(\d+)>|SyncThreadsBarrier))?(?:, (\d+), (\d+))?>::run(_batch)?"
)


def _groups(lanes: Lanes, axes: Collection[str]) -> tuple[Array, Array]:
    """For each thread, the first of those that differ from it only along these axes; and how far the others are."""
    steps = np.cumprod([1, *lanes.grid.threads[:2]])
    along = [
        lanes.index(axis, steps.dtype) * step for axis, step in zip(THREAD_AXES, steps, strict=True) if axis in axes
    ]
    distance = sum(along, np.zeros_like(lanes.in_block))
    return lanes.in_block - distance, np.unique(distance)


def in_turns(block: DeviceCode, axes: frozenset[str]) -> DeviceCode:
    """A block of a schedule that reduces along these thread axes."""

    def turns(lanes: Lanes) -> list[tuple[Array, Array]]:
        first, distances = _groups(lanes, axes)
        return [(first + each, lanes.in_block == first + each) for each in distances]

    def run(frame: DeviceFrame) -> None:
        for frame.reducer, has_turn in frame.remember(run, turns, frame.lanes):  # noqa: B020
            frame.branch(run, has_turn, block, nothing)
        frame.reducer = None

    return run


def store_for_group(frame: DeviceFrame, access: DeviceAccess, value: Any, poison: Poison) -> None:
    """A reduction into local memory leaves its result with every thread that takes part."""
    assert frame.reducer is not None
    copied = functools.partial(frame.lanes.from_threads, sources=frame.reducer)
    everyone = DeviceAccess(frame, store_for_group, access.buffer, copied(frame.running), *map(copied, access.indices))
    everyone.write(frame, copied(value), None if poison is None else copied(poison))


def all_reduce(convert: SiteStatements, call: Any, reducer: Any, axes: Collection[str]) -> DeviceCode:
    count, arguments = int(call.args[0].value), list(call.args)[1:]
    condition = convert.expression(arguments[count])
    values = [
        convert.choice(condition, convert.expression(value), convert.converted(identity, type_of(value)[0]))
        for value, identity in zip(arguments[:count], reducer.identity_element, strict=True)
    ]
    targets = [convert.access(ir.buffer_of(each), each.indices) for each in arguments[count + 1 : 2 * count + 1]]
    with convert.scope():
        slots = [convert.define(each) for each in (*reducer.lhs, *reducer.rhs)]
        results = [convert.expression(each) for each in reducer.result]

    def run(frame: DeviceFrame) -> None:
        lanes = frame.lanes
        first, distances = _groups(lanes, axes)
        members = lanes.whole(lanes.block_of * lanes.per_block + first)
        if (missed := ~frame.running & np.isin(members, members[frame.running])).any():
            barriers.report_divergence(frame, missed, members, "and all threads of a reduction must take part in it")
        sums, poison = frame.traced(lambda frame: [value(frame) for value in values])
        rank, step = np.searchsorted(distances, lanes.in_block - first), 1
        while step < distances.size:
            has_partner = (rank % (2 * step) == 0) & (rank + step < distances.size)
            partner = np.where(has_partner, first + distances[np.minimum(rank + step, distances.size - 1)], first)
            frame.values.update(zip(slots, [*sums, *(lanes.from_threads(each, partner) for each in sums)], strict=True))
            sums = [np.where(has_partner, result(frame), old) for result, old in zip(results, sums, strict=True)]
            poison = None if poison is None else merged(poison, lanes.from_threads(poison, partner) * has_partner)
            step *= 2
        poison = None if poison is None else lanes.from_threads(poison, first)
        for target, total in zip(targets, sums, strict=True):
            access: Any = target(frame)
            access.write(frame, lanes.from_threads(total, first), poison)

    return run


def _butterfly(frame: DeviceFrame, code: DeviceCode, reduce: Operation, threads: int, scale: int, base: int = 0) -> Any:
    def step(inner: DeviceCode, distance: int) -> DeviceCode:
        def run(frame: DeviceFrame) -> Any:
            value, poison = frame.traced(inner)

            def own(frame: DeviceFrame) -> Any:
                frame.taint(poison)
                return value

            partners = np.maximum((frame.lanes.in_block - base ^ distance) + base, 0)
            return reduce(own(frame), from_lanes(frame, own, partners))

        return run

    distances = [scale << power for power in range((threads // scale).bit_length() - 1)]
    return functools.reduce(step, reversed(distances), code)(frame)


def warp_reduce(convert: SiteStatements, name: str, node: Any) -> DeviceCode:
    value = convert.expression(node)
    return lambda frame: _butterfly(frame, value, REDUCERS[name], WARP, 1)


def template_all_reduce(convert: SiteStatements, match: re.Match[str], arguments: Sequence[Any]) -> DeviceCode:
    """Beyond a warp, each thread puts its value into shared memory, between two barriers."""
    if (reduce := REDUCERS.get((match[1] + (match[2] or "")).lower())) is None:
        raise Unsupported(f"the reduction {match[1]}")
    threads, scale, base, waiting, batch, stride = (int(match[at] or 0) for at in range(3, 9))
    elements = first_elements(batch if match[9] else 1)
    in_place = operand(convert, arguments[0]) if match[9] else None
    value = (lambda frame: in_place.at(frame, elements).load(frame)) if in_place else convert.expression(arguments[0])
    workspace = operand(convert, arguments[1]) if threads > WARP else None
    sync = functools.partial(barriers.sync_some, count=waiting) if waiting else barriers.sync_block

    def run(frame: DeviceFrame) -> Any:
        if workspace:
            own = frame.lanes.in_block - base
            sync(frame)
            workspace.at(frame, own + elements * stride).write(frame, own.astype(workspace.dtype))
            sync(frame)
            workspace.at(frame, (own ^ threads // 2) + elements * stride).read(frame)
        if not in_place:
            return _butterfly(frame, value, reduce, threads, scale, base)
        result = frame.traced(lambda frame: _butterfly(frame, value, reduce, threads, scale, base))
        return in_place.at(frame, elements).write(frame, *result)

    return run
