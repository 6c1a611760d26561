"""`from_exported_program` and `from_fx`, node by node. TVM's back end for `torch.compile` calls `from_fx`.

The importers' classes are patched, since a program may have taken the functions before recording began.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tvm

from tracer.adapter.callers import line_outside_tvm
from tracer.adapter.dispatch import during, innermost, is_watched
from tracer.adapter.events import Import, NodeImport
from tracer.adapter.importers.node_names import TorchNames
from tracer.intercept import around, intercept


def follow(package: ModuleType) -> None:
    intercept(package.exported_program_translator.ExportedProgramImporter, "from_exported_program", _import_program)
    intercept(package.fx_translator.TorchFXImporter, "from_fx", _import_graph_module)
    package.dynamo.relax_build = tvm.relax.build  # It may have been taken before that was patched.


def graph_inputs(graph: Any) -> list[Any]:
    """The placeholders of which `from_fx` makes parameters. Those of `torch.compile` may be sizes instead."""
    placeholders = [node for node in graph.nodes if node.op == "placeholder"]
    return [each for each in placeholders if getattr(each.meta.get("grapharg"), "fake_tensor", True) is not None]


class _Converters(dict[Any, Callable[..., Any]]):
    """An importer's table of converters, in which each reports its node."""

    def __init__(self, converters: dict[Any, Callable[..., Any]], names: TorchNames) -> None:
        super().__init__(converters)
        self._names = names

    def __getitem__(self, operator: Any) -> Callable[..., Any]:
        return around(super().__getitem__(operator), self._import_node)

    def _import_node(self, convert: Callable[..., Any], /, node: Any, *args: Any) -> Any:
        enclosing = innermost(NodeImport)
        if enclosing and enclosing.source is node:  # A custom converter hands its node on to one of TVM's.
            return convert(node, *args)
        with during(NodeImport(self._names.describe(node), node)) as event:
            event.value = convert(node, *args)
        return event.value


def _import_program(run: Callable[..., Any], importer: Any, /, exported_program: Any, *args: Any, **kwargs: Any) -> Any:
    program = exported_program
    if not (is_watched(Import) or is_watched(NodeImport)):
        return run(importer, program, *args, **kwargs)
    with during(Import("from_exported_program", program, args, kwargs, line_outside_tvm())) as event:
        importer.convert_map = _Converters(importer.convert_map, TorchNames(program.graph))
        weights = {id(tensor): name for name, tensor in (program.constants | program.state_dict).items()}
        hook = functools.partial(_convert_weight, event, weights)
        importer._convert_pytorch_tensor_to_tvm = around(importer._convert_pytorch_tensor_to_tvm, hook)
        try:
            event.after = run(importer, program, *args, **kwargs)
        finally:
            _restore(importer, event)
            del importer._convert_pytorch_tensor_to_tvm
        event.parameters = {each.arg.name: each.target or each.arg.name for each in program.graph_signature.input_specs}
    return event.after


def _convert_weight(event: Import, names: dict[int, str], convert: Callable[..., Any], tensor: Any, /) -> Any:
    converted = convert(tensor)
    if id(tensor) in names:
        event.weights[names[id(tensor)]] = converted
    return converted


def _import_graph_module(run: Callable[..., Any], importer: Any, /, model: Any, *args: Any, **kwargs: Any) -> Any:
    if not (is_watched(Import) or is_watched(NodeImport)):
        return run(importer, model, *args, **kwargs)
    with during(Import("from_fx", model, args, kwargs, line_outside_tvm())) as event:
        names = TorchNames(model.graph)
        importer.convert_map = _Converters(importer.convert_map, names)
        try:
            event.after = run(importer, model, *args, **kwargs)
        finally:
            _restore(importer, event)
        for node, value in importer.env.items():
            if node.op in ("placeholder", "get_attr"):
                event.name_input(names.of_input(node), value)
        for name, parameter in model.named_parameters():
            event.name_input(name, importer.params.get(parameter))
    return event.after


def _restore(importer: Any, event: Import) -> None:
    importer.convert_map = dict(importer.convert_map.items())
    event.node_values = {node.name: value for node, value in importer.env.items()}
