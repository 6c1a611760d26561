"""Tensors as bytes, summaries and samples."""

import functools
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt

from tracer.store.format.records import damaged_record

Array = npt.NDArray[Any]

SAMPLE_SIZE = 1024
_BLOCK = 1 << 18  # Summaries work on blocks, so that their memory does not grow with the tensor.


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    """The NumPy type for one of TVM's type names, bfloat16 and the 8-bit floats included."""
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  It adds its types to NumPy's, and takes a second to load.
    return np.dtype(name)


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out anew each time, which shows when tensors are small and many."""
    return dtype.name


def is_number_type(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in name_of(dtype)


def widened(array: Array) -> Array:
    """The same values in a type of NumPy's own."""
    if array.dtype.type.__module__ != "ml_dtypes":
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.int8)


def raw_bytes(array: Array) -> memoryview:
    if array.dtype.isbuiltin == 1 and array.size and array.flags.c_contiguous:  # This way takes half as long.
        return array.data.cast("B")
    native = np.ascontiguousarray(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
    return native.reshape(-1).view(np.uint8).data


def from_bytes(data: bytes, dtype: str, shape: Sequence[int]) -> Array:
    try:
        return np.frombuffer(data, dtype_named(dtype)).reshape(shape)
    except (ValueError, TypeError) as error:
        raise damaged_record(f"a tensor: {error}") from None


def sample_positions(size: int) -> Array:
    """The flat positions that are kept of a tensor too large to keep whole."""
    return np.linspace(0, size - 1, min(size, SAMPLE_SIZE)).astype(np.int64)


def summarise(array: Array) -> dict[str, Any]:
    """Counts of NaN and inf; and the least, greatest and mean of the finite elements, or None."""
    flat = array.reshape(-1)
    nan = inf = count = 0
    least, greatest, means = [], [], []
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _BLOCK):
            block = widened(flat[start : start + _BLOCK])
            if block.dtype.kind not in "biu":
                block = np.abs(block) if block.dtype.kind == "c" else block
                block = block if block.dtype == np.float32 else block.astype(np.float64)
                finite = np.isfinite(block)
                if not finite.all():
                    nan += int(np.isnan(block).sum())
                    inf += int(np.isinf(block).sum())
                    block = block[finite]
            if block.size:
                count += block.size
                least.append(block.min().item())
                greatest.append(block.max().item())
                is_narrow = block.dtype == np.float32  # Its sum cannot overflow in 64 bits.
                means.append(float(block.sum(dtype=np.float64) / flat.size if is_narrow else (block / flat.size).sum()))
    mean = sum(means) * (flat.size / count) if count else None
    return {"min": min(least, default=None), "max": max(greatest, default=None), "mean": mean, "nan": nan, "inf": inf}


def summary_text(array: Array | None, fingerprint: bytes) -> str:
    """As a tensor's record has it. With no values, there is only the fingerprint."""
    return msgspec.json.encode((summarise(array) if array is not None else {}) | {"xxh3": fingerprint.hex()}).decode()


def differing(a: Array, b: Array) -> Array:
    """Where two arrays of one shape differ. NaN equals NaN, and -0.0 differs from 0.0."""
    with np.errstate(all="ignore"):
        if is_float(a.dtype) or is_float(b.dtype):
            a, b = a.astype(np.float64), b.astype(np.float64)
            return np.asarray(((a != b) | (np.signbit(a) != np.signbit(b))) & ~(np.isnan(a) & np.isnan(b)))
        return np.asarray((a != b) & ~((a != a) & (b != b)))


def mixed(keys: Array) -> Array:
    """The finaliser of SplitMix64, which spreads each bit of an unsigned 64-bit key over all."""
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ keys >> np.uint64(31))
