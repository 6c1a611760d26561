"""Building plain TIR for the host with tilelang's TVM, which has no LLVM."""

import os
import tempfile
from typing import Any

import tvm
from tvm import tirx

from tracer.adapter.tilelang.plain_ir import as_plain_ir
from tracer.adapter.versions.traversal import rewrite

_UNAWARE_OF_VIEWS = ["s_tir.CompactBufferAllocation", "s_tir.PlanAndUpdateBufferAllocationLocation"]
_INFINITIES = "-Dinff=__builtin_inff()", "-Dinf=__builtin_inf()"  # As TVM's generator of C spells them.


def as_written(function: Any, options: Any) -> Any:
    """A kernel before any pass, as plain TIR. `options` are its `pass_configs`."""
    from tilelang.transform import LegalizeNegativeIndex

    wrapped = LegalizeNegativeIndex()(tvm.IRModule({"kernel": function}))["kernel"]
    return as_plain_ir(wrapped, guards_accesses=not options.get("tl.disable_safe_memory_legalize"))


def build(function: Any) -> Any:
    """Through C, and the C++ compiler that tilelang itself needs for a CPU."""
    from tilelang.env import TILELANG_TEMPLATE_PATH

    with tvm.transform.PassContext(disabled_pass=_UNAWARE_OF_VIEWS, config={"tirx.disable_vectorize": True}):
        library = tirx.build(function.with_body(rewrite(function.body, [(tirx.Call, _without_fabs)])), target="c")
    header = os.path.join(TILELANG_TEMPLATE_PATH, "tl_templates", "cpp", "common.h")  # It defines float16.
    options = ["-O1", "-w", "-ffp-contract=off", "-include", header, *_INFINITIES]
    with tempfile.TemporaryDirectory(prefix="tracer-") as folder:
        library.export_library(path := os.path.join(folder, "kernel.so"), options=options)
        return tvm.runtime.load_module(path)


def _without_fabs(call: Any) -> Any:
    """The generator of C has no rule for it."""
    if getattr(call.op, "name", "") != "tirx.fabs":
        return call
    return tirx.call_pure_extern("float64", "fabs", call.args[0].astype("float64")).astype(call.dtype)
