"""How two recorded tensors differ."""

import math

import msgspec
import numpy as np

from tracer.compare.numbers import Errors, errors_between
from tracer.compare.pair import Pair
from tracer.compare.results import Element, ValueDifference
from tracer.store import arrays
from tracer.store.sources import tensor_type
from tracer.store.tensors import Tensor


def tensor_difference(pair: Pair, a: Tensor, b: Tensor, *, types_count: bool = True) -> ValueDifference | None:
    """None if they are equal. If they differ only within the tolerance, the result `is_tolerated`.

    With `types_count`, and no tolerance, equal values of two types are a difference.
    """
    if (a.hash, a.dtype, a.shape) == (b.hash, b.dtype, b.shape):
        return None
    types = tensor_type(a.dtype, a.shape), tensor_type(b.dtype, b.shape)
    described = ValueDifference(b.kernel, b.buffer, None, *types, b.role)
    if a.shape != b.shape:
        return described
    whole = a.whole and b.whole
    left, right = (np.asarray(each).reshape(-1) if whole else each.sample for each in (a, b))
    errors = errors_between(left, right, pair.tolerance)

    def element(flat: int) -> Element:
        position = flat if whole else int(arrays.sample_positions(math.prod(a.shape))[flat])
        return Element(tuple(map(int, np.unravel_index(position, a.shape))), left[flat].item(), right[flat].item())

    if errors.first is not None:
        worst = element(errors.worst) if errors.worst is not None else None
        found = ValueDifference(b.kernel, b.buffer, *element(errors.first), b.role, worst=worst)
    elif a.dtype != b.dtype and types_count and not pair.tolerance:
        return described
    elif not whole and a.dtype == b.dtype and not (pair.tolerance or a.nan or b.nan):
        return msgspec.structs.replace(described, a=f"sha256:{a.hash}", b=f"sha256:{b.hash}")
    else:
        if not whole:
            pair.not_compared(f"{b.buffer} of {b.kernel} beyond its sample, since it was too large to keep whole")
        if not errors.unequal:  # Whole tensors of one type can only differ in the bits inside a NaN.
            return None
        found = msgspec.structs.replace(described, a=None, b=None)
    dtypes = (a.dtype, b.dtype) if a.dtype != b.dtype else None
    return msgspec.structs.replace(with_errors(found, errors, left.size), is_sample=not whole, dtypes=dtypes)


def with_errors(found: ValueDifference, errors: Errors, size: int) -> ValueDifference:
    return msgspec.structs.replace(
        found,
        differing=errors.differing,
        size=size,
        greatest_error=errors.absolute,
        relative_error=errors.relative,
        ulp_error=errors.ulp,
        nonfinite=errors.nonfinite,
    )
