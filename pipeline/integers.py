"""The value of an index or size expression, for numbers or for arrays of them."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import tirx

OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
}


def integer_value(expression: Any, variables: Mapping[Any, Any]) -> Any:
    """None if it depends on anything but these variables."""
    if isinstance(expression, tirx.IntImm):
        return expression.value
    if isinstance(expression, tvm.ir.Var):
        return variables.get(expression)
    if isinstance(expression, tirx.Cast):
        return integer_value(expression.value, variables)
    if (operate := OPERATORS.get(type(expression))) is None:
        return None
    left, right = integer_value(expression.a, variables), integer_value(expression.b, variables)
    return None if left is None or right is None else operate(left, right)
