"""Compiled functions that the program fetched before the probes were in place."""

from typing import Any

import tvm
import tvm_ffi

from tracer.log.origins import users_frame
from tracer.log.recorder import Recorder


def check_variables(recorder: Recorder) -> None:
    """Look through the variables of the code that opened the run. Modules can be mended; functions cannot."""
    if (frame := users_frame()) is None:
        return
    for name, value in {**frame.f_globals, **frame.f_locals}.items():
        kind = type(value)
        if issubclass(kind, tvm.runtime.Executable):
            _forget_functions(value.mod)
            _forget_functions(value._jitted_mod)
        elif issubclass(kind, tvm_ffi.Module):
            _forget_functions(value)
        elif kind is tvm_ffi.Function and not _is_global(value):
            recorder.note(f"{name} was fetched before the first run, so its calls are not recorded", gap="values")


def _forget_functions(module: Any) -> None:
    """A module keeps the functions that were fetched as attributes, and fetches them again if they are gone."""
    cached = vars(module) if module is not None else {}
    for name in [name for name, value in cached.items() if type(value) is tvm_ffi.Function]:
        del cached[name]


def _is_global(function: Any) -> bool:
    names = tvm_ffi.registry.list_global_func_names()
    return any(function.same_as(tvm.get_global_func(name)) for name in names)
