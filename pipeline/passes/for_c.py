"""What TVM's C generator gets wrong or lacks: exact constants, some mathematics, and parallel loops.

The pass leaves marks in the IR, and `finished_c` turns them into C.
"""

import math
import re
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tracer.pipeline.passes.nodes import kernel_pass

_LITERAL = "tracer_literal"
_PARALLEL = "tracer_parallel_"
_LIBM = frozenset(
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp2 fabs floor fma fmod hypot log log10 "
    "log1p log2 nearbyint nextafter pow sin sinh sqrt tan tanh trunc".split()
)
_PARALLEL_LOOP = re.compile(rf"^( *)(for \(\w+ {_PARALLEL}(\w+) .*\n)((?:.*\n)*?)\1}}\n", re.MULTILINE)
_PRELUDE = "#include <stdint.h>\n#include <stdlib.h>\n"


def lower_for_c(*, threads: bool) -> Any:
    rules = [(tirx.FloatImm, _exact), (tvm.ir.Call, _from_libm), *([(tirx.For, _marked)] if threads else [])]
    return kernel_pass("LowerForC", lambda function: function.with_body(tvm_ffi.structural_map(function.body, rules)))


def finished_c(source: str, threads: int | None) -> str:
    source = re.sub(rf'{_LITERAL}_\w+\("([^"]*)"\)', r"\1", source)
    source = re.sub(rf"^.* {_LITERAL}_\w+\(.*\);\n", "", source, flags=re.MULTILINE)
    source = _PARALLEL_LOOP.sub(lambda loop: _with_threads(loop, threads), source).replace(_PARALLEL, "")
    half = "typedef _Float16 half;\n" if re.search(r"\bhalf\b", source) else ""
    return _PRELUDE + half + source


def _exact(number: Any) -> Any:
    """TVM prints seven digits, and inf and NaN not as C."""
    dtype, value = str(number.ty), number.value
    if math.isfinite(value) and float(f"{value:e}") == value:
        return number
    text = "NAN" if math.isnan(value) else repr(value).replace("inf", "INFINITY")
    c_type = {"float16": "half", "float32": "float"}.get(dtype, "double")
    return tirx.call_pure_extern(dtype, f"{_LITERAL}_{dtype}", f"(({c_type}){text})")


def _from_libm(call: Any) -> Any:
    name = call.op.name.rpartition(".")[2] if isinstance(call.op, tvm.ir.Op) else ""
    name = "nearbyint" if name == "round" else name  # TVM rounds ties to even.
    if name not in _LIBM:
        return call
    dtype, suffix = ("float64", "") if str(call.ty) == "float64" else ("float32", "f")
    arguments = (argument.astype(dtype) for argument in call.args)
    return tirx.call_pure_extern(dtype, name + suffix, *arguments).astype(str(call.ty))


def _marked(loop: Any) -> Any:
    if loop.kind != tirx.ForKind.PARALLEL:
        return loop
    old, new = loop.loop_var, tirx.Var(_PARALLEL + "task_" + loop.loop_var.name, loop.loop_var.ty)
    return tvm_ffi.structural_map(loop, [(tvm.ir.Var, lambda each: new if each.same_as(old) else each)])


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
