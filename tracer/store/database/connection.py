"""Opening a database: refusing what is not ours, and migrating what is before a run is added to it."""

import contextlib
import os
import shlex
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tracer.errors import CannotWrite, TracerError, write_error
from tracer.store.database import truncation
from tracer.store.files.own_files import Stamp, draft_in

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"TVMt")
_TIMEOUT_SECONDS = 120
_SILENT_SECONDS = 2
_SQLITE_MODE = 0o644  # What SQLite itself gives a new file.
_UNWRITABLE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)

_announce_wait: Callable[[Path], None] | None = None


def announce_waits(announce: Callable[[Path], None]) -> None:
    """Have this process call `announce` with a database whose lock it has awaited for a while."""
    global _announce_wait
    _announce_wait = announce


class Connection:
    """One open database. SQLite's own errors leave it as `TracerError`s that name the file.

    It is not `writable` if it was opened `read_only`, or lies on a disk that is read-only or too full to open it.
    Nor is one whose end is cut off, by `missing_bytes`; it can be read as far as its pages are there.
    A file that it has to `create` gets no permission beyond `mode`.
    """

    def __init__(self, path: Path, *, create: bool = False, read_only: bool = False, mode: int = 0o777) -> None:
        self.path = path
        self.location = path.absolute()  # It still holds when the program has changed its working folder.
        if os.path.isdir(path):
            raise TracerError(f"{path} is a folder, not a tracer database. Name the .db file in it.")
        if not create and not os.path.exists(path):
            raise TracerError(f"there is no database {path}. Record a run with `tracer run`, or name one with --db.")
        may_write = os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)
        self.writable = create or (may_write and not read_only)
        self.is_behind = False  # Set while runs whose processes have gone cannot be closed, as on a full disk.
        self.missing_bytes = 0
        self._has_tables = False
        if create:
            self._create_file(mode)
        try:
            self._open_whole(create, may_write)
            self._check_last_page()
        except Damaged:
            self.close()
            with self._translated():
                self.missing_bytes = truncation.missing_bytes(self.location)
            if not self.missing_bytes:
                raise
            if create:
                raise self._cut_short() from None
            self._open_remaining_pages()

    def rows(self, sql: str, parameters: Sequence[Any] = (), at_once: int = 512) -> Iterator[Any]:
        with self._translated():
            cursor = self._sqlite.execute(sql, parameters)
            while rows := cursor.fetchmany(at_once):
                yield from rows

    def row(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        """The first row, or None."""
        with self._translated():
            return self._sqlite.execute(sql, parameters).fetchone()

    def has_table(self, name: str) -> bool:
        return bool(self.row("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", [name]))

    def start_of(self, table: str, row: int, size: int) -> bytes:
        """The first bytes of a row's `data`, without reading the rest."""
        with self._translated(), self._sqlite.blobopen(table, "data", row, readonly=True) as data:
            return data.read(size)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """A transaction in which several queries see one moment of a live run."""
        with self._translated(), self._sqlite:
            self._sqlite.execute("BEGIN")
            yield

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that holds the write lock from its start, so that it may read and then write."""
        if self.missing_bytes:
            raise self._cut_short()
        if not self.writable:
            raise CannotWrite(f"cannot write to {self.path}: it is read-only, or its disk has no room at all.")
        with self._translated(), self._sqlite:
            self._await_lock("BEGIN IMMEDIATE")
            yield self._sqlite

    def stop_when(self, is_unwanted: Callable[[], bool]) -> None:
        """From then on, a query that takes a while fails."""
        self._sqlite.set_progress_handler(is_unwanted, 1000)

    def stand_alone(self) -> None:
        """For a new file that nobody else has open: it can then be read without files appearing beside it."""
        self.row("PRAGMA journal_mode = MEMORY")

    def shrink(self) -> None:
        """Hand the free pages back. While another process is reading them, the file shrinks when that ends."""
        with self._translated():
            self._sqlite.executescript("PRAGMA incremental_vacuum; PRAGMA busy_timeout = 200")
            self._sqlite.executescript(
                f"PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = {1000 * _TIMEOUT_SECONDS}"
            )

    def copy_to(self, path: Path) -> None:
        """Replace `path` with a compact copy, in one step. The copy can be read without files appearing beside it."""
        with self._translated(), draft_in(path.parent) as draft:
            self._sqlite.execute("VACUUM INTO ?", [str(draft)])
            draft.replace(path)

    def close(self) -> None:
        self._sqlite.close()

    def __del__(self) -> None:
        if hasattr(self, "_sqlite"):
            self.close()

    def _create_file(self, mode: int) -> None:
        with self._translated():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                self.location.resolve().touch(_SQLITE_MODE & mode, exist_ok=False)

    def _open_whole(self, create: bool, may_write: bool) -> None:
        has_log = os.path.exists(f"{self.path.resolve()}-wal")
        if create or may_write or has_log:
            try:
                self._open("mode=rwc" if create else "mode=rw" if self.writable else "mode=ro", create)
                return
            except CannotWrite:
                if create:
                    raise
        # The users of a WAL share an index beside it. There is none and we can make none, so we are alone.
        self.writable = False
        self._open("mode=ro&vfs=unix-none" if has_log else "mode=ro&immutable=1", create, alone=has_log)

    def _check_last_page(self) -> None:
        """SQLite notices only whole pages that are missing. After a full disk, the WAL still holds the cut one."""
        file, log = (Stamp.of(f"{self.location.resolve()}{end}") for end in ("", "-wal"))
        if file and file.size % self.row("PRAGMA page_size")[0] and not (log and log.size):
            raise damaged(self.path, "it ends in the middle of a page")

    def _open_remaining_pages(self) -> None:
        self.writable = False
        with self._translated():
            address = f"{truncation.without_partial_page(self.location).as_uri()}?mode=ro&immutable=1"
            self._sqlite = sqlite3.connect(address, uri=True, check_same_thread=False)
            # SQLite then accepts a file that is shorter than its header says, and fails only at a missing page.
            self._sqlite.execute("PRAGMA writable_schema = ON")
            if not self.row("SELECT count(*) FROM sqlite_master")[0]:
                raise damaged(self.path, "its list of tables is missing")
            self._prepare(create=False)

    def _cut_short(self) -> "Damaged":
        return damaged(self.path, f"its last {self.missing_bytes:,} bytes are missing", rescue_advice(self.path))

    def _open(self, options: str, create: bool, *, alone: bool = False) -> None:
        with self._translated():
            address = f"{self.location.as_uri()}?{options}"
            self._sqlite = sqlite3.connect(address, uri=True, timeout=_TIMEOUT_SECONDS, check_same_thread=False)
            if alone:
                self._sqlite.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._prepare(create)

    def _prepare(self, create: bool) -> None:
        self._sqlite.execute("PRAGMA trusted_schema = OFF")
        self._await_lock("PRAGMA schema_version")
        application, version, tables = self.row(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (tables or application):
            raise self._foreign()
        if not tables and not create:  # Another process is making it, or was killed while it did.
            raise TracerError(f"{self.path} is empty, so not a tracer database yet. Record a run with `tracer run`.")
        if version > FORMAT_VERSION:
            raise TracerError(
                f"{self.path} has format {version}, and this tracer reads formats up to {FORMAT_VERSION}. "
                "Upgrade tracer; the file is untouched."
            )
        self._has_tables = bool(tables)
        self._sqlite.execute("PRAGMA synchronous = NORMAL")
        if version < FORMAT_VERSION and create:  # To read an older file, nothing in it need change.
            from tracer.store.format.schema import migrate  # sqlite-utils is slow to load, and seldom needed.

            migrate(self._sqlite, APPLICATION_ID, _TIMEOUT_SECONDS)

    def _await_lock(self, statement: str) -> None:
        self._sqlite.execute(f"PRAGMA busy_timeout = {1000 * _SILENT_SECONDS}")
        try:
            self._sqlite.execute(statement).fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        finally:
            self._sqlite.execute(f"PRAGMA busy_timeout = {1000 * _TIMEOUT_SECONDS}")
        if _announce_wait:
            _announce_wait(self.path)
        self._sqlite.execute(statement).fetchall()

    def _corrupt(self, detail: str) -> "Damaged":
        return self._cut_short() if self.missing_bytes and self._has_tables else damaged(self.path, detail)

    def _foreign(self) -> TracerError:
        return TracerError(
            f"{self.path} is not a tracer database. Name one that `tracer run` wrote, such as log_files/debug.db."
        )

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise write_error(error, f"cannot use {error.filename or self.path}: {error.strerror}.") from error
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from None
            if code == sqlite3.SQLITE_CORRUPT:
                raise self._corrupt(str(error)) from None
            if str(error).startswith("Could not decode to UTF-8"):  # Python's own, without a code.
                raise damaged(self.path, "a text is not UTF-8") from None
            kind = CannotWrite if code in _UNWRITABLE else TracerError
            raise kind(f"cannot use the database {self.path}: {error}.") from error


class Damaged(TracerError):
    path: Path
    detail: str


def rescue_advice(path: Path) -> str:
    return f"Rescue its whole runs with `tracer merge --db rescued.db {shlex.quote(str(path))}`."


def damaged(path: Path, detail: str, advice: str = "Restore it from a copy, or use another.") -> Damaged:
    error = Damaged(f"{path} is damaged or cut short ({detail}). {advice}")
    error.path, error.detail = path, detail
    return error
