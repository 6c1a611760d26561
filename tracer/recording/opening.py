"""Beginning a run: its header, its spool, and the environment that lets processes join it."""

import contextlib
import datetime
import os
import platform
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any

import tracer
from tracer.errors import TracerError, write_error
from tracer.log.spawning import joining_variables
from tracer.recording.interpreters import Interpreter
from tracer.recording.output.capture import Capture
from tracer.settings import secrets
from tracer.settings.resolve import Configuration
from tracer.settings.schema import Settings
from tracer.store.database.connection import Connection
from tracer.store.files import origins, permissions
from tracer.store.files.output_files import is_database
from tracer.store.files.spool import Counter, Manifest, Spool
from tracer.store.format import experiments
from tracer.store.format.experiments import Change
from tracer.store.format.fields import clean_text

_OTHER_RUN_FORMS = re.compile(r"[+-]?\d+|last|prev|.*\.db(:.*)?", re.IGNORECASE | re.DOTALL)


class OpenRun:
    """A run from its start to its end, as its owner sees it. It has an `id` once it is registered."""

    id: int
    report_file: Path | None = None

    def __init__(
        self,
        configuration: Configuration,
        database: Path | None,
        label: str | None,
        *,
        launched: bool,
        keeps_sources: bool = False,
        changes: tuple[Change, ...] = (),
    ) -> None:
        _check_label(label)
        self._label = label and clean_text(label)
        self.configuration, self.changes = configuration, changes
        secrets.remember(sys.argv, configuration)
        # With its folders fixed, since the program may change its working folder.
        folders = {name: os.path.abspath(getattr(configuration.settings, name)) for name in ("log_dir", "build_dir")}
        fixed = configuration.with_arguments(folders)
        settings = self.settings = fixed.settings
        self.is_temporary = database is None and settings.log_file_stem == "-"
        _check_logger_files(fixed, database or fixed.database_path())
        if self.is_temporary:
            import tempfile  # The program waits for what is loaded before it starts.

            database = Path(tempfile.mkdtemp(prefix="tracer-"), "run.db")
        self.database = (database or fixed.database_path()).absolute()
        self.key = uuid.uuid4().hex
        self.spool = Spool.of(self.database, self.key)
        self._origin = time.monotonic_ns()
        self._started = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
        self.capture = Capture(settings.log_level > 0 and not settings.never_capture_stdout)
        # The first byte is in no UTF-8 text, so output is next to never held back as a possible frame.
        magic = b"\xf8" + os.urandom(11)
        try:
            channels = self.capture.channels()
            manifest = Manifest(fixed, self._origin, os.getpid(), launched, channels, magic, keeps_sources, changes)
            self.spool.create(manifest)
        except OSError as error:
            self.capture.discard()
            self.spool.remove()
            raise write_error(
                error, f"cannot write beside {self.database}: {error.strerror}. Choose another log_dir."
            ) from None
        self._hold: int | None = self.spool.hold()  # Before the run is listed, or a reader would take it for dead.
        self.capture.start_relay(self.spool, manifest, None if launched else str(self.database))

    def register(self, program: str, command: str, python: Interpreter | None = None) -> None:
        """Enter the run in the database. A launched program begins only once the spool says so too."""
        from tracer.log import flushing  # These load while the program's Python starts.
        from tracer.store.write import writer

        command = secrets.masked_command(command)
        facts = _facts(program, python)
        if self.changes:  # The command is shown wherever the run is.
            facts[experiments.FACT] = experiments.fact(self.changes, command)
            command = f"[experiment: {' '.join(map(str, self.changes))}] {command}"
        texts = self._label, clean_text(program), clean_text(command), self._started
        self._header = writer.RunHeader(self.key, *texts, secrets.masked_table(self.configuration.table()), facts)
        with contextlib.closing(Connection(self.database, create=True)) as connection:
            facts[origins.FACT] = origins.origin_of(self.database, self.key)
            self.id = writer.begin_run(connection, self._header)
        if self.settings.debug_backend == "flushing" and not self.is_temporary:
            self.report_file = flushing.begin(self.spool, self.report_stem(), f"run {self.id}  {command}")

    def add_installed_tvm(self) -> None:
        """The probes replace it with the version that the program really loads."""
        from tracer.store.write import writer

        # Not through importlib.metadata, which takes longer to load than an empty program takes to run.
        names = (name for folder in sys.path if os.path.isdir(folder) for name in os.listdir(folder))
        installed = (name for name in names if name.startswith("apache_tvm-") and name.endswith(".dist-info"))
        with contextlib.suppress(StopIteration, OSError, TracerError):
            version = self._header.facts["tvm"] = Path(next(installed)).stem.partition("-")[2]
            with contextlib.closing(Connection(self.database)) as connection:
                writer.add_fact(connection, self.key, "tvm", version)

    def register_again(self) -> bool:
        """If the database has been deleted or replaced. The spool still holds the run, but for sealed calls."""
        from tracer.store.database import catalog
        from tracer.store.write import writer

        self.spool.manifest()  # It raises if the spool has gone too, and then no empty database is made.
        mode = self.spool.folder.stat().st_mode  # All that still tells how private the database was.
        with contextlib.closing(Connection(self.database, create=True, mode=mode)) as connection:
            # The spool is asked last, since a reader may have closed the run, and a prune removed it.
            if is_lost := not catalog.run_with_key(connection, self.key) and self.spool.is_registered():
                self.id = writer.begin_run(connection, self._header)
            if is_lost and self.spool.total(Counter.REMOVED_SEGMENTS):
                text = "the earlier calls of a long loop were lost with the database that was deleted"
                writer.add_note(connection, self.key, text, gap="record")
        return is_lost

    def report_stem(self) -> Path:
        """The path of the run's automatic report, but for its suffix."""
        return report_stem(self.settings, self.database, self.id)

    def abandon(self) -> None:
        """Leave nothing of a run that could not be registered."""
        self.capture.finish()
        self.release()
        self.spool.remove()

    def seconds(self) -> float:
        return (time.monotonic_ns() - self._origin) / 1e9

    def release(self) -> None:
        """Stop holding the run alive."""
        if self._hold is not None:
            os.close(self._hold)
            self._hold = None

    def environment(self) -> dict[str, str]:
        """The variables that make a Python process join this run."""
        variables = joining_variables(self.spool.folder, os.environ.get("PYTHONPATH"))
        return variables | ({"TILELANG_DISABLE_CACHE": "1"} if self.changes else {})


