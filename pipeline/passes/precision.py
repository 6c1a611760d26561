"""The type of tensors that have none, constants that are too large for float16, and rounding to TF32."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, te, tirx

from tracer.adapter.tensors import as_array
from tracer.adapter.versions import ir, transforms
from tracer.adapter.versions.traversal import find_all
from tracer.pipeline.nodes import check_pass, factors, graphs_of, is_operator, rewritten
from tracer.probes.console.messages import warn

DTYPES = {"single": "float32", "half": "float16", "bfloat16": "bfloat16", "double": "float64"}
_LARGEST_HALF = float(np.finfo(np.float16).max)
_DROPPED_BITS = 13  # TF32 keeps 10 of float32's 23 bits of fraction.


def set_default_precision(dtype: str) -> Any:
    def typed(parameter: Any) -> Any:
        kind = ir.type_of(parameter)
        if not isinstance(kind, ir.TensorType) or str(kind.dtype or ""):
            return None
        return ir.TensorType(kind.shape, dtype, kind.vdevice, kind.ndim if kind.shape is None else -1)

    def transform(module: Any, _: Any) -> Any:
        is_needed = any(typed(parameter) is not None for graph in graphs_of(module) for parameter in graph.params)
        return transforms.update_parameter_types(typed)(module) if is_needed else module

    return tvm.transform.module_pass(transform, opt_level=0, name="SetDefaultPrecision")


def check_half_constants(cutoff: float) -> Any:
    def check(name: str, function: Any) -> None:
        constants = _in_graph(function) if isinstance(function, relax.Function) else _in_kernel(function)
        for user, value in dict.fromkeys(constants):
            if abs(value) > cutoff:
                warn(
                    f"{name} uses {value:g} as a float16 constant, in {user}. That is past "
                    f"check_half_prec_constants_cutoff ({cutoff:g}), and float16 ends at {_LARGEST_HALF:g}."
                )

    return check_pass("CheckHalfConstants", check)


def _in_graph(function: Any) -> Iterator[tuple[str, float]]:
    for binding in find_all(function.body, relax.VarBinding):
        value = binding.value
        is_half = ir.dtype_of(binding.var) == "float16"
        is_cast = is_half and is_operator(value, "relax.astype")
        for argument in value.args if isinstance(value, ir.Call) else [value]:
            for each in map(ir.unwrapped, getattr(argument, "fields", [argument])):
                tensor = ir.value_of(each) if isinstance(each, ir.GenericConst) else None
                if isinstance(each, tirx.FloatImm) and is_half and np.isfinite(each.value):
                    yield ir.name_of(binding.var), each.value
                elif isinstance(tensor, tvm_ffi.Tensor) and (is_cast or tensor.dtype == "float16"):
                    yield ir.name_of(binding.var), _largest(np.asarray(as_array(tensor)))


def _in_kernel(function: Any) -> Iterator[tuple[str, float]]:
    for store in find_all(function, tirx.BufferStore):
        for number in find_all(store.value, tirx.FloatImm):
            # TVM starts a maximum or a minimum from the end of the range.
            is_start = number.same_as(store.value) and abs(number.value) == _LARGEST_HALF
            if ir.dtype_of(number) == "float16" and np.isfinite(number.value) and not is_start:
                yield str(store.buffer.name), number.value


def _largest(array: Any) -> float:
    """An infinite constant is a mask, and is meant."""
    finite = array[np.isfinite(array)]
    return float(finite[np.abs(finite).argmax()]) if finite.size else 0.0


def round_to_tf32() -> Any:
    return tvm.transform.module_pass(_round_module, opt_level=0, name="RoundToTF32")


def _round_module(module: Any, _: Any) -> Any:
    rounder = _GraphRounder(module)
    for name, function in module.functions_items():
        if isinstance(function, relax.Function):
            rounder.builder_.update_func(name, rounder.visit_expr(function))
        elif isinstance(function, tirx.PrimFunc):
            rounder.builder_.update_func(name, rewritten(function, [(tirx.BufferStore, _round_factors)]))
    return rounder.builder_.get()


@relax.expr_functor.mutator
class _GraphRounder(relax.PyExprMutator):
    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        if not is_operator(call, "relax.matmul") or any(ir.dtype_of(each) != "float32" for each in call.args):
            return call
        inputs = [self.builder_.emit_te(round_tf32, each) for each in call.args]
        return relax.op.matmul(*inputs, out_dtype=call.attrs.out_dtype)


def round_tf32(tensor: Any) -> Any:
    return te.compute(tensor.shape, lambda *index: _rounded(tensor[index]), name="tf32")


def _round_factors(store: Any) -> Any:
    loads = factors(store)
    if loads is None or any(ir.dtype_of(each) != "float32" for each in [store.value, *loads]):
        return store
    return tirx.BufferStore(store.buffer, store.value.a + _rounded(loads[0]) * _rounded(loads[1]), store.indices)


def _rounded(value: Any) -> Any:
    """To the nearest, and ties away from zero, as PTX's `cvt.rna.tf32.f32`."""
    bits = tirx.reinterpret("uint32", value) + tirx.const(1 << _DROPPED_BITS - 1, "uint32")
    kept = bits & tirx.const(2**32 - (1 << _DROPPED_BITS), "uint32")
    return tirx.Select(tirx.isnan(value), value, tirx.reinterpret("float32", kept))
