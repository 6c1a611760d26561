"""A tilelang kernel for a CPU, as TIR that has the same meaning and none of tilelang's own constructs."""

from typing import Any

import tvm
from tvm import tirx

from tracer.adapter.tilelang.bounds import SafeAccesses
from tracer.adapter.tilelang.operators import TileOperators
from tracer.adapter.versions.traversal import find_all, rewrite

CPU_TARGETS = "c", "llvm"


def as_plain_ir(function: Any, *, guards_accesses: bool) -> Any:
    """What has no definition here stays. `guards_accesses` is for a kernel whose guards tilelang is yet to add."""
    safe, body = SafeAccesses(function.body), function.body
    uses = find_all(body, tirx.Var)

    def without_thread(binding: Any) -> Any:
        is_thread = isinstance(binding.value, tirx.Call) and binding.value.op == tvm.ir.Op.get("tl.launch_thread_idx")
        is_unused = is_thread and sum(map(binding.var.same_as, uses)) == 1
        return tirx.Evaluate(0) if is_unused else binding

    rules = [
        (tirx.Evaluate, _keeping_span(TileOperators(safe).expanded)),
        (tirx.Bind, without_thread),
        (tirx.For, _in_order),
        (tirx.Call, _constant),
    ]
    body = rewrite(body, rules)
    return function.with_body(safe.everywhere(body) if guards_accesses else body)


def allocates_twice(function: Any) -> bool:
    """For some passes, a buffer and its reshaped view each have an allocation, though they share their memory."""
    buffers = [each.buffer for each in find_all(function.body, tirx.AllocBuffer)]
    buffers += [each for block in find_all(function.body, tirx.SBlock) for each in block.alloc_buffers]
    return len({each.data for each in buffers}) < len(set(buffers))


def _keeping_span(expand: Any) -> Any:
    from tilelang.ir import get_stmt_span, stamp_stmt_spans

    def expand_in_place(statement: Any) -> Any:
        stamp_stmt_spans(loops := expand(statement), get_stmt_span(statement))
        return loops

    return expand_in_place


def _in_order(loop: Any) -> Any:
    """On a CPU, the blocks of the grid run one after the other."""
    if loop.kind != tirx.ForKind.THREAD_BINDING:
        return loop
    return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)


def _constant(call: Any) -> Any:
    return tirx.const(float("inf"), call.dtype) if getattr(call.op, "name", "") == "tl.infinity" else call
