"""Tensors, and the stores behind one element."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracer.compare.numbers import beyond, unequal
from tracer.errors import TracerError
from tracer.query.why import Cause, why_in_tensor
from tracer.render import planes
from tracer.render.nonfinite import unchecked_notes
from tracer.render.tables import nonfinite_lines
from tracer.render.why import tree_lines
from tracer.store.format.arrays import Array, is_float
from tracer.store.format.model_nodes import PARAMETER
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import tensor_type
from tracer.store.read.steps import Steps
from tracer.store.read.stores import Selection, Store, StoreLog
from tracer.store.read.tensor_search import (
    NonfiniteTensors,
    TensorFilter,
    entries_with_tensors,
    first_made,
    first_nonfinite_tensors,
    hashed_count,
)
from tracer.store.read.tensors import Tensor, tensor_at, tensors_of
from tracer.text.lines import Line, Styled, dim
from tracer.text.model_nodes import last_node_text, node_text, nodes_text
from tracer.text.stores import Naming, naming_for
from tracer.text.words import counted, decimals_apart, printable
from tracer.viewer.comparing import tolerance_of
from tracer.viewer.links import link
from tracer.viewer.request import ApiRequest, ResultCache, edition_of, pieces

_PAGE = 100
_MOST_STORES = 200
_TENSOR_KEYS = ("call", "role", "shape", "whole", "mean", "nan", "inf")

_nonfinite: ResultCache[dict[str, Any]] = ResultCache(8)


def listed(request: ApiRequest) -> dict[str, Any]:
    """The tensors of a page of calls, `from` an entry on. `earlier` and `later` are where other pages begin."""
    reader, start = request.reader(), request.get("from", int, 0)
    chosen = TensorFilter(request.get("filter", str, ""), request.get("nonfinite", bool, False))
    entries, earlier = (entries_with_tensors(reader, chosen, start, count) for count in (_PAGE + 1, -_PAGE))
    rows = filter(None, map(reader.entry, entries[:_PAGE]))
    return {
        "calls": [
            {
                "id": row.id,
                "name": printable(row.text),
                "nodes": last_node_text(reader.nodes.of_call(row)),
                "tensors": list(map(_item, tensors_of(reader, row))),
            }
            for row in rows
        ],
        "earlier": earlier[0] if earlier else None,
        "later": entries[_PAGE] if len(entries) > _PAGE else None,
        "unchecked": hashed_count(reader) if chosen.nonfinite else 0,
        "level": reader.info.setting("log_level"),
    }


def nonfinite(request: ApiRequest) -> dict[str, Any]:
    """Where the first NaN or inf was made, the tensors in which others were, and what could not be checked."""
    reader = request.reader()
    return _nonfinite.get(edition_of(reader), lambda: _first_nonfinite(reader, first_nonfinite_tensors(reader)))


def plane(request: ApiRequest) -> dict[str, Any]:
    """Of a `tensor`, or of what it differs by from the tensor `against` in the run `with`.

    Unless `at` says otherwise, it is the plane of the first difference, else of the first NaN, else of the first inf.
    """
    tensor, other = _tensors(request)
    about: dict[str, Any] = {"tensor": _item(tensor), "against": other and _item(other)}
    if hashed := next((each for each in (tensor, other) if each and each.is_hashed), None):
        return about | {"missing": printable(hashed.why_hashed())}
    is_whole = tensor.whole and (other is None or other.whole)
    arrays = [np.asarray(each) if is_whole else each.sample for each in (other, tensor) if each]
    values = planes.difference(*arrays) if other else planes.real(*arrays)
    about |= {"histogram": planes.histogram(values), "counted": values.size, "sampled": not is_whole}
    about["is_complex"] = any(each.dtype.kind == "c" for each in arrays)
    if other:
        tolerance = tolerance_of(request)
        kind, marked = "difference", np.asarray(beyond(arrays[0], arrays[1], tolerance))
        counts = {"differing": int(marked.sum()), "unequal": int(np.count_nonzero(unequal(*arrays)))}
        about |= counts | {"tolerance": tolerance, "difference": _figures(values, arrays)}
    else:
        kind, marked = ("NaN", np.isnan(values)) if about["histogram"]["nan"] else ("inf", np.isinf(values))
    if not (is_whole and values.size):
        return about
    at = request.numbers("at") or list(map(int, np.unravel_index(np.argmax(marked), tensor.shape)))
    chosen = planes.Plane.of(tensor.shape, request.numbers("axes"), at, request.numbers("window"))
    rows, columns, block = planes.extremes(chosen.taken_from(values))
    shown = [chosen.taken_from(each)[rows, columns] for each in (values, *arrays)]
    about |= chosen._asdict() | {"block": block, "cells": _exact(shown[0], shown[1:]).tolist()}
    about["extremes"] = None if block == (1, 1) else (rows % block[0] * block[1] + columns % block[1]).tolist()
    return about | {"marks": {"kind": kind, **planes.steps_among(marked, chosen)} if marked.any() else None}


def cell(request: ApiRequest) -> dict[str, Any]:
    """The element `at`, its stores, and the tree of `tracer why`. `missing` says why there are none.

    The stores of the tensor `against` are beside its own, each pair with enough digits to differ.
    """
    tensor, other = _tensors(request)
    index = planes.Plane.of(tensor.shape, [], request.numbers("at"), []).at
    found: dict[str, Any] = {
        "value": str(np.asarray(tensor)[index]),
        "against": other and str(np.asarray(other)[index]),
    }
    reader = request.reader()
    try:
        cause = why_in_tensor(reader, tensor, index)
    except TracerError as error:
        return found | {"missing": printable(str(error))}
    sides = [(naming_for(reader), *_stores_behind(reader, cause))]
    if other:
        try:
            earlier = request.reader("with")
            sides.append((naming_for(earlier), *_stores_behind(earlier, why_in_tensor(earlier, other, index))))
        except TracerError as error:
            found["missing_in_other"] = printable(str(error))
    decimals = [_decimals_apart(each, sides[0][0].decimals) for each in zip(*(side[1] for side in sides), strict=False)]
    found["stores"] = [list(map(pieces, _store_lines(*side, decimals))) for side in sides]
    why = tree_lines(cause, _with_decimals(sides[0][0], max(decimals, default=0)))
    return found | {"why": list(map(pieces, why))}


def _first_nonfinite(reader: RunReader, found: NonfiniteTensors) -> dict[str, Any]:
    tensors = found.tensors
    first = first_made(tensors) or next((each for each in tensors if each.nan), next(iter(tensors), None))
    lines = list(filter(None, nonfinite_lines(tensors, naming_for(reader), Steps(reader)))) if tensors else []
    made = [each for each in tensors if each.makes_nonfinite]
    if first and first.makes_nonfinite and reader.child_count(first.call, most=1):
        if first.nodes:  # Those of the function's result, which need not have made it.
            lines[0] = [Styled(f"first {'NaN' if first.nan else 'inf'} inside {first.kernel}", "bold")]
        lines.append([dim("to see which kernel inside it, record with --log-level=2")])
    lines += [[dim(note)] for note in unchecked_notes(reader, found)]
    return {
        "lines": list(map(pieces, lines)),
        "first": first and link(f"The first {'NaN' if first.nan else 'inf'}", "values", tensor=first.key),
        "is_made": bool(first and first.makes_nonfinite),
        "made": {each.key: "NaN" if each.nan else "inf" for each in made},
    }


def _exact(values: Array, arrays: list[Array]) -> Array:
    """`values` are those of one array, or what the second of two differs by. Whole numbers come as text.

    Neither a float64 nor the page's numbers hold every int64.
    """
    if any(is_float(each.dtype) or each.dtype.kind == "c" for each in arrays):
        return values
    *earlier, later = (np.vectorize(int, [object])(each) for each in arrays)
    return np.asarray(later - sum(earlier)).astype(str)


def _figures(values: Array, arrays: list[Array]) -> dict[str, Any]:
    """Of a difference. Like those of a tensor, the first three cover its finite elements."""
    flat = values.reshape(-1)
    finite, nan = np.flatnonzero(np.isfinite(flat)), int(np.isnan(flat).sum())
    counts = {"nan": nan, "inf": flat.size - finite.size - nan}
    if not finite.size:
        return counts
    ends = finite[[flat[finite].argmin(), flat[finite].argmax()]]
    low, high = _exact(flat[ends], [each.reshape(-1)[ends] for each in arrays]).tolist()
    return counts | {"min": low, "max": high, "mean": float((flat[finite] / finite.size).sum())}


def _stores_behind(reader: RunReader, cause: Cause) -> tuple[list[Store], int]:
    """The first stores to an element, and the count of the others."""
    if not (cause.steps and (call := reader.entry((last := cause.steps[-1].store).call))):
        return [], 0
    stores = StoreLog(reader).stores(call, Selection(last.buffer, last.index))
    return list(itertools.islice(stores, _MOST_STORES)), sum(1 for _ in stores)


def _decimals_apart(stores: tuple[Store, ...], least: int) -> int:
    """As many as it takes to see each value in which the first store and the last differ."""
    a, b = ([each.new, *(operand.value for operand in each.operands)] for each in (stores[0], stores[-1]))
    return max(decimals_apart(x, y, least) for x, y in zip(a, b, strict=False))


def _with_decimals(naming: Naming, decimals: int) -> Naming:
    precise = copy.copy(naming)
    precise.decimals = max(decimals, naming.decimals)
    return precise


def _store_lines(naming: Naming, stores: list[Store], rest: int, decimals: list[int]) -> Iterator[Line]:
    for store, count in zip(stores, itertools.chain(decimals, itertools.repeat(0)), strict=False):
        yield [_with_decimals(naming, count).store(store)]
    if rest:
        yield [dim(f"and {counted(rest, 'more store')}; `tracer stores` prints them all")]


def _tensors(request: ApiRequest) -> tuple[Tensor, Tensor | None]:
    tensor = tensor_at(request.reader(), request.get("tensor", str))
    other = (key := request.optional("against", str)) and tensor_at(request.reader("with"), key)
    if other and other.shape != tensor.shape:
        raise TracerError(
            f"{other.buffer} has the shape {list(other.shape)} and {tensor.buffer} has {list(tensor.shape)}, "
            "so they cannot be subtracted. Choose tensors of one shape."
        )
    return tensor, other or None


def _item(tensor: Tensor) -> dict[str, Any]:
    return {
        "key": tensor.key,
        "kernel": printable(tensor.kernel),
        "name": printable(tensor.buffer),
        "label": tensor.label and printable(tensor.label),
        "nodes": [printable(node_text(node)) for node in tensor.nodes],
        "origin": nodes_text(tensor.nodes),
        "weight": next((printable(node.name or "") for node in tensor.nodes if node.op == PARAMETER), None),
        "type": tensor_type(tensor.dtype, tensor.shape),
        **{name: getattr(tensor, name) for name in _TENSOR_KEYS},
        **{name: str(end) if isinstance(end, int) else end for name, end in [("min", tensor.min), ("max", tensor.max)]},
    }
