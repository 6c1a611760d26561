"""Converts the ways in which TIR makes a buffer or a pointer."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.adapter.versions import ir
from tracer.adapter.versions.ir import kind_of
from tracer.pipeline.interpreter.batches import uniform
from tracer.pipeline.interpreter.expressions import Expressions, type_of
from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.frames import Code, Frame
from tracer.pipeline.interpreter.memory import Buffer, Memory, Pointer, compact_strides
from tracer.pipeline.interpreter.scratch import new_memory
from tracer.pipeline.nodes import constant, variables_in

Matcher = Callable[[Frame, Sequence[Any]], None]


def allocate(convert: Expressions, variable: Any, new_memory: Callable[[Any, int, int], Memory] = new_memory) -> Code:
    name, (dtype, lanes), layout = str.__str__(variable.name), type_of(variable), _layout(convert, variable)
    slot = convert.define(variable)

    def run(frame: Frame) -> None:
        shape, strides, offset = layout(frame)
        if min(shape, default=0) < 0:
            raise Fault("out_of_bounds", frame.function, f"allocates {name} with the shape {shape}", name)
        count = max((extent * stride for extent, stride in zip(shape, strides, strict=True)), default=1)
        size = (count + uniform(frame, offset)) * lanes * dtype.itemsize
        frame.values[slot] = Buffer(name, dtype, lanes, Pointer(new_memory(frame, size, slot)), shape, strides, offset)

    return with_data_variable(convert, variable, run)


def constant_size(variable: Any) -> int:
    """In bytes, with 1 for each extent that is not constant."""
    dtype, lanes = type_of(variable)
    return math.prod(constant(each) or 1 for each in ir.type_of(variable).shape) * lanes * dtype.itemsize


def with_data_variable(convert: Expressions, buffer: Any, define: Code) -> Code:
    """In TVM 0.25, what defines a buffer also defines a variable that points to its memory."""
    if (variable := ir.data_variable(buffer)) is None:
        return define
    defined, slot = convert.expression(buffer), convert.define(variable)

    def run(frame: Frame) -> None:
        define(frame)
        frame.values[slot] = defined(frame).pointer

    return run


def undeclared(convert: Expressions, buffer: Any) -> Code | None:
    """The code that gives a buffer which TVM 0.25 lets a program use with nothing but its pointer defined."""
    if convert.slot_of(buffer) is not None or (variable := ir.data_variable(buffer)) is None:
        return None
    with convert.scope():
        define, defined = declare(convert, buffer, convert.expression(variable)), convert.expression(buffer)
    return lambda frame: define(frame) or defined(frame)


def declare(convert: Expressions, variable: Any, pointer: Code) -> Code:
    """A view of the memory at a pointer."""
    view = functools.partial(Buffer, str.__str__(variable.name), *type_of(variable))
    has_lost_size = _has_lost_size(convert, variable)
    layout, slot = _layout(convert, variable, has_lost_size), convert.define(variable)

    def build(memory: Memory, start: Any, *rest: Any) -> Buffer:
        buffer = view(Pointer(memory, start), *rest)
        return buffer.to_end_of_memory() if has_lost_size else buffer

    def run(frame: Frame) -> None:
        frame.values[slot] = frame.remember(run, build, *pointer(frame), *layout(frame))

    return run


def _has_lost_size(convert: Expressions, variable: Any) -> bool:
    """`SplitHostDevice` does not pass on a variable that only the size of a flat buffer uses."""
    shape = ir.type_of(variable).shape
    is_symbolic = len(shape) == 1 and constant(shape[0]) is None
    return is_symbolic and any(convert.slot_of(each) is None for each in variables_in(shape[0]))


def match_region(convert: Expressions, variable: Any, region: Any) -> Code:
    """A view of a region of another buffer, whose leading axes it may drop."""
    name, (dtype, lanes), declared = str.__str__(variable.name), type_of(variable), _checked_type(variable)
    source, dropped = convert.expression(ir.buffer_of(region)), len(region.region) - len(declared.shape)
    corner = [convert.expression(each.min) for each in region.region]
    extents = [convert.expression(each.extent) for each in region.region][dropped:]
    # A fixed offset or stride is a promise to a later pass, and does not change which elements are meant.
    patterns = [*declared.shape, declared.elem_offset, *declared.strides]
    free = [at for at, each in enumerate(patterns) if kind_of(each) == "Var" and convert.slot_of(each) is None]
    match = matcher(convert, [(name, patterns[at]) for at in free])
    slot = convert.define(variable)

    def build(whole: Buffer, shape: tuple[int, ...], *indices: Any) -> Buffer:
        return Buffer(name, dtype, lanes, whole.pointer, shape, whole.strides[dropped:], whole.offset_of(indices))

    def run(frame: Frame) -> None:
        shape = tuple(uniform(frame, extent(frame)) for extent in extents)
        view = frame.values[slot] = frame.remember(run, build, source(frame), shape, *(at(frame) for at in corner))
        found = [*shape, view.offset, *view.strides]
        match(frame, [found[at] for at in free])

    return with_data_variable(convert, variable, run)


def matcher(convert: Expressions, patterns: Sequence[tuple[str, Any]]) -> Matcher:
    """Matches sizes with described expressions: a new variable takes the size, and anything else must equal it."""
    new = {
        position: (convert.define(pattern), type_of(pattern)[0].type)
        for position, (_, pattern) in enumerate(patterns)
        if kind_of(pattern) == "Var" and convert.slot_of(pattern) is None
    }
    known = [(at, what, convert.expression(pattern)) for at, (what, pattern) in enumerate(patterns) if at not in new]

    def match(frame: Frame, sizes: Sequence[Any]) -> None:
        for position, (slot, number) in new.items():
            frame.values[slot] = number(sizes[position])
        for position, what, expected in known:
            if np.any(expected(frame) != sizes[position]):
                raise Fault("assertion", frame.function, f"needs {expected(frame)} as {what}, not {sizes[position]}")

    return match


def pointer(convert: Expressions, name: str, arguments: Sequence[Any]) -> Code | None:
    """The code for the intrinsic `name`, if it is one that makes a pointer."""
    match name:
        case "buffer_data":
            buffer = convert.expression(arguments[0])
            return lambda frame: buffer(frame).pointer
        case "address_of" if kind_of(load := arguments[0]) == "TensorLoad" and _is_only_a_name(convert, load):
            base, index = map(convert.expression, [ir.data_variable(ir.buffer_of(load)), load.indices[0]])
            dtype, lanes = type_of(ir.buffer_of(load))
            return lambda frame: _advanced(base(frame), np.int64(index(frame)) * dtype.itemsize * lanes)
        case "address_of" if kind_of(arguments[0]) == "TensorLoad":
            buffer, *indices = map(convert.expression, [ir.buffer_of(arguments[0]), *arguments[0].indices])
            return lambda frame: address_of(buffer(frame), [index(frame) for index in indices])
        case "handle_add_byte_offset":
            base, offset = map(convert.expression, arguments)
            # TVM 0.25 also applies it to a tensor's handle, in the arm of a selection that is not taken.
            return lambda frame: _advanced(at, offset(frame)) if isinstance(at := base(frame), Pointer) else None
        case "tvm_access_ptr":
            (dtype, lanes), base, offset = type_of(arguments[0]), *map(convert.expression, arguments[1:3])
            return lambda frame: _advanced(base(frame), np.int64(offset(frame)) * dtype.itemsize * lanes)
    return None


def _is_only_a_name(convert: Expressions, load: Any) -> bool:
    """TVM 0.25 lowers a pointer to an element of a buffer that it makes up, whose size differs between threads."""
    buffer = ir.buffer_of(load)
    is_undeclared = convert.slot_of(buffer) is None and ir.data_variable(buffer) is not None
    return is_undeclared and len(load.indices) == 1 and constant(buffer.elem_offset) == 0


def address_of(buffer: Buffer, indices: Sequence[Any]) -> Pointer:
    return _advanced(buffer.pointer, buffer.offset_of(indices) * buffer.dtype.itemsize * buffer.lanes)


def _advanced(base: Pointer, offset: Any) -> Pointer:
    return Pointer(base.memory, base.offset + np.int64(offset))


def _checked_type(variable: Any) -> Any:
    declared = ir.type_of(variable)
    if (layout := getattr(declared, "layout", None)) is not None and not layout.is_trivial():  # tilelang has none.
        raise Unsupported(f"the layout of {variable.name}")
    return declared


def _layout(
    convert: Expressions, variable: Any, has_lost_size: bool = False
) -> Callable[[Frame], tuple[tuple[int, ...], tuple[int, ...], Any]]:
    """The code for a buffer's shape, strides and offset."""
    declared = _checked_type(variable)
    extents, steps = ([convert.expression(each) for each in part] for part in (declared.shape, declared.strides))
    extents = [convert.constant(np.int64(1))] if has_lost_size else extents
    offset = convert.converted(declared.elem_offset, np.dtype(np.int64))

    def run(frame: Frame) -> tuple[tuple[int, ...], tuple[int, ...], Any]:
        shape = tuple(uniform(frame, extent(frame)) for extent in extents)
        return shape, tuple(uniform(frame, step(frame)) for step in steps) or compact_strides(shape), offset(frame)

    return run
