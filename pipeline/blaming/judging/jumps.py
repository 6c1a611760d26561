"""Whether a module has an operation whose result can jump when rounding moves its input."""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

_JUMPING = frozenset(
    "floor ceil round trunc nearbyint sign mod fmod floor_mod floor_divide quantize bucketize argmax argmin sort "
    "argsort topk unique nonzero equal not_equal less less_equal greater greater_equal reinterpret atan2".split()
)
_COMPARISONS = tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.FloorDiv, tirx.FloorMod


def has_jumps(module: Any) -> bool:
    def in_call(call: Any) -> bool:
        name = str(getattr(call.op, "name", ""))
        if name.startswith("relax.vision.") or name.endswith("tvm_call_packed"):
            return True
        is_cut = name == "relax.astype" and not _is_float(call)
        return (is_cut or name.rpartition(".")[2] in _JUMPING) and any(map(_is_float, call.args))

    tests = [
        (tvm.ir.Call, in_call),
        (_COMPARISONS, lambda node: _is_float(node.a)),
        (tirx.Cast, lambda node: _is_float(node.value) and not _is_float(node)),
    ]
    stop = tvm_ffi.VisitInterrupt()
    visitors = [(kind, lambda node, test=test: stop if test(node) else None) for kind, test in tests]
    return any(tvm_ffi.structural_walk(each, visitors) is not None for each in module.functions.values())


def _is_float(node: Any) -> bool:
    return "float" in str(getattr(node.ty, "dtype", ""))
