"""Which calls of a Relax function a verdict is about, in a form that the record can find the model's nodes by."""

import difflib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from tvm import tirx

from tracer.adapter.origins.dataflow import Dataflow
from tracer.diagnosis.modules import bindings_of
from tracer.pipeline.nodes import functions_of
from tracer.store.format.model_nodes import ChosenCalls

_MOST_CHANGED = 8
_ADDED_BY_LOWERING = ("shape_func", "compute_symbolic_expr")


def last_kernel_call(module: Any, function: str, called: Sequence[str]) -> ChosenCalls:
    """`called` are the kernels that the function has called so far."""
    kernels = [name for name, each in functions_of(module).items() if isinstance(each, tirx.PrimFunc)]
    callees = [name for name in called[:-1] if not name.startswith(_ADDED_BY_LOWERING)]
    return ChosenCalls(function, [*callees, called[-1]], [len(callees)], kernels)


def calls_of_bindings(module: Any, function: str, positions: Iterable[int]) -> ChosenCalls | None:
    graph = functions_of(module)[function]
    dataflow, bindings = Dataflow(graph), bindings_of(graph)
    return _chosen(
        function, dataflow, {each.operation for each in dataflow.find([bindings[at].var for at in positions])}
    )


def changed_calls(before: Any, after: Any, function: str, changed: Sequence[str]) -> ChosenCalls | None:
    """Those that a step replaced, or whose callee is among the `changed` functions. None unless they are few."""
    old, new = (Dataflow(functions_of(module)[function]) for module in (before, after))
    blocks = difflib.SequenceMatcher(None, _bindings(old), _bindings(new), autojunk=False).get_opcodes()
    positions = {position for what, start, end, _, _ in blocks if what != "equal" for position in range(start, end)}
    positions |= {at for at, each in enumerate(old.operations) if each.kind == "routine" and each.name in changed}
    found = _chosen(function, old, positions)
    return found if found and len(found.chosen) <= _MOST_CHANGED else None


def _bindings(dataflow: Dataflow) -> list[Hashable]:
    alone = [(each.kind, each.name, each.detail, each.variable) for each in dataflow.operations]
    arguments = (
        [each and (alone[each.operation][2:], each.field) for each in op.arguments] for op in dataflow.operations
    )
    return [(own, *given) for own, given in zip(alone, arguments, strict=True)]


def _chosen(function: str, dataflow: Dataflow, positions: set[int]) -> ChosenCalls | None:
    calls = [(at, each.name) for at, each in enumerate(dataflow.operations) if each.is_call]
    chosen = [number for number, (at, _) in enumerate(calls) if at in positions]
    return ChosenCalls(function, [name for _, name in calls], chosen) if chosen else None
