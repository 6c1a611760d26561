"""The files of the call log in a spool. They are mapped, so a record costs no system call and outlives a crash."""

import array
import contextlib
import ctypes
import mmap
import os
import struct
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from tracer.store.files.spool import CALL_RECORDS, Counter, Spool, SpoolWriter, out_of_the_way
from tracer.store.format import call_log
from tracer.store.format.call_log import CALL, EXTRA_SHIFT, NUMBER_SHIFT, RECORD_BYTES, VALUE_ALIGNMENT

DECLARATIONS, VALUES = ".declarations", ".values"  # The suffixes of a segment's other two files.

# The words of `SegmentWriter.cursor`. Native code shares them, and has three more of its own.
ADDRESS, NEXT, CAPACITY, OPEN, ORIGIN, VALUES_ADDRESS, VALUE_BYTES, VALUE_CAPACITY, ALLOWANCE = range(9)
_CURSOR_WORDS = 12

_FIRST_CAPACITY = 128
_FULL_RECORDS = 30_000
_FULL_VALUE_BYTES = 12 << 20
_MOST_VALUE_BYTES = 24 << 20
_SPARE_VALUE_BYTES = 64 << 10
_FULL_DECLARATIONS = 4096
_pack_words = struct.Struct("=qqq").pack_into
_pack_tensor = struct.Struct("=16sq").pack_into
_encode = msgspec.json.Encoder().encode


