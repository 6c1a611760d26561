"""Shuffles and votes, by the rules of the CUDA programming guide. They order no accesses to memory."""

from typing import Any

import numpy as np

from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame, merged
from tracer.pipeline.interpreter.expressions import callee_name, type_of
from tracer.pipeline.interpreter.hazards import WARP, Hazard, Touch
from tracer.pipeline.interpreter.sites import SiteStatements
from tracer.store.format.arrays import Array


def shuffle(convert: SiteStatements, call: Any) -> DeviceCode:
    """Metal's have no mask."""
    name, arguments = callee_name(call), [convert.expression(each) for each in list(call.args)[:4]]
    mask, value, operand, *width = [convert.constant(np.int64(-1)), *arguments] if "simd" in name else arguments

    def run(frame: DeviceFrame) -> Any:
        size = np.int64(width[0](frame)) if width else WARP
        source = frame.remember(run, _source, name, frame.lanes.in_warp, operand(frame), size)
        is_named = np.int64(mask(frame)) >> source & 1 == 1
        return from_lanes(frame, value, frame.lanes.in_block - frame.lanes.in_warp + source, is_named)

    return run


def _source(name: str, lane: Array, operand: Any, width: Any) -> Array:
    """A warp is cut into parts of `width` lanes. A lane whose source is beyond its part keeps its own value."""
    operand, start = np.int64(operand), lane - lane % width
    if "down" in name:
        return np.where(lane + operand < start + width, lane + operand, lane)
    if "up" in name:
        return np.where(lane - operand >= start, lane - operand, lane)
    if "xor" in name:
        return np.where(lane ^ operand < start + width, lane ^ operand, lane)
    return np.asarray(start + operand % width)


def from_lanes(frame: DeviceFrame, code: DeviceCode, sources: Array, is_named: Any = True) -> Array:
    """Each thread gets the value of another of its block. It is undefined if that one does not take part."""
    lanes, site, selected, frame.selected = frame.lanes, frame.site, frame.selected, None
    value, poison = frame.traced(code)
    frame.selected = selected
    within = np.minimum(sources, lanes.per_block - 1)
    poison = None if poison is None else lanes.from_threads(poison, within)
    absent = ~(lanes.from_threads(frame.running, within) & (sources == within) & is_named)

    def describe(position: int) -> Hazard:
        touch = Touch(site, "runs", lanes.name(int(lanes.numbers.flat[position])))
        source = lanes.whole(sources).flat[position]
        return Hazard("undefined", (touch,), f"which reads from thread {source}, though that takes no part in it")

    if frame.active(absent).any():
        poison = merged(poison, frame.new_poison(absent, describe))
    frame.taint(poison)
    return lanes.from_threads(value, within)


def _ballot(frame: DeviceFrame, votes: Any) -> Array:
    lanes = frame.lanes
    bits = (frame.running & votes).astype(np.int64) << lanes.in_warp
    return np.asarray(np.add.reduceat(bits, np.arange(0, lanes.per_block, WARP), 1)[:, lanes.in_block[0, :, 0] // WARP])


def active_mask(convert: SiteStatements, call: Any) -> DeviceCode:
    dtype = type_of(call)[0]
    return lambda frame: frame.remember(active_mask, lambda *_: _ballot(frame, True).astype(dtype), frame.mask, dtype)


def vote(convert: SiteStatements, call: Any) -> DeviceCode:
    name, dtype, (*mask, predicate) = callee_name(call), type_of(call)[0], map(convert.expression, call.args)

    def run(frame: DeviceFrame) -> Any:
        named = np.int64(mask[0](frame)) if mask else -1
        ayes = _ballot(frame, predicate(frame) != 0) & named
        if name == "all_sync":
            return (ayes == _ballot(frame, True) & named).astype(dtype)
        return (ayes != 0 if name == "any_sync" else ayes).astype(dtype)

    return run
