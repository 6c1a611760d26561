"""Tensor-core instructions, by what they compute: CUDA's `wmma`, and PTX's `ldmatrix` and `mma`.

The threads of a warp wait for each other at each of them.
"""

import functools
import re
from typing import Any

import numpy as np

from tracer.pipeline.interpreter.device.accesses import DeviceAccess, first_elements
from tracer.pipeline.interpreter.device.barriers import require_whole_warps, sync_warp
from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame, Poison
from tracer.pipeline.interpreter.device.pointers import Operand, operand
from tracer.pipeline.interpreter.faults import Unsupported
from tracer.pipeline.interpreter.hazards import WARP
from tracer.pipeline.interpreter.rules import Rules
from tracer.pipeline.interpreter.sites import SiteStatements
from tracer.store.format.arrays import Array

Matrix = tuple[Array, Poison]
_ROW_ALIGNMENT = 16


def multiply_add(a: Matrix, b: Matrix, c: Matrix, rules: Rules) -> Matrix:
    """The products are summed exactly enough to round only once."""
    exact = a[0].astype(np.float64) @ b[0].astype(np.float64) + c[0].astype(np.float64)
    dtype = c[0].dtype
    result = exact.astype(np.int64).astype(dtype) if dtype.kind in "iu" else exact.astype(dtype)
    if rules.rounding and dtype.kind not in "iu":
        result = rules.rounding(result, exact)
    summed: list[tuple[Poison, tuple[int, ...]]] = [(a[1], (-1,)), (b[1], (-2,)), (c[1], ())]
    poisons = [each.max(axes, keepdims=True) for each, axes in summed if each is not None]
    return result, np.broadcast_to(functools.reduce(np.maximum, poisons), result.shape) if poisons else None


