"""IR as TVM's JSON, with any version of tvm-ffi."""

import functools
import json
import pickle
import re
from typing import Any

import tvm
import tvm_ffi
from tvm_ffi.serialization import from_json_graph_str, to_json_graph_str

from tracer.adapter.versions.reflection import fields_of

# From 0.1.15 on, tvm-ffi's writer crashes the process at the first type of a number. Its reader works.
_HAS_WORKING_WRITER = tuple(map(int, re.findall(r"\d+", tvm_ffi.__version__)[:3])) < (0, 1, 15)
_INLINE_FIELDS = range(6)  # In TVMFFITypeIndex: None, int, bool, float, and last DataType.


def save_json(value: Any) -> str:
    """As `tvm.ir.save_json`."""
    if _HAS_WORKING_WRITER:
        return str.__str__(tvm.ir.save_json(value))
    writer = _Writer()
    root = writer.index_of(tvm_ffi.convert(value))
    return json.dumps({"root_index": root, "nodes": writer.nodes, "metadata": {"tvm_version": tvm.__version__}})


class IRPickler(pickle.Pickler):
    """For values that may hold IR, which pickles itself with TVM's own writer."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, tvm_ffi.Object) and not _HAS_WORKING_WRITER:
            return from_json_graph_str, (save_json(value),)
        return NotImplemented


class _Writer:
    """The format is that of `ObjectGraphSerializer`: a list of nodes, which name their parts by position."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self._indices: dict[Any, int] = {}
        self._seen: list[Any] = []  # So that no other object gets the address of one.

    def index_of(self, value: Any) -> int:
        is_object = isinstance(value, tvm_ffi.Object | tvm_ffi.Tensor)
        key = value.__chandle__() if is_object else (type(value), repr(value))
        if (index := self._indices.get(key)) is None:
            node = self._node(value) if is_object else _leaf(value)
            index = self._indices[key] = len(self.nodes)
            self.nodes.append(node)
            self._seen.append(value)
        return index

    def _node(self, value: Any) -> Any:
        kind: Any = type(value)
        if isinstance(value, tvm_ffi.Map | tvm_ffi.Dict):
            data: Any = [self.index_of(each) for pair in value.items() for each in pair]
        elif isinstance(value, tvm_ffi.Array | tvm_ffi.List):
            data = list(map(self.index_of, value))
        elif _writes_itself(kind):
            return _leaf(value)
        else:
            data = {}
            for field in fields_of(kind):
                part = field.getter(value)
                data[field.name] = part if field.field_static_type_index in _INLINE_FIELDS else self.index_of(part)
        return {"type": kind.__tvm_ffi_type_info__.type_key, "data": data}


@functools.cache
def _writes_itself(kind: Any) -> bool:
    """As an operator does by its name, and a tensor by its bytes."""
    index = kind.__tvm_ffi_type_info__.type_index
    return not fields_of(kind) or tvm_ffi.core._lookup_type_attr(index, "__data_to_json__") is not None


def _leaf(value: Any) -> Any:
    """The node of a value that refers to no other."""
    return json.loads(to_json_graph_str(value))["nodes"][-1]
