"""What TVM's C generator gets wrong or lacks: exact constants, narrow types, mathematics, parallel and vector loops.

The passes leave marks in the IR, and `finished_c` turns them into C.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from tvm import tirx

from tracer.adapter.versions import ir, making
from tracer.adapter.versions.names import optional
from tracer.adapter.versions.traversal import rewrite, substitute
from tracer.pipeline.nodes import kernel_pass, operator_name, rewritten
from tracer.pipeline.passes.maths import bits_of, libm_call, unsigned

_LITERAL = "tracer_literal_"  # Followed by the text, in hexadecimal.
_PARALLEL, _VECTOR = "tracer_parallel_", "tracer_vector_"
_LIBM = frozenset(
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp2 fabs floor fma fmod hypot ldexp log "
    "log10 log1p log2 nearbyint nextafter pow sin sinh sqrt tan tanh trunc".split()
)
# TVM would spell these out only later, with functions that it cannot call in every type.
_SPELLED_OUT: dict[str, Callable[[Any], Any]] = {
    "sigmoid": lambda x: 1 / (1 + _from_libm(tirx.exp(-x))),
    "rsqrt": lambda x: 1 / _from_libm(tirx.sqrt(x)),
    "exp10": lambda x: _from_libm(tirx.power(tirx.const(10, ir.dtype_of(x)), x)),
}
# Besides C's keywords, which the generator avoids by itself.
_RESERVED = re.compile(rf"(?:{'|'.join(sorted(_LIBM))})f?|half|bool|true|false|NAN|INFINITY|NULL|linux|unix|u?int\d+_t")
_NARROW = {"float16": "half", **{name: f"{name}_t" for name in ("int8", "uint8", "int16", "uint16")}}
_GROWING = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, optional("tirx.LShift"), optional("tirx.BitwiseNot"))
_PARALLEL_LOOP = re.compile(rf"^( *)(for \(\w+ {_PARALLEL}(\w+) .*\n)((?:.*\n)*?)\1}}\n", re.MULTILINE)
_LITERAL_DECLARATION = re.compile(
    rf'^(?:#ifdef __cplusplus\nextern "C"\n#endif\n)?\w[\w ]* {_LITERAL}\w+\(\w*\);\n', re.MULTILINE
)
# The generator declares the stack for a call of a packed function in the middle of an expression.
_STACK_IN_EXPRESSION = re.compile(r"^( *)(\S.*?) +(TVMFFIAny \w+\[\d+\];\n)", re.MULTILINE)
_VECTOR_LOOP = re.compile(rf"^( *)for \(\w+ {_VECTOR}", re.MULTILINE)
_PRELUDE = "#include <stdint.h>\n#include <stdlib.h>\n"


def vectorize_for_c() -> Any:
    """In place of VectorizeLoop, since the generator has no vector types."""
    rules = [(tirx.For, functools.partial(_marked, tirx.ForKind.VECTORIZED, _VECTOR))]
    return kernel_pass("VectorizeForC", lambda function: rewritten(function, rules))


def lower_for_c(*, threads: bool) -> Any:
    parallel = [(tirx.For, functools.partial(_marked, tirx.ForKind.PARALLEL, f"{_PARALLEL}task_"))] if threads else []
    narrowing = [(kind, _narrowed) for kind in _GROWING]
    rules = [(tirx.FloatImm, _exact), (ir.Call, _call_for_c), *narrowing, *parallel]
    return kernel_pass("LowerForC", lambda function: rewritten(_with_c_names(function), rules))


def _with_c_names(function: Any) -> Any:
    """The generator writes a name such as `input:0` as it stands."""

    @functools.cache
    def renamed(variable: Any) -> Any:
        name = re.sub(r"[^\w.]|^(?=\d)", "_", variable.name) + ("_" if _RESERVED.fullmatch(variable.name) else "")
        return variable if name == variable.name else making.renamed(variable, name)

    return rewrite(function, [(ir.Var, renamed)])


def finished_c(source: str, threads: int | None) -> str:
    source = _LITERAL_DECLARATION.sub("", source)
    source = re.sub(rf"{_LITERAL}(\w+)(?:\(\))?", lambda call: bytes.fromhex(call[1]).decode(), source)
    source = _STACK_IN_EXPRESSION.sub(r"\1\3\1\2", source)
    source = _PARALLEL_LOOP.sub(lambda loop: _with_threads(loop, threads), source).replace(_PARALLEL, "")
    source = _VECTOR_LOOP.sub(r"\1#pragma omp simd\n\g<0>", source).replace(_VECTOR, "lane_")
    half = "typedef _Float16 half;\n" if re.search(r"\bhalf\b", source) else ""
    return _PRELUDE + half + source


def _exact(number: Any) -> Any:
    """TVM prints seven digits, and inf and NaN not as C."""
    dtype, value = ir.dtype_of(number), number.value
    if math.isfinite(value) and float(f"{value:e}") == value:
        return number
    text = "NAN" if math.isnan(value) else repr(value).replace("inf", "INFINITY")
    c_type = {"float16": "half", "float32": "float"}.get(dtype, "double")
    return _literal(dtype, f"(({c_type}){text})")


def _narrowed(operation: Any) -> Any:
    """C computes narrow types as int or float, so only a cast makes the result wrap or round as its type does."""
    if (c_type := _NARROW.get(dtype := ir.dtype_of(operation))) is None:
        return operation
    return _literal(dtype, f"({c_type})", operation)


def _call_for_c(call: Any) -> Any:
    if ir.kind_of(call) in ("LShift", "BitwiseNot"):
        return _narrowed(call)
    if (name := operator_name(call)) in _SPELLED_OUT:
        wide = "float64" if ir.dtype_of(call) == "float64" else "float32"
        return _SPELLED_OUT[name](call.args[0].astype(wide)).astype(ir.dtype_of(call))
    if name in ("popcount", "clz"):
        return _bit_count(name, call.args[0]).astype(ir.dtype_of(call))
    return _from_libm(call)


def _bit_count(name: str, value: Any) -> Any:
    wide = unsigned(value).astype("uint64")
    count = _literal("int32", f"__builtin_{name}ll", wide)
    if name == "popcount":
        return count
    return tirx.if_then_else(wide == 0, 64, count) - (64 - bits_of(value))  # The builtin leaves 0 undefined.


def _from_libm(call: Any) -> Any:
    name = operator_name(call)
    name = "nearbyint" if name == "round" else name  # TVM rounds ties to even.
    # A step in float32 would be rounded away again.
    if name not in _LIBM or (name == "nextafter" and bits_of(call) < 32):
        return call
    return libm_call(name, ir.dtype_of(call), *call.args)


def _literal(dtype: str, text: str, *arguments: Any) -> Any:
    return tirx.call_pure_extern(dtype, _LITERAL + text.encode().hex(), *arguments)


def _marked(kind: Any, mark: str, loop: Any) -> Any:
    """The generator ignores a loop's kind, and keeps the name of its variable."""
    if loop.kind != kind:
        return loop
    old, new = loop.loop_var, tirx.Var(mark + loop.loop_var.name, ir.dtype_of(loop.loop_var))
    serial = tirx.For(old, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body, step=loop.step)
    return substitute(serial, {old: new})


def _with_threads(loop: re.Match[str], threads: int | None) -> str:
    indent, head, name, body = loop.groups()
    pragma = f"{indent}#pragma omp parallel for{f' num_threads({threads})' if threads else ''}\n"
    if "return -1;" not in body:
        return pragma + loop[0]
    # No thread may return from inside the loop.
    body = body.replace("return -1;", f"{{ {name}_failed = 1; goto {name}_end; }}")
    return (
        f"{indent}int {name}_failed = 0;\n{pragma}{indent}{head}{body}{indent}  {name}_end:;\n{indent}}}\n"
        f"{indent}if ({name}_failed) return -1;\n"
    )
