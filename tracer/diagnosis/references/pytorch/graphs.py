"""A PyTorch graph as plain data, which the program saves and the analyser runs.

Saving it copies no weight in memory, and loading it maps the file. It needs none of the program's own code.
"""

import dataclasses
import importlib
import pickle
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from tracer.adapter.importers.node_names import TorchNames, operator_of
from tracer.adapter.importers.torch_importers import graph_inputs
from tracer.diagnosis.references.source_models import NoReference
from tracer.store.format.model_nodes import ModelNode

# Where the functions of a graph are looked for, the most familiar first.
_NAMESPACES = (
    "torch torch.nn.functional torch.linalg torch.special torch.fft torch.Tensor torch._C._nn operator math builtins"
).split()
_LOADABLE = ("torch", "builtins", "__builtin__", "collections", "tracer")


@dataclasses.dataclass(frozen=True)
class Value:
    """Stands for the result of a node, among the arguments of another."""

    name: str


@dataclasses.dataclass
class Operation:
    """The `target` is a function's dotted name, a method's name, a layer, a constant, or an input and its axis."""

    name: str
    kind: Literal["function", "method", "layer", "constant", "size"]
    target: Any
    args: Any = ()
    kwargs: Any = dataclasses.field(default_factory=dict)
    described: ModelNode | None = None


@dataclasses.dataclass
class TorchGraph:
    """`weights` are by the model's names. An example is a tensor, or only a shape and the name of a type."""

    inputs: list[str]
    operations: list[Operation]
    outputs: list[str]
    weights: dict[str, Any] = dataclasses.field(default_factory=dict)
    examples: dict[str, Any] = dataclasses.field(default_factory=dict)
    is_exported: bool = False
    changed: list[str] = dataclasses.field(default_factory=list)  # The buffers and inputs that it writes into.


def of_exported_program(program: Any) -> TorchGraph:
    import torch

    stored = program.constants | dict(program.named_buffers()) | program.state_dict
    specs = [each for each in program.graph_signature.input_specs if each.kind.name != "USER_INPUT"]
    graph = _of_module(program.graph_module, {each.arg.name: stored[each.target] for each in specs})
    graph.weights, graph.is_exported = {each.target: _plain(stored[each.target]) for each in specs}, True
    results = program.graph_signature.output_specs
    changed = [str(each.target) for each in results if each.kind.name not in ("USER_OUTPUT", "LOSS_OUTPUT")]
    if len(changed) < len(results):  # Their new values come first. TVM returns them only if there is nothing else.
        graph.outputs, graph.changed = graph.outputs[len(changed) :], changed
    given = torch.utils._pytree.tree_leaves(program.example_inputs)
    if len(given) == len(graph.inputs) and all(map(_has_values, given)):
        graph.examples = dict(zip(graph.inputs, map(_plain, given), strict=True))
    else:
        declared = {node.name: node.meta.get("val") for node in program.graph.nodes}
        graph.examples = {name: _declared(declared[name].shape, declared[name].dtype) for name in graph.inputs}
    return graph


def of_graph_module(module: Any, input_info: Sequence[tuple[Sequence[Any], Any]]) -> TorchGraph:
    graph = _of_module(module, {})
    graph.weights = {name: _plain(each) for name, each in module.named_parameters()}
    for node, (shape, dtype) in zip(graph_inputs(module.graph), input_info, strict=False):
        example = getattr(node.meta.get("grapharg"), "example", None)
        graph.examples[node.name] = _plain(example) if _has_values(example) else _declared(shape, dtype)
    return graph


def save(graph: TorchGraph, path: Path) -> None:
    import torch

    torch.save(graph, path, pickle_protocol=4)  # An older one cannot name a memory format.


def load(path: Path) -> TorchGraph:
    import torch

    loader = types.SimpleNamespace(__name__="pickle", Unpickler=_Unpickler)
    graph: TorchGraph = torch.load(path, "cpu", loader, weights_only=False, mmap=True)
    return graph


