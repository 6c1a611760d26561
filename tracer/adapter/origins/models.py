"""The nodes and weights of a model, in the functions that an importer has just made of it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tvm

from tracer.adapter.events import Import, ModelExport, NodeImport
from tracer.adapter.origins.functions import NamedFunction, as_made
from tracer.adapter.origins.known import graphs_among
from tracer.adapter.versions import ir
from tracer.store.format.model_nodes import INPUT, PARAMETER, ModelNode

_PACKED = "packed_params"

Made = list[tuple[ModelNode, Any]]


def imported(event: Import, imports: list[NodeImport]) -> Iterator[NamedFunction]:
    made = [(each.node, _results(event, each)) for each in imports]
    modules = {node.module for node, _ in made}

    def weight(name: str) -> ModelNode:
        """An ONNX name is free text, so a node must confirm the path."""
        module = name.rpartition(".")[0]
        return ModelNode(
            name, PARAMETER, module if module and (event.importer != "from_onnx" or module in modules) else None
        )

    def given(function: Any) -> Made:
        inputs, found = _input_count(function), []
        for position, variable in enumerate(function.params):
            if name := event.parameters.get(ir.name_of(variable)):
                found.append((ModelNode(name, INPUT) if position < inputs else weight(name), variable))
        return [*found, *((weight(name), tensor) for name, tensor in event.weights.items())]

    return named(event.after, given, made)


def _results(event: Import, node: NodeImport) -> list[Any]:
    """On TVM 0.25, the function holds a normalised copy of what an ONNX converter returned."""
    outputs = node.source.output if event.importer == "from_onnx" else ()
    return [node.value, *map(event.node_values.get, outputs)]


def exported(event: ModelExport) -> Iterator[NamedFunction]:
    weights = [ModelNode(name, PARAMETER, name.rpartition(".")[0] or None) for name in event.parameters]

    def given(function: Any) -> Made:
        variables = list(function.params)[_input_count(function) :]
        if [ir.name_of(each) for each in variables] == [_PACKED]:
            variables = [tvm.relax.TupleGetItem(variables[0], position) for position in range(len(weights))]
        return list(zip(weights, variables, strict=False))

    return named(event.after, given, event.made)


def named(module: Any, given: Callable[[Any], Iterable[Any]], made: Made) -> Iterator[NamedFunction]:
    """`given` finds the inputs and weights of a function."""
    for function in graphs_among(module.functions).values():
        # A private function may serve many layers, though it was made for the first. Its calls have the names.
        if function.attrs.get("global_symbol") and (found := as_made(function, [*given(function), *made])):
            yield found


def _input_count(function: Any) -> int:
    count = function.attrs.get("num_input")
    return len(function.params) if count is None else int(count)
