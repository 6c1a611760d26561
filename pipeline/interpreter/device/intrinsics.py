"""Which code each intrinsic of device code gets. An intrinsic that is not here is `Unsupported`."""

import functools
import re
from collections.abc import Callable
from typing import Any

from tracer.pipeline.interpreter.device import atomics, barriers, copies, matrices, reductions, scans, warps
from tracer.pipeline.interpreter.device.frames import DeviceCode
from tracer.pipeline.interpreter.expressions import callee_name
from tracer.pipeline.interpreter.frames import nothing
from tracer.pipeline.interpreter.sites import SiteStatements

Converter = Callable[[SiteStatements, Any], DeviceCode]

FENCES = ("thread_fence", "__threadfence", "__threadfence_system")
_ATOMIC = re.compile(rf"atomic_?({'|'.join(atomics.OPERATIONS)})(?:x(\d))?(?:_?ret)?(?:_elem_op)?", re.IGNORECASE)


def _always(code: DeviceCode) -> Converter:
    return lambda convert, call: code


_BY_NAMES: dict[str, Converter] = {
    "tvm_storage_sync": barriers.storage_sync,
    "cta_sync __syncthreads": _always(barriers.sync_block),
    "warp_sync sync_warp __syncwarp": _always(barriers.sync_warp),
    " ".join(FENCES): _always(nothing),
    "tvm_warp_shuffle tvm_warp_shuffle_up tvm_warp_shuffle_down tvm_warp_shuffle_xor": warps.shuffle,
    "__shfl_sync __shfl_up_sync __shfl_down_sync __shfl_xor_sync": warps.shuffle,
    "shfl_sync shfl_up_sync shfl_down_sync shfl_xor_sync": warps.shuffle,
    "simd_shuffle simd_shuffle_up simd_shuffle_down": warps.shuffle,
    "tvm_warp_activemask __activemask activemask": warps.active_mask,
    "ballot ballot_sync any_sync all_sync": warps.vote,
    "tvm_thread_invariant": lambda convert, call: convert.expression(call.args[0]),
    "cp_async_raw": copies.copy_with_offsets,
    "ptx_cp_async": copies.copy_between_pointers,
    "cp_async_commit_group ptx_commit_group": _always(copies.commit),
    "cp_async_wait_group ptx_wait_group": copies.wait_for_groups,
    "cp_async_wait_all": _always(copies.wait_for_all),
    "tvm_fill_fragment": matrices.fill_fragment,
    "tvm_load_matrix_sync": functools.partial(matrices.move_fragment, stores=False),
    "tvm_store_matrix_sync": functools.partial(matrices.move_fragment, stores=True),
    "tvm_mma_sync": matrices.multiply_fragments,
    "ptx_mma": matrices.multiply_registers,
}
_CONVERTERS = {name: converter for names, converter in _BY_NAMES.items() for name in names.split()}


def name_of(call: Any) -> tuple[str, list[Any]]:
    """And its arguments. A call of a function of CUDA's has the name of that."""
    name, arguments = callee_name(call), list(call.args)
    if name in ("call_extern", "call_pure_extern"):
        return str(arguments[0].value), arguments[1:]
    return name, arguments


def is_for_a_warp(call: Any) -> bool:
    name, arguments = name_of(call)
    return (
        arguments[0].value == "warp"
        if name == "tvm_storage_sync"
        else bool(re.search("warp|shfl|shuffle|_sync$", name))
    )


def intrinsic(convert: SiteStatements, call: Any) -> DeviceCode | None:
    name, arguments = name_of(call)
    is_operator = name == callee_name(call)
    if name in _CONVERTERS and (is_operator or not arguments):
        return _CONVERTERS[name](convert, call)
    if str(call.op.name) == "tl.ptx_ldmatrix":
        return matrices.load_matrices(convert, call)
    if match := _ATOMIC.fullmatch(name):
        return atomics.atomic(convert, match[1].lower(), arguments, int(match[2] or 1))
    if match := reductions.ALL_REDUCE.fullmatch(name):
        return reductions.template_all_reduce(convert, match, arguments)
    if match := scans.SCAN.fullmatch(name):
        return scans.Scan(convert, match, arguments)
    if name.startswith("warp_reduce_") and (reducer := name.removeprefix("warp_reduce_")) in reductions.REDUCERS:
        return reductions.warp_reduce(convert, reducer, arguments[0])
    return None