def _gathered(frame: DeviceFrame, access: DeviceAccess, shape: tuple[int, int], places: Array | None = None) -> Matrix:
    """A matrix for each warp, from the parts that its threads hold: row by row, or at these flat `places`."""

    def arranged(parts: Any) -> Array:
        flat = np.broadcast_to(parts, (*frame.shape[:2], shape[0] * shape[1] // WARP)).reshape(-1, shape[0] * shape[1])
        return (flat if places is None else flat[:, np.argsort(places)]).reshape(-1, *shape)

    value, poison = access.read(frame)
    return arranged(value), None if poison is None else arranged(poison)


def _scatter(frame: DeviceFrame, access: DeviceAccess, matrix: Matrix, places: Array | None = None) -> None:
    def parts(whole: Array) -> Array:
        flat = whole.reshape(len(whole), -1)
        return (flat if places is None else flat[:, places]).reshape(*frame.shape[:2], -1)

    access.write(frame, parts(matrix[0]), None if matrix[1] is None else parts(matrix[1]))


class _Fragment:
    """CUDA does not say which thread holds which element, so here each holds a run of them."""

    def __init__(self, convert: SiteStatements, node: Any, index: Any) -> None:
        self.operand, self._index = operand(convert, node), convert.expression(index)

    def locate(self, frame: DeviceFrame, tile: Any = None) -> tuple[DeviceAccess, tuple[int, int]]:
        memory = self.operand.pointer(frame).memory
        contents = frame.contents[memory.group]
        if (tile := tile or contents.tile) is None:
            raise Unsupported(f"the fragment {self.operand.name}, which nothing has given a shape,")
        m, n, k = contents.tile = tile
        shape = {"wmma.matrix_a": (m, k), "wmma.matrix_b": (k, n)}.get(memory.scope, (m, n))
        count = shape[0] * shape[1] // WARP
        located = self.operand.advanced(self._index, count * self.operand.dtype.itemsize)
        return located.at(frame, first_elements(count)), shape


def _tile_of(call: Any) -> tuple[int, ...]:
    return tuple(int(each.value) for each in list(call.args)[1:4])


def fill_fragment(convert: SiteStatements, call: Any) -> DeviceCode:
    fragment, tile = _Fragment(convert, call.args[0], call.args[4]), _tile_of(call)
    value = convert.converted(call.args[5], fragment.operand.dtype)
    return lambda frame: fragment.locate(frame, tile)[0].write(frame, *frame.traced(value))


def move_fragment(convert: SiteStatements, call: Any, *, stores: bool) -> DeviceCode:
    fragment, tile = _Fragment(convert, call.args[0], call.args[4]), _tile_of(call)
    memory, stride, layout = operand(convert, call.args[5]), convert.expression(call.args[6]), call.args[7].value

    def elements(in_warp: Array, shape: tuple[int, int], stride: Any) -> Array:
        count = shape[0] * shape[1] // WARP
        row, column = divmod(in_warp * count + np.arange(count), shape[1])
        return np.asarray(row * stride + column if layout == "row_major" else column * stride + row)

    def run(frame: DeviceFrame) -> None:
        require_whole_warps(frame)
        held, shape = fragment.locate(frame, tile)
        step = stride(frame)
        starts = frame.remember(run, lambda step: np.array([0, int(step)]), step)
        for start in starts:  # The first two rows show whether the pointer and the stride are aligned.
            memory.at(frame, start, _ROW_ALIGNMENT).check(frame, "writes" if stores else "reads")
        places = frame.remember(elements, elements, frame.lanes.in_warp, shape, step)
        source, target = (held, memory.at(frame, places)) if stores else (memory.at(frame, places), held)
        target.write(frame, *source.read(frame))
        sync_warp(frame)

    return run


def multiply_fragments(convert: SiteStatements, call: Any) -> DeviceCode:
    arguments = list(call.args)
    result, *operands = (_Fragment(convert, *pair) for pair in zip(arguments[::2], arguments[1::2], strict=True))

    def run(frame: DeviceFrame) -> None:
        require_whole_warps(frame)
        a, b, c = (_gathered(frame, *each.locate(frame)) for each in operands)
        tile = c[0].shape[1], c[0].shape[2], a[0].shape[2]
        _scatter(frame, result.locate(frame, tile)[0], multiply_add(a, b, c, convert.rules))

    return run


def load_matrices(convert: SiteStatements, call: Any) -> DeviceCode:
    """`ldmatrix`. Eight threads give the rows of each 8 by 8 matrix of 16-bit numbers, and each gets two of those."""
    is_transposed, count = (int(each.value) for each in list(call.args)[:2])
    source, target = (operand(convert, each) for each in list(call.args)[2:])
    lane, matrix, half = np.ix_(range(WARP), range(count), range(2))
    major, minor = lane // 4, lane % 4 * 2 + half
    places = (matrix * 64 + (minor * 8 + major if is_transposed else major * 8 + minor)).reshape(-1)
    unit = source.dtype if source.dtype.itemsize == 2 else np.dtype(np.uint16)

    def run(frame: DeviceFrame) -> None:
        require_whole_warps(frame)
        outer = frame.mask
        frame.mask = outer if count == 4 else frame.active(frame.lanes.in_warp < 8 * count)
        rows = _gathered(frame, source.at(frame, first_elements(8), _ROW_ALIGNMENT, unit), (WARP, 8))
        frame.mask = outer
        _scatter(frame, target.at(frame, first_elements(2 * count), dtype=unit), rows, places)
        sync_warp(frame)

    return run


def multiply_registers(convert: SiteStatements, call: Any) -> DeviceCode:
    """`mma.m16n8k…`, with the layouts of the PTX manual."""
    shape, *layouts = (str(each.value) for each in list(call.args)[:3])
    if not (match := re.fullmatch(r"m16n8k(\d+)", shape)) or layouts != ["row", "col"]:
        raise Unsupported(f"the matrix product {shape}.{'.'.join(layouts)}")
    depth, arguments = int(match[1]), list(call.args)[6:12]

    def located(node: Any, offset: Any) -> Operand:
        base = operand(convert, node)
        return base.advanced(convert.expression(offset), base.dtype.itemsize)

    operands = [located(*pair) for pair in zip(arguments[::2], arguments[1::2], strict=True)]
    if not (packed := 4 // operands[0].dtype.itemsize) or "int4" in str(call.args[3].value):
        raise Unsupported(f"the matrix product {shape} of {call.args[3].value}")
    group, member = divmod(np.arange(WARP)[:, None], 4)
    in_a, in_b, in_c = np.arange(depth // 2), np.arange(depth // 4), np.arange(4)
    places = [
        (group + in_a // packed % 2 * 8) * depth + (member + in_a // packed // 2 * 4) * packed + in_a % packed,
        ((member + in_b // packed * 4) * packed + in_b % packed) * 8 + group,
        (group + in_c // 2 * 8) * 8 + member * 2 + in_c % 2,
    ]
    parts = list(zip(operands, [(16, depth), (depth, 8), (16, 8)], places, strict=True))

    def run(frame: DeviceFrame) -> None:
        require_whole_warps(frame)
        a, b, c = (
            _gathered(frame, each.at(frame, first_elements(at.shape[1])), size, at.reshape(-1))
            for each, size, at in parts
        )
        result = multiply_add(a, b, c, convert.rules)
        _scatter(frame, operands[2].at(frame, first_elements(4)), result, places[2].reshape(-1))

    return run
