"""What the routes share: a request with the runs that it names, a cache for slow answers, and lines as JSON."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from tracer.api.database import Database, connection_of
from tracer.api.runs import Run, reader_of
from tracer.errors import TracerError
from tracer.settings import process
from tracer.store.database import catalog
from tracer.store.read.reader import RunReader
from tracer.text.lines import Line, Styled, all_styled
from tracer.text.words import printable

T = TypeVar("T")
_REQUIRED: Any = object()
_LARGEST = 2**62  # SQLite's integers have 64 bits.


class DatabaseUnavailable(TracerError):
    """The database cannot be opened just now. The page shows the view again once it can."""


class ApiRequest(contextlib.ExitStack):
    """Each has connections of its own, so that a slow one holds up no other. They stop once it is cancelled."""

    def __init__(self, path: Path, parameters: Mapping[str, str]) -> None:
        super().__init__()
        self.path, self._parameters = path, parameters
        self.cancelled = threading.Event()

    def get(self, name: str, kind: type[T], default: T = _REQUIRED) -> T:
        if not (text := self._parameters.get(name)):
            if default is _REQUIRED:
                raise TracerError(f"the address lacks {name}. Start again from the list of runs.")
            return default
        return _read(name, text, kind)

    def optional(self, name: str, kind: type[T]) -> T | None:
        return self.get(name, kind) if self._parameters.get(name) else None

    def numbers(self, name: str) -> list[int]:
        return [_read(name, each, int) for each in self.get(name, str, "").split(",") if each]

    def database(self, snapshot: str | None = None) -> Database:
        paths = [self.path] if snapshot is None else [each for each in self.snapshots() if each.name == snapshot]
        if not paths:
            raise TracerError(f"there is no snapshot {snapshot} of {self.path.name}. Choose from the list of runs.")
        try:
            database = self.enter_context(Database(paths[0], read_only=True))
        except TracerError as error:
            if snapshot:
                raise
            gone = f"the database {self.path} is gone. The page goes on when it is back."
            raise DatabaseUnavailable(str(error) if self.path.exists() else gone) from None
        connection_of(database).stop_when(self.cancelled.is_set)
        return database

    def run(self, name: str = "run") -> Run:
        """By its number, its label, `last` or `prev`; or a snapshot by its file's name, and never by a path."""
        which = self.get(name, str)
        return self.database(which).run() if ".db" in which.lower() else self.database().run(which)

    def reader(self, name: str = "run") -> RunReader:
        return reader_of(self.run(name))

    def snapshots(self) -> dict[Path, int]:
        """Those beside the database or in `log_dir`, each with the number of its run."""
        name = re.compile(rf"{re.escape(self.path.stem)}-(\d+)-\d+\.db")
        folders = self.path.parent, Path(process.current().settings.log_dir)
        named = {each.name: each for folder in reversed(folders) for each in (folder / "snapshots").glob("*.db")}
        files = sorted(named.values(), key=lambda each: (len(each.name), each.name))
        return {each: int(found[1]) for each in files if (found := name.fullmatch(each.name)) and not each.is_symlink()}


def edition_of(reader: RunReader) -> Hashable:
    """It changes whenever the run does: as it grows, ends or is pruned."""
    run, logged = reader.info, sum(each.entries for each in reader.logged.heads)
    progress = catalog.progress(reader.connection, run.id), logged, reader.count("note"), reader.count("truncated")
    return reader.path, run.key, run.status, run.seconds, run.unread, progress


def pieces(line: Line) -> list[Styled]:
    """A line as the page takes it: pairs of text and style."""
    return [Styled(printable(each.text), each.style) for each in all_styled(line) if each.text]


def _read(name: str, text: str, kind: type[T]) -> T:
    with contextlib.suppress(msgspec.ValidationError):
        value = msgspec.convert(text, kind, strict=False)
        if not isinstance(value, int | float) or abs(value) < _LARGEST:
            return value
    raise TracerError(f"{name} cannot be {text[:80]!r} in the address. Start again from the list of runs.")


class ResultCache(Generic[T]):
    """Requests for one key share one computation, and wait for no other. If it is cancelled, the next one tries."""

    def __init__(self, size: int) -> None:
        self._slot: Callable[[Hashable], tuple[threading.Lock, list[T]]]
        self._slot = functools.lru_cache(size)(lambda _: (threading.Lock(), []))

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        lock, result = self._slot(key)
        with lock:
            if not result:
                result.append(compute())
        return result[0]
