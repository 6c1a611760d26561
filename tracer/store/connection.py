"""Opening a database: refusing what is not ours, and migrating what is."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tracer.errors import TracerError

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"TVMt")
_PATIENCE_SECONDS = 120


class Connection:
    """One open database. SQLite's own errors leave it as `TracerError`s that name the file."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        if os.path.isdir(path):
            raise TracerError(f"{path} is a folder, not a tracer database. Name the .db file in it.")
        if not create and not os.path.exists(path):
            raise TracerError(f"there is no database {path}. Record a run with `tracer run`, or name one with --db.")
        self.writable = create or (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK))
        with self._translated():
            if create:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._sqlite = sqlite3.connect(
                path.absolute().as_uri() + self._mode(create),
                uri=True,
                timeout=_PATIENCE_SECONDS,
                check_same_thread=False,
            )
            self._prepare(create)

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Any]:
        with self._translated():
            cursor = self._sqlite.execute(sql, parameters)
            while rows := cursor.fetchmany(512):
                yield from rows

    def row(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        """The first row, or None."""
        with self._translated():
            return self._sqlite.execute(sql, parameters).fetchone()

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """A transaction in which several queries see one moment of a live run."""
        with self._translated(), self._sqlite:
            self._sqlite.execute("BEGIN")
            yield

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that holds the write lock from its start, so that it may read and then write."""
        with self._translated(), self._sqlite:
            self._sqlite.execute("BEGIN IMMEDIATE")
            yield self._sqlite

    def copy_to(self, path: Path) -> None:
        """Replace `path` with a compact copy, in one step. The copy can be read without files appearing beside it."""
        draft = path.with_name(f"{path.name}.{os.getpid()}.new")
        with self._translated():
            self._sqlite.execute("VACUUM INTO ?", [str(draft)])
            draft.replace(path)

    def close(self) -> None:
        self._sqlite.close()

    def __del__(self) -> None:
        if hasattr(self, "_sqlite"):
            self.close()

    def _mode(self, create: bool) -> str:
        if self.writable:
            return "?mode=rwc" if create else "?mode=rw"
        # On read-only media SQLite cannot make the files that WAL mode needs.
        return "?mode=ro" if Path(f"{self.path}-wal").exists() else "?mode=ro&immutable=1"

    def _prepare(self, create: bool) -> None:
        self._sqlite.execute("PRAGMA trusted_schema = OFF")
        application, version, tables = self.row(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (tables or application or not create):
            raise self._foreign()
        if version > FORMAT_VERSION:
            raise TracerError(
                f"{self.path} has format {version}, and this tracer reads formats up to {FORMAT_VERSION}. "
                "Upgrade tracer; the file is untouched."
            )
        self._sqlite.execute("PRAGMA synchronous = NORMAL")
        if version < FORMAT_VERSION:
            from tracer.store.schema import migrate  # sqlite-utils is slow to load, and seldom needed.

            migrate(self._sqlite, APPLICATION_ID, _PATIENCE_SECONDS)

    def _foreign(self) -> TracerError:
        return TracerError(
            f"{self.path} is not a tracer database. Name one that `tracer run` wrote, such as log_files/debug.db."
        )

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TracerError(f"cannot use {error.filename or self.path}: {error.strerror}.") from error
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from None
            if code == sqlite3.SQLITE_CORRUPT:
                raise damaged(self.path, str(error)) from None
            raise TracerError(f"cannot use the database {self.path}: {error}.") from error


def damaged(path: Path, detail: str) -> TracerError:
    return TracerError(f"{path} is damaged or cut short ({detail}). Restore it from a copy, or use another.")
