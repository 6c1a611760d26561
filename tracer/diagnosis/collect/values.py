"""Copying a call's arguments or results out of the program."""

import itertools
from typing import Any

import numpy as np
import tvm_ffi

from tracer.adapter.kernels import Unallocated
from tracer.adapter.tensors import argument_array
from tracer.diagnosis.array_files import ArrayFiles
from tracer.diagnosis.kept_values import Opaque, ShapeArgument
from tracer.diagnosis.unwritten import Unwritten
from tracer.store.format.arrays import Array, dtype_named


class Copier:
    """For values that belong together: a tensor that is among them twice is copied once."""

    def __init__(self, files: ArrayFiles) -> None:
        self._files = files
        self._copies: dict[Any, tuple[Any, Array]] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, tvm_ffi.Shape):
            return ShapeArgument(value)
        if isinstance(value, list | tuple | tvm_ffi.Array):
            return tuple(map(self, value))
        if value is None or isinstance(value, bool | int | float):
            return value
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, Unallocated) and (shape := value.find_shape()) is not None:
            return Unwritten.of(shape, dtype_named(value.dtype))
        if (array := argument_array(value)) is None:
            return opaque(value)
        if (key := (array.ctypes.data, array.shape, array.dtype)) not in self._copies:
            self._copies[key] = self._files.copy(array), array
        return self._copies[key][0]

    def has_partial_overlap(self) -> bool:
        pairs = itertools.combinations((original for _, original in self._copies.values()), 2)
        return any(itertools.starmap(np.may_share_memory, pairs))


def opaque(value: Any) -> Opaque:
    return Opaque(type(value).__name__, value.__chandle__() if isinstance(value, tvm_ffi.Object) else id(value))
