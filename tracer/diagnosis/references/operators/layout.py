"""Operators that rearrange elements by a fixed rule. The interpreter itself has `reshape` and `broadcast_to`."""

import math
import operator
import re
from typing import Any

import numpy as np

from tracer.adapter.versions.ir import kind_of
from tracer.diagnosis.references.operators.definition import (
    Definition,
    OpenCase,
    exact,
    open_where,
    require,
    without_attributes,
)
from tracer.store.format.arrays import Array

_INDEX_ARITHMETIC = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
}


def from_layout(x: Array, layout: str, plain: str) -> Array:
    """Brings data from a layout such as `NHWC` or `NCHW4c` into a plain one such as `NCHW`."""
    letters = re.sub(r"\d", "", layout)
    require(set(letters.upper()) == set(plain) and len(set(letters)) == x.ndim, f"the layout {layout} is unknown")
    groups = [[letters.index(each) for each in (axis, axis.lower()) if each in letters] for axis in plain]
    sizes = [math.prod(x.shape[at] for at in group) for group in groups]
    return x.transpose([at for group in groups for at in group]).reshape(sizes)


def to_layout(x: Any, plain: str, layout: str) -> Any:
    factors = {letter.upper(): int(factor) for factor, letter in re.findall(r"(\d+)([a-z])", layout)}
    letters, sizes = "", []
    for axis, size in zip(plain, x.shape, strict=True):
        require(size % factors.get(axis, 1) == 0, f"the layout {layout} needs padding")
        letters += axis + axis.lower() if axis in factors else axis
        sizes += [size // factors[axis], factors[axis]] if axis in factors else [size]
    return x.reshape(sizes).transpose([letters.index(each) for each in re.sub(r"\d", "", layout)])


def spatial_axes(layout: str) -> str:
    return "".join(axis for axis in "DHW" if axis in layout)


def _index(expression: Any, variables: list[tuple[Any, Array]]) -> Any:
    kind = kind_of(expression)
    if kind == "IntImm":
        return expression.value
    if kind == "Cast":
        return _index(expression.value, variables)
    if kind in _INDEX_ARITHMETIC:
        return _INDEX_ARITHMETIC[kind](_index(expression.a, variables), _index(expression.b, variables))
    for variable, values in variables:
        if variable.same_as(expression):
            return values
    raise OpenCase(f"the index map has {expression}")


def _layout_transform(attrs: Any, x: Array) -> Any:
    variables: list[tuple[Any, Any]] = list(
        zip(attrs.index_map.initial_indices, np.indices(x.shape, sparse=True), strict=True)
    )
    targets = tuple(np.broadcast_to(_index(each, variables), x.shape) for each in attrs.index_map.final_indices)
    require([(each >= 0).all() for each in targets], "the index map gives a negative index")
    shape = attrs.result_shape or tuple(each.max() + 1 for each in targets)
    result, is_padding = np.full(shape, attrs.pad_value or 0, x.dtype), np.ones(shape, bool)
    result[targets], is_padding[targets] = x, False
    require(is_padding.size - is_padding.sum() == x.size, "the index map sends two elements to one place")
    require(attrs.result_shape or not is_padding.any(), "the padding of a symbolic shape is not documented")
    return open_where(is_padding, result) if attrs.pad_value is None else result


def _split(attrs: Any, x: Array) -> Any:
    cuts, size = attrs.indices_or_sections, x.shape[attrs.axis]
    if isinstance(cuts, int):
        cuts = [math.ceil(size / cuts) * section for section in range(1, cuts)]
    require(np.diff([0, *cuts, size]) >= 0, "the indices decrease or are out of range")
    return tuple(np.split(x, cuts, attrs.axis))


def _squeeze(attrs: Any, x: Array) -> Any:
    require([x.shape[axis] == 1 for axis in attrs.axis or ()], "a squeezed axis is not of size 1")
    return np.squeeze(x, attrs.axis)


def _pad(attrs: Any, x: Array) -> Any:
    widths = np.reshape(attrs.pad_width, (-1, 2))
    require(widths >= 0, "a width is negative")
    if attrs.pad_mode == "constant":
        return np.pad(x, widths, constant_values=attrs.pad_value)
    widest = {"reflect": np.subtract(x.shape, 1), "circular": x.shape, "replicate": np.inf}[attrs.pad_mode]
    require(widths.max(1) <= widest, "the padding is wider than the data")
    mode: Any = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[attrs.pad_mode]
    return np.pad(x, widths, mode)


def _pixel_shuffle(attrs: Any, x: Array) -> Any:
    *batch, channels, height, width = x.shape
    factor = attrs.upscale_factor
    blocks = x.reshape(math.prod(batch), channels // factor**2, factor, factor, height, width)
    return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(*batch, channels // factor**2, height * factor, width * factor)


def _reverse_sequence(attrs: Any, x: Array, lengths: Array) -> Any:
    require((lengths >= 0) & (lengths <= x.shape[attrs.seq_axis]), "a length is out of range")
    result = x.copy()
    for row, length in zip(np.moveaxis(result, (attrs.batch_axis, attrs.seq_axis), (0, 1)), lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    return result


DEFINITIONS: dict[str, Definition] = {
    "permute_dims": exact(lambda attrs, x: np.transpose(x, attrs.axes)),
    "flatten": exact(without_attributes(np.ravel)),
    "nn.batch_flatten": exact(lambda attrs, x: x.reshape(len(x), math.prod(x.shape[1:]))),
    "squeeze": exact(_squeeze),
    "expand_dims": exact(lambda attrs, x: np.expand_dims(x, attrs.axis)),
    "concat": exact(lambda attrs, parts: np.concatenate(parts, attrs.axis)),
    "stack": exact(lambda attrs, parts: np.stack(parts, attrs.axis or 0)),
    "split": exact(_split),
    "tile": exact(lambda attrs, x: np.tile(x, attrs.repeats)),
    "repeat": exact(lambda attrs, x: np.repeat(x, attrs.repeats, attrs.axis)),
    "flip": exact(lambda attrs, x: np.flip(x, attrs.axis)),
    "reverse_sequence": exact(_reverse_sequence),
    "meshgrid": exact(lambda attrs, parts: tuple(np.meshgrid(*parts, indexing=attrs.indexing or "ij"))),
    "tril": exact(lambda attrs, x, k: np.tril(x, int(k))),
    "triu": exact(lambda attrs, x, k: np.triu(x, int(k))),
    "layout_transform": exact(_layout_transform),
    "nn.pad": exact(_pad),
    "nn.pixel_shuffle": exact(_pixel_shuffle),
}
