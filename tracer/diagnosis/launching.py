"""Running a program for blame or the sanitizer, whose answer alone goes to standard output."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tracer.recording.interpreters import Interpreter
from tracer.recording.launcher import Child, Program, launch
from tracer.recording.opening import OpenRun
from tracer.session.maintenance import Maintenance
from tracer.settings.resolve import Configuration
from tracer.store.database.connection import Connection
from tracer.store.write import writer


class WatchedRun(OpenRun):
    """Its program also gets these environment `variables`."""

    def __init__(
        self, configuration: Configuration, database: Path | None, label: str | None, variables: dict[str, str]
    ) -> None:
        super().__init__(configuration, database, label, launched=True)
        self._variables = variables

    def register(self, program: str, command: str, python: Interpreter | None = None) -> None:
        """Blame and the sanitizer work inside its calls, so diff must know not to trust its times."""
        super().register(program, command, python)
        with contextlib.closing(Connection(self.database)) as connection:
            writer.add_fact(connection, self.key, "diagnosed", "yes")

    def environment(self) -> dict[str, str]:
        return super().environment() | self._variables


def launch_watched(run: OpenRun, program: Program, maintenance: Maintenance, timeout: float | None) -> int | None:
    """The program's return code, or None if the time ran out."""
    status = None

    def supervise(child: Child) -> None:
        nonlocal status
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = child.wait(timeout)

    launch(run, program, maintenance.start, supervise)
    maintenance.stop_snapshots()
    run.capture.finish()
    return status


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """Standard output is the answer's, so the program's goes to standard error."""
    sys.stdout.flush()
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(output, 1)
        os.close(output)
