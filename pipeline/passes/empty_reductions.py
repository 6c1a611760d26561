"""Giving a reduction over no elements its initial value. TVM writes that in the first step, and there is none."""

from typing import Any

from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import rewrite
from tracer.pipeline.nodes import constant, kernel_pass, rewritten, variables_in


def init_empty_reductions() -> Any:
    return kernel_pass("InitEmptyReductions", lambda function: rewritten(function, [(tirx.For, _with_a_first_step)]))


def _with_a_first_step(loop: Any) -> Any:
    """A reduction's loop that may be empty takes one step all the same, in which only the `init` runs."""
    if (constant(loop.extent) or 0) > 0 or loop.kind != tirx.ForKind.SERIAL or not _reduces(loop):
        return loop

    def guarded(realize: Any) -> Any:
        if (block := realize.block).init is None:
            return realize
        # A block may see the loops around it only through its axes.
        has_steps = tirx.IterVar((0, 2), "has_steps", tirx.IterVar.DataPar)
        body = tirx.IfThenElse(has_steps.var > 0, block.body, None)
        own = block.init, block.alloc_buffers, block.match_buffers, block.annotations
        block = ir.SBlock([*block.iter_vars, has_steps], block.reads, block.writes, block.name_hint, body, *own)
        values = [*realize.iter_values, tirx.Select(loop.extent > 0, 1, 0)]
        return ir.SBlockRealize(values, realize.predicate, block)

    body = rewrite(loop.body, [(ir.SBlockRealize, guarded)])
    extent = tirx.Max(loop.extent, tirx.const(1, ir.dtype_of(loop.extent)))
    return tirx.For(loop.loop_var, loop.min, extent, loop.kind, body, annotations=loop.annotations, step=loop.step)


def _reduces(loop: Any) -> bool:
    """Whether all that it holds is one block with an `init`, and it runs over an axis which that block reduces."""
    inner = loop.body
    while isinstance(inner, tirx.For):
        inner = inner.body
    if not isinstance(inner, ir.SBlockRealize) or inner.block.init is None:
        return False
    bound = zip(inner.block.iter_vars, inner.iter_values, strict=True)
    kinds = {axis.iter_type for axis, value in bound if loop.loop_var in variables_in(value)}
    return kinds == {tirx.IterVar.CommReduce}
