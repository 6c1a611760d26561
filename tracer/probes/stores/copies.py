"""The arguments that an instrumented kernel works on."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from tracer.adapter.kernels import Unallocated
from tracer.adapter.tensors import address_of, is_on_host
from tracer.store.format.arrays import dtype_named

_ALIGNMENT = 64


def as_tvm(argument: Any) -> Any:
    if isinstance(argument, Unallocated) and (shape := argument.find_shape()) is not None:
        return tvm.runtime.tensor(np.zeros(shape, dtype_named(argument.dtype)))
    is_foreign_tensor = hasattr(argument, "__dlpack__") and not isinstance(argument, tvm_ffi.Tensor)
    return tvm_ffi.from_dlpack(argument) if is_foreign_tensor else argument


def to_work_on(arguments: Sequence[Any], written: list[bool] | None, *, on_host: bool) -> list[Any]:
    """Copies of the tensors that the kernel may write or cannot reach. One tensor passed twice stays one."""
    tensors = [
        argument
        for position, argument in enumerate(arguments)
        if isinstance(argument, tvm_ffi.Tensor)
        and (written is None or written[position] or (on_host and not is_on_host(argument)))
    ]
    copies = {_identity(tensor): _copy(tensor, tvm.cpu() if on_host else tensor.device) for tensor in tensors}
    return [copies.get(_identity(each), each) if isinstance(each, tvm_ffi.Tensor) else each for each in arguments]


def _identity(tensor: Any) -> tuple[Any, ...]:
    return address_of(tensor), tuple(tensor.shape), str(tensor.dtype)


def _copy(tensor: Any, device: Any) -> Any:
    if is_on_host(tensor) and not tensor.is_contiguous():
        return _strided_copy(tensor)
    copy = tvm.runtime.empty(tensor.shape, tensor.dtype, device)
    if not is_on_host(tensor):
        return tvm.runtime.Tensor.copyto(tensor, copy)
    size = (tensor.numel() * tensor.dtype.bits * tensor.dtype.lanes + 7) // 8
    ctypes.memmove(address_of(copy), address_of(tensor), size)
    return copy


def _strided_copy(tensor: Any) -> Any:
    """With the same strides, since the kernel may have declared them."""
    source = np.from_dlpack(tensor)
    reaches = [(size - 1) * stride for size, stride in zip(source.shape, source.strides, strict=True)]
    start, size = -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + source.itemsize
    padded = np.empty(size + _ALIGNMENT, np.uint8)
    memory = padded[-(padded.ctypes.data + start) % _ALIGNMENT :][:size]
    ctypes.memmove(memory.ctypes.data, source.ctypes.data - start, memory.size)
    return tvm_ffi.from_dlpack(np.ndarray(source.shape, source.dtype, memory, start, source.strides))
