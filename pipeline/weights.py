"""Keeping a graph's weights outside its library, for the cache.

TVM copies a library's constants three times as it loads them. From a file of their own they are read once.
"""

import contextlib
import math
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tvm_ffi
import xxhash
from tvm import relax

from tracer.adapter.tensors import as_array, is_on_host
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import rewrite
from tracer.pipeline.signatures import ALIGNMENT
from tracer.store.format import arrays

_SUPPLIER = "vm.builtin.tracer_weights"  # With that prefix, it is no kernel to the probes.
_LEAST_ELEMENTS = 1024
_supplying = threading.Lock()


class WeightsFile(msgspec.Struct):
    """What such a file holds: the type, shape and first byte of each tensor."""

    tensors: list[tuple[str, tuple[int, ...], int]]
    size: int
    hash: bytes

    @classmethod
    def write(cls, path: Path, weights: list[Any]) -> "WeightsFile":
        digest, tensors = xxhash.xxh3_128(), []
        with path.open("wb") as file:
            for each in weights:
                tensors.append((str(each.dtype), tuple(each.shape), file.tell()))
                values = arrays.raw_bytes(np.asarray(as_array(each)))
                for piece in (values, bytes(-len(values) % ALIGNMENT)):
                    digest.update(piece)
                    file.write(piece)
            return cls(tensors, file.tell(), digest.digest())

    def read(self, path: Path) -> list[Any] | None:
        """None if the file holds anything else. What is checked is the very memory that is handed out."""
        room = np.empty(self.size + ALIGNMENT, np.uint8)  # In one piece, for which NumPy asks for huge pages.
        memory = room[-room.ctypes.data % ALIGNMENT :][: self.size]
        with path.open("rb") as file:
            if file.readinto(memory.data) != self.size or xxhash.xxh3_128_digest(memory.data) != self.hash:
                return None
        # DLPack from NumPy lacks some of TVM's types, so each tensor is a view of bytes.
        return [tvm_ffi.from_dlpack(memory[start:])._create_view(shape, dtype) for dtype, shape, start in self.tensors]


def without_weights(module: Any) -> tuple[Any, list[Any]]:
    """The module as it goes to TVM's bytecode generator, with graphs that ask for their weights; and those."""
    places: dict[Any, int] = {}
    weights = relax.Var("weights")

    def fetched(constant: Any) -> Any:
        if not _is_weight(constant):
            return constant
        return relax.TupleGetItem(weights, places.setdefault(ir.value_of(constant), len(places)))

    module = module.clone()
    for name, function in module.functions_items():
        if isinstance(function, relax.Function):
            body = rewrite(function.body, [(ir.GenericConst, fetched)])
            if not body.same_as(function.body):
                asking = relax.BindingBlock([relax.VarBinding(weights, relax.Call(relax.ExternFunc(_SUPPLIER), []))])
                body, result = relax.SeqExpr([asking, *body.blocks], body.body), ir.result_type(function)
                module[name] = relax.Function(function.params, body, result, function.is_pure, function.attrs)
    return module, list(places)


@contextlib.contextmanager
def supplied(weights: list[Any], device: Any) -> Iterator[None]:
    """A virtual machine that is made in here gets these weights, since it looks its functions up only then."""
    placed = tvm_ffi.Array([each if each.device == device else each.copyto(device) for each in weights])
    with _supplying:
        tvm_ffi.register_global_func(_SUPPLIER, lambda: placed)
        try:
            yield
        finally:
            tvm_ffi.remove_global_func(_SUPPLIER)


def _is_weight(constant: Any) -> bool:
    """Small constants stay in the library, and so do those with a device or a packing of their own."""
    tensor = ir.value_of(constant)
    if not isinstance(tensor, tvm_ffi.Tensor) or ir.type_of(constant).vdevice is not None:
        return False
    is_plain = is_on_host(tensor) and tensor.dtype.lanes == 1 and not tensor.dtype.bits % 8
    return is_plain and math.prod(tensor.shape) >= _LEAST_ELEMENTS
