"""Rounding at random. How far a result moves under it is how far rounding alone can move that result."""

import functools
import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import STOP, walk

_TABLE = 1 << 18
_COST_OF_A_DRAW = 1000  # In elements, whatever its size.
_UNITS = 1.5  # In epsilons. Above one, a long sum does not stall where rounding to the nearest would.


@functools.cache
def limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """A float type's epsilon, and its least value above zero."""
    info = ml_dtypes.finfo(dtype)
    return float(info.eps), float(info.smallest_subnormal)


class Noise(NamedTuple):
    """`least_epsilon` is for arithmetic that is meant to be coarser than its type.

    With `moves_exact_sums`, an operator whose result is exact is not trusted to have had exact partial results.
    """

    least_epsilon: float = 0.0
    moves_exact_sums: bool = False


class RandomRounding:
    """`count` measures the work that it has done."""

    def __init__(self, seed: int, noise: Noise) -> None:
        self._random = np.random.default_rng(seed)
        self._table = self._random.uniform(-_UNITS, _UNITS, _TABLE)
        self._least_epsilon, self._moves_exact_sums = noise
        self._at = self.count = 0

    def __call__(self, result: Any, exact: Any, scale: Any = None) -> Any:
        """An exact result stays as it is, so whole numbers and `x - x` do. Others move in proportion to `scale`."""
        dtype = result.dtype
        if dtype.kind in "biu":  # A float that does not fit the integer that it is cast to may become anything.
            return result if dtype.kind == "b" else np.where(np.trunc(exact) == result, result, ~result)[()]
        epsilon, least = limits(dtype)
        size = np.abs(exact) if scale is None else scale
        moved = (exact + (size * max(epsilon, self._least_epsilon) + least) * self._draw(np.shape(exact))).astype(dtype)
        is_exact = np.rint(exact) == exact if dtype.itemsize == 8 else result.astype(np.float64) == exact
        if self._moves_exact_sums and scale is not None:
            is_exact = is_exact & (size <= np.abs(exact))
        is_zero_in_any_rounding = scale is None and size < least / 4
        return np.where(is_exact | is_zero_in_any_rounding | ~np.isfinite(exact), result, moved)[()]

    def _draw(self, shape: tuple[int, ...]) -> Any:
        count = math.prod(shape)
        self.count += count + _COST_OF_A_DRAW
        if count > _TABLE // 2:
            return self._random.uniform(-_UNITS, _UNITS, shape)
        self._at = (self._at * 1103515245 + 12345) % (1 << 31)
        start = (self._at >> 8) % (_TABLE - count)
        return self._table[start : start + count].reshape(shape)


_DISCONTINUOUS = frozenset(
    "floor ceil round trunc nearbyint sign mod fmod floor_mod floor_divide quantize bucketize argmax argmin sort "
    "argsort topk unique nonzero equal not_equal less less_equal greater greater_equal reinterpret atan2".split()
)
_COMPARISONS = tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.FloorDiv, tirx.FloorMod


def has_discontinuities(module: Any) -> bool:
    def in_call(call: Any) -> bool:
        name = str(getattr(call.op, "name", ""))
        if name.startswith("relax.vision.") or name.endswith("tvm_call_packed"):
            return True
        is_cut = name == "relax.astype" and not _is_float(call)
        return (is_cut or name.rpartition(".")[2] in _DISCONTINUOUS) and any(map(_is_float, call.args))

    tests = [
        (ir.Call, in_call),
        (_COMPARISONS, lambda node: _is_float(node.a)),
        (tirx.Cast, lambda node: _is_float(node.value) and not _is_float(node)),
    ]
    visitors = [(kind, lambda node, test=test: STOP if test(node) else None) for kind, test in tests]
    return any(walk(each, visitors) for each in module.functions.values())


def _is_float(node: Any) -> bool:
    return "float" in ir.dtype_of(node)
