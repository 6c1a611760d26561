"""TVM's tensors as NumPy arrays."""

import ctypes
import math
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from tracer.adapter.dispatch import Muted
from tracer.store.format.arrays import Array, dtype_named

_HAS_DATA_PTR = hasattr(tvm_ffi.Tensor, "data_ptr")
_DATA, _BYTE_OFFSET = 24, 64  # The DLTensor follows the 24 bytes of a TVMFFIObject.
_CPU = int(tvm_ffi.DLDeviceType.kDLCPU)
_FIRST_REMOTE_DEVICE = 128


def is_on_host(tensor: Any) -> bool:
    return bool(tensor.device.dlpack_device_type() == tvm_ffi.DLDeviceType.kDLCPU)


def address_of(tensor: Any) -> int:
    """Of its first element. Before tvm-ffi 0.1.13, only the DLTensor in the object tells."""
    if _HAS_DATA_PTR:
        return int(tensor.data_ptr())
    data, offset = (ctypes.c_uint64.from_address(tensor.__chandle__() + at).value for at in (_DATA, _BYTE_OFFSET))
    return data + offset


def is_local_device(kind: int) -> bool:
    return kind != _CPU and kind < _FIRST_REMOTE_DEVICE


def local_device_of(value: Any) -> str | None:
    """The device that holds a tensor of any library, unless that is this machine's CPU or is behind RPC."""
    if not hasattr(value, "__dlpack_device__"):
        return None
    kind, index = value.__dlpack_device__()
    return str(tvm_ffi.device(int(kind), index)) if is_local_device(kind) else None


def host_view(value: Any) -> Array | None:
    """The quickest way to the values of a TVM tensor, if it is in host memory and has one of NumPy's own types."""
    if isinstance(value, tvm_ffi.Tensor) and value.__dlpack_device__()[0] == _CPU:
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError):
            return None
    return None


def size_in_bytes(tensor: Any) -> int:
    dtype = tvm_ffi.dtype(str(tensor.dtype))
    count = int(math.prod(tensor.shape))
    return (count * dtype.lanes + 1) // 2 if dtype.bits == 4 else count * int(dtype.itemsize)


def as_array(value: Any) -> Array | None:
    """A TVM tensor's values; None for anything else. Host memory is viewed, so keep the tensor alive."""
    if not isinstance(value, tvm_ffi.Tensor):
        return None
    dtype = value.dtype
    if dtype.bits == 4:
        return _unpacked(value)
    if not is_on_host(value) or dtype.lanes != 1 or (dtype.bits % 8 and dtype != "bool"):
        with Muted():
            return np.asarray(tvm.runtime.Tensor.numpy(value))
    shape, element = tuple(value.shape), dtype_named(str(dtype))
    if not math.prod(shape):
        return np.empty(shape, element)
    if not value.is_contiguous():
        return np.from_dlpack(value)
    memory = (ctypes.c_char * (math.prod(shape) * element.itemsize)).from_address(address_of(value))
    return np.frombuffer(memoryview(memory), element).reshape(shape)


def _unpacked(tensor: Any) -> Array:
    """A tensor of a 4-bit type, which has two elements to a byte.

    The first is in the low bits, as DLPack has it; but in the high bits for the types that `Tensor.numpy` unpacks so.
    That method itself loses the sign of int4, and does not unpack uint4 or vectors of integers.
    """
    dtype, packed = tensor.dtype, np.empty(size_in_bytes(tensor), np.uint8)
    if packed.size:
        tvm.runtime._ffi_api.TVMTensorCopyToBytes(tensor, packed.ctypes.data_as(ctypes.c_void_p), packed.size)
    element = str(dtype.with_lanes(1))
    halves = [packed >> 4, packed & 15] if dtype == "int4" or "float" in element else [packed & 15, packed >> 4]
    shape = (*tensor.shape, dtype.lanes) if dtype.lanes > 1 else tuple(tensor.shape)
    return np.stack(halves, axis=1).reshape(-1)[: math.prod(shape)].view(dtype_named(element)).reshape(shape)


def argument_array(value: Any) -> Array | None:
    """The values of anything that a compiled function takes or returns, if they are numbers."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, bool | int | float | np.generic | tvm_ffi.Shape):
        return np.array(value, np.int64) if isinstance(value, tvm_ffi.Shape) else np.array(value)
    if not isinstance(value, tvm_ffi.Tensor) and hasattr(value, "__dlpack__"):
        value = tvm_ffi.from_dlpack(value.detach() if hasattr(value, "detach") else value)
    return as_array(value)