def report_stem(settings: Settings, database: Path, run: int) -> Path:
    return Path(settings.log_dir, f"{database.stem}-{run}")


def _check_label(label: str | None) -> None:
    if label is not None and (not label.strip() or _OTHER_RUN_FORMS.fullmatch(label)):
        raise TracerError(
            f"the label {label!r} cannot name a run: it is empty, or reads as a number, last, prev or FILE.db. "
            "Choose a word, such as baseline."
        )


def _check_logger_files(configuration: Configuration, database: Path) -> None:
    for logger in configuration.settings.loggers:
        if logger.filename:
            path = logger.path(configuration.settings.log_dir)
            try:
                if is_database(path):
                    raise TracerError(f"{configuration.source('loggers')}: {path} is a database. Name another file.")
                os.close(permissions.open_to_append(path, database, os.O_RDWR))  # This way, a FIFO does not block.
            except (OSError, ValueError) as error:
                raise write_error(
                    error, f"{configuration.source('loggers')}: cannot write the logger file: {error}."
                ) from None


def _facts(program: str, python: Interpreter | None) -> dict[str, Any]:
    facts = {
        "tracer": tracer.__version__,
        "python": platform.python_version(),
        "host": platform.node(),
        "platform": f"{platform.system()} {platform.machine()}",
        "folder": clean_text(os.getcwd()),
    }
    if python:
        facts |= {"python": python.version, "interpreter": clean_text(python.path)}
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        facts["git_commit"] = subprocess.check_output(
            ["git", "rev-parse", "--verify", "--quiet", "HEAD"],
            cwd=os.path.dirname(program) if os.path.isfile(program) else None,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=5,
        ).strip()
    return facts
