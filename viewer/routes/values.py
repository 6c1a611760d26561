"""Tensors, and the stores behind one element."""

import itertools
from typing import Any

import numpy as np

from tracer.compare.numbers import unequal
from tracer.errors import TracerError
from tracer.query.why import why_in_tensor
from tracer.render import planes
from tracer.render.why import tree_lines
from tracer.store.format.model_nodes import PARAMETER
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import tensor_type
from tracer.store.read.stores import Selection, StoreLog
from tracer.store.read.tensor_search import TensorFilter, entries_with_tensors, hashed_count
from tracer.store.read.tensors import Tensor, tensor_at, tensors_of
from tracer.text.lines import Line, dim
from tracer.text.model_nodes import last_node_text, node_text, nodes_text
from tracer.text.stores import naming_for
from tracer.text.words import counted, printable
from tracer.viewer.request import ApiRequest, pieces

_PAGE = 100
_MOST_STORES = 200
_TENSOR_KEYS = ("call", "role", "shape", "whole", "min", "max", "mean", "nan", "inf")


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


def plane(request: ApiRequest) -> dict[str, Any]:
    """Of a `tensor`, or of what it differs by from the tensor `against` in the run `with`."""
    tensor, other = _tensors(request)
    about: dict[str, Any] = {"tensor": _item(tensor), "against": other and _item(other)}
    if hashed := next((each for each in (tensor, other) if each and each.is_hashed), None):
        return about | {"missing": printable(hashed.why_hashed())}
    is_whole = tensor.whole and (other is None or other.whole)
    arrays = [np.asarray(each) if is_whole else each.sample for each in (other, tensor) if each]
    values = planes.difference(*arrays) if other else planes.real(*arrays)
    about |= {"histogram": planes.histogram(values), "counted": values.size, "sampled": not is_whole}
    about["differing"] = other and int(np.count_nonzero(unequal(*arrays)))
    if not (is_whole and values.size):
        return about
    chosen = planes.Plane.of(tensor.shape, *map(request.numbers, ("axes", "at", "window")))
    cells, block = planes.pooled(chosen.taken_from(values))
    return about | chosen._asdict() | {"block": block, "cells": cells.tolist()}


def cell(request: ApiRequest) -> dict[str, Any]:
    """The element `at`, its stores, and the tree of `tracer why`. `missing` says why there are none."""
    tensor, other = _tensors(request)
    index = planes.Plane.of(tensor.shape, [], request.numbers("at"), []).at
    values = {"value": str(np.asarray(tensor)[index]), "against": other and str(np.asarray(other)[index])}
    try:
        return values | _history(request.reader(), tensor, index)
    except TracerError as error:
        return values | {"missing": printable(str(error))}


def _history(reader: RunReader, tensor: Tensor, index: tuple[int, ...]) -> dict[str, Any]:
    cause, naming = why_in_tensor(reader, tensor, index), naming_for(reader)
    lines: list[Line] = []
    if cause.steps and (call := reader.entry((last := cause.steps[-1].store).call)):
        stores = StoreLog(reader).stores(call, Selection(last.buffer, last.index))
        lines = [[naming.store(store)] for store in itertools.islice(stores, _MOST_STORES)]
        if rest := sum(1 for _ in stores):
            lines.append([dim(f"and {counted(rest, 'more store')}; `tracer stores` prints them all")])
    return {"stores": list(map(pieces, lines)), "why": list(map(pieces, tree_lines(cause, naming)))}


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
    }
