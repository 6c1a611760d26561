"""Arrays as Python source. Each comes back bit for bit."""

import hashlib
import keyword
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tracer.store.format.arrays import Array, is_float

MOST_LISTED = 64
_MOST_KEPT = 16  # A seeded array reads better than a longer list, if it shows the fault too.
ARRAYS_FILE = "arrays.npz"
_WIDTH = 100


class ArrayWriter:
    """`formulas` are expressions for arrays, by their `digest`. `large` collects those that need a file."""

    def __init__(self, formulas: Mapping[bytes, str], taken: Iterable[str]) -> None:
        self._formulas, self.taken = formulas, set(taken)
        self.large: dict[str, Array] = {}

    def new_name(self, wanted: str) -> str:
        name = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_") or "x"
        name = f"x{name}" if name[0].isdigit() else name
        while name in self.taken or keyword.iskeyword(name):
            name += "_"
        self.taken.add(name)
        return name

    def expression(self, array: Array, name: str) -> str:
        if short := self._formulas.get(digest(array)) or literal(array):
            return short
        key = f"{name}_{len(self.large)}"
        self.large[key] = array
        return f'arrays["{key}"]' + (f".view({dtype_text(array.dtype)})" if _is_extension(array.dtype) else "")


def digest(array: Array) -> bytes:
    return hashlib.sha1(repr((array.dtype, array.shape)).encode() + array.tobytes()).digest()


def is_small(array: Array) -> bool:
    return array.size <= _MOST_KEPT or _is_uniform(array)


def literal(array: Array) -> str | None:
    """None if it is too long."""
    dtype = dtype_text(array.dtype)
    if array.size != 1 and not any(array.tobytes()):
        return f"np.zeros({array.shape}, {dtype})"
    if array.size > 1 and _is_uniform(array):
        return f"np.full({array.shape}, {number_text(array.flat[0])}, {dtype})"
    if array.size > MOST_LISTED:
        return None
    if len(text := f"np.array({_nested(array)}, {dtype})") <= _WIDTH - 20:
        return text
    rows = textwrap.wrap(", ".join(map(number_text, array.flat)), _WIDTH, break_on_hyphens=False)
    reshaping = f".reshape{array.shape}" if array.ndim > 1 else ""
    return "np.array([\n" + "".join(f"    {row}\n" for row in rows) + f"], {dtype}){reshaping}"


def dtype_text(dtype: Any) -> str:
    return f"ml_dtypes.{dtype.name}" if _is_extension(dtype) else f'"{dtype.name}"'


def _is_extension(dtype: Any) -> bool:
    return bool(dtype.type.__module__ == "ml_dtypes")


def _is_uniform(array: Array) -> bool:
    data = array.tobytes()
    return data == data[: array.itemsize] * array.size


def _nested(array: Any) -> str:
    return f"[{', '.join(map(_nested, array))}]" if np.ndim(array) else number_text(np.asarray(array)[()])


def number_text(value: Any) -> str:
    if not isinstance(value, np.generic) or not is_float(value.dtype):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if not np.isfinite(exact := float(value)):
        return str(exact).replace("inf", "np.inf").replace("nan", "np.nan")
    shortest = float(str(value))
    return repr(shortest if value.dtype.type(shortest) == value else exact)
