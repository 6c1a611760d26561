"""Who has called a patched function."""

import os
import sys
from types import FrameType

import tvm

from tracer import intercept

_FILES = tvm.__file__, os.path.dirname(__file__), getattr(sys.modules.get("tilelang"), "__file__", tvm.__file__)
_LIBRARIES = tuple(os.path.join(os.path.dirname(path), "") for path in _FILES)


def is_library_file(path: str) -> bool:
    """Whether it is TVM's, or a patch of it."""
    return path.startswith(_LIBRARIES) or path == intercept.__file__


def caller() -> FrameType:
    """The frame that called the patch, for use inside a hook."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name != "stand_in":
        frame = frame.f_back
    return frame.f_back or frame


def script_line() -> str:
    """The caller's file and line. Empty if the caller is TVM itself or tracer's pipeline."""
    frame = caller()
    file = frame.f_code.co_filename
    is_library = file.startswith(_LIBRARIES) or str(frame.f_globals.get("__name__")).startswith("tracer.")
    return "" if is_library else f"{file}:{frame.f_lineno}"


def line_outside_tvm() -> str:
    """As `script_line`, for the code that has called into TVM, however deep the patch lies."""
    frame = caller()
    while frame.f_back and (frame.f_code.co_filename.startswith(_LIBRARIES) or frame.f_code.co_name == "stand_in"):
        frame = frame.f_back
    is_library = str(frame.f_globals.get("__name__")).startswith(("tracer.", "torch."))
    return "" if is_library else f"{frame.f_code.co_filename}:{frame.f_lineno}"
