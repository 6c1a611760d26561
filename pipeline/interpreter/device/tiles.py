"""tilelang's kernels before their tile operations are lowered. A whole block carries out each of those.

tilelang has not yet chosen which thread takes which element, so here they are dealt out in turn.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.ir import kind_of
from tracer.pipeline.interpreter import buffers
from tracer.pipeline.interpreter.device import atomics
from tracer.pipeline.interpreter.device.accesses import DeviceAccess
from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame, merged
from tracer.pipeline.interpreter.device.grids import THREAD_AXES
from tracer.pipeline.interpreter.device.matrices import Matrix, multiply_add
from tracer.pipeline.interpreter.device.reductions import REDUCERS
from tracer.pipeline.interpreter.device.statements import DeviceStatements
from tracer.pipeline.interpreter.expressions import callee_name, type_of
from tracer.pipeline.interpreter.faults import Unsupported
from tracer.pipeline.interpreter.frames import Code, nothing
from tracer.pipeline.interpreter.hazards import Site

_ROOT = "tilelang_root"
_TILE_OPERATION = "tl.tileop."


class TileStatements(DeviceStatements):
    _is_in_root = False

    def guards(self, buffer: Any) -> bool:
        """`LegalizeSafeMemoryAccess` will make such a load give zero, and skip such a store."""
        is_trusted = self.rules.checks is None or self.rules.checks.implies_guards
        return self._is_in_root and is_trusted and buffer.scope() == "global"

    def _convert(self, node: Any, site: Site) -> Code:
        if kind_of(node) == "For" and node.kind == tirx.ForKind.PARALLEL:
            return self._parallel_nest(node)
        if kind_of(node) != "SBlockRealize" or node.block.name_hint != _ROOT:
            return super()._convert(node, site)
        threads = node.block.annotations.get("tl.launch_threads", [])
        self.extents += [(axis, self.constant(np.int64(int(n)))) for axis, n in zip(THREAD_AXES, threads, strict=False)]
        self._is_in_root = True
        return super()._convert(node, site)

    def _parallel_nest(self, node: Any) -> Code:
        loops = [node]
        while kind_of(inner := loops[-1].body) == "For" and inner.kind == tirx.ForKind.PARALLEL:
            loops.append(inner)
        starts, extents = (self.controlling([getattr(each, part) for each in loops])[0] for part in ("min", "extent"))
        with self.loop_scope():
            variables = [(self.define(each.loop_var), type_of(each.loop_var)[0]) for each in loops]
            body = self._statement(loops[-1].body)

        def deal(in_block: Any, first: int, shape: tuple[int, ...], *starts: Any) -> tuple[Any, list[Any]]:
            numbers = first + in_block
            indices = zip(np.unravel_index(numbers % math.prod(shape), shape), starts, variables, strict=True)
            return numbers < math.prod(shape), [(at + start).astype(dtype) for at, start, (_, dtype) in indices]

        def run(frame: Any) -> None:
            shape = _sizes(frame, extents)
            for first in range(0, math.prod(shape), frame.lanes.per_block):
                within, values = frame.remember(
                    deal, deal, frame.lanes.in_block, first, shape, *(f(frame) for f in starts)
                )
                frame.values.update(zip((slot for slot, _ in variables), values, strict=True))
                frame.branch(run, within, body, nothing)

        return run

    def call(self, node: Any) -> Code:
        name = "" if kind_of(node.op) == "GlobalVar" else str(node.op.name)
        if name == "tl.launch_thread_idx":
            axis, dtype = THREAD_AXES[node.args[0].value], type_of(node)[0]
            return lambda frame: frame.lanes.index(axis, dtype)  # type: ignore[attr-defined]
        if name == "tl.access_ptr" and (pointer := buffers.pointer(self, "address_of", node.args)):
            return pointer
        if name == "tl.mvb_stage_index":
            return self.expression(node.args[0])
        if name.startswith(_TILE_OPERATION) and (operation := _OPERATIONS.get(callee_name(node))):
            return operation(self, node)
        return super().call(node)


def _sizes(frame: DeviceFrame, extents: list[Code]) -> tuple[int, ...]:
    sizes = [extent(frame) for extent in extents]
    if any(map(np.ndim, sizes)):
        raise Unsupported("a tile whose size differs between blocks or threads")
    return tuple(max(int(each), 0) for each in sizes)


class _Tile:
    """The argument `T.region(buffer[corner], access, *extents)`."""

    def __init__(self, convert: TileStatements, node: Any) -> None:
        if kind_of(node) != "Call" or callee_name(node) != "region":
            raise Unsupported("a tile operation on something other than a region")
        load, buffer = node.args[0], ir.buffer_of(node.args[0])
        self._buffer, self.dtype = convert.expression(buffer), type_of(buffer)[0]
        self._corner, is_loaded = convert.controlling(load.indices)
        self._extents = convert.controlling(list(node.args)[2:])[0]
        self._options = {"has_loaded_index": is_loaded, "is_guarded": convert.guards(buffer)}

    def shape(self, frame: DeviceFrame) -> tuple[int, ...]:
        return _sizes(frame, self._extents)

    def access(self, frame: DeviceFrame) -> DeviceAccess:
        def build(shape: tuple[int, ...], mask: Any, buffer: Any, *corner: Any) -> DeviceAccess:
            if (frame.running.any(1) != frame.running.all(1)).any():
                raise Unsupported("a tile operation that only some threads of a block run")
            count, each = math.prod(shape), -(-math.prod(shape) // frame.lanes.per_block)
            numbers = frame.lanes.in_block * each + np.arange(each)
            indices = [at + start for at, start in zip(np.unravel_index(numbers % count, shape), corner, strict=True)]
            return DeviceAccess(frame, build, buffer, frame.active(numbers < count), *indices, **self._options)

        corner = [frame.defined(each, "an index") for each in self._corner]
        access: DeviceAccess = frame.remember(self, build, self.shape(frame), frame.mask, self._buffer(frame), *corner)
        return access

    def read(self, frame: DeviceFrame) -> Matrix:
        """With a first axis for the blocks."""
        shape, (value, poison) = self.shape(frame), self.access(frame).read(frame)

        def arranged(parts: Any) -> Any:
            return frame.lanes.whole(parts).reshape(frame.shape[0], -1)[:, : math.prod(shape)].reshape(-1, *shape)

        return arranged(value), None if poison is None else arranged(poison)

    def dealt(self, frame: DeviceFrame, whole: Any) -> Any:
        if whole is None:
            return None
        flat, count = whole.reshape(frame.shape[0], -1), math.prod(self.shape(frame))
        if flat.shape[1] != count:
            raise Unsupported("a tile operation between regions of different sizes")
        return np.pad(flat, [(0, 0), (0, -count % frame.shape[1])]).reshape(*frame.shape[:2], -1)

    def write(self, frame: DeviceFrame, tile: Matrix) -> None:
        frame.ordering.end_statement()  # An operation may work in place.
        self.access(frame).write(frame, self.dealt(frame, tile[0].astype(self.dtype)), self.dealt(frame, tile[1]))


def _copy(convert: TileStatements, call: Any) -> DeviceCode:
    source, target = (_Tile(convert, each) for each in list(call.args)[:2])
    return lambda frame: target.write(frame, source.read(frame))


def _fill(convert: TileStatements, call: Any) -> DeviceCode:
    target = _Tile(convert, call.args[0])
    value = convert.converted(call.args[1], target.dtype)
    return lambda frame: target.access(frame).write(frame, *frame.traced(value))


def _mapped(tile: Matrix, change: Callable[[Any], Any]) -> Matrix:
    return change(tile[0]), None if tile[1] is None else change(tile[1])


def _gemm(convert: TileStatements, call: Any) -> DeviceCode:
    a, b, c = (_Tile(convert, each) for each in list(call.args)[:3])
    flips, clears = [bool(each.value) for each in list(call.args)[3:5]], convert.expression(call.args[9])

    def matrix(frame: DeviceFrame, tile: _Tile, is_transposed: bool = False) -> Matrix:
        shaped = _mapped(tile.read(frame), lambda each: each.reshape(-1, *tile.shape(frame)[-2:]))
        return _mapped(shaped, lambda each: each.swapaxes(1, 2)) if is_transposed else shaped

    def run(frame: DeviceFrame) -> None:
        if np.ndim(is_cleared := clears(frame)):
            raise Unsupported("a matrix product that only some blocks start from zero")
        start = (np.zeros((), c.dtype), None) if is_cleared else matrix(frame, c)
        c.write(frame, multiply_add(matrix(frame, a, flips[0]), matrix(frame, b, flips[1]), start, convert.rules))

    return run


def _reduce(convert: TileStatements, call: Any) -> DeviceCode:
    source, target = (_Tile(convert, each) for each in list(call.args)[:2])
    name, axis, clears = str(call.args[2].value), int(call.args[3].value) + 1, bool(call.args[4].value)
    reducer: Any = REDUCERS[name.removeprefix("abs")]

    def run(frame: DeviceFrame) -> None:
        values, poison = source.read(frame)
        result = reducer.reduce((np.abs(values) if name.startswith("abs") else values).astype(target.dtype), axis)
        poison = None if poison is None else poison.max(axis)
        if not clears:
            before = _mapped(target.read(frame), lambda each: each.reshape(result.shape))
            result, poison = reducer(result, before[0]), merged(poison, before[1])
        target.write(frame, (result, poison))

    return run


def _scan(convert: TileStatements, call: Any) -> DeviceCode:
    source, target = (_Tile(convert, each) for each in list(call.args)[:2])
    axis, operation = int(call.args[2].value) + 1, np.add if callee_name(call) == "cumsum" else np.maximum
    turned = (lambda each: np.flip(each, axis)) if call.args[3].value else (lambda each: each)

    def run(frame: DeviceFrame) -> None:
        values, poison = _mapped(source.read(frame), turned)
        scanned = operation.accumulate(values, axis), None if poison is None else np.maximum.accumulate(poison, axis)
        target.write(frame, _mapped(scanned, turned))

    return run


def _atomic(convert: TileStatements, call: Any) -> DeviceCode:
    source, target = (_Tile(convert, each) for each in list(call.args)[:2])
    name = callee_name(call).removeprefix("atomic")

    def run(frame: DeviceFrame) -> None:
        values, poison = (target.dealt(frame, each) for each in source.read(frame))
        atomics.update(frame, target.access(frame), name, [values.astype(target.dtype)], poison)

    return run


_OPERATIONS: dict[str, Callable[[TileStatements, Any], DeviceCode]] = {
    **dict.fromkeys(["copy", "async_copy"], _copy),
    **dict.fromkeys(["cumsum", "cummax"], _scan),
    **dict.fromkeys(["atomicadd", "atomicmax", "atomicmin"], _atomic),
    "fill": _fill,
    "gemm": _gemm,
    "reduce": _reduce,
}
