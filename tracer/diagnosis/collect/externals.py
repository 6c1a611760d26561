"""Choosing the calls inside a Relax function whose results blame must take from the real run."""

import functools
from typing import Any

from tvm import tirx

from tracer.diagnosis.collect.collector import LiveHistory
from tracer.diagnosis.modules import external_names, symbol_of
from tracer.pipeline.interpreter import Unsupported
from tracer.pipeline.interpreter.kernels import KernelFunction, is_packed
from tracer.pipeline.interpreter.operators import is_known
from tracer.pipeline.interpreter.rules import Rules
from tracer.pipeline.nodes import functions_of, graphs_of, has_graph, operators_in

_CALLS_OUT = "packed", "extern", "llvm"  # In the names of the intrinsics by which a kernel calls other code.


@functools.lru_cache(maxsize=16)
def externals_in(history: LiveHistory) -> frozenset[str]:
    """Those that the program wrote. One that a later step brings in is judged by what it replaces."""
    written = (each.version.module for each in history.links if each.record.step.kind in ("program", "import", "edit"))
    names: set[str] = set()
    for module in filter(has_graph, written):
        names.update(name for graph in graphs_of(module) for name in external_names(graph) if not is_known(name))
        names.update(symbol_of(each) or name for name, each in functions_of(module).items() if _is_opaque(name, each))
    return frozenset(names)


def _is_opaque(name: str, function: Any) -> bool:
    """Whether it is a kernel that calls something which the interpreter does not know."""
    if not isinstance(function, tirx.PrimFunc) or is_packed(function):
        return False
    if not any(word in operator for operator in operators_in(function.body) for word in _CALLS_OUT):
        return False
    try:
        KernelFunction(name, {name: function}, lambda *_: None, Rules())
    except Unsupported:
        return True
    return False
