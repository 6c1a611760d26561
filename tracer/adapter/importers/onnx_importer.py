"""`from_onnx`, node by node."""

import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from tracer.adapter.callers import line_outside_tvm
from tracer.adapter.dispatch import during, innermost, is_watched
from tracer.adapter.events import Import, NodeImport
from tracer.adapter.importers.node_names import OnnxNames
from tracer.adapter.versions import ir
from tracer.intercept import around, intercept


def follow(package: ModuleType) -> None:
    frontend = package.onnx_frontend
    intercept(frontend, "from_onnx", _import_model)
    package.from_onnx = frontend.from_onnx  # type: ignore[attr-defined]
    intercept(frontend.ONNXGraphImporter, "from_onnx", _import_graph)


def _import_model(run: Callable[..., Any], /, model: Any, *args: Any, **kwargs: Any) -> Any:
    with during(Import("from_onnx", model, args, kwargs, line_outside_tvm())) as event:
        event.after = run(model, *args, **kwargs)
    return event.after


def _import_graph(run: Callable[..., Any], importer: Any, /, graph: Any, *args: Any, **kwargs: Any) -> Any:
    event = innermost(Import)
    if event is None:  # The program uses the class, or took `from_onnx` before it was patched.
        return _import_model(lambda _: _import_graph(run, importer, graph, *args, **kwargs), None)
    if not (is_watched(Import) or is_watched(NodeImport)):
        return run(importer, graph, *args, **kwargs)
    hook = functools.partial(_import_node, _converted_nodes(graph), OnnxNames(graph))
    importer._convert_operator = around(importer._convert_operator, hook)
    try:
        module = run(importer, graph, *args, **kwargs)
    finally:
        del importer._convert_operator
    made = importer._nodes
    values = {name: made.get(name) for node in graph.node for name in node.output}
    event.node_values = {name: value for name, value in values.items() if isinstance(value, ir.Expr)}
    for given in (*graph.input, *graph.initializer):
        event.name_input(given.name, made[given.name])
    return module


def _import_node(nodes: Iterator[Any], names: OnnxNames, convert: Callable[..., Any], /, *args: Any) -> Any:
    node = next(nodes)
    with during(NodeImport(names.describe(node), node)) as event:
        event.value = convert(*args)
    return event.value


def _converted_nodes(graph: Any) -> Iterator[Any]:
    """In the importer's order. It tells a converter only the node's name, which may be empty or repeated."""
    for node in graph.node:
        if node.op_type == "If":
            branches = {each.name: each.g for each in node.attribute}
            yield from _converted_nodes(branches["then_branch"])
            yield from _converted_nodes(branches["else_branch"])
        else:
            yield node
