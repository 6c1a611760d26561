"""`tracer.open()`: a database, and the names by which people point at its runs."""

import os
import re
from pathlib import Path

from tracer.api.runs import Run
from tracer.errors import TracerError, unknown
from tracer.recording.closing import settle
from tracer.settings import process
from tracer.store import catalog
from tracer.store.catalog import RunInfo
from tracer.store.connection import Connection

_IN_FILE = re.compile(r"(.+\.db)(?::(.*))?", re.IGNORECASE)


class Database:
    """The runs of one file. Reading it never imports TVM. It can be used in a `with` statement.

    A reader brings live runs up to date, and closes those whose processes have gone. With `read_only` it does not.
    """

    def __init__(self, path: str | os.PathLike[str], *, read_only: bool = False) -> None:
        self.path = Path(path).expanduser()
        self._read_only = read_only
        self._connection = Connection(self.path, read_only=read_only)

    def runs(self) -> list[Run]:
        """All runs, oldest first."""
        settle(self._connection)
        return [self._run(info) for info in catalog.all_runs(self._connection)]

    def run(self, which: int | str = "last") -> Run:
        """The run with this number; the newest with this label; `last`; `prev`; or `FILE.db[:RUN]`.

        `prev` is the newest earlier run of the same program as `last`, else simply the run before it.
        """
        path, which = split_reference(str(which))
        if path is not None:
            return Database(path, read_only=self._read_only).run(which)
        settle(self._connection)
        if (info := self._find(which)) is None:
            runs = catalog.all_runs(self._connection)[::-1]
            if which.lower() in ("last", "prev"):
                raise TracerError(
                    f"{self.path} holds {'only one run' if runs else 'no runs'}, so there is no {which} run. "
                    "Record one with `tracer run`."
                )
            choices = ["last", "prev", *(run.label for run in runs if run.label), *(str(run.id) for run in runs)]
            raise unknown("run", which, choices, str(self.path))
        return self._run(info)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Database {self.path}>"

    def _find(self, which: str) -> RunInfo | None:
        if which.isdecimal() and len(which) < 20:
            return catalog.run_numbered(self._connection, int(which))
        if which.lower() not in ("last", "prev"):
            return catalog.run_labelled(self._connection, which.encode(errors="backslashreplace").decode())
        last = catalog.last_run(self._connection)
        return last if last is None or which.lower() == "last" else catalog.run_before(self._connection, last)

    def _run(self, info: RunInfo) -> Run:
        return Run(self.path.absolute(), info.id, self._connection, info)


def open(path: str | os.PathLike[str] | None = None, *, read_only: bool = False) -> Database:
    """Open a database for reading: by default `<log_dir>/<log_file_stem>.db`."""
    return Database(path or process.current().database_path(), read_only=read_only)


def split_reference(reference: str) -> tuple[Path | None, str]:
    """The file and the run of `FILE.db[:RUN]`. Any other reference has no file."""
    match = _IN_FILE.fullmatch(reference)
    return (Path(match[1]), match[2] or "last") if match else (None, reference)
