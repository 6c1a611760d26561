"""How two recorded tensors differ."""

import functools
import math

import msgspec
import numpy as np

from tracer.compare.numbers import Errors, errors_between
from tracer.compare.pair import Pair
from tracer.compare.results import Element, ValueDifference
from tracer.compare.rules import Tolerance
from tracer.store.format import arrays
from tracer.store.read.sources import tensor_type
from tracer.store.read.tensors import Tensor

_ROUNDING_OF_A_MEAN = 1e-12  # As a share of the greatest element.


def tensor_difference(pair: Pair, a: Tensor, b: Tensor, *, types_count: bool = True) -> ValueDifference | None:
    """None if they are equal. If they differ only within the tolerance, the result `is_tolerated`.

    With `types_count`, and no tolerance, equal values of two types are a difference.
    """
    if (a.hash, a.dtype, a.shape) == (b.hash, b.dtype, b.shape):
        return None
    types = tensor_type(a.dtype, a.shape), tensor_type(b.dtype, b.shape)
    described = functools.partial(ValueDifference, b.kernel, b.buffer, None, role=b.role)  # With no element to show.
    if a.shape != b.shape:
        return described(*types)
    if a.is_hashed or b.is_hashed:
        if a.dtype == b.dtype:
            return None if have_equal_bytes(a, b) else described(*(f"xxh3:{each.fingerprint}" for each in (a, b)))
        if types_count and not pair.tolerance:
            return described(*types)
        pair.not_compared(f"{b.buffer} of {b.kernel}, whose values were hashed and not kept")
        return None
    whole = a.whole and b.whole
    left, right = (np.asarray(each).reshape(-1) if whole else each.sample for each in (a, b))
    errors = errors_between(left, right, pair.tolerance)
    hashes_decide = a.dtype == b.dtype and not (pair.tolerance or a.nan or b.nan)

    def element(flat: int) -> Element:
        position = flat if whole else int(arrays.sample_positions(math.prod(a.shape))[flat])
        return Element(tuple(map(int, np.unravel_index(position, a.shape))), left[flat].item(), right[flat].item())

    if errors.first is not None:
        worst = element(errors.worst) if errors.worst is not None else None
        found = ValueDifference(b.kernel, b.buffer, *element(errors.first), b.role, worst=worst)
    elif not whole and (figure := _differing_figure(a, b, pair.tolerance)):
        return described(f"{figure}={getattr(a, figure)}", f"{figure}={getattr(b, figure)}")
    elif a.dtype != b.dtype and types_count and not pair.tolerance:
        return described(*types)
    elif not whole and hashes_decide:
        return described(f"sha256:{a.hash}", f"sha256:{b.hash}")
    else:
        if not whole:
            pair.not_compared(f"{b.buffer} of {b.kernel} beyond its sample, since it was too large to keep whole")
        if not errors.unequal:  # Whole tensors of one type can only differ in the bits inside a NaN.
            return None
        found = described(None, None)
    dtypes = (a.dtype, b.dtype) if a.dtype != b.dtype else None
    return msgspec.structs.replace(with_errors(found, errors, left.size), is_sample=not whole, dtypes=dtypes)


def have_equal_bytes(a: Tensor, b: Tensor) -> bool | None:
    """None if one is only hashed, and the other is of a run of format 1 that did not keep it whole."""
    return a.fingerprint == b.fingerprint if a.fingerprint and b.fingerprint else None


def _differing_figure(a: Tensor, b: Tensor, tolerance: Tolerance) -> str | None:
    """The figure of the summaries, if any, which proves that some element is beyond the tolerance."""
    if (a.nan, a.inf) != (b.nan, b.inf):
        return "nan" if a.nan != b.nan else "inf"
    if a.mean is None or b.mean is None or tolerance.relative >= 1:  # Such a tolerance bounds no extreme.
        return None
    greatest = 0.0
    for figure in ("min", "max"):
        x, y = getattr(a, figure), getattr(b, figure)
        if abs(x - y) > tolerance.absolute + tolerance.relative * max(abs(x), abs(y)):
            return figure
        greatest = max(greatest, abs(x), abs(y))
    # Elements may cancel in a mean, so its bound comes from the greatest of them.
    bound = tolerance.absolute + (tolerance.relative + _ROUNDING_OF_A_MEAN) * greatest
    return "mean" if abs(a.mean - b.mean) > bound else None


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
