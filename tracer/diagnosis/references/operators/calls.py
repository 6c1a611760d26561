"""Applies a definition to one call: in 64 bits, with a check for overflow, and in the types that the call declares."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import tvm
import tvm_ffi

from tracer.adapter.versions import ir
from tracer.diagnosis.references.operators.definition import (
    Definition,
    Integers,
    OpenCase,
    Rounding,
    arrays_in,
    require,
    widened,
)
from tracer.diagnosis.references.operators.table import DEFINITIONS, WITHOUT_DEFINITION
from tracer.pipeline.interpreter.operators import dtype_of
from tracer.store.format.arrays import Array, is_float


@dataclasses.dataclass
class Output:
    """`values` is `exact` in the declared type. `error_scale` is None if nothing was rounded."""

    values: Array
    exact: Array
    is_open: Array
    error_scale: Callable[[], Array] | None


class Attributes:
    """A call's attributes as plain Python values, with the type and the shape of its first result."""

    def __init__(self, call: Any) -> None:
        self._attrs = call.attrs
        first = _result_types(call)[0]
        self.result_type, self.result_shape = _dtype(first), _static_shape(first)

    def __getattr__(self, name: str) -> Any:
        return _plain(getattr(self._attrs, name))


def evaluate(call: Any, arguments: Sequence[Any]) -> list[Output]:
    """The outputs of a call of a Relax operator, for the values of its arguments. Raises `OpenCase`."""
    name = str(call.op.name).removeprefix("relax.")
    if name not in DEFINITIONS:
        raise OpenCase(WITHOUT_DEFINITION.get(name, "the operator has no definition"))
    definition, attrs = DEFINITIONS[name], Attributes(call)
    if definition.rounding is not Rounding.NONE:
        _check_types(definition, attrs.result_type, arguments)
        arguments = _mapped(widened, arguments)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        computed = definition.compute(attrs, *arguments)
        _check_overflow(definition, attrs, arguments)
        results, types = computed if isinstance(computed, tuple) else (computed,), _result_types(call)
        _check_shapes(definition, results, types)
        scale = functools.partial(_error_scale, definition, attrs, arguments)
        is_rounded = definition.rounding is not Rounding.NONE
        return [_output(*each, scale if is_rounded else None) for each in zip(results, types, strict=True)]


def _output(result: Any, declared: Any, scale: Callable[[Array], Array] | None) -> Output:
    exact, dtype = np.asarray(np.ma.getdata(result)), _dtype(declared)
    values, is_open = exact.astype(dtype), np.ma.getmaskarray(result)
    if not (scale and is_float(dtype)):
        return Output(values, exact, is_open, None)
    if dtype.itemsize == 1:  # Some casts to float8 saturate, and others give NaN.
        is_open = is_open | (np.abs(exact) > _largest(dtype))
    return Output(values, exact, is_open, functools.partial(scale, exact))


def _check_shapes(definition: Definition, results: Sequence[Any], types: Sequence[Any]) -> None:
    """The rest of the module was built on the inferred shapes, so no pass is at fault if they are wrong."""
    require(len(results) == len(types), "TVM infers another number of results than is documented")
    for result, declared in zip(results, types, strict=True):
        fits = definition.trims_result or _static_shape(declared) in (None, np.shape(result))
        require(fits, "TVM infers another shape than is documented")


def _check_types(definition: Definition, result: np.dtype[Any], arguments: Sequence[Any]) -> None:
    if is_float(result) or definition.integers is Integers.DEFINED:
        return
    require(result.kind != "b", "arithmetic on booleans is not documented")
    has_floats = any(is_float(each.dtype) for each in arrays_in(arguments))
    require(definition.integers is not Integers.OPEN and not has_floats, "rounding to an integer is not documented")


def _check_overflow(definition: Definition, attrs: Attributes, arguments: Sequence[Any]) -> None:
    """Narrow and unsigned integers wrap around. An overflow inside a float16 operator is the lowering's fault."""
    dtype = attrs.result_type
    if dtype.kind == "i" and dtype.itemsize >= 4 and definition.integers is Integers.MAY_OVERFLOW:
        unbounded = definition.compute(attrs, *_mapped(lambda each: each.astype(np.float64), arguments))
        require(np.abs(unbounded) < 2.0 ** (8 * dtype.itemsize - 1), "a signed integer overflows")
    elif is_float(dtype) and definition.rounding is Rounding.SUM:
        largest = max((_largest_finite(each) for each in arrays_in(arguments) if is_float(each.dtype)), default=0.0)
        require(largest <= _largest(dtype), "an input does not fit the result's type")
        if dtype != np.float16 and largest > _largest(dtype) ** 0.25:
            sizes = _sum_of_sizes(definition, attrs, _map_floats(_finite_part, arguments))
            require(2 * sizes < _largest(dtype), "the order of the terms decides whether the sum overflows")


def _error_scale(definition: Definition, attrs: Attributes, arguments: Sequence[Any], exact: Array) -> Array:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if definition.error_scale:
            return _finite_part(np.broadcast_to(definition.error_scale(attrs, *arguments), exact.shape))
        if definition.rounding is Rounding.SUM:
            return _finite_part(_sum_of_sizes(definition, attrs, arguments))
        sizes = _finite_part(np.abs(exact))
        if definition.rounding is Rounding.ONCE or not sizes.size:
            return sizes
        # A mask of -1e9 must not widen the tolerance of the elements beside it.
        return np.asarray(sizes + min(sizes.mean(), 1 + 4 * np.quantile(sizes, 0.25)))


def _sum_of_sizes(definition: Definition, attrs: Attributes, arguments: Sequence[Any]) -> Array:
    return np.asarray(np.abs(np.ma.getdata(definition.compute(attrs, *_map_floats(np.abs, arguments)))))


def _finite_part(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0.0)


def _largest_finite(x: Array) -> float:
    largest = float(max(x.max(initial=0), -x.min(initial=0)))
    return largest if np.isfinite(largest) else float(np.abs(_finite_part(x)).max())


def _largest(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_mapped(function, each) for each in value)
    return function(value) if isinstance(value, np.ndarray | np.generic) else value


def _map_floats(function: Callable[[Any], Any], value: Any) -> Any:
    return _mapped(lambda each: function(each) if is_float(each.dtype) else each, value)


def _result_types(call: Any) -> list[Any]:
    return list(getattr(declared := ir.type_of(call), "fields", [declared]))


def _dtype(declared: Any) -> np.dtype[Any]:
    if (dtype := dtype_of(getattr(declared, "dtype", None))) is None:
        raise OpenCase("the result's type is not declared")
    return dtype


def _static_shape(declared: Any) -> tuple[int, ...] | None:
    sizes = _plain(getattr(getattr(declared, "shape", None), "values", None))
    return sizes if sizes is not None and all(isinstance(each, int) for each in sizes) else None


def _plain(value: Any) -> Any:
    if isinstance(value, tvm.tirx.IntImm | tvm.tirx.FloatImm):
        return value.value
    if isinstance(value, tvm_ffi.Array | list | tuple):
        return tuple(map(_plain, value))
    return str(value) if isinstance(value, str) else value
