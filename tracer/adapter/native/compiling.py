"""Compiling the `.ll` files of this folder. No C compiler is needed."""

import ctypes
import functools
import tempfile
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi

from tracer.adapter.dispatch import Muted


@functools.cache
def native_function(file: str, name: str) -> Any:
    """None if this TVM has no LLVM that can compile it."""
    module = _module(file)
    return None if module is None else immortal(tvm_ffi._ffi_api.ModuleGetFunction(module, name, False))


def immortal(function: Any) -> Any:
    """A virtual machine may still run its instrument while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))
    return function


@functools.cache
def _module(file: str) -> Any:
    if (empty_module := tvm.get_global_func("codegen.LLVMModuleCreate", allow_missing=True)) is None:
        return None
    texts = (Path(__file__).with_name(name).read_text() for name in ("types.ll", file))
    with Muted(), tempfile.TemporaryDirectory() as folder:
        header = empty_module('{"kind": "llvm"}', "tracer").inspect_source("ll")  # It has the host's data layout.
        (path := Path(folder, file)).write_text(header + "".join(texts))
        try:
            return tvm_ffi._ffi_api.ModuleLoadFromFile(str(path))
        except RuntimeError:  # Before version 15, LLVM does not know the type `ptr`.
            return None
