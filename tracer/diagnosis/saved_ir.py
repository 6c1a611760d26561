"""Loading IR from TVM's JSON."""

import base64
import re
import struct
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm_ffi.serialization import from_json_graph_str

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import rewrite

_SMALL_TENSOR = re.compile(r'("type":\s*"ffi\.Tensor",\s*"data":\s*")([^"]{0,400})"')
_HEADER = struct.Struct("<24si4s")  # Up to the device, the rank, and the type. The sizes follow.


def load_ir(text: str) -> Any:
    """`tvm.ir.load_json` would first look for old formats, which takes four times as long."""
    try:
        return from_json_graph_str(text)
    except tvm.error.InternalError:  # TVM reads an empty tensor back only if its first size is 0.
        loaded = from_json_graph_str(_SMALL_TENSOR.sub(_with_empty_first_axis, text))
    return rewrite(loaded, [(ir.GenericConst, _in_its_declared_shape)])


def _with_empty_first_axis(found: re.Match[str]) -> str:
    data = base64.b64decode(found[2].replace("\\/", "/"))
    start, rank, dtype = _HEADER.unpack_from(data)
    if 0 not in struct.unpack_from(f"<{rank}q", data, _HEADER.size):
        return found[0]
    longer = _HEADER.pack(start, rank + 1, dtype) + bytes(8) + data[_HEADER.size :]
    return f'{found[1]}{base64.b64encode(longer).decode()}"'


def _in_its_declared_shape(constant: Any) -> Any:
    if not isinstance(value := ir.value_of(constant), tvm_ffi.Tensor) or value.ndim == ir.type_of(constant).ndim:
        return constant
    return tvm.relax.const(np.zeros(tuple(value.shape)[1:], str(value.dtype)), str(value.dtype))
