"""The integer operations whose result TVM leaves undefined.

Its LLVM back end marks additions, subtractions and products of 32 bits or more as never overflowing, and passes
shifts, divisions and casts on to instructions that have no result outside their range.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.pipeline.interpreter.arithmetic import BINARY, DIVISIONS, Operation
from tracer.pipeline.interpreter.faults import Fault
from tracer.pipeline.interpreter.frames import Code, Frame

_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Mod": "%", "FloorDiv": "//", "FloorMod": "%"}


class Check(NamedTuple):
    """`fails` takes the result and the operands. `event` is a format for the operands."""

    fails: Callable[..., Any]
    event: str


def for_binary(kind: str, dtype: np.dtype[Any], unsigned_wraps: bool) -> Check | None:
    bits = 8 * dtype.itemsize
    if kind in ("LShift", "RShift"):
        return Check(lambda _, a, b: (b < 0) | (b >= bits), f"shifts {{}} by {{}} bits, and {dtype} has {bits}")
    if kind not in _SIGNS or dtype.kind not in ("i" if unsigned_wraps else "iu"):
        return None
    event = f"computes {{}} {_SIGNS[kind]} {{}}, which overflows {dtype}"
    if kind in DIVISIONS:
        return Check(lambda _, a, b: (b == -1) & (a == np.iinfo(dtype).min), event) if dtype.kind == "i" else None
    if bits < 32:
        return None

    def has_wrapped(result: Any, a: Any, b: Any) -> Any:
        # Wrapping moves a result by at least the type's whole range, far more than float64 rounds it.
        return np.abs(BINARY[kind](a.astype(np.float64), b.astype(np.float64)) - result) > 2.0 ** (bits - 1)

    return Check(has_wrapped, event)


def for_cast(dtype: np.dtype[Any]) -> Check:
    """Of a float to this integer type."""
    least, beyond = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max + 1)

    def does_not_fit(_: Any, value: Any) -> Any:
        whole = np.trunc(value.astype(np.float64))
        return ~((whole >= least) & (whole < beyond))

    return Check(does_not_fit, f"casts {{}} to {dtype}, which cannot hold it")


def checked(operation: Operation, check: Check, *operands: Code) -> Code:
    def run(frame: Frame) -> Any:
        values = [operand(frame) for operand in operands]
        result = operation(*values)
        if not (failing := frame.needed(check.fails(result, *values))).any():
            return result
        if frame.arbitrary:
            return np.where(failing, frame.arbitrary(result.dtype), result)[()]
        failing, *values = np.broadcast_arrays(failing, *values)
        first = (each.reshape(-1)[failing.argmax()] for each in values)
        raise Fault("undefined", frame.function, check.event.format(*first))

    return run
