"""Whether indices have 32 bits or 64."""

import math
from typing import Any

import tvm_ffi
from tvm import tirx

from tracer.adapter.versions import ir, making
from tracer.adapter.versions.traversal import find_all, substitute
from tracer.errors import TracerError
from tracer.pipeline.nodes import OPERATORS, check_pass, constant, kernel_pass, rewritten

MOST_ELEMENTS = 2**31 - 1

# Otherwise it comes out of a pass as a RuntimeError.
tvm_ffi.register_error("TracerError", TracerError)


def too_large(what: str, elements: int) -> TracerError:
    return TracerError(
        f"{what} has {elements:,} elements, and 32-bit indices reach {MOST_ELEMENTS:,}. Set big_models to true."
    )


def limit_tensor_sizes() -> Any:
    def check(name: str, function: Any) -> None:
        for buffer in _buffers(function) if isinstance(function, tirx.PrimFunc) else ():
            if (elements := math.prod(constant(size) or 1 for size in buffer.shape)) > MOST_ELEMENTS:
                raise too_large(f"{buffer.name} of {name}", elements)

    return check_pass("LimitTensorSizes", check)


def widen_indices() -> Any:
    return kernel_pass("WidenIndices", _widen)


def _buffers(function: Any) -> list[Any]:
    own = [buffer for block in find_all(function.body, ir.SBlock) for buffer in block.alloc_buffers]
    own += [allocation.buffer for allocation in find_all(function.body, tirx.AllocBuffer)]
    return [each for each in [*ir.parameters(function), *own] if ir.is_buffer(each)]


def _widen(function: Any) -> Any:
    """For plain loops over buffers that are not yet flat: flattening then computes in 64 bits."""
    narrow = (loop.loop_var for loop in find_all(function.body, tirx.For) if ir.dtype_of(loop.loop_var) == "int32")
    counters = {counter: tirx.Var(counter.name, "int64") for counter in narrow}

    def wide(index: Any) -> Any:
        if ir.dtype_of(index) != "int32":
            return index
        if type(index) in OPERATORS and not find_all(index, ir.TensorLoad):
            return type(index)(wide(index.a), wide(index.b))
        return counters[index] if index in counters else index.astype("int64")

    def wide_loop(loop: Any) -> Any:
        if (counter := counters.get(loop.loop_var)) is None:
            return loop
        step = None if loop.step is None else wide(loop.step)
        bounds = wide(loop.min), wide(loop.extent)
        return tirx.For(counter, *bounds, loop.kind, loop.body, loop.thread_binding, loop.annotations, step)

    def wide_hint(hint: Any) -> Any:
        counter = counters.get(hint.node) if isinstance(hint.node, ir.Var) else None
        return hint if counter is None else tirx.AttrStmt(counter, hint.attr_key, hint.value, hint.body)

    rules = [
        (tirx.For, wide_loop),
        (tirx.AttrStmt, wide_hint),
        (tirx.LT, lambda less: tirx.LT(wide(less.a), wide(less.b))),
        (ir.TensorLoad, lambda load: tirx.BufferLoad(ir.buffer_of(load), list(map(wide, load.indices)))),
        (tirx.BufferStore, lambda store: tirx.BufferStore(store.buffer, store.value, list(map(wide, store.indices)))),
    ]
    function = rewritten(function, rules)
    replaced = {counter: wider.astype("int32") for counter, wider in counters.items()}
    for buffer in _buffers(function):
        if not len(buffer.strides) and any(constant(size) and ir.dtype_of(size) == "int32" for size in buffer.shape):
            shape = [wide(size) if constant(size) else size for size in buffer.shape]
            replaced[buffer] = tirx.decl_buffer(shape, buffer.dtype, buffer.name, scope=buffer.scope())
    body = substitute(function.body, replaced)
    return making.kernel([replaced.get(each, each) for each in ir.parameters(function)], body, function)
