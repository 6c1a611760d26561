"""The loop nests that tracer's schedules may rearrange."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tvm import s_tir, tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.pipeline.nodes import constant, is_element_of, kernel_pass

_SPATIAL, _REDUCTION = tirx.IterVar.DataPar, tirx.IterVar.CommReduce
# With fewer steps than this, waking the other threads costs more than it saves.
_WORTH_THREADS = 2**15
_MOST_FUSED = 2**31 - 1


class Axis(NamedTuple):
    """`extent` is None for a symbolic size."""

    loop: Any
    variable: Any
    extent: int | None


class Nest(NamedTuple):
    """One store under plain loops of its own, in which no element depends on another."""

    schedule: Any
    block: Any
    store: Any
    spatial: list[Axis]
    reduced: list[Axis]

    def split(self, axis: Axis, size: int) -> tuple[Axis, Axis]:
        outer, inner = self.schedule.split(axis.loop, [None, size])
        if is_ragged(axis, size):  # The last tile gets code of its own, so that the others need no checks.
            self.schedule.annotate(outer, "pragma_loop_partition_hint", 1)
        return Axis(outer, axis.variable, axis.extent and -(-axis.extent // size)), Axis(inner, axis.variable, size)

    def parallelize(self, leading: list[Axis]) -> None:
        """Share the outermost loops among the threads."""
        steps = math.prod(axis.extent or _WORTH_THREADS for axis in self.spatial + self.reduced)
        while len(leading) > 1 and math.prod(axis.extent or 1 for axis in leading) > _MOST_FUSED:
            leading = leading[:-1]
        if steps >= _WORTH_THREADS and any(axis.extent != 1 for axis in leading):
            loops = [axis.loop for axis in leading]
            self.schedule.parallel(self.schedule.fuse(*loops) if len(loops) > 1 else loops[0])


def is_ragged(axis: Axis, size: int) -> bool:
    return size > 1 and (axis.extent is None or axis.extent % size > 0)


def schedule_pass(name: str, opt_level: int, rule: Callable[[Nest], None]) -> Any:
    """A pass that applies a rule to each nest. Kernels that their author has scheduled have none."""

    def transform(function: Any) -> Any:
        if function.attrs.get("tirx.is_scheduled") or not isinstance(function.body, ir.SBlockRealize):
            return function
        schedule = s_tir.Schedule(function, error_render_level="none")
        root = function.body.block.name_hint
        for block in schedule.get_child_blocks(schedule.get_sblock(root)):
            # Each step keeps the meaning, so a rule may stop at one that TVM turns down.
            with contextlib.suppress(s_tir.ScheduleError):
                if nest := nest_of(schedule, block):
                    rule(nest)
        return function.with_body(schedule.mod["main"].body) if len(schedule.trace.insts) else function

    return kernel_pass(name, transform, opt_level)


def nest_of(schedule: Any, block: Any) -> Nest | None:
    node, loops = schedule.get(block), schedule.get_loops(block)
    if not isinstance(node.body, tirx.BufferStore) or len(node.match_buffers) or len(node.alloc_buffers):
        return None
    statements = [schedule.get(loop) for loop in loops]
    if any(each.kind != tirx.ForKind.SERIAL or len(each.annotations) for each in statements):
        return None
    spatial: list[Axis] = []
    reduced: list[Axis] = []
    if loops:
        realize = statements[-1].body
        is_perfect = all(isinstance(each.body, tirx.For) for each in statements[:-1])
        if not (is_perfect and isinstance(realize, ir.SBlockRealize) and constant(realize.predicate)):
            return None
        bound = dict(zip(realize.iter_values, node.iter_vars, strict=True))
        for loop, statement in zip(loops, statements, strict=True):
            axis = bound.get(statement.loop_var)
            if axis is None or axis.iter_type not in (_SPATIAL, _REDUCTION) or constant(statement.extent) == 0:
                return None
            axes = reduced if axis.iter_type == _REDUCTION else spatial
            axes.append(Axis(loop, axis.var, constant(statement.extent)))
    store = node.body
    # A block may call an axis spatial and still scatter, or read its neighbours.
    writes_apart = {axis.variable for axis in spatial if axis.extent != 1} <= set(store.indices)
    own_loads = (load for load in find_all(store, ir.TensorLoad) if ir.buffer_of(load).same_as(store.buffer))
    if not (writes_apart and all(is_element_of(load, store) for load in own_loads)):
        return None
    return Nest(schedule, block, store, spatial, reduced)
