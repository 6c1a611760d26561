"""Computing an intermediate buffer's cells where they are read, and dropping the buffer."""

import functools
import math
from typing import Any

import numpy as np
import tvm

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.pipeline.nodes import constant, integer_value, variables_in
from tracer.pipeline.passes.nests import Nest, schedule_pass
from tracer.settings.schema import Settings

_MOST_TRACED_STEPS = 2**20


def inline_buffers(settings: Settings) -> Any:
    return schedule_pass("InlineBuffers", 1, functools.partial(_inline, settings))


def _inline(settings: Settings, nest: Nest) -> None:
    schedule, buffer = nest.schedule, nest.store.buffer
    readers = schedule.get_consumers(nest.block)
    if not readers or buffer in set(ir.parameters(schedule.mod["main"])):
        return
    if nest.reduced:
        is_wanted = settings.inline_complex_computations and len(readers) == 1
        loops = schedule.get_loops(readers[0])
        if is_wanted and loops and _is_read_rarely(settings, buffer, [schedule.get(readers[0])]):
            schedule.compute_at(nest.block, loops[-1])
    elif _is_cheap(settings, nest.store.value) or _is_read_rarely(settings, buffer, list(map(schedule.get, readers))):
        schedule.compute_inline(nest.block)


def _is_cheap(settings: Settings, value: Any) -> bool:
    if not variables_in(value):
        return settings.inline_scalar_constexprs
    loads = find_all(value, ir.TensorLoad)
    is_copy = isinstance(value, ir.TensorLoad) and len(loads) == 1
    is_index_expression = not loads and not find_all(value, ir.Call)
    return settings.inline_simple_computations and (is_copy or is_index_expression)


def _is_read_rarely(settings: Settings, buffer: Any, readers: list[Any]) -> bool:
    cells = [_cells_read(block, buffer, settings.virtualize_max_tracing_dim) for block in readers]
    known = [each for each in cells if each is not None]
    if len(known) < len(cells):
        return False
    _, visits = np.unique(np.concatenate(known), axis=0, return_counts=True)
    return bool(visits.max(initial=0) <= settings.virtualize_max_visits)


def _cells_read(block: Any, buffer: Any, longest: int) -> Any:
    """A row of indices for each read, with the block's axes cut short. None if they depend on more than the axes."""
    extents = [min(constant(axis.dom.extent) or longest, longest) for axis in block.iter_vars]
    while math.prod(extents) > _MOST_TRACED_STEPS:
        extents[extents.index(max(extents))] //= 2
    steps = dict(zip((axis.var for axis in block.iter_vars), np.indices(extents, sparse=True), strict=True))
    reads = []
    for load in find_all(block.body, ir.TensorLoad):
        if ir.buffer_of(load).same_as(buffer):
            indices = [0, *(integer_value(index, steps) for index in load.indices)]  # A scalar has one cell too.
            if any(index is None for index in indices):
                return None
            reads.append(np.stack([np.broadcast_to(index, extents).ravel() for index in indices], axis=1))
    return np.concatenate(reads) if reads and isinstance(block.body, tvm.tirx.BufferStore) else None
