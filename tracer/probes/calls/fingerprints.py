"""The fingerprints of tensors. Large ones, such as weights, are hashed again only when they may have changed."""

import functools
import os
import threading
from typing import NamedTuple

from tracer.probes.calls.written_pages import WrittenPages, whole_pages
from tracer.store.format import arrays, records
from tracer.store.format.arrays import Array

LARGE_BYTES = 256 << 10
_MOST_KNOWN = 4096


class _Known(NamedTuple):
    """`repeats` counts how often in a row it was hashed and found the same.

    With `edges`, its whole pages are watched, and that is the fingerprint of what lies around them.
    """

    fingerprint: bytes
    repeats: int = 0
    edges: bytes | None = None


class _Fingerprints:
    """One for the process, since watching a page anew takes the evidence from anyone else who watches it."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], _Known] = {}  # By address and size.
        self._lock = threading.RLock()

    @functools.cached_property
    def _pages(self) -> WrittenPages | None:
        return WrittenPages.open()

    def of(self, data: memoryview, address: int) -> bytes:
        start, end = whole_pages(address, len(data))
        # A device can write to pinned memory unseen. A transfer of the whole tensor still shows at its ends.
        edges = records.fingerprint_of(data[: start - address + 256]) + records.fingerprint_of(
            data[end - address - 256 :]
        )
        with self._lock:
            known = self._known.pop((address, len(data)), None) or _Known(b"")
            if not (known.edges == edges and self._pages and self._pages.are_unwritten(start, end)):
                # Each first write to a watched page costs a fault, so what is written again and again, even with
                # the same values, is watched ever more seldom. Watching comes first, or a write could fall between.
                is_watched = known.repeats.bit_count() == 1 and self._watch(start, end)
                fingerprint = records.fingerprint_of(data)
                is_watched = is_watched and self._pages is not None and self._pages.are_private(start, end)
                repeats = known.repeats + 1 if fingerprint == known.fingerprint else 0
                known = _Known(fingerprint, repeats, edges if is_watched else None)
            if len(self._known) >= _MOST_KNOWN:
                del self._known[next(iter(self._known))]
            self._known[address, len(data)] = known
            return known.fingerprint

    def close(self) -> None:
        if pages := vars(self).get("_pages"):
            pages.close()

    def _watch(self, start: int, end: int) -> bool:
        if self._pages is None:
            return False
        for address, size in [(address, size) for address, size in self._known if start - size < address < end]:
            self._known[address, size] = self._known[address, size]._replace(edges=None)
        return self._pages.watch(start, end)


_fingerprints = _Fingerprints()


def fingerprint_of(array: Array) -> bytes:
    if array.nbytes < LARGE_BYTES or not (array.flags.c_contiguous and array.dtype.isnative):
        return records.fingerprint_of(arrays.raw_bytes(array))
    return _fingerprints.of(arrays.raw_bytes(array), array.ctypes.data)


def _after_fork() -> None:
    global _fingerprints
    _fingerprints.close()  # Its descriptors lead to the parent's memory.
    _fingerprints = _Fingerprints()


os.register_at_fork(after_in_child=_after_fork)
