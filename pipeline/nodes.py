"""Small questions about IR, which the passes, the interpreter and blame all ask."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all, is_same, rewrite

OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
}


def functions_of(module: Any) -> dict[str, Any]:
    return {str(name.name_hint): function for name, function in module.functions.items()}


def graphs_of(module: Any) -> list[Any]:
    return [each for each in module.functions.values() if isinstance(each, relax.Function)]


def has_graph(module: Any) -> bool:
    return bool(graphs_of(module))


def operators_in(node: Any) -> set[str]:
    return {str(call.op.name) for call in find_all(node, ir.Call) if isinstance(call.op, tvm.ir.Op)}


def has_gpu_threads(function: Any) -> bool:
    is_bound = any(loop.kind == tirx.ForKind.THREAD_BINDING for loop in find_all(function, tirx.For))
    return is_bound or any(each.attr_key == "thread_extent" for each in find_all(function, tirx.AttrStmt))


def variables_in(node: Any) -> set[Any]:
    return set(find_all(node, ir.Var))


def constant(expression: Any) -> int | None:
    return int(expression.value) if isinstance(expression, tirx.IntImm) else None


def is_operator(call: Any, name: str) -> bool:
    return isinstance(call, ir.Call) and isinstance(call.op, tvm.ir.Op) and call.op.name == name


def operator_name(call: Any) -> str:
    """Without `tirx.` and the like. It is empty for anything but a call of an operator."""
    calls_one = isinstance(call, ir.Call) and isinstance(call.op, tvm.ir.Op)
    return call.op.name.rpartition(".")[2] if calls_one else ""


def kernel_pass(name: str, transform: Callable[[Any], Any], opt_level: int = 0) -> Any:
    """A pass that transforms each TIR function."""
    return tirx.transform.prim_func_pass(lambda function, *_: transform(function), opt_level, name)


def check_pass(name: str, check: Callable[[str, Any], None]) -> Any:
    """A pass that changes nothing, and calls `check` with the name of each function and the function."""

    def run(module: Any, _: Any) -> Any:
        for each in functions_of(module).items():
            check(*each)
        return module

    return tvm.transform.module_pass(run, opt_level=0, name=name)


def rewritten(function: Any, rules: list[Any]) -> Any:
    """Each rule is a kind of node, and what makes its replacement."""
    return function.with_body(rewrite(function.body, rules))


def factors(store: Any) -> tuple[Any, Any] | None:
    """The two loads of `C[…] = C[…] + A[…] * B[…]`, if that is a step of a matrix product or a convolution."""
    total = store.value
    if not (isinstance(total, tirx.Add) and isinstance(total.b, tirx.Mul) and is_element_of(total.a, store)):
        return None
    left, right = (each.value if isinstance(each, tirx.Cast) else each for each in (total.b.a, total.b.b))
    if not (isinstance(left, ir.TensorLoad) and isinstance(right, ir.TensorLoad)):
        return None
    return (left, right) if variables_in(left.indices) != variables_in(right.indices) else None


def is_element_of(load: Any, store: Any) -> bool:
    """Whether this reads the very element that the store writes."""
    same_buffer = isinstance(load, ir.TensorLoad) and ir.buffer_of(load).same_as(store.buffer)
    return same_buffer and is_same(load.indices, store.indices)


def integer_value(expression: Any, variables: Mapping[Any, Any]) -> Any:
    """Of an index or size, for numbers or arrays of them. None if it depends on anything but these variables."""
    if isinstance(expression, tirx.IntImm):
        return expression.value
    if isinstance(expression, ir.Var):
        return variables.get(expression)
    if isinstance(expression, tirx.Cast):
        return integer_value(expression.value, variables)
    if (operate := OPERATORS.get(type(expression))) is None:
        return None
    left, right = integer_value(expression.a, variables), integer_value(expression.b, variables)
    return None if left is None or right is None else operate(left, right)
