"""Tiling matrix products and convolutions for a CPU.

A tile of the output stays in registers while its sums run. Each sum keeps its order, and each buffer its
name and indices, so routine logs read as the source does.
"""

import functools
from typing import Any

import tvm_ffi

from tracer.adapter.versions import ir
from tracer.pipeline.nodes import factors, variables_in
from tracer.pipeline.passes.nests import Axis, Nest, is_ragged, schedule_pass
from tracer.settings.schema import Settings

_VECTORS_IN_A_TILE = 8
_DEPTH = 128  # A strip this deep of the right-hand matrix stays in the cache, whatever its row length.


def schedule_matmul(settings: Settings, vector_bits: int, *, threads: bool) -> Any:
    given = settings.matmul_vec_size_bits
    bits = 0 if not settings.use_vectorized_exec else vector_bits if given is None else given
    return schedule_pass("ScheduleMatmul", 2, functools.partial(_tile, settings, bits, threads))


def _tile(settings: Settings, bits: int, threads: bool, nest: Nest) -> None:
    operands = factors(nest.store)
    axes = [axis for axis in nest.spatial if axis.extent != 1]
    if not (operands and nest.reduced and axes):
        return
    column = axes[-1]
    # The rows of a tile share each vector that is loaded.
    read_as_vectors = (used for load in operands if column.variable in (used := variables_in(load.indices)))
    busy = set().union(*read_as_vectors)
    row = next((axis for axis in axes[::-1] if axis.variable not in busy and axis is not column), None)
    batch = [axis for axis in nest.spatial if axis is not row and axis is not column]
    lanes = max(bits // tvm_ffi.dtype(ir.dtype_of(nest.store.value)).bits, 1)
    rows, columns, depth = _sizes(settings.matmul_fixed_tile_sizes, row, column, max(lanes, 2))

    column_tiles, in_column = nest.split(column, columns)
    row_tiles, in_row = nest.split(row, rows) if row else (None, None)
    first, second = (row_tiles, column_tiles) if row and settings.matmul_invert_loops else (column_tiles, row_tiles)
    strips, sums = _strips(nest, depth, settings.matmul_unroll_factor)
    unrolled = [in_row]
    if 1 < lanes < columns and not columns % lanes:
        vectors, in_column = nest.split(in_column, lanes)
        unrolled.append(vectors)
    order = [*batch, first, strips, second, *sums, *unrolled, in_column]
    nest.schedule.reorder(*(axis.loop for axis in order if axis))

    if threads and first:
        ragged = is_ragged(column, columns) if first is column_tiles else bool(row and is_ragged(row, rows))
        if not ragged:
            nest.parallelize([*batch, first])
        else:  # Fusing would hide the last tile from LoopPartition.
            nest.parallelize(batch if any(axis.extent != 1 for axis in batch) else [first])
    for axis in filter(None, unrolled):
        nest.schedule.unroll(axis.loop)
    (nest.schedule.vectorize if lanes > 1 else nest.schedule.unroll)(in_column.loop)
    nest.schedule.decompose_reduction(nest.block, (strips or sums[0]).loop)


def _strips(nest: Nest, depth: int, unroll_factor: int) -> tuple[Axis | None, list[Axis]]:
    """The loop over strips of a long sum, if there is one, and the loops inside a strip."""
    strips, sums = None, list(nest.reduced)
    if len(sums) == 1 and (sums[0].extent or 0) > depth:
        strips, sums[0] = nest.split(sums[0], depth)
    if unroll_factor > 1:
        sums[-1:] = nest.split(sums[-1], unroll_factor)
        nest.schedule.unroll(sums[-1].loop)
    return strips, sums


def _sizes(fixed: tuple[int, ...], row: Axis | None, column: Axis, lanes: int) -> tuple[int, int, int]:
    columns = _columns(column.extent, lanes, 2 if row else 4)
    rows = _VECTORS_IN_A_TILE // -(-columns // lanes)
    rows, columns, depth = *fixed, *(rows, columns, _DEPTH)[len(fixed) :]
    return min(rows, (row and row.extent) or rows), min(columns, column.extent or columns), depth


def _columns(extent: int | None, lanes: int, vectors: int) -> int:
    """A short row is cut into equal tiles, since a ragged last tile runs without vectors."""
    widest = vectors * lanes
    if extent is None or extent >= 8 * widest:
        return widest
    divisors = [size for size in range(min(lanes - 1, extent), widest + 1) if not extent % size]
    return max(divisors, key=lambda size: (size / (size + -size % lanes), size), default=lanes)
