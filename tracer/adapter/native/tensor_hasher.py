"""Hashing a call's tensors and adding their records, in one call of native code."""

import array
import contextlib
import ctypes
import enum
import functools
import struct
import sys
from collections.abc import Sequence
from typing import Any

import xxhash

from tracer.adapter.native.compiling import native_function

# An entry is a tensor's layout, its size, its `OnChange`, the head of a record without values, the fingerprint and
# the head that it had last, and whether it is left to Python. Before the entries come the cursor and the hash function.
_ENTRY = struct.Struct("=qqqq16sqq")
_WORDS = _ENTRY.size // 8
_REFUSALS = (TypeError, ValueError, RuntimeError, BufferError, OverflowError)  # Of a value that TVM cannot take.
_FILE = "tensor_hasher.ll"


class OnChange(enum.IntEnum):
    """What native code does with a tensor whose content is not what it was."""

    LEAVE = 0
    KEEP = 1
    HASH = 2


class TensorHasher:
    """For lists of `count` values. It leaves each to Python until it has been told what to expect there."""

    def __init__(self, cursor_address: int, count: int) -> None:
        self._xxh3 = _xxh3_address()
        self._add_all = native_function(_FILE, "add_all") if self._xxh3 else None
        self._table = array.array("q", [cursor_address, self._xxh3, *[0] * (_WORDS * (count + 1) - 2)])
        self._address, self._count, self._expects_any = self._table.buffer_info()[0], count, False

    def add(self, values: Sequence[Any]) -> Sequence[int]:
        """Returns the places of the values that it has left."""
        if self._expects_any and len(values) == self._count:
            try:
                if not self._add_all(self._address, *values):  # type: ignore[misc]
                    return ()
                return [at for at, is_left in enumerate(self._table[2 * _WORDS - 1 :: _WORDS]) if is_left]
            except _REFUSALS:
                pass
        return range(len(values))

    def expect(
        self, at: int, value: Any, size: int, on_change: OnChange, slot_head: int, last: tuple[bytes, int]
    ) -> None:
        """`last` is the fingerprint of this value and the head of its record."""
        with contextlib.suppress(*_REFUSALS):
            if self._add_all and (layout := native_function(_FILE, "layout")(value)):
                _ENTRY.pack_into(self._table, _ENTRY.size * (at + 1), layout, size, on_change, slot_head, *last, 0)
                self._expects_any = True


@functools.cache
def _xxh3_address() -> int:
    """Of the C function in the package xxhash, or 0 if that hides it. The first name picks the CPU's best code."""
    library = ctypes.CDLL(xxhash._xxhash.__file__)  # type: ignore[attr-defined]
    found = (getattr(library, name, None) for name in ("XXH3_128bits_dispatch", "XXH3_128bits"))
    function = next(filter(None, found), None) if sys.byteorder == "little" else None
    return (function and ctypes.cast(function, ctypes.c_void_p).value) or 0
