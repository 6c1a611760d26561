"""Copies between the host and a device, made or avoided."""

import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import tvm
import tvm_ffi

from tracer.log.intercept import intercept
from tracer.log.origins import is_users
from tracer.probes.tracing.messages import described, say
from tracer.probes.watching import Muted, active_recorder, traced_settings
from tracer.render.words import path_text

HOST = "the host"


def install() -> None:
    intercept(tvm.runtime.Tensor, "copyfrom", _copy_in)
    intercept(tvm.runtime.Tensor, "numpy", _copy_out)
    intercept(tvm.runtime.Tensor, "_copyto", _copy_across)
    intercept(tvm.runtime, "from_dlpack", _share)


def copy(name: str, tensor: Any, source: str, destination: str, reason: str, do: Callable[[], Any]) -> Any:
    """Make a copy by calling `do`. It is recorded if it leaves the host's memory, or is traced."""
    settings, recorder = traced_settings(), active_recorder()
    is_traced = bool(settings and (settings.trace_copies or (settings.show_why and not settings.trace_skipped_copies)))
    text, size = f"{name} from {source} to {destination}", _size(tensor)
    if settings and is_traced:
        say(f"copy {text} ({described(tensor)}, {size:,} bytes){f': {reason}' if settings.show_why else ''}")
    stays_in_memory = all(place == HOST or place.startswith("cpu") for place in (source, destination))
    is_recorded = recorder and (is_traced or not stays_in_memory)
    with recorder.begin("transfer", text, {"bytes": size}) if recorder and is_recorded else nullcontext(), Muted():
        result = do()
    if settings and settings.show_state:
        say(f"{name} is now on {source} and on {destination}")
    return result


def skipped(name: str, tensor: Any, destination: str, reason: str) -> None:
    settings = traced_settings()
    if settings and (settings.trace_skipped_copies or (settings.show_why and not settings.trace_copies)):
        why = f": {reason}" if settings.show_why else ""
        say(f"skip copying {name} to {destination} ({described(tensor)}, {_size(tensor):,} bytes){why}")


def changed_on_host(name: str) -> None:
    if (settings := traced_settings()) and settings.show_state:
        say(f"{name} is now on {HOST} only: it has changed there")


def _size(tensor: Any) -> int:
    return int(math.prod(tensor.shape) * tvm_ffi.dtype(str(tensor.dtype)).itemsize)


def _asked_by() -> str | None:
    """The program's line that calls TVM for this copy, if it is traced. The importers' own copies are not."""
    if not traced_settings():
        return None
    frame = sys._getframe(3)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("tvm.runtime", "tracer.")):
        frame = frame.f_back
    return f"line {frame.f_lineno} of {path_text(frame.f_code.co_filename)} asks for it" if is_users(frame) else None


def _copy_in(do: Callable[..., Any], tensor: Any, /, source_array: Any) -> Any:
    if isinstance(source_array, tvm_ffi.Tensor) or not (reason := _asked_by()):
        return do(tensor, source_array)
    return copy("a tensor", tensor, HOST, str(tensor.device), reason, lambda: do(tensor, source_array))


def _copy_out(do: Callable[..., Any], tensor: Any, /) -> Any:
    if not (reason := _asked_by()):
        return do(tensor)
    return copy("a tensor", tensor, str(tensor.device), HOST, reason, lambda: do(tensor))


def _copy_across(do: Callable[..., Any], tensor: Any, /, target_nd: Any) -> Any:
    if not (reason := _asked_by()):
        return do(tensor, target_nd)
    return copy("a tensor", tensor, str(tensor.device), str(target_nd.device), reason, lambda: do(tensor, target_nd))


def _share(do: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    tensor = do(*args, **kwargs)
    if _asked_by():
        skipped("a tensor", tensor, str(tensor.device), "DLPack shares its memory")
    return tensor
