"""Getting tensors to a routine's device and back, with as few copies as will do."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_ffi

from tracer.adapter.copies import copy
from tracer.adapter.dispatch import Muted, emit
from tracer.adapter.events import HOST, Copy, CopyAvoided
from tracer.adapter.tensors import address_of, as_array, is_on_host
from tracer.errors import TracerError
from tracer.pipeline.calling.locations import DeviceLocation
from tracer.pipeline.signatures import ALIGNMENT
from tracer.probes.console.calls import say_changed_on_host
from tracer.settings.schema import Settings
from tracer.store.format.arrays import Array

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


class _Resident(NamedTuple):
    """A tensor on the device, and what it holds."""

    tensor: Any
    values: Array

    def holds(self, array: Array) -> bool:
        known = self.values
        is_alike = (array.shape, array.dtype) == (known.shape, known.dtype)
        return is_alike and not _memcmp(array.ctypes.data, known.ctypes.data, array.nbytes)


class Transfers:
    def __init__(self, location: DeviceLocation) -> None:
        self._location = location
        self._resident: dict[str, _Resident] = {}

    def for_call(self, name: str, value: Any, settings: Settings, *, stays_unchanged: bool) -> Any:
        """An argument as the device's code can take it. The kernel leaves it alone if it `stays_unchanged`."""
        if isinstance(value, list):
            parts = ((f"{name}.{at}", each) for at, each in enumerate(value))
            return [self.for_call(*part, settings, stays_unchanged=stays_unchanged) for part in parts]
        if not isinstance(value, np.ndarray | tvm_ffi.Tensor):
            return value
        if isinstance(value, tvm_ffi.Tensor) and value.device == self._location.device:
            if self._location.address or not address_of(value) % ALIGNMENT:
                emit(CopyAvoided(name, value, self._location.name, "it is there already, and its memory is shared"))
                return value
            return self.to_device(name, value, f"its memory is not aligned to {ALIGNMENT} bytes")
        if not settings.automatic_host_transfers:
            raise TracerError(
                f"{name} is not on {self._location.name}, and automatic_host_transfers is false. "
                f"Pass routine.to_device({name})."
            )
        if isinstance(value, tvm_ffi.Tensor):
            return self.to_device(name, value, f"it is on {value.device}")
        if not settings.minimize_copies:
            return self.to_device(name, value, "minimize_copies is false")
        return self._input(name, value) if stays_unchanged else self.to_device(name, value, "the call may write it")

    def to_device(self, name: str, value: Any, reason: str) -> Any:
        source = str(value.device) if isinstance(value, tvm_ffi.Tensor) else HOST
        return copy(Copy(name, value, source, self._location.name, reason), self.clone, value)

    def to_host(self, name: str, value: Any, reason: str) -> Any:
        if isinstance(value, tvm_ffi.Tensor):
            with self._location.copying():
                return copy(Copy(name, value, self._location.name, HOST, reason), _downloaded, value)
        if isinstance(value, list | tuple | tvm_ffi.Array):
            return tuple(self.to_host(f"{name}.{at}", each, reason) for at, each in enumerate(value))
        return value

    def write_back(self, tensor: Any, original: Any) -> None:
        """Into a DLPack tensor, of which the call had a copy."""
        with Muted():
            tvm.runtime.Tensor.copyfrom(original, as_array(tensor))

    def clone(self, value: Any) -> Any:
        """A copy on the device that nobody is told of."""
        if isinstance(value, list):
            return list(map(self.clone, value))
        if not isinstance(value, np.ndarray | tvm_ffi.Tensor):
            return value
        with Muted(), self._location.copying():
            return tvm.runtime.tensor(
                value if isinstance(value, np.ndarray) else as_array(value), self._location.device
            )

    def _input(self, name: str, array: Array) -> Any:
        array = np.asarray(array, order="C")
        earlier = self._resident.get(name)
        if earlier and earlier.holds(array):
            emit(CopyAvoided(name, array, self._location.name, "it is unchanged since the last call"))
            return earlier.tensor
        if earlier:
            say_changed_on_host(name)
        tensor = self.to_device(name, array, "it has changed since the last call" if earlier else "it is not there yet")
        self._resident[name] = _Resident(tensor, np.asarray(as_array(tensor)) if is_on_host(tensor) else array.copy())
        return tensor


def _downloaded(tensor: Any) -> Array:
    array = np.asarray(as_array(tensor))
    return array.copy() if is_on_host(tensor) else array
