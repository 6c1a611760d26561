"""A model written in ONNX, and imported."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from tvm.relax.frontend.onnx import from_onnx as import_model

from blame_programs.with_builder import declared_shapes
from blame_programs.with_numpy import EPSILON

_SAME = {
    **{name: name.capitalize() for name in "add greater where sqrt tanh sigmoid erf relu transpose softmax".split()},
    **{"subtract": "Sub", "multiply": "Mul", "divide": "Div", "matmul": "MatMul", "maximum": "Max", "minimum": "Min"},
    **{"leaky_relu": "LeakyRelu", "log_softmax": "LogSoftmax"},
}
_WINDOW = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}


def _operators(dtype, nodes, initializers):
    def node(operator, *inputs, **attributes):
        name = f"{operator.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(values, dtype=None):
        initializers.append(numpy_helper.from_array(np.asarray(values, dtype), f"constant_{len(initializers)}"))
        return initializers[-1].name

    def mean(x):
        return node("ReduceMean", x, axes=[1])

    def variance(x):
        centred = node("Sub", x, mean(x))
        return mean(node("Mul", centred, centred))

    def gelu(x):
        error = node("Erf", node("Div", x, constant(2**0.5, dtype)))
        return node("Mul", node("Mul", x, node("Add", error, constant(1, dtype))), constant(0.5, dtype))

    def rms_norm(x, scale):
        size = node("Sqrt", node("Add", mean(node("Mul", x, x)), constant(EPSILON, dtype)))
        return node("Mul", node("Div", x, size), scale)

    def group_norm(x, scale, shift):
        """As PyTorch exports it."""
        groups = node("Reshape", x, constant([0, 2, -1]))
        groups = node("InstanceNormalization", groups, constant([1, 1], dtype), constant([0, 0], dtype))
        scale, shift = (node("Unsqueeze", each, constant([1, 2])) for each in (scale, shift))
        return node("Add", node("Mul", node("Reshape", groups, node("Shape", x)), scale), shift)

    def swap_halves(x, width):
        ends = (width // 2, width), (0, width // 2)
        return node("Concat", *(node("Slice", x, *(constant([at]) for at in (*each, 1))) for each in ends), axis=1)

    return {
        **{name: lambda *inputs, operator=each: node(operator, *inputs) for name, each in _SAME.items()},
        **{each.__name__: each for each in (constant, mean, variance, gelu, rms_norm, group_norm, swap_halves)},
        "silu": lambda x: node("Mul", x, node("Sigmoid", x)),
        "sum": lambda x: node("ReduceSum", x, constant([-1]), keepdims=0),
        "max": lambda x: node("ReduceMax", x, axes=[-1], keepdims=0),
        "floor_divide": lambda x, y: node("Div", node("Sub", x, node("Mod", x, y)), y),
        "layer_norm": lambda *inputs: node("LayerNormalization", *inputs),
        "conv2d": lambda x, weight, groups: node("Conv", x, weight, group=groups, **_WINDOW),
        "max_pool": lambda x: node("MaxPool", x, **_WINDOW),
        "average_pool": lambda x: node("AveragePool", x, **_WINDOW),
    }


def from_onnx(model):
    nodes, initializers, names = [], [], [f"x{at}" for at in range(len(model.parameters))]
    output = model.evaluate(_operators(model.dtype, nodes, initializers), names)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(model.dtype))
    shapes = zip(names, declared_shapes(model, "n"), strict=True)
    inputs = [helper.make_tensor_value_info(name, element, shape) for name, shape in shapes]
    outputs = [helper.make_tensor_value_info(output, element, None)]
    graph = helper.make_graph(nodes, "model", inputs, outputs, initializers)
    written = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return import_model(onnx.shape_inference.infer_shapes(written))
