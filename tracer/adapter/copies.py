"""Copies into and out of tensors."""

from collections.abc import Callable
from types import FrameType
from typing import Any

import tvm
import tvm_ffi

from tracer.adapter.callers import caller
from tracer.adapter.dispatch import Muted, during, emit, is_watched
from tracer.adapter.events import HOST, Copy, CopyAvoided, Overwrite
from tracer.adapter.tensors import is_on_host
from tracer.intercept import intercept
from tracer.log.origins import is_users
from tracer.text.words import path_text


def install() -> None:
    intercept(tvm.runtime.Tensor, "copyfrom", _copy_in)
    intercept(tvm.runtime.Tensor, "numpy", _copy_out)
    intercept(tvm.runtime.Tensor, "_copyto", _copy_across)
    intercept(tvm.runtime, "from_dlpack", _share)


def copy(event: Copy, do: Callable[..., Any], /, *args: Any) -> Any:
    """Make a copy by calling `do`, as one event however TVM goes about it."""
    with during(event), Muted():
        return do(*args)


def _reason(frame: FrameType) -> str | None:
    """Which line of the program asks for this copy. None for those that TVM makes for itself, as importers do."""
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("tvm.runtime", "tracer.")):
        frame = frame.f_back
    return f"line {frame.f_lineno} of {path_text(frame.f_code.co_filename)} asks for it" if is_users(frame) else None


def _is_reported(*tensors: Any) -> bool:
    """A loop makes copies within the host's memory by the million. Only who watches avoided copies wants those."""
    return is_watched(CopyAvoided) or (not all(map(is_on_host, tensors)) and is_watched(Copy))


def _copy_in(do: Callable[..., Any], tensor: Any, /, source_array: Any) -> Any:
    if isinstance(source_array, tvm_ffi.Tensor) or not is_watched(Copy):  # The former goes on to `_copyto`.
        return do(tensor, source_array)
    if caller().f_code is not tvm.runtime.tensor.__code__:  # That one fills a tensor that it has just made.
        emit(Overwrite())
    if not (_is_reported(tensor) and (reason := _reason(caller()))):
        return do(tensor, source_array)
    return copy(Copy("a tensor", tensor, HOST, str(tensor.device), reason), do, tensor, source_array)


def _copy_out(do: Callable[..., Any], tensor: Any, /) -> Any:
    if not (_is_reported(tensor) and (reason := _reason(caller()))):
        return do(tensor)
    return copy(Copy("a tensor", tensor, str(tensor.device), HOST, reason), do, tensor)


def _copy_across(do: Callable[..., Any], tensor: Any, /, target_nd: Any) -> Any:
    if not is_watched(Copy):
        return do(tensor, target_nd)
    emit(Overwrite())
    if not (_is_reported(tensor, target_nd) and (reason := _reason(caller()))):
        return do(tensor, target_nd)
    return copy(Copy("a tensor", tensor, str(tensor.device), str(target_nd.device), reason), do, tensor, target_nd)


def _share(do: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    tensor = do(*args, **kwargs)
    if is_watched(CopyAvoided) and _reason(caller()):
        emit(CopyAvoided("a tensor", tensor, str(tensor.device), "DLPack shares its memory"))
    return tensor
