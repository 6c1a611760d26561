"""Cutting a graph down to the bindings that a fault needs."""

import bisect
import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tvm import relax

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all, substitute
from tracer.diagnosis.modules import bindings_of, only, with_functions
from tracer.pipeline.nodes import functions_of

MOST_SECONDS = 30
_MOST_TRIED_SINGLY = 24


class Subgraph(NamedTuple):
    """`inputs` are the variables of the whole graph that have become parameters."""

    module: Any
    inputs: list[Any]
    names: list[str]


def smallest(count: int, fails: Callable[[Sequence[int]], bool], seconds: float = MOST_SECONDS) -> Sequence[int]:
    """The positions of a few items that still fail: the shortest prefix, its shortest suffix, less spare ones."""
    deadline, best = time.monotonic() + seconds, list(range(count))

    def tries(kept: Sequence[int]) -> bool:
        nonlocal best
        if not kept or time.monotonic() > deadline or not fails(kept):
            return False
        best = min(best, list(kept), key=len)
        return True

    bisect.bisect(range(count), False, key=lambda end: tries(range(end)))
    end = len(best)
    bisect.bisect(range(1, end), False, key=lambda start: not tries(range(start, end)))
    for spare in best[1:-1] if len(best) <= _MOST_TRIED_SINGLY else ():
        tries([each for each in best if each != spare])
    return best


def cut(module: Any, name: str, kept: Sequence[int]) -> Subgraph:
    """The function with only these bindings. It takes what they need, and returns what they leave for the rest."""
    function = functions_of(module)[name]
    bindings = bindings_of(function)
    chosen, made = [bindings[at] for at in kept], {bindings[at].var for at in kept}
    outside = {*function.params, *(each.var for each in bindings)} - made
    used = dict.fromkeys(each for binding in chosen for each in find_all(binding.value, ir.Var))
    rest = [function.body.body, *(each.value for each in bindings if each.var not in made)]
    wanted = {each for value in rest for each in find_all(value, ir.Var)}
    inputs = [each for each in [*function.params, *(each.var for each in bindings)] if each in used and each in outside]
    renamed = {each: relax.Var(ir.name_of(each), ir.type_of(each)) for each in inputs}
    in_dataflow = {
        each.var for block in function.body.blocks if isinstance(block, relax.DataflowBlock) for each in block.bindings
    }

    builder = relax.BlockBuilder(module.clone())
    with builder.function("cut", list(renamed.values()), pure=function.is_pure, private=True):
        is_dataflow = made <= in_dataflow
        with builder.dataflow() if is_dataflow else contextlib.nullcontext():
            leaving = [each.var for each in chosen if each.var in wanted or each.var not in used]
            leaves = set(leaving)
            for binding in chosen:
                value = substitute(binding.value, renamed)
                if isinstance(binding, relax.MatchCast):
                    value = builder.match_cast(value, ir.type_of(binding), ir.name_of(binding.var))
                emit = builder.emit_output if is_dataflow and binding.var in leaves else builder.emit
                is_done = isinstance(binding, relax.MatchCast) and binding.var not in leaves
                renamed[binding.var] = value if is_done else emit(value, ir.name_of(binding.var))
        result = renamed[leaving[0]] if len(leaving) == 1 else relax.Tuple([renamed[each] for each in leaving])
        builder.emit_func_output(result)
    small = builder.get()["cut"].with_attrs(function.attrs).without_attr("num_input").without_attr("params")
    names = [ir.name_of(each.var) for each in chosen]
    return Subgraph(only(with_functions(module, {name: small}), [name]), inputs, names)
