"""A native instrument that writes the name and the times of each kernel into the call log."""

import ctypes
import functools
import os
import threading
import time
import weakref
from typing import Any

import tvm_ffi

from tracer.adapter.native.compiling import immortal, native_function
from tracer.adapter.repeats import LoggedCall
from tracer.intercept import hide_own_frames
from tracer.store.format.call_log import KERNEL, NUMBER_SHIFT

BUILTIN_PREFIX = "vm.builtin."

_CURSOR, _HELPER, _CLOCK, _TABLE = range(4)  # The words of the instrument's state.
_SLOTS = 2048
# The one that `time.monotonic_ns` reads. Only macOS has the first.
_CLOCK_ID = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)

kernel_names: list[str] = []  # By their number in the log. It only grows.
_numbers: dict[str, int] = {}
_numbering = threading.Lock()
_clocks: "weakref.WeakValueDictionary[int, KernelClock]" = weakref.WeakValueDictionary()  # By their state's address.


class KernelClock:
    """For one virtual machine, since it knows names by their addresses in that machine's executable."""

    def __init__(self, create: Any) -> None:
        allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("calloc", ctypes.CDLL(None)))
        address = allocate(words := _TABLE + 2 * _SLOTS, 8)
        self.instrument = create(address)
        self._state = memoryview((ctypes.c_char * (8 * words)).from_address(address)).cast("B").cast("q")
        self._state[_HELPER], self._state[_CLOCK] = _helper().__chandle__(), _CLOCK_ID
        self._used_slots = 0
        self.log: LoggedCall | None = None
        _clocks[address] = self

    def write_to(self, log: LoggedCall | None) -> None:
        self.log, self._state[_CURSOR] = log, 0 if log is None else log.cursor_address

    def help(self, name: str, slot: int) -> None:
        is_logged = not name.startswith(BUILTIN_PREFIX)
        self._state[_TABLE + 2 * slot + 1] = KERNEL | _number_of(name) << NUMBER_SHIFT if is_logged else 0
        self._used_slots += 1
        if self._used_slots > _SLOTS * 3 // 4:
            self._state[_TABLE:], self._used_slots = memoryview(bytes(16 * _SLOTS)).cast("q"), 0
        if not (self.log and self.log.prepare()):
            self._state[_CURSOR] = 0


def _number_of(name: str) -> int:
    with _numbering:
        if name not in _numbers:
            kernel_names.append(name)
            _numbers[name] = len(kernel_names) - 1
        return _numbers[name]


def new_clock() -> KernelClock | None:
    """None if this TVM has no LLVM that can compile it."""
    return KernelClock(create) if (create := native_function("kernel_clock.ll", "create")) else None


@functools.cache
def _helper() -> Any:
    def help_instrument(name: str, slot: int, state: int) -> None:
        try:
            _clocks[state].help(str(name), slot)
        except BaseException as error:
            hide_own_frames(error)
            raise

    return immortal(tvm_ffi.convert(help_instrument))


def _after_fork() -> None:
    global _numbering
    _numbering = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
