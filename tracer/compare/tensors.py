"""The first element in which two recorded tensors differ."""

import numpy as np

from tracer.compare.results import ValueDifference
from tracer.store import arrays
from tracer.store.sources import tensor_type
from tracer.store.tensors import Tensor


def tensor_difference(a: Tensor, b: Tensor) -> ValueDifference | None:
    if (a.hash, a.dtype, a.shape) == (b.hash, b.dtype, b.shape):
        return None
    described = ValueDifference(
        b.kernel, b.buffer, None, tensor_type(a.dtype, a.shape), tensor_type(b.dtype, b.shape), b.role
    )
    if a.shape != b.shape:
        return described
    whole = a.whole and b.whole
    left, right = (np.asarray(each).reshape(-1) if whole else each.sample for each in (a, b))
    differs = arrays.differing(left, right)
    if not differs.any():
        if a.dtype != b.dtype:
            return described
        # Whole tensors can only differ in the bits inside a NaN; sampled ones differ somewhere else.
        return (
            None if whole else ValueDifference(b.kernel, b.buffer, None, f"sha256:{a.hash}", f"sha256:{b.hash}", b.role)
        )
    first = int(differs.argmax())
    position = first if whole else int(arrays.sample_positions(int(np.prod(a.shape)))[first])
    index = tuple(int(at) for at in np.unravel_index(position, a.shape))
    found = b.kernel, b.buffer, index, left[first].item(), right[first].item(), b.role
    if not whole:
        return ValueDifference(*found)
    with np.errstate(all="ignore"):
        wide = np.complex128 if "c" in (left.dtype.kind, right.dtype.kind) else np.float64
        errors = np.abs(left[differs].astype(wide) - right[differs].astype(wide))
    greatest = float(errors.max()) if np.isfinite(errors).all() else None
    return ValueDifference(*found, int(differs.sum()), differs.size, greatest)
