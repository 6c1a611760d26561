"""Vectorising and parallelising the loops that no other rule has taken."""

import functools
from typing import Any

from tracer.adapter.kernels import is_pure
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.pipeline.passes.nests import Nest, is_ragged, schedule_pass

_VECTOR_TYPES = frozenset({"float16", "float32", "float64", "int32", "int64"})


def schedule_loops(vector_bits: int, *, threads: bool) -> Any:
    return schedule_pass("ScheduleLoops", 2, functools.partial(_spread, vector_bits // 32, threads))


def _spread(lanes: int, threads: bool, nest: Nest) -> None:
    if not nest.spatial or not all(map(is_pure, find_all(nest.store, ir.Call))):
        return
    nest.schedule.reorder(*(axis.loop for axis in nest.spatial + nest.reduced))
    *outer, last = nest.spatial
    has_outer = any(axis.extent != 1 for axis in outer)
    can_vectorize = not nest.reduced and 1 < lanes <= (last.extent or 0) and _has_vector_types(nest.store)
    if can_vectorize:
        steps, within = nest.split(last, lanes)
        nest.schedule.vectorize(within.loop)
        if not has_outer:
            outer = [steps] if is_ragged(last, lanes) else [*outer, steps]
    elif nest.reduced or not has_outer:
        outer = nest.spatial
    if threads:
        nest.parallelize(outer)


def _has_vector_types(store: Any) -> bool:
    return all(ir.dtype_of(each) in _VECTOR_TYPES for each in [store.value, *find_all(store, ir.TensorLoad)])
