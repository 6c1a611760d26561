"""An ONNX model as calls of `onnx.helper`."""

import json
from typing import Any

import numpy as np

from tracer.diagnosis.reproduce.literals import ArrayWriter, number_text

_MOST_NODES = 20


def model_source(model: Any, arrays: ArrayWriter) -> str | None:
    """It defines `model`. None if it is long, or has more than tensors and plain nodes."""
    graph = model.graph
    has_subgraphs = any(each.HasField("g") or each.graphs for node in graph.node for each in node.attribute)
    has_only_tensors = all(each.type.HasField("tensor_type") for each in graph.input) and not graph.sparse_initializer
    if len(graph.node) > _MOST_NODES or model.functions or has_subgraphs or not has_only_tensors:
        return None
    parts = {
        "nodes": [_node(each, arrays) for each in graph.node],
        "inputs": list(map(_declaration, graph.input)),
        "outputs": list(map(_declaration, graph.output)),
        "initializer": [_tensor(each, arrays) for each in graph.initializer],
    }
    lines = [f"    {name}={_list(items)},\n" for name, items in parts.items() if items or name != "initializer"]
    used = {"", "ai.onnx", *(node.domain for node in graph.node)}
    opsets = [
        f'helper.make_opsetid("{each.domain}", {each.version})' for each in model.opset_import if each.domain in used
    ]
    return (
        f'graph = helper.make_graph(\n    name="graph",\n{"".join(lines)})\n'
        f"model = helper.make_model(graph, opset_imports=[{', '.join(opsets)}], ir_version={model.ir_version})"
    )


def _list(items: list[str]) -> str:
    return (
        f"[{''.join(items)}]" if len(items) < 2 else "[\n" + "".join(f"        {each},\n" for each in items) + "    ]"
    )


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _node(node: Any, arrays: ArrayWriter) -> str:
    from onnx import helper

    named = [f"{each.name}={_attribute(helper.get_attribute_value(each), arrays)}" for each in node.attribute]
    named += [f"domain={_quoted(node.domain)}"] if node.domain else []
    given = map(_quoted, [node.op_type, list(node.input), list(node.output)])
    return f"helper.make_node({', '.join([*given, *named])})"


def _attribute(value: Any, arrays: ArrayWriter) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_attribute(each, arrays) for each in value)}]"
    if isinstance(value, bytes):
        return _quoted(value.decode(errors="replace"))
    if isinstance(value, float):
        return number_text(np.float32(value))
    return repr(value) if isinstance(value, int) else _tensor(value, arrays)


def _tensor(tensor: Any, arrays: ArrayWriter) -> str:
    from onnx import numpy_helper

    name = f", {_quoted(tensor.name)}" if tensor.name else ""
    return f"numpy_helper.from_array({arrays.expression(numpy_helper.to_array(tensor), 'weight')}{name})"


def _declaration(value: Any) -> str:
    from onnx import TensorProto

    if not (tensor := value.type.tensor_type).elem_type:
        return f"helper.make_empty_tensor_value_info({_quoted(value.name)})"
    sizes = [each.dim_value if each.HasField("dim_value") else each.dim_param or None for each in tensor.shape.dim]
    shape, dtype = sizes if tensor.HasField("shape") else None, TensorProto.DataType.Name(tensor.elem_type)
    return f"helper.make_tensor_value_info({_quoted(value.name)}, TensorProto.{dtype}, {shape})"
