"""The pointers that intrinsics take."""

from typing import Any, NamedTuple

import numpy as np

from tracer.adapter.versions import ir
from tracer.adapter.versions.ir import kind_of
from tracer.pipeline.interpreter.arithmetic import number_type
from tracer.pipeline.interpreter.device.accesses import DeviceAccess, at_pointer
from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame
from tracer.pipeline.interpreter.expressions import callee_name, type_of
from tracer.pipeline.interpreter.faults import Unsupported
from tracer.pipeline.interpreter.memory import Pointer
from tracer.pipeline.interpreter.sites import SiteStatements
from tracer.pipeline.nodes import is_operator


class Operand(NamedTuple):
    """It points at elements of `lanes` numbers in the buffer of this `name`."""

    name: str
    dtype: np.dtype[Any]
    lanes: int
    pointer: DeviceCode
    has_loaded_index: bool
    is_guarded: bool

    def at(self, frame: DeviceFrame, elements: Any, alignment: int = 1, dtype: Any = None) -> DeviceAccess:
        pointer = frame.defined(self.pointer, "an address")
        options = {"alignment": alignment, "has_loaded_index": self.has_loaded_index, "is_guarded": self.is_guarded}
        return at_pointer(frame, self.name, self.dtype if dtype is None else dtype, pointer, elements, **options)

    def advanced(self, count: DeviceCode, size: int) -> "Operand":
        """By so many steps of `size` bytes."""

        def pointer(frame: DeviceFrame) -> Pointer:
            base = self.pointer(frame)
            return Pointer(base.memory, base.offset + np.int64(count(frame)) * size)

        return self._replace(pointer=pointer)


def operand(convert: SiteStatements, node: Any) -> Operand:
    (pointer,), is_loaded = convert.controlling([node])
    name, (dtype, lanes) = _pointee(node)
    is_guarded = is_operator(node, "tl.access_ptr") and convert.guards(ir.buffer_of(node.args[0]))
    return Operand(name, dtype, lanes, pointer, is_loaded, is_guarded)


def _pointee(node: Any) -> tuple[str, tuple[np.dtype[Any], int]]:
    if kind_of(node) == "TensorLoad":
        return ir.name_of(ir.buffer_of(node)), type_of(ir.buffer_of(node))
    if kind_of(node) != "Call":
        return ir.name_of(node), type_of(node) if ir.is_buffer(node) else number_type(ir.dtype_pointed_at(node))
    match callee_name(node):
        case "address_of" | "buffer_data" | "access_ptr" | "handle_add_byte_offset" | "reinterpret":
            return _pointee(node.args[0])
        case "tvm_access_ptr":
            return _pointee(node.args[1])[0], type_of(node.args[0])
    raise Unsupported(f"a pointer from {callee_name(node)}")
