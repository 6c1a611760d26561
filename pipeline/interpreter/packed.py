"""Kernels from `MakePackedAPI` on, which unpack their own arguments and allocate through the runtime."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm_ffi import dtype as tvm_dtype

from tracer.adapter.versions.ir import is_number
from tracer.pipeline.interpreter.batches import uniform
from tracer.pipeline.interpreter.expressions import Expressions, type_of
from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.frames import Code, Frame
from tracer.pipeline.interpreter.memory import Pointer
from tracer.pipeline.interpreter.scratch import new_memory
from tracer.store.format.arrays import Array


class Handle(NamedTuple):
    """A DLTensor."""

    array: Array
    data: Pointer
    device_type: int


def _type_index(value: Any) -> int:
    """From TVMFFITypeIndex."""
    if isinstance(value, Handle):
        return 7
    return 2 if isinstance(value, bool | np.bool_) else 1 if isinstance(value, numbers.Integral) else 3


# By their numbers in TVMStructFieldKind. Every tensor is compact, and on the first device.
_FIELDS: dict[int, Callable[[Any, int], Any]] = {
    1: lambda tensor, _: tensor.data,
    2: lambda tensor, _: tensor.array.shape,
    3: lambda tensor, _: None,
    4: lambda tensor, _: tensor.array.ndim,
    5: lambda tensor, _: tvm_dtype(tensor.array.dtype.name).type_code,
    6: lambda tensor, _: tvm_dtype(tensor.array.dtype.name).bits,
    7: lambda tensor, _: 1,
    8: lambda tensor, _: 0,
    9: lambda tensor, _: 0,
    10: lambda tensor, _: tensor.device_type,
    13: lambda arguments, at: _type_index(arguments[at]),
    15: lambda arguments, at: arguments[at],
    17: lambda sizes, at: sizes[at],
}


def runtime_call(convert: Expressions, name: str, node: Any) -> Code | None:
    """The code for the intrinsic `name`, if it is one that lowering adds."""
    arguments: Sequence[Any] = list(node.args)
    match name:
        case "tvm_struct_get" if arguments[2].value in _FIELDS:
            whole, at, field = convert.expression(arguments[0]), int(arguments[1].value), _FIELDS[arguments[2].value]
            if not is_number(node):
                return lambda frame: field(whole(frame), at)
            dtype = type_of(node)[0]
            return lambda frame: np.asarray(field(whole(frame), at)).astype(dtype)[()]
        case "isnullptr":
            pointer = convert.expression(arguments[0])
            return lambda frame: np.bool_(pointer(frame) is None)
        case "reinterpret" if not is_number(node):
            if is_number(arguments[0]):
                raise Unsupported("a number that is used as a pointer")
            return convert.expression(arguments[0])
        case "TVMBackendAllocWorkspace":
            size, group = convert.expression(arguments[2]), convert.define(node)
            return lambda frame: Pointer(new_memory(frame, uniform(frame, size(frame)), group))
        case "TVMBackendFreeWorkspace":
            return convert.constant(np.int32(0))
        case "tvm_throw_last_error":
            return _throw
    return None


def _throw(frame: Frame) -> None:
    raise Fault("assertion", frame.function, "passes on an error of the runtime")
