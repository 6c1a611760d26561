"""A reduction over no elements, such as a matrix product whose inner size is 0, gives its initial value.

That is what its block says, and what a schedule that splits the initialisation off computes. But the initialisation is
written inside the loop that does not run, so it has to be run by itself.
"""

import functools
from collections.abc import Iterator
from typing import Any

from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.ir import kind_of
from tracer.pipeline.nodes import constant, variables_in


def initialisations(loop: Any) -> Iterator[Any]:
    """What to run if the loop is empty: a statement for each block that reduces along it."""
    for loops, realize in () if (constant(loop.extent) or 0) > 0 else _blocks_in(loop, []):
        block, pairs = realize.block, list(zip(realize.block.iter_vars, realize.iter_values, strict=True))
        reducing = variables_in([value for axis, value in pairs if axis.iter_type == tirx.IterVar.CommReduce])
        reducing -= variables_in([value for axis, value in pairs if axis.iter_type != tirx.IterVar.CommReduce])
        if block.init is None or loop.loop_var not in reducing:
            continue
        conditions = [each for each in _conjuncts(realize.predicate) if not reducing & variables_in(each)]
        predicate, no_body = functools.reduce(tirx.And, conditions, tirx.const(True, "bool")), tirx.Evaluate(0)
        init_only = ir.SBlock(block.iter_vars, [], [], block.name_hint, no_body, block.init, [], block.match_buffers)
        statement = ir.SBlockRealize(realize.iter_values, predicate, init_only)
        for each in reversed(loops):
            extent = tirx.const(1, ir.dtype_of(each.loop_var)) if each.loop_var in reducing else each.extent
            statement = tirx.For(each.loop_var, each.min, extent, tirx.ForKind.SERIAL, statement)
        yield statement


def _blocks_in(node: Any, loops: list[Any]) -> Iterator[tuple[list[Any], Any]]:
    """Each with the loops around it."""
    match kind_of(node):
        case "For":
            yield from _blocks_in(node.body, [*loops, node])
        case "SeqStmt":
            for each in node.seq:
                yield from _blocks_in(each, loops)
        case "SBlockRealize":
            yield loops, node


def _conjuncts(condition: Any) -> list[Any]:
    return [*_conjuncts(condition.a), *_conjuncts(condition.b)] if kind_of(condition) == "And" else [condition]