def find(dotted_name: str) -> Any:
    package, *parts = dotted_name.split(".")
    found = importlib.import_module(package)
    for part in parts:
        found = getattr(found, part)
    return found


def map_values(change: Callable[[Any], Any], kind: type, nested: Any) -> Any:
    """Arguments with each part of this kind changed, and with plain containers."""
    if isinstance(nested, kind):
        return change(nested)
    if isinstance(nested, list | tuple):
        return (list if isinstance(nested, list) else tuple)(map_values(change, kind, each) for each in nested)
    if isinstance(nested, dict):
        return {name: map_values(change, kind, each) for name, each in nested.items()}
    if isinstance(nested, slice):
        return slice(*map_values(change, kind, (nested.start, nested.stop, nested.step)))
    return nested


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in _LOADABLE:  # Importing the program's modules would run them.
            raise NoReference(f"the model holds {module}.{name}, which is no part of PyTorch")
        return super().find_class(module, name)


def _of_module(module: Any, constants: dict[str, Any]) -> TorchGraph:
    import torch

    names = TorchNames(module.graph)
    inputs = [node for node in graph_inputs(module.graph) if node.name not in constants]
    graph = TorchGraph([node.name for node in inputs], [], [])
    for node in module.graph.nodes:
        args, kwargs = map_values(lambda each: Value(each.name), torch.fx.Node, (node.args, node.kwargs))
        if node.op == "output":
            for at, result in enumerate(torch.utils._pytree.tree_leaves(args)):
                if not isinstance(result, Value):
                    graph.operations.append(Operation(f"output {at}", "constant", result))
                graph.outputs.append(result.name if isinstance(result, Value) else f"output {at}")
        elif node.name in constants:
            graph.operations.append(Operation(node.name, "constant", _plain(constants[node.name])))
        elif node.op == "get_attr":
            graph.operations.append(Operation(node.name, "constant", _attribute(module, node.target)))
        elif node.op != "placeholder":
            kind, target = _callee(module, node)
            graph.operations.append(Operation(node.name, kind, target, args, kwargs, names.describe(node)))
        elif node not in inputs and node.users:
            graph.operations.append(Operation(node.name, "size", _axis_of(node, inputs)))
    return graph


def _callee(module: Any, node: Any) -> tuple[Any, Any]:
    if node.op == "call_method":
        return "method", node.target
    if node.op == "call_module":
        return "layer", module.get_submodule(node.target)
    if type(node.target).__module__.startswith(("torch._ops", "torch.ops", "torch._higher_order_ops")):
        is_higher_order = getattr(node.target, "namespace", "") == "higher_order"
        return "function", f"torch.ops.{f'higher_order.{node.target.name()}' if is_higher_order else node.target}"
    name = node.target.__name__
    for namespace in _NAMESPACES:
        if getattr(find(namespace), name, None) is node.target:
            return "function", f"{namespace}.{name}"
    raise NoReference(f"the model calls {operator_of(node)}, which is no part of PyTorch")


def _attribute(module: Any, path: str) -> Any:
    import torch

    for name in path.split("."):
        module = getattr(module, name)
    return _of_module(module, {}) if isinstance(module, torch.fx.GraphModule) else _plain(module)


def _axis_of(size: Any, inputs: Sequence[Any]) -> tuple[str, int]:
    """`torch.compile` passes each free size as an input of its own, which TVM's function does not take."""
    for node in inputs:
        for axis, each in enumerate(getattr(node.meta.get("example_value"), "shape", ())):
            if str(each) == str(size.meta.get("example_value")):
                return node.name, axis
    raise NoReference(f"the model's input {size.name} is not passed to TVM")


def _has_values(value: Any) -> bool:
    import torch

    return type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_meta


def _plain(value: Any) -> Any:
    return value.detach() if hasattr(value, "detach") else value


def _declared(shape: Sequence[Any], dtype: Any) -> tuple[list[int | None], str]:
    return [size if isinstance(size, int) else None for size in shape], str(dtype).removeprefix("torch.")
