"""The operations and values of a PyTorch graph, as Python source."""

import inspect
import math
from typing import Any

import numpy as np

from tracer.diagnosis.references.pytorch.graphs import Operation, Value
from tracer.store.format.arrays import Array, is_float


def call_text(operation: Operation, layer: str = "") -> str:
    """`layer` is the expression for a layer that has been made already."""
    args = [literal(each) for each in operation.args]
    keywords = [f"{name}={literal(each)}" for name, each in operation.kwargs.items()]
    match operation.kind, operation.target:
        case "function", "operator.getitem":
            return f"{args[0]}[{_subscripts(operation.args[1])}]"
        case "method", name:
            callee = f"{args.pop(0)}.{name}"
        case "layer", module:
            callee = layer or layer_text(module)
        case _, name:
            callee = name.removeprefix("builtins.")
    return f"{callee}({', '.join([*args, *keywords])})"


def _subscripts(value: Any) -> str:
    if isinstance(value, tuple) and value:
        return ", ".join(map(_subscripts, value)) + "," * (len(value) == 1)
    if isinstance(value, slice):
        parts = ("" if each is None else literal(each) for each in (value.start, value.stop, value.step))
        return ":".join(parts).removesuffix(":")
    return "..." if value is ... else literal(value)


def layer_text(layer: Any) -> str:
    """Its constructor's call. What a layer prints of itself leaves out some of its options."""
    options = []
    for name, parameter in inspect.signature(type(layer)).parameters.items():
        if hasattr(layer, name) and name not in ("device", "dtype"):
            value = getattr(layer, name)
            value = value is not None if name == "bias" and not isinstance(value, bool) else value
            if not hasattr(value, "shape") and value != parameter.default:
                options.append(f"{name}={literal(value)}")
    weight = next(layer.parameters(), None)
    converted = f".to({weight.dtype})" if weight is not None and str(weight.dtype) != "torch.float32" else ""
    return f"torch.nn.{type(layer).__name__}({', '.join(options)}){converted}"


def literal(value: Any) -> str:
    match value:
        case Value(name):
            return name
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case tuple():
            return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
        case slice():
            return f"slice{literal((value.start, value.stop, value.step))}"
    return 'torch.device("cpu")' if type(value).__name__ == "device" else repr(value)


def tensor_text(array: Array) -> str:
    """With its very values."""
    shortest = is_float(array.dtype) and [float(str(each)) for each in array.flat]
    numbers = np.reshape(shortest, array.shape) if shortest else array
    if not array.size:
        return f"torch.zeros({list(array.shape)}{_type_option(array, 'float32')})"
    return f"torch.tensor({literal(numbers.tolist())}{_type_option(array, 'float32', 'int64', 'bool')})"


def random_tensor_text(array: Array) -> str:
    """Of the same shape and type, and of about the same range."""
    shape = list(array.shape)
    if not array.size:
        return tensor_text(array)
    if is_float(array.dtype):
        return f"torch.{'rand' if (array >= 0).all() else 'randn'}({shape}{_type_option(array, 'float32')})"
    return f"torch.randint({int(array.min())}, {int(array.max()) + 1}, {shape}{_type_option(array, 'int64')})"


def _type_option(array: Array, *defaults: str) -> str:
    return "" if array.dtype.name in defaults else f", dtype=torch.{array.dtype.name}"
