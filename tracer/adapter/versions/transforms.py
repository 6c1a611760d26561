"""The passes and checks whose names differ between versions."""

from typing import Any

from tvm import relax

from tracer.adapter.versions.ir import HAS_ONE_KIND_OF_VARIABLE
from tracer.adapter.versions.names import Absent, function, optional

simplify_blocks = function("s_tir.transform.StmtSimplify", "tirx.transform.StmtSimplify", "tirx.transform.Simplify")
update_parameter_types = function("relax.transform.UpdateParamType", "relax.transform.UpdateParamStructInfo")
sizes_in = function("relax.analysis.tir_vars_in_type", "relax.analysis.tir_vars_in_struct_info")
sizes_defined_by = function(
    "relax.analysis.definable_tir_vars_in_type", "relax.analysis.definable_tir_vars_in_struct_info"
)

KERNEL_VERIFIER = next(
    (path for path in ["s_tir.analysis.verify_well_formed"] if optional(path) is not Absent),
    "tirx.analysis.verify_well_formed",
)
verify_kernel = function(KERNEL_VERIFIER)


# For the source of reproducers, which run without tracer.
REWRITER_IMPORT = "import tvm_ffi" if HAS_ONE_KIND_OF_VARIABLE else ""
NUMBER_TYPE_FIELD = "ty" if HAS_ONE_KIND_OF_VARIABLE else "dtype"


def rewriting_accesses(body: str, rule: str) -> str:
    """The source of an expression that applies a function to each load and store."""
    if not HAS_ONE_KIND_OF_VARIABLE:
        return f'tvm.tirx.stmt_functor.ir_transform({body}, None, {rule}, ["tirx.BufferLoad", "tirx.BufferStore"])'
    load = "tirx.BufferLoad" if optional("ir.TensorLoad") is Absent else "ir.TensorLoad"
    return f"tvm_ffi.structural_map({body}, [((tvm.{load}, tvm.tirx.BufferStore), {rule})])"


def script_without_inferred_types(module: Any) -> str:
    return str(module.script(**{"show_all_ty" if HAS_ONE_KIND_OF_VARIABLE else "show_all_struct_info": False}))


def verify_graphs(module: Any) -> None:
    """Their types are not inferred again."""
    relax.analysis.well_formed(module, False)
