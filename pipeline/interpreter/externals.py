"""The packed functions that TVM's sorting kernels call."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.adapter.versions.ir import kind_of
from tracer.pipeline.interpreter.expressions import Expressions, callee_name, type_of
from tracer.pipeline.interpreter.faults import Unsupported
from tracer.pipeline.interpreter.frames import Code, Frame
from tracer.pipeline.interpreter.memory import Pointer, TrackedArray
from tracer.store.format.arrays import Array


def _order(data: Array, axis: int, is_ascending: bool) -> Array:
    """Equal elements keep their order, in either direction."""
    if (data != data).any():
        raise Unsupported("a sort of NaN, whose order TVM leaves open,")
    if is_ascending:
        return np.argsort(data, axis, kind="stable")
    from_the_end = np.argsort(np.flip(data, axis), axis, kind="stable")
    return np.flip(np.size(data, axis) - 1 - from_the_end, axis)


def _sort(data: Array, result: TrackedArray, axis: int, is_ascending: bool) -> None:
    result.write(np.take_along_axis(data, _order(data, axis, is_ascending), axis))


def _argsort(data: Array, result: TrackedArray, axis: int, is_ascending: bool) -> None:
    result.write(_order(data, axis, is_ascending))


def _topk(data: Array, *arguments: Any) -> None:
    *results, count, axis, wanted, is_ascending = arguments
    if count > data.shape[axis]:
        raise Unsupported(f"the top {count} of {data.shape[axis]} elements")
    order = _order(data, axis, is_ascending).take(range(count if count > 0 else data.shape[axis]), axis)
    if wanted != "indices":
        results[0].write(np.take_along_axis(data, order, axis))
    if wanted != "values":
        results[-1].write(order)


_FUNCTIONS: dict[str, Callable[..., None]] = {
    "tvm.contrib.sort.sort": _sort,
    "tvm.contrib.sort.argsort": _argsort,
    "tvm.contrib.sort.topk": _topk,
}


def packed_call(convert: Expressions, nodes: Sequence[Any]) -> Code:
    name = str(nodes[0].value)
    if name not in _FUNCTIONS:
        raise Unsupported(f"the external function {name}")
    data, *others = (_argument(convert, node, name) for node in list(nodes)[1:])

    def run(frame: Frame) -> Any:
        _FUNCTIONS[name](data(frame).read(frame.function, f"the input of {name}"), *(each(frame) for each in others))
        return np.int32(0)

    return run


def _argument(convert: Expressions, node: Any, callee: str) -> Code:
    if kind_of(node) != "Call" or callee_name(node) != "tvm_stack_make_array":
        return convert.expression(node)
    data, shape, strides, _, sample, offset = node.args
    if kind_of(strides) == "Call":
        raise Unsupported(f"a strided argument of {callee}")
    pointer, first, *extents = map(convert.expression, [data, offset, *shape.args])
    dtype = type_of(sample)[0]

    def run(frame: Frame) -> TrackedArray:
        at: Pointer = pointer(frame)
        start = int(at.offset) + int(first(frame)) * dtype.itemsize
        sizes = [int(extent(frame)) for extent in extents]
        return at.memory.as_tensor().view(sizes, dtype, start, frame.function, f"an argument of {callee}")

    return run
