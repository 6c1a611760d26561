"""What an exception says, and where it was raised."""

import os
import re
import sys
import traceback
from collections.abc import Sequence
from types import FrameType

_OPERATOR = re.compile(r'ir\.Op\(span[^"]*"([^"]+)".*?support_level=\d+\)')  # TVM prints all that it knows of one.


def error_text(error: BaseException | None) -> str:
    """Its type and first line."""
    if error is None:
        return ""
    line = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0].rstrip(": ")
    return _OPERATOR.sub(r"\1", line[:10_000])[:400]


def causes(error: BaseException | None) -> Sequence[BaseException]:
    found: list[BaseException] = []
    while error is not None and error not in found:
        found.append(error)
        error = error.__cause__ or error.__context__
    return found


def place_of(error: BaseException | None) -> str:
    """The innermost line that is not in an installed package."""
    frames = traceback.extract_tb(error.__traceback__) if error else []
    own = [each for each in frames if "site-packages" not in each.filename and os.path.isfile(each.filename)]
    return f"{own[-1].filename}:{own[-1].lineno}" if own else ""


def tvm_function_of(error: BaseException | None) -> str:
    """The function of TVM's that other code called last, if it was raised in there. TVM's test helpers do not count."""
    called = None
    for frame, _ in traceback.walk_tb(error.__traceback__) if error else ():
        module = str(frame.f_globals.get("__name__", ""))
        if module.startswith(("tvm.", "tvm_ffi.")) and not module.startswith("tvm.testing"):
            called = called or (frame if frame.f_code.co_filename.endswith(".py") else None)
        elif module and module.partition(".")[0] not in {*sys.stdlib_module_names, "tracer"} - {"__main__"}:
            called = None
    return _public_name(called) if called else ""


def _public_name(frame: FrameType) -> str:
    """By the shortest path that leads to it, such as `te.compute`."""
    parts, name = frame.f_globals["__name__"].split("."), frame.f_code.co_qualname.partition(".<locals>")[0]
    first = name.partition(".")[0]
    packages = (".".join(parts[: count + 1]) for count in range(len(parts)))
    package = next(each for each in packages if vars(sys.modules[each]).get(first) is frame.f_globals.get(first))
    return f"{package.removeprefix('tvm.')}.{name}"
