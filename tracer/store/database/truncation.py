"""A database whose end is cut off, as by a copy that was interrupted."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING

from tracer.store.files.own_files import Stamp

if TYPE_CHECKING:
    import tempfile

_HEADER_BYTES = 100


def missing_bytes(path: Path) -> int:
    """How much shorter the file is than its header says.

    Only for a file that is known to be damaged, since closing it here drops SQLite's locks on it in this process.
    """
    page_size, pages = _layout(path)
    return max(page_size * pages - path.stat().st_size, 0)


def without_partial_page(path: Path) -> Path:
    """The file itself, or a private copy that ends with its last whole page.

    SQLite would fill the rest of a page with zeros, and so give wrong rows where it should give an error.
    """
    page_size, _ = _layout(path)
    if path.stat().st_size % page_size == 0:
        return path
    return Path(_copy(path, Stamp.of(path, follow_links=True), page_size).name, "pages.db")


@functools.cache  # One copy serves all connections, until the process ends.
def _copy(path: Path, _: Stamp | None, page_size: int) -> "tempfile.TemporaryDirectory[str]":
    import shutil
    import tempfile  # Every command loads this module, and next to none gets here.

    folder = tempfile.TemporaryDirectory(prefix="tracer-")
    copy = shutil.copyfile(path, Path(folder.name, "pages.db"))
    os.truncate(copy, copy.stat().st_size // page_size * page_size)
    return folder


def _layout(path: Path) -> tuple[int, int]:
    """The size and the number of pages, from SQLite's header. There, a size of 1 stands for 65,536."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    page_size = int.from_bytes(header[16:18])
    return page_size if page_size > 1 else 65_536, int.from_bytes(header[28:32])
