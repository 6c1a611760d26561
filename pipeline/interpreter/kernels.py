"""A PrimFunc, ready to be called."""

import contextlib
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm

from tracer.adapter.versions import ir
from tracer.adapter.versions.ir import is_number
from tracer.pipeline.interpreter import buffers
from tracer.pipeline.interpreter.expressions import type_of
from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.frames import Frame
from tracer.pipeline.interpreter.hosts import HostStatements, LaunchArguments, is_device_kernel
from tracer.pipeline.interpreter.memory import Buffer, Memory, Pointer, TrackedArray, compact_strides, group_overlapping
from tracer.pipeline.interpreter.packed import Handle
from tracer.pipeline.interpreter.rules import Rules
from tracer.pipeline.interpreter.statements import CallFunction, Return

_CPU = 1  # In DLDeviceType.


class KernelParameter:
    def __init__(self, variable: Any, slot: int) -> None:
        self.name, self.slot = str.__str__(variable.name), slot
        self.is_number, self.is_buffer = is_number(variable), ir.is_buffer(variable)
        self.patterns: list[tuple[str, Any]] = []
        if self.is_number or self.is_buffer:
            self.dtype, self.lanes = type_of(variable)
        if self.is_buffer:
            declared = ir.type_of(variable)
            self.rank, self.has_strides = len(declared.shape), len(declared.strides) > 0
            self.patterns += [(f"axis {axis} of {self.name}", size) for axis, size in enumerate(declared.shape)]
            self.patterns += [(f"stride {axis} of {self.name}", size) for axis, size in enumerate(declared.strides)]
            self.patterns += [(f"the offset of {self.name}", declared.elem_offset)]

    def sizes(self, array: Any, function: str) -> list[int]:
        """What `array` offers for each of the patterns."""
        vector = (self.lanes,) if self.lanes > 1 else ()
        if array.dtype != self.dtype or array.ndim < self.rank or array.shape[self.rank :] != vector:
            needed, given = f"{self.dtype} with {self.rank + len(vector)} axes", f"{array.dtype} {array.shape}"
            raise Fault("assertion", function, f"needs {needed} as {self.name}, not {given}", self.name)
        shape = array.shape[: self.rank]
        return [*shape, *(compact_strides(shape) if self.has_strides else ()), 0]


class KernelFunction:
    def __init__(self, name: str, module: Mapping[str, Any], call_function: CallFunction, rules: Rules) -> None:
        self.name, self._rules = name, rules
        function, convert = module[name], HostStatements(name, module, call_function, rules)
        variables = ir.parameters(function)
        self.parameters = [KernelParameter(each, convert.define(each)) for each in variables]
        self._match = buffers.matcher(convert, [each for parameter in self.parameters for each in parameter.patterns])
        self._declarations = [
            buffers.with_data_variable(convert, each, buffers.declare(convert, each, convert.expression(each)))
            for each, parameter in zip(variables, self.parameters, strict=True)
            if parameter.is_buffer
        ]
        self._body = convert.body(function.body)
        self._loop_depth = convert.loop_depth

    def __call__(self, arguments: Sequence[Any]) -> Any:
        """Takes tensors and numbers, and from another kernel also buffers and pointers."""
        frame = Frame(self.name, self._rules, self._loop_depth)
        frame.launch_sizes = arguments.sizes if isinstance(arguments, LaunchArguments) else {}
        sizes: list[int] = []
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            if isinstance(argument, Buffer):
                argument = self._as_tensor(argument)
            frame.values[parameter.slot] = self._admit(parameter, argument)
            if parameter.is_buffer:
                sizes += parameter.sizes(argument.array, self.name)
        group_overlapping([value.memory for value in frame.values.values() if isinstance(value, Pointer)])
        self._match(frame, sizes)
        for declare in self._declarations:
            declare(frame)
        try:
            self._body(frame)
        except Return as returned:
            return returned.args[0]
        return None

    def _admit(self, parameter: KernelParameter, argument: Any) -> Any:
        if parameter.is_number:
            if not is_scalar_for(parameter.dtype, argument):
                raise self._mismatch(parameter, f"a number of type {parameter.dtype}", argument)
            return parameter.dtype.type(argument)
        if isinstance(argument, TrackedArray):
            return _pointer_to(argument, parameter.slot)
        if isinstance(argument, Pointer) and not parameter.is_buffer:
            memory = argument.memory
            return Pointer(Memory(memory.data, memory.written, memory.size, parameter.slot), argument.offset)
        raise self._mismatch(parameter, "an array", argument)

    def _mismatch(self, parameter: KernelParameter, needed: str, argument: Any) -> Fault:
        given = {TrackedArray: "an array", Pointer: "a pointer"}.get(type(argument)) or repr(argument)
        return Fault("assertion", self.name, f"needs {needed} as {parameter.name}, not {given}", parameter.name)

    def _as_tensor(self, buffer: Buffer) -> TrackedArray:
        if buffer.strides != compact_strides(buffer.shape):
            raise Unsupported(f"the strided argument {buffer.name}")
        shape = (*buffer.shape, buffer.lanes) if buffer.lanes > 1 else buffer.shape
        start = int(buffer.first) * buffer.dtype.itemsize
        return buffer.memory.as_tensor().view(shape, buffer.dtype, start, self.name, buffer.name)


class PackedKernel:
    """Its parameters are those of TVM's calling convention, and its body checks the arguments."""

    def __init__(self, name: str, module: Mapping[str, Any], call_function: CallFunction, rules: Rules) -> None:
        self.name, self._rules = name, rules
        function, convert = module[name], HostStatements(name, module, call_function, rules)
        self._device_type = _device_type(module) if any(map(is_device_kernel, module.values())) else _CPU
        self._slots = [convert.define(each) for each in function.params]
        self._body = convert.body(function.body)
        self._loop_depth = convert.loop_depth

    def __call__(self, arguments: Sequence[Any]) -> None:
        frame = Frame(self.name, self._rules, self._loop_depth)
        packed = [
            Handle(each.array, _pointer_to(each, -1 - at), self._device_type)
            if isinstance(each, TrackedArray)
            else each
            for at, each in enumerate(arguments)
        ]
        group_overlapping([each.data.memory for each in packed if isinstance(each, Handle)])
        frame.values.update(zip(self._slots, [None, packed, np.int32(len(packed)), None], strict=True))
        with contextlib.suppress(Return):
            self._body(frame)


def _device_type(module: Mapping[str, Any]) -> int:
    """That of the tensors which the host functions take."""
    kernel = next(filter(is_device_kernel, module.values()))
    return int(kernel.attrs["target"].get_target_device_type())


def is_packed(function: Any) -> bool:
    return bool(function.attrs.get("calling_conv", 0) == tvm.ir.CallingConv.C_PACKED_FUNC)


def _pointer_to(tensor: TrackedArray, group: int) -> Pointer:
    written = None if tensor.written is None or tensor.written.all() else tensor.written
    return Pointer(Memory(tensor.bytes, written, tensor.array.nbytes, group))


def is_scalar_for(dtype: np.dtype[Any], value: Any) -> bool:
    if dtype.kind in "iu":
        return isinstance(value, numbers.Integral) and np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max
    return isinstance(value, numbers.Real | np.generic)
