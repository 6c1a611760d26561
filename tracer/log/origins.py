"""Where an entry comes from: its thread and its place in the user's source."""

import functools
import itertools
import os
import sys
import sysconfig
import threading
from collections.abc import Callable
from types import CodeType, FrameType

from tracer.store.format import records
from tracer.store.format.fields import clean_text

_PLUMBING = frozenset({"tracer", "tvm", "tvm_ffi", "tilelang", "structlog"})
_STANDARD_LIBRARY = (os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen ")
_MOST_PLACES = 100_000


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs the program's code, and not that of tracer, TVM, tilelang, structlog or Python."""
    names = frame.f_globals
    return _is_users(frame.f_code.co_filename, names.get("__package__") or names.get("__name__"))


@functools.lru_cache(maxsize=4096)
def _is_users(file: str, package: str | None) -> bool:
    if str(package).partition(".")[0] in _PLUMBING:
        return False
    return not file.startswith(_STANDARD_LIBRARY) or "site-packages" in file


def users_frame(start: FrameType | None = None) -> FrameType | None:
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None and not is_users(frame):
        frame = frame.f_back
    return frame


class Origins:
    """Gives each thread and place a number, and writes its record the first time."""

    def __init__(self, new_number: Callable[[], int], write: Callable[[records.Record], None], owner: bool) -> None:
        self._new_number = new_number
        self._write = write
        self._owner = owner
        self._local = threading.local()
        # By identity, since hashing a code object walks its constants. The entry keeps the object alive.
        self._places: dict[tuple[int, int], tuple[int, CodeType]] = {}

    def thread(self) -> int:
        try:
            number: int = self._local.number
        except AttributeError:
            number = self._local.number = self._new_number()
            main = threading.get_ident() == threading.main_thread().ident
            # Not current_thread(), which would add a native thread to the program's list.
            known = (each.name for each in threading.enumerate() if each.ident == threading.get_ident())
            self._write(records.Thread(number, os.getpid(), clean_text(next(known, "native")), main and self._owner))
        return number

    def place(self, frame: FrameType, instruction: int) -> int:
        code = frame.f_code
        key = id(code), instruction
        if known := self._places.get(key):
            return known[0]
        if len(self._places) >= _MOST_PLACES:
            self._places.clear()
        number = self._new_number()
        position = next(itertools.islice(code.co_positions(), max(instruction, 0) // 2, None))
        line, end_line, column, end_column = (part or 0 for part in position)
        file, function = clean_text(code.co_filename), clean_text(code.co_qualname)
        self._write(records.Place(number, file, function, line, end_line, column, end_column))
        self._places[key] = number, code
        return number
