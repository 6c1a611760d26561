"""Which sizes and values can make a kernel act otherwise, as far as its IR tells."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all, is_same
from tracer.diagnosis.sanitizer.arguments import value_of
from tracer.pipeline.interpreter import Fault, Unsupported
from tracer.pipeline.interpreter.expressions import type_of
from tracer.pipeline.nodes import constant, operator_name, variables_in
from tracer.store.format.arrays import is_float

_COMPARISONS = tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE
_TESTS_OF_FLOATS = "isnan", "isinf", "isfinite"
_LARGEST_SIZE = 1 << 22
_LARGE_VALUE, _MOST_CONSTANTS = 1000.0, 8


def makes_integers_of_floats(function: Any) -> bool:
    casts = find_all(function, tirx.Cast)
    return any(type_of(each)[0].kind in "iu" and is_float(type_of(each.value)[0]) for each in casts)


def tests_floats(function: Any) -> bool:
    compared = (each.a for each in find_all(function, _COMPARISONS))
    return any(is_float(type_of(each)[0]) for each in compared) or _tests_for_nan(function)


def _tests_for_nan(function: Any) -> bool:
    with_itself = any(is_same(each.a, each.b) for each in find_all(function, (tirx.EQ, tirx.NE)))
    return with_itself or any(operator_name(each) in _TESTS_OF_FLOATS for each in find_all(function, ir.Call))


def guards_loads_by_data(function: Any) -> bool:
    """Whether a loaded value decides, in an `if_then_else`, if another one is loaded."""
    for call in find_all(function, ir.Call):
        if operator_name(call) == "if_then_else" and (tested := find_all(call.args[0], ir.TensorLoad)):
            guarded = find_all(list(call.args)[1:], ir.TensorLoad)
            if not all(any(is_same(each, other) for other in tested) for each in guarded):
                return True
    return False


def notable_values(function: Any) -> Iterator[list[float]]:
    """Small sets, so that a few threads meet all of one: around each of its constants, and NaN if it tests for that."""
    tested = [side for each in find_all(function, _COMPARISONS) for side in (each.a, each.b)]
    compared = {abs(float(each.value)) for each in tested if isinstance(each, tirx.IntImm | tirx.FloatImm)}
    literals = compared | {abs(float(each.value)) for each in find_all(function, tirx.FloatImm)}
    ranked = sorted(
        {*filter(np.isfinite, literals), _LARGE_VALUE} - {0}, key=lambda each: (each not in compared, -each)
    )
    for each in ranked[:_MOST_CONSTANTS]:
        yield [2 * each, -2 * each, 0, each, -each, each / 2, 1]
    if _tests_for_nan(function):
        yield [np.nan, np.inf, 1, -np.inf, 0, np.nan, 2]
    elif np.inf in compared:
        yield [np.inf, -np.inf, 1, 0, np.inf, 2, 3]


def sizes_for_two_tiles(function: Any, symbols: Collection[str], least: int) -> dict[frozenset[str], int]:
    """For the symbols that a grid or a loop counts tiles of: a size with two or more, where `least` gives fewer."""
    divided = [(each.a, constant(each.b)) for each in find_all(function, (tirx.FloorDiv, tirx.Div))]
    stepped = [(loop.extent, constant(loop.step)) for loop in find_all(function, tirx.For)]
    found: dict[frozenset[str], int] = {}
    for length, tile in [*divided, *stepped]:
        if tile and (size := _size_for(length, tile, symbols, least)) > least:
            names = frozenset(map(ir.name_of, variables_in(length))).intersection(symbols)
            found[names] = max(size, found.get(names, 0))
    return found


def _size_for(length: Any, tile: int, symbols: Collection[str], least: int) -> int:
    """`least` if no size gives the length two tiles. Any other variable in it is the index of a thread or a loop."""
    names, size = set(map(ir.name_of, variables_in(length))), least
    if names.isdisjoint(symbols) or find_all(length, ir.TensorLoad):
        return least
    with contextlib.suppress(Fault, Unsupported):
        while size < _LARGEST_SIZE:
            if value_of(length, {name: size if name in symbols else 0 for name in names}) >= 2 * tile:
                return size
            size = 2 * size + 1
    return least
