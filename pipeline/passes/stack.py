"""Which of a CPU kernel's own buffers live on the stack."""

import math
from typing import Any

import tvm_ffi
from tvm import tirx

from tracer.adapter.versions.traversal import find_all, substitute
from tracer.pipeline.nodes import constant, kernel_pass, rewritten

_STAYS = "disable_lower_builtin"  # LowerTVMBuiltin moves the buffers without this to TVM's workspace.
_ALWAYS_FITS = 1024


def place_buffers(threshold: int) -> Any:
    def fits(buffer: Any) -> bool:
        sizes = list(map(constant, buffer.shape))
        element = tvm_ffi.dtype(str(buffer.dtype))
        size = math.prod(each or 0 for each in sizes) * -(-element.bits * element.lanes // 8)
        return size > 0 and (threshold <= 0 or size <= threshold)

    def placed(allocation: Any) -> Any:
        annotations = {**allocation.annotations, _STAYS: tirx.const(fits(allocation.buffer))}
        return tirx.AllocBuffer(allocation.buffer, annotations=annotations)

    def transform(function: Any) -> Any:
        # Small buffers of the plain scope would stay all the same.
        moved = {
            buffer: tirx.decl_buffer(buffer.shape, buffer.dtype, buffer.name, scope="global.workspace")
            for buffer in (each.buffer for each in find_all(function.body, tirx.AllocBuffer))
            if buffer.scope() == "global" and not fits(buffer) and 0 < threshold < _ALWAYS_FITS
        }
        return rewritten(function.with_body(substitute(function.body, moved)), [(tirx.AllocBuffer, placed)])

    return kernel_pass("PlaceBuffers", transform)