class SegmentWriter:
    """One segment, for one call at a time. The word `OPEN` is the position of the innermost call that is running.

    Once it `is_full`, the next call should go into another.
    """

    def __init__(self, spool: Spool, writer: SpoolWriter, origin: int) -> None:
        self._files: dict[str, int] = {}
        self._writer = writer
        stem = f"{time.monotonic_ns():020}-{os.getpid()}-{id(self):x}"
        for suffix in (DECLARATIONS, VALUES, CALL_RECORDS):
            self._files[suffix] = out_of_the_way(spool.open(stem + suffix, os.O_RDWR | os.O_EXCL))
        self.cursor = array.array("q", [0] * _CURSOR_WORDS)
        self.cursor[ORIGIN] = origin
        self.cursor_address = self.cursor.buffer_info()[0]
        self.is_full = False
        self.names = 0  # How many it has declared.
        self._first_ids: list[tuple[int, int]] = []  # Each with the position from which it holds.
        self._numbers: dict[call_log.Declaration, int] = {}
        self._counts = {call_log.Function: 0, call_log.Slot: 0}
        self._call = 0
        self._parent = self._thread = -1
        self.grow()

    def open_id(self) -> int:
        """That of the kernel that is running, or else of the call."""
        position = self.cursor[OPEN]
        return next(first + position - since for first, since in reversed(self._first_ids) if since <= position)

    def number_of(self, declaration: call_log.Function | call_log.Slot) -> int:
        if (number := self._numbers.get(declaration)) is None:
            self._declare(declaration)
            number = self._numbers[declaration] = self._counts[type(declaration)]
            self._counts[type(declaration)] += 1
            self.is_full |= len(self._numbers) >= _FULL_DECLARATIONS
        return number

    def declare_names(self, names: Sequence[str]) -> None:
        """`names` only ever grows."""
        if (count := len(names)) > self.names:
            self._declare(call_log.KernelNames(list(names[self.names : count])))
            self.names = count

    def begin_call(self, function: int, parent: int, thread: int, started: int) -> None:
        if parent != self._parent or thread != self._thread:
            self._add(parent, thread, call_log.SCOPE)
            self._parent, self._thread = parent, thread
        self._call = self.cursor[OPEN] = position = self._add(started, 0, CALL | function << NUMBER_SHIFT)
        if position >= _FULL_RECORDS:
            self.is_full = True

    def end_call(self, started: int, ended: int) -> None:
        words, at = self._words, 3 * self._call
        if self.cursor[OPEN] != self._call:
            self.close_open_calls(ended, has_failed=False)
            self.cursor[OPEN] = self._call
        words[at], words[at + 1] = started, ended

    def close_open_calls(self, ended: int, *, has_failed: bool) -> None:
        """The call and its kernels, as far as they are open. TVM tells no instrument that a kernel has raised."""
        words, position = self._words, self.cursor[OPEN]
        while self._call and position >= self._call and not words[3 * position + 1]:
            words[3 * position + 2] |= call_log.FAILED if has_failed else 0
            words[3 * position + 1] = ended
            position -= words[3 * position + 2] >> EXTRA_SHIFT

    def has_room_for(self, size: int) -> bool:
        return self.cursor[VALUE_BYTES] + size <= _MOST_VALUE_BYTES

    def add_values(self, data: memoryview) -> int:
        """Returns the `extra` of a record that refers to them."""
        cursor = self.cursor
        start = cursor[VALUE_BYTES]
        end = start + len(data)
        if len(data) > _SPARE_VALUE_BYTES:  # A write costs less than the faults of so many pages.
            self._write(VALUES, data, start)
        else:
            if end >= cursor[VALUE_CAPACITY]:
                capacity = end + _SPARE_VALUE_BYTES
                mapping = self._mapped(VALUES, max(cursor[VALUE_CAPACITY], start), capacity)
                cursor[VALUES_ADDRESS], cursor[VALUE_CAPACITY], self._values = _address_of(mapping), capacity, mapping
            self._values[start:end] = data
        self.is_full |= end >= _FULL_VALUE_BYTES
        cursor[VALUE_BYTES] = end + -end % VALUE_ALIGNMENT
        return start + 1

    def add_tensor(self, fingerprint: bytes, head: int) -> None:
        cursor = self.cursor
        if (position := cursor[NEXT]) == cursor[CAPACITY]:
            position = self.grow()
        _pack_tensor(self._records, position * RECORD_BYTES, fingerprint, head)
        cursor[NEXT] = position + 1

    def grow(self) -> int:
        """Make room for more records, and reserve as many entry ids. Both start small, for the sake of short runs."""
        cursor = self.cursor
        before = cursor[CAPACITY]
        added = max(before, _FIRST_CAPACITY)
        mapping = self._mapped(CALL_RECORDS, before * RECORD_BYTES, (before + added) * RECORD_BYTES)
        first = self._writer.add(Counter.ENTRIES, added) + 1
        _pack_words(mapping, before * RECORD_BYTES, first, 0, call_log.IDS)
        self._first_ids.append((first, before))
        address, words = _address_of(mapping), memoryview(mapping).cast("q")
        # With no call among these statements, Python runs no signal handler between them.
        self._records, self._words = mapping, words
        cursor[ADDRESS], cursor[NEXT], cursor[CAPACITY] = address, before + 1, before + added
        return before + 1

    def seal(self) -> None:
        """Whoever moves the segment into the database may then remove it."""
        self._add(0, 0, call_log.END)

    def __del__(self, close: Any = os.close, suppress: Any = contextlib.suppress) -> None:
        for descriptor in self._files.values():
            with suppress(OSError):  # The program may have closed it.
                close(descriptor)

    def _add(self, first: int, second: int, head: int) -> int:
        cursor = self.cursor
        if (position := cursor[NEXT]) == cursor[CAPACITY]:
            position = self.grow()
        _pack_words(self._records, position * RECORD_BYTES, first, second, head)
        cursor[NEXT] = position + 1
        return position

    def _mapped(self, suffix: str, before: int, size: int) -> mmap.mmap:
        # Real zeros, not a hole: writing to a hole on a full disk would kill the program with SIGBUS.
        self._write(suffix, bytes(size - before), before)
        return mmap.mmap(self._files[suffix], size)

    def _write(self, suffix: str, data: bytes | memoryview, start: int) -> None:
        if os.pwrite(self._files[suffix], data, start) != len(data):
            raise OSError("the disk is full")

    def _declare(self, declaration: call_log.Declaration) -> None:
        line = _encode(declaration) + b"\n"
        if os.write(self._files[DECLARATIONS], line) != len(line):
            raise OSError("the disk is full")


def _address_of(mapping: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))
