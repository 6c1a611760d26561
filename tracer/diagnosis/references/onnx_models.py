"""ONNX models, and cutting them. The onnx package is optional, so it is imported late."""

import copy
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tracer.adapter.importers.node_names import OnnxNames
from tracer.diagnosis.references.onnx_runners import RUNNERS
from tracer.diagnosis.references.source_models import Node, NoReference, SourceModel, Values, arrays_of, made_up
from tracer.store.format.arrays import Array

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_MOST_ELEMENTS_IF_SMALL = 200_000
_WEIGHTS_NEED_NO_INPUTS = 4  # From this IR version on.


class OnnxModel(SourceModel):
    """External weights are looked for in `folder`. `shapes` are those that the importer was given for the inputs."""

    references = tuple(RUNNERS)

    def __init__(self, path: Path, folder: str, shapes: Mapping[str, Sequence[Any]]) -> None:
        import onnx

        self.proto, self._shapes = onnx.load(path, "protobuf", load_external_data=False), shapes
        onnx.load_external_data_for_model(self.proto, folder)
        graph, names = self.proto.graph, OnnxNames(self.proto.graph)
        self._weights = {each.name: each for each in graph.initializer}
        self.inputs = [each.name for each in graph.input if each.name not in self._weights]
        self.outputs = [each.name for each in graph.output]
        known = {*self.inputs, *self._weights, *(name for node in graph.node for name in node.output if name)}
        self.nodes = [
            Node(
                names.describe(each),
                [*filter(known.__contains__, _inputs_of(each))],
                [*filter(None, each.output)],
                each,
            )
            for each in graph.node
        ]

    def maker_of(self, name: str) -> Node | None:
        """For a value inside a branch, the node that has that branch."""
        return next((node for node in self.nodes if name in _made_in(node.source)), None)

    def run(self, reference: str, names: Sequence[str], feeds: Values) -> Values:
        if any(_is_random(node.source) for node in self.behind(names)):
            raise NoReference("it draws random numbers")
        computed = [name for name in dict.fromkeys(names) if name in self.makers]
        results = RUNNERS[reference](cut_model(self.proto, computed), feeds) if computed else []
        given = {name: feeds.get(name, self.weight(name)) for name in names if name not in self.makers}
        return given | dict(zip(computed, results, strict=True))

    def results(self, reference: str, feeds: Values) -> list[tuple[str, Any]]:
        values = self.run(reference, self.outputs, feeds)
        return [(name, values[name]) for name in self.outputs]

    def run_node(self, reference: str, node: Node, name: str, values: Values) -> Any:
        feeds = {each: values[each] for each in node.inputs}
        return RUNNERS[reference](cut_model(self.proto, [name], feeds), feeds)[0]

    def complaint(self, node: Node | None) -> str | None:
        from onnx import shape_inference

        try:
            part = cut_model(self.proto, node.outputs if node else self.outputs)
            shape_inference.infer_shapes(part, check_type=True, strict_mode=True)
        except shape_inference.InferenceError as error:
            return f"ONNX's own check refuses the model: {str(error).strip().partition(chr(10))[0][:200]}"
        return None

    def is_small(self, feeds: Values) -> bool:
        sizes = [*(math.prod(each.dims) for each in self._weights.values()), *map(np.size, feeds.values())]
        return sum(sizes) <= _MOST_ELEMENTS_IF_SMALL

    def weight(self, name: str) -> Array | None:
        from onnx import numpy_helper

        return numpy_helper.to_array(self._weights[name]) if name in self._weights else None

    def examples(self) -> Values:
        from onnx import helper

        inputs = {}
        for each in self.proto.graph.input:
            if each.name in self.inputs:
                if not (tensor := each.type.tensor_type).elem_type:
                    raise NoReference(f"its input {each.name} is not a tensor")
                sizes = [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]
                inputs[each.name] = (
                    self._shapes.get(each.name, sizes),
                    helper.tensor_dtype_to_np_dtype(tensor.elem_type),
                )
        return made_up(inputs)

    def text(self, node: Node) -> str:
        return _node_text(node.source)


def _is_random(node: Any) -> bool:
    may_be_training = node.op_type == "Dropout" and len(node.input) > 2
    return bool(node.op_type.startswith(_RANDOM) or may_be_training)


def cut_model(model: Any, outputs: Sequence[str], feeds: Values | None = None) -> Any:
    """The part of the model that computes these values, from the `feeds` if they are given."""
    from onnx import helper

    needed, nodes = set(outputs), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output) - set(feeds or ()):
            nodes.append(node)
            needed.update(_inputs_of(node))
    inputs = [_declaration(name, value) for name, value in (feeds or {}).items()]
    weights = [each for each in model.graph.initializer if each.name in needed and each.name not in (feeds or ())]
    dropped = {each.name for each in model.graph.initializer} - needed
    graph = helper.make_graph(
        nodes[::-1],
        model.graph.name,
        inputs if feeds is not None else [each for each in model.graph.input if each.name not in dropped],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        weights,
    )
    version = max(model.ir_version, _WEIGHTS_NEED_NO_INPUTS)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=version, functions=model.functions)


def _declaration(name: str, value: Any) -> Any:
    from onnx import helper

    first = next(iter(arrays_of(value)), np.float32(0))
    element = helper.np_dtype_to_tensor_dtype(first.dtype)
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, element, first.shape)


def without_notes(model: Any) -> Any:
    """A copy without the stack traces and other remarks of its exporter, which hold paths."""

    def clear(message: Any) -> None:
        for field, value in message.ListFields():
            if field.name in ("doc_string", "metadata_props"):
                message.ClearField(field.name)
            elif field.message_type and field.message_type.name != "TensorProto":
                for part in value if isinstance(value, Sequence) else [value]:
                    clear(part)

    clear(copied := copy.deepcopy(model))
    return copied


def _inputs_of(node: Any) -> list[str]:
    return [*node.input, *(name for each in node.attribute for inner in each.g.node for name in _inputs_of(inner))]


def _made_in(node: Any) -> list[str]:
    inner = (name for each in node.attribute for branch in each.g.node for name in _made_in(branch))
    return [*filter(None, node.output), *inner]


def _node_text(node: Any) -> str:
    from onnx import helper

    values = (
        (each.name, helper.get_attribute_value(each))
        for each in node.attribute
        if not (each.HasField("g") or each.HasField("t"))
    )
    attributes = [
        f"{name}={value.decode(errors='replace') if isinstance(value, bytes) else value}" for name, value in values
    ]
    return f"{', '.join(node.output)} = {node.op_type}({', '.join([*filter(None, node.input), *attributes])})"
