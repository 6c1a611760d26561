"""What TIR's operators and intrinsics compute, on NumPy scalars and arrays alike."""

import functools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.pipeline.interpreter.faults import Unsupported
from tracer.store.format.arrays import Array, dtype_named, is_float

Operation = Callable[..., Any]

_TYPE = re.compile(r"(bool|u?int(?:8|16|32|64)|bfloat16|float(?:16|32|64)|float8_\w+?)(?:x(\d+))?")


@functools.cache
def number_type(name: str) -> tuple[np.dtype[Any], int]:
    """The NumPy type and the number of vector lanes for a TVM type such as `float32x4`."""
    match = _TYPE.fullmatch(name)
    if not match:
        raise Unsupported(f"the type {name}")
    return dtype_named(match[1]), int(match[2] or 1)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if type(condition) is np.ndarray:
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def _divide(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _floor_divide(a: Any, b: Any) -> Any:
    return a // b if a.dtype.kind in "iu" else np.floor(a / b)


def _floor_modulo(a: Any, b: Any) -> Any:
    return a % b if a.dtype.kind in "iu" else a - np.floor(a / b) * b


DIVISIONS: dict[str, Operation] = {"Div": _divide, "Mod": np.fmod, "FloorDiv": _floor_divide, "FloorMod": _floor_modulo}
BINARY: dict[str, Operation] = {
    **DIVISIONS,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    # As in TVM's generated code, the second operand wins if either is NaN.
    "Min": lambda a, b: where(a < b, a, b),
    "Max": lambda a, b: where(a > b, a, b),
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "LShift": lambda a, b: a << b.astype(a.dtype),
    "RShift": lambda a, b: a >> b.astype(a.dtype),
}


@functools.cache
def cast(dtype: np.dtype[Any]) -> Operation:
    return lambda value: value.astype(dtype)


@functools.cache
def reinterpret(dtype: np.dtype[Any]) -> Operation:
    def view(value: Any) -> Any:
        if value.dtype.itemsize == dtype.itemsize:
            return value.view(dtype)
        vector = np.ascontiguousarray(value).view(dtype)
        return vector.reshape(-1)[0] if vector.size == 1 else vector

    return view


@functools.cache
def ramp(lanes: int) -> Operation:
    return lambda base, stride: base + stride * np.arange(lanes, dtype=base.dtype)


@functools.cache
def broadcast(lanes: int) -> Operation:
    return lambda value: np.broadcast_to(value, (*value.shape[:-1], lanes))


@functools.cache
def shuffle(widths: tuple[int, ...], picks: tuple[int, ...]) -> Operation:
    """Joins vectors of `widths` lanes, and picks lanes from the result."""

    def pick(*vectors: Any) -> Any:
        outer = np.broadcast_shapes(*(vector.shape[:-1] for vector in vectors))
        parts = [np.broadcast_to(vector, (*outer, width)) for vector, width in zip(vectors, widths, strict=True)]
        picked = np.concatenate(parts, axis=-1)[..., list(picks)]
        return picked.reshape(-1)[0] if picked.size == 1 else picked

    return pick


def _unsigned(value: Any) -> Any:
    return value.view(f"u{value.dtype.itemsize}")


def _leading_zeros(value: Any) -> Any:
    bits, width = _unsigned(value), value.dtype.itemsize * 8
    for power in range(width.bit_length() - 1):
        bits = bits | bits >> (1 << power)
    return width - np.bitwise_count(bits)


def _multiply_fixed_point(x: Array, y: Array, q: Array, shift: Array) -> Any:
    """x * y * 2**(shift - q), rounded half up."""
    x, y, q, shift = (each.astype(np.int64) for each in (x, y, q, shift))
    right = q + np.maximum(-shift, 0)
    return ((x << np.maximum(shift, 0)) * y + (1 << (right - 1))) >> right


_EXACT: dict[str, Operation] = {
    "likely": lambda value: value,
    "fabs": np.abs,
    "nextafter": np.nextafter,
    "popcount": lambda value: np.bitwise_count(_unsigned(value)),
    "clz": _leading_zeros,
    "q_multiply_shift": _multiply_fixed_point,
}
_SAME_IN_NUMPY = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh exp exp2 floor fmod hypot isfinite isinf isnan "
    "log log10 log1p log2 pow sin sinh sqrt tan tanh trunc"
)
_IN_DOUBLE: dict[str, Operation] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "exp10": lambda x: 10.0**x,
    "fma": lambda a, b, c: a * b + c,
    "ldexp": lambda x, exponent: np.ldexp(x, exponent.astype(np.int64)),
    "nearbyint": np.rint,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


_LLVM_NAMES = {"fmuladd": "fma", "ctpop": "popcount", "roundeven": "nearbyint"}
_CUDA_NAMES = {"popc": "popcount", "popcll": "popcount", "clzll": "clz", "habs": "fabs", "rint": "nearbyint"}


def library_function(name: str) -> str | None:
    """The intrinsic that `LowerIntrin` turns into this function of LLVM's, of the C library's or of CUDA's."""
    name = name.removeprefix("llvm.").removeprefix("__")
    spellings = name, name.removesuffix("f"), name.removeprefix("h")  # CUDA's `hexp` is for half precision.
    candidates = ((_LLVM_NAMES | _CUDA_NAMES).get(each, each) for each in spellings)
    return next((each for each in candidates if each in _EXACT or each in _IN_DOUBLE), None)


@functools.cache
def intrinsic(name: str, dtype: np.dtype[Any]) -> Operation:
    """Maths works in float64 and rounds once, so that a result depends on no library's float32 approximation."""
    if name in _EXACT:
        return lambda *values: _EXACT[name](*values).astype(dtype)
    if name not in _IN_DOUBLE or not (is_float(dtype) or dtype.kind == "b"):
        raise Unsupported(f"the intrinsic {name}" + (f" on {dtype}" if name in _IN_DOUBLE else ""))
    return lambda *values: _IN_DOUBLE[name](*(value.astype(np.float64) for value in values)).astype(dtype)[()]
