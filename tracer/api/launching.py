"""`tracer run`: a program as a child process, recorded from outside."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from tracer.api.finishing import finish
from tracer.api.remarks import settings_line, warnings_for
from tracer.errors import TracerError
from tracer.recording.endings import ending_of
from tracer.recording.launcher import Program, has_stragglers, launch
from tracer.recording.opening import OpenRun
from tracer.render.lines import line_text
from tracer.render.words import counted, duration, outcome_text, path_text, place_text
from tracer.settings.resolve import Configuration
from tracer.store import catalog, writer
from tracer.store.connection import Connection
from tracer.store.gaps import gaps_in
from tracer.store.reader import RunReader


def run_program(program: Program, configuration: Configuration, database: Path | None, label: str | None) -> int:
    """Record a program to its end. Returns its exit status, or 128 plus the signal that ended it."""
    run = OpenRun(configuration, database, label, launched=True)
    for warning in warnings_for(configuration):
        _say(warning)
    ending = ending_of(launch(run, program), run.seconds())
    run.capture.finish()
    with contextlib.suppress(OSError, TracerError):
        ending = run.spool.ending() or ending  # A model that was refused has left word.
        run.spool.set_ending(ending)
        if has_stragglers(run):
            with contextlib.closing(Connection(run.database)) as connection:
                writer.ingest(connection, run.key, run.spool)
                writer.add_note(
                    connection, run.key, "processes that the program left running are not recorded from here on"
                )
    trouble, verdict = finish(run, ending)
    if ending.refusal is not None:
        raise TracerError(ending.refusal)
    with contextlib.suppress(TracerError):
        for message in trouble or _summary(run, verdict):
            _say(message)
    return ending.exit_code or 0


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # With nowhere to say it, the program's status still counts.
        os.write(2, line_text([f"tracer: {message}"]).encode() + b"\n")


def _summary(run: OpenRun, verdict: list[str]) -> Iterator[str]:
    yield settings_line(run.configuration)
    if run.is_temporary:
        yield from verdict
        return
    with contextlib.closing(Connection(run.database)) as connection:
        if (info := catalog.run_numbered(connection, run.id)) is None:
            return
        reader = RunReader(connection, info)
        counts = {"pass": reader.count("pass"), "call": reader.count("call"), "store": reader.store_count()}
        content = "".join(f", {counted(count, noun)}" for noun, count in counts.items() if count)
        yield (
            f"run {run.id} {outcome_text(info)} after {duration(info.seconds)}{content}; "
            f"saved in {path_text(run.database)}"
        )
        if run.report_file:
            yield f"report: {path_text(run.report_file)}"
        open_spans = [
            row for kind in ("pass", "codegen", "call") for row in reader.of_kind(kind) if row.status == "unfinished"
        ]
        if last := max(open_spans, key=lambda row: row.started, default=None):
            yield (
                f"it ended inside the {last.kind} {last.text}, from "
                f"{place_text(reader.places.get(last.place)) or 'TVM'}"
            )
        if gaps := gaps_in(reader):
            yield gaps[0] + (f" (and {counted(len(gaps) - 1, 'more note')})" if len(gaps) > 1 else "")
        if verdict:
            yield from verdict
            return
        before = catalog.run_before(connection, info)
        is_default = run.database == Configuration().database_path().absolute()
        flag = "" if is_default else f" --db {shlex.quote(path_text(run.database))}"
        yield f"next: tracer {'diff' if before and before.program == info.program else 'show'}{flag}"
