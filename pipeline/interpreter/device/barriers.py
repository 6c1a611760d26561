"""Barriers for a block, for some of its threads, and for a warp."""

from typing import Any

import numpy as np

from tracer.adapter.versions import ir
from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame
from tracer.pipeline.interpreter.faults import Unsupported
from tracer.pipeline.interpreter.hazards import WARP, Hazard, Touch
from tracer.pipeline.interpreter.sites import SiteStatements
from tracer.pipeline.nodes import constant
from tracer.store.format.arrays import Array

_STEPS_OF_A_MATRIX = 16  # Such an instruction takes as long to evaluate as so many statements.


def storage_sync(convert: SiteStatements, call: Any) -> DeviceCode:
    """tilelang adds the number of a barrier, and how many threads wait at it."""
    scope, *named = call.args
    if scope.value == "warp":
        return sync_warp
    if scope.value not in ("shared", "shared.dyn"):
        raise Unsupported(f"a barrier of the scope {scope.value}")
    if len(named) < 2 or not ir.has_tile_operations() or constant(named[1]) == -1:
        return sync_block
    count = convert.expression(named[1])
    return lambda frame: sync_some(frame, int(count(frame)))


def sync_block(frame: DeviceFrame) -> None:
    """`__syncthreads`. It does not wait for threads that have returned."""
    if frame.mask is None:
        frame.ordering.among_all()
        return
    running = frame.running
    absent = ~running & ~frame.jumps.out_of_kernel
    if (missed := absent & running.any(1, keepdims=True)).any():
        report_divergence(frame, missed, frame.lanes.block_of, "and all threads of a block must reach a barrier")
    if absent.any():
        frame.ordering.among(np.where(running, frame.lanes.block_of, -1))
    else:
        frame.ordering.among_all()


def sync_some(frame: DeviceFrame, count: int) -> None:
    """`bar.sync` with a count. The threads that it waits for could also arrive from another branch."""
    arrived = frame.running.sum(1)
    if ((arrived != count) & (arrived != 0)).any():
        raise Unsupported(f"a barrier for {count} threads that {arrived.max()} reach together")
    if frame.mask is None:
        frame.ordering.among_all()
    else:
        frame.ordering.among(np.where(frame.running, frame.lanes.block_of, -1))


def sync_warp(frame: DeviceFrame) -> None:
    warps = frame.lanes.warp_of
    frame.ordering.among(warps if frame.mask is None else frame.remember(sync_warp, np.where, frame.mask, warps, -1))


def require_whole_warps(frame: DeviceFrame) -> None:
    """For the instructions that all threads of a warp carry out together, and wait for each other at."""
    lanes = frame.lanes
    frame.steps += _STEPS_OF_A_MATRIX
    if lanes.per_block % WARP:
        raise Unsupported(f"a matrix instruction in a block of {lanes.per_block} threads")
    check_whole_warps(frame, "and all threads of a warp must run a matrix instruction")
    sync_warp(frame)


def check_whole_warps(frame: DeviceFrame, reason: str) -> None:
    if frame.mask is not None:
        warps = frame.running.reshape(-1, WARP)
        if (missed := (~warps & warps.any(1, keepdims=True)).reshape(frame.lanes.shape)).any():
            report_divergence(frame, missed, frame.lanes.warp_of, reason)


def report_divergence(frame: DeviceFrame, missed: Array, groups: Array, reason: str) -> None:
    lanes = frame.lanes
    group = lanes.whole(groups).flat[missed.argmax()]
    present = Touch(frame.site, "reaches", lanes.name_first(frame.running & (groups == group)))
    absent = Touch(frame.site, "skips", lanes.name_first(missed))
    frame.checks.report(Hazard("barrier", (present, absent), reason, int(missed.sum())))
