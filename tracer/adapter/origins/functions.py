"""A Relax function with the nodes behind its operations: as it is first seen, and after a pass."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tvm import relax

from tracer.adapter.origins.carrying import NO_NODES, Carrier, Nodes
from tracer.adapter.origins.dataflow import Dataflow, Output, Value
from tracer.adapter.origins.matching import Matching
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.store.format.model_nodes import UNKNOWN, CallSite, FunctionNodes, ModelNode


class NamedFunction(NamedTuple):
    """`nodes` has, for each operation, numbers in the list `model`."""

    dataflow: Dataflow
    nodes: list[Nodes]
    model: list[ModelNode]

    def carried_to(self, dataflow: Dataflow, functions: Mapping[str, Any], *, same_constants: bool) -> "NamedFunction":
        """`functions` are the Relax functions of the new module."""

        @functools.cache
        def body_of(name: str) -> Dataflow | None:
            return Dataflow(functions[name]) if name in functions and is_fused(functions[name]) else None

        matching = Matching(self.dataflow, dataflow, body_of, same_constants=same_constants)
        return NamedFunction(dataflow, Carrier(self.dataflow, self.nodes, dataflow, matching).nodes(), self.model)

    def as_recorded(self) -> tuple[list[ModelNode], FunctionNodes]:
        numbers = [
            tuple(sorted(each, key=lambda n: (n == UNKNOWN, n))) if each - {UNKNOWN} else () for each in self.nodes
        ]
        sites, inputs = [], {}
        for operation, nodes in zip(self.dataflow.operations, numbers, strict=True):
            if operation.kind == "parameter" and nodes:
                inputs[operation.name] = nodes
            elif operation.is_call:
                arguments = () if operation.has_nested_arguments else operation.arguments
                given = [numbers[each.operation] if each else () for each in arguments]
                sites.append(CallSite(operation.variable, operation.name, nodes, given))
        outputs = {name: numbers[output.operation] for name, output in _leaves("output", self.dataflow.result)}
        return self.model, FunctionNodes(sites, inputs, outputs, self.dataflow.is_plain)


def is_fused(function: Any) -> bool:
    """Such a function stands for one kernel, which many layers may share."""
    return any(function.attrs.get(mark) is not None for mark in ("Primitive", "Composite", "Codegen"))


def as_made(function: Any, made: Iterable[tuple[ModelNode, Any]]) -> NamedFunction | None:
    """`made` has each node with the IR that stands for its result, the weights and inputs first and then in order.

    What that is computed from belongs to the node too, unless an earlier one has it.
    """
    dataflow = Dataflow(function)
    nodes, model = [NO_NODES] * len(dataflow.operations), list[ModelNode]()
    for node, value in made:
        waiting = [each.operation for each in dataflow.find(value) if not nodes[each.operation]]
        if waiting:
            model.append(node)
        while waiting:
            nodes[position := waiting.pop()] = Nodes([len(model) - 1])
            arguments = (each.operation for each in dataflow.operations[position].arguments if each)
            waiting += [each for each in arguments if not nodes[each] and dataflow.operations[each].kind != "parameter"]
    return NamedFunction(dataflow, nodes, model) if model else None


def as_written(function: Any) -> NamedFunction | None:
    """A function that was parsed from a file of TVMScript. Each call in it is a node."""
    bindings = find_all(function.body, relax.Binding)
    calls = [(ir.name_of(each.var), each.value) for each in bindings if isinstance(each.value, ir.Call)]
    places = [_place(call.span) for _, call in calls]
    if not any(file for file, _ in places):
        return None
    dataflow = Dataflow(function)
    nodes, model = [NO_NODES] * len(dataflow.operations), list[ModelNode]()
    for (name, call), place in zip(calls, places, strict=True):
        for output in dataflow.find(call):
            nodes[output.operation] = Nodes([len(model)])
            model.append(
                ModelNode(name, dataflow.operations[output.operation].name.removeprefix("relax."), None, *place)
            )
    return NamedFunction(dataflow, nodes, model)


def _place(span: Any) -> tuple[str | None, int | None]:
    file = span and span.source_name and str(span.source_name.name)
    return (file, int(span.line)) if file and not file.startswith("<str") else (None, None)


def _leaves(name: str, value: Value) -> Iterator[tuple[str, Output]]:
    if isinstance(value, list):
        for number, each in enumerate(value):
            yield from _leaves(f"{name}.{number}", each)
    elif value:
        yield name, value
