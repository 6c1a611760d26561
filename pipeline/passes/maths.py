"""Mathematics that TVM can write down and cannot generate code for, said in terms that it can."""

from typing import Any

import tvm_ffi
from tvm import tirx

from tracer.adapter.versions import ir
from tracer.pipeline.nodes import kernel_pass, operator_name, rewritten

_HALVES = ("float16", "bfloat16")
_NOT_FOR_HALVES = frozenset("acos acosh asin asinh atan atan2 atanh copysign erf hypot log1p nearbyint".split())
# For LLVM, TVM has no fmod at all and the next two not for vectors. It passes the exponent of ldexp as it comes.
_ONLY_FROM_LIBM = frozenset({"fmod", "cosh", "sinh", "ldexp"})


def legalize_maths() -> Any:
    """It comes early, since constant folding and routine logs compile kernels too."""
    rules = [(ir.Call, _legal_call), (tirx.Mod, _legal_remainder)]
    return kernel_pass("LegalizeMaths", lambda function: rewritten(function, rules))


def libm_call(name: str, result: str, *arguments: Any) -> Any:
    """A function of C's library, for any type of float. `result` is the type."""
    dtype, suffix = ("float64", "") if result == "float64" else ("float32", "f")
    kinds = [dtype, "int32"] if name == "ldexp" else [dtype] * len(arguments)
    converted = (argument.astype(kind) for argument, kind in zip(arguments, kinds, strict=True))
    return tirx.call_pure_extern(dtype, name + suffix, *converted).astype(result)


def unsigned(value: Any) -> Any:
    return value.astype(f"uint{bits_of(value)}")


def bits_of(value: Any) -> int:
    return int(tvm_ffi.dtype(ir.dtype_of(value)).bits)


def _legal_call(call: Any) -> Any:
    name = operator_name(call)
    if "x" in ir.dtype_of(call):  # Vectors that the kernel's author wrote out.
        return call
    if name in _ONLY_FROM_LIBM or (name in _NOT_FOR_HALVES and ir.dtype_of(call) in _HALVES):
        return libm_call(name, ir.dtype_of(call), *call.args)
    if name == "clz" and (missing := 32 - bits_of(call.args[0])) > 0:
        return tirx.clz(unsigned(call.args[0]).astype("uint32")) - missing
    if name == "popcount" and ir.dtype_of(call) not in ("uint32", "uint64"):  # CUDA has no others.
        return tirx.popcount(unsigned(call.args[0]).astype(f"uint{max(bits_of(call), 32)}")).astype(ir.dtype_of(call))
    return call


def _legal_remainder(remainder: Any) -> Any:
    dtype = ir.dtype_of(remainder)
    return libm_call("fmod", dtype, remainder.a, remainder.b) if dtype in _HALVES else remainder
