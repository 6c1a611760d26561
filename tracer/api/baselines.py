"""The baseline that `prev_run_prefix` names, and a run's verdict against it."""

import contextlib
import glob
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from tracer.compare.results import Comparison
from tracer.compare.rules import Focus
from tracer.compare.runs import compare_runs
from tracer.errors import TracerError
from tracer.recording.closing import settle
from tracer.render.diff.summary import Names, one_line
from tracer.render.run.view import Baseline
from tracer.settings.resolve import Configuration
from tracer.settings.schema import Settings
from tracer.store.database import catalog
from tracer.store.database.connection import Connection, Damaged
from tracer.store.read.reader import RunReader
from tracer.text.remarks import next_command
from tracer.text.words import path_text


def baseline_of(run: RunReader, prefix: str) -> RunReader:
    """The newest finished run before this one, whose label or database's stem has the prefix. It is no experiment."""
    finished = (each for each in _named(run, prefix) if each.info.status != "running" and not each.info.experiment)
    if not (earlier := [each for each in finished if _start(each) < _start(run)]):
        raise TracerError(
            f"prev_run_prefix: before run {run.info.id}, no finished run has a label or a database whose name starts "
            f"with {prefix!r}. Record one with `tracer run --label {shlex.quote(prefix)}`."
        )
    return max(earlier, key=_start)


def differences(reader: RunReader, settings: Settings) -> Baseline:
    """The passes, calls and lines in which a run differs from its baseline."""
    try:
        result, names = _against_baseline(reader.path, reader.info.id, settings)
    except TracerError as error:
        return Baseline(None, trouble=str(error))
    # With no entry to mark, the runs may still differ in code or outcome, or not have been compared in full.
    unmarked = "" if result.same or result.entries else one_line(result, names, settings.print_decimals_precision)
    return Baseline(f"run {names[0]}", result.entries, unmarked)


def verdict_lines(database: Path, run_id: int, configuration: Configuration) -> list[str]:
    """What a run with a `prev_run_prefix` ends with: the verdict, and the command that tells more."""
    settings = configuration.settings
    try:
        result, names = _against_baseline(database, run_id, settings)
    except Exception as error:  # Whatever went wrong, it must not become the program's fault.
        return [f"no verdict: {error}"]
    verdict = one_line(result, names, settings.print_decimals_precision)
    if result.same or settings.log_file_stem == "-":
        return [verdict]
    return [verdict, next_command(database, "diff", *names)]


def _against_baseline(database: Path, run_id: int, settings: Settings) -> tuple[Comparison, Names]:
    if (run := next((each for each in _runs_in(database) if each.info.id == run_id), None)) is None:
        raise TracerError(f"run {run_id} is no longer in {database}.")
    baseline = baseline_of(run, settings.prev_run_prefix or "")
    file = "" if baseline.path == run.path else f"{path_text(baseline.path)}:"
    return compare_runs(baseline, run, settings, Focus()), (f"{file}{baseline.info.id}", str(run_id))


def _named(run: RunReader, prefix: str) -> Iterator[RunReader]:
    """Databases are looked for beside the run's own; and, if the prefix has a folder in it, there."""
    yield from (each for each in _runs_in(run.path) if (each.info.label or "").startswith(prefix))
    log_dir = run.info.setting("log_dir") if run.info.setting("log_file_stem") == "-" else None
    start = os.path.expanduser(prefix) if os.sep in prefix else os.path.join(log_dir or run.path.parent, prefix)
    for path in glob.glob(f"{glob.escape(start)}*.db"):
        with contextlib.suppress(TracerError):  # Another program's database.
            yield from _runs_in(Path(path))


def _runs_in(database: Path) -> list[RunReader]:
    connection = Connection(database.absolute())
    with contextlib.suppress(Damaged):  # Its finished runs may be whole all the same.
        settle(connection)
    return [RunReader(connection, info) for info in catalog.readable_runs(connection)[0]]


def _start(run: RunReader) -> tuple[str, int]:
    return run.info.started, run.info.id
