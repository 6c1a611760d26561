"""Large arguments and results, each in a file of its own."""

import dataclasses
import threading
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tracer.store.format.arrays import Array, raw_bytes

_LEAST_BYTES_FOR_A_FILE = 1 << 14


@dataclasses.dataclass(frozen=True)
class ArrayFile:
    """A large array. Calls share the file of a weight, and it is read back as an array that cannot be written."""

    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped, (self.path, self.dtype, self.shape)


def _mapped(path: Path, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    return np.asarray(np.memmap(path, np.uint8, "r")).view(dtype).reshape(shape)


class ArrayFiles:
    """Each distinct large array is written once. `size` counts their bytes."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.size = folder, 0

    def copy(self, array: Array) -> Array | ArrayFile:
        if array.nbytes < _LEAST_BYTES_FOR_A_FILE:
            return np.array(array, order="C")
        data = raw_bytes(array)
        if not (path := self._folder / f"array-{xxhash.xxh3_128_hexdigest(data)}").exists():
            (draft := path.with_suffix(f".{threading.get_ident()}")).write_bytes(data)
            draft.replace(path)  # Another thread may have the same array.
            self.size += array.nbytes
        return ArrayFile(path, array.dtype.newbyteorder("="), array.shape)
