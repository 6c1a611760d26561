"""Asking Linux whether memory has been written, which takes a hundredth of the time of hashing it again.

This is userfaultfd's asynchronous write protection, from Linux 6.7 on. The first write to a protected page only
clears a bit, by whatever code or system call it comes, and PAGEMAP_SCAN reads those bits.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
import platform
import struct
import sys

from tracer.store.files.spool import out_of_the_way

_USERFAULTFD = {"x86_64": 323, "aarch64": 282, "riscv64": 282}
_USER_MODE_ONLY = 1  # It needs no privilege.
_API, _REGISTER, _PAGEMAP_SCAN = 0xC018AA3F, 0xC020AA00, 0xC0606610
_API_VERSION, _WP_UNPOPULATED, _WP_ASYNC, _MODE_WP = 0xAA, 1 << 13, 1 << 15, 2
_PROTECT_MATCHING, _FAIL_IF_UNREGISTERED = 1, 2
_WRITTEN, _IN_A_FILE = 2, 4
_scan_request = struct.Struct("=12Q").pack


class WrittenPages:
    """Addresses must be multiples of `mmap.PAGESIZE`."""

    def __init__(self, faults: int, page_map: int) -> None:
        self._faults, self._page_map = faults, page_map
        self._region = (ctypes.c_uint64 * 3)()

    @classmethod
    def open(cls) -> "WrittenPages | None":
        """None where the system does not offer it, or does not allow it."""
        if sys.platform != "linux" or platform.machine() not in _USERFAULTFD:
            return None
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
            with open("/proc/self/status", "rb") as status:
                # A filter may answer a system call that it does not expect by killing the process.
                if b"\nSeccomp:\t2" in status.read():
                    return None
            descriptor = ctypes.CDLL(None).syscall(_USERFAULTFD[platform.machine()], os.O_CLOEXEC | _USER_MODE_ONLY)
            if descriptor < 0:
                return None
            undo.callback(os.close, faults := out_of_the_way(descriptor))
            fcntl.ioctl(faults, _API, bytearray(struct.pack("=3Q", _API_VERSION, _WP_ASYNC | _WP_UNPOPULATED, 0)))
            pages = cls(faults, out_of_the_way(os.open("/proc/self/pagemap", os.O_RDONLY)))
            undo.pop_all()
            return pages
        return None

    def watch(self, start: int, end: int) -> bool:
        """Forget the writes so far. Returns whether this memory can be watched."""
        try:
            fcntl.ioctl(self._faults, _REGISTER, bytearray(struct.pack("=4Q", start, end - start, _MODE_WP, 0)))
            request = _scan_request(96, _PROTECT_MATCHING | _FAIL_IF_UNREGISTERED, start, end, *[0] * 8)
            fcntl.ioctl(self._page_map, _PAGEMAP_SCAN, bytearray(request))
        except OSError:
            return False
        return True

    def are_private(self, start: int, end: int) -> bool:
        """Not if any page is a file's or is shared, since others may write to those unseen."""
        return self._has_none(start, end, _IN_A_FILE)

    def are_unwritten(self, start: int, end: int) -> bool:
        """A page that has been discarded counts as written. Memory that is mapped anew is not watched."""
        return self._has_none(start, end, _WRITTEN)

    def _has_none(self, start: int, end: int, category: int) -> bool:
        found = ctypes.addressof(self._region)
        request = _scan_request(96, _FAIL_IF_UNREGISTERED, start, end, 0, found, 1, 1, 0, category, 0, category)
        try:
            return not fcntl.ioctl(self._page_map, _PAGEMAP_SCAN, bytearray(request))
        except OSError:
            return False

    def close(self) -> None:
        for descriptor in (self._faults, self._page_map):
            with contextlib.suppress(OSError):
                os.close(descriptor)


def whole_pages(address: int, size: int) -> tuple[int, int]:
    return address + -address % mmap.PAGESIZE, address + size - (address + size) % mmap.PAGESIZE
