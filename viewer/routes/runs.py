"""The runs, and whether they have changed."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tracer.api.runs import reader_of
from tracer.render.words import duration, outcome_text, printable
from tracer.settings.values import shown
from tracer.store import catalog
from tracer.store.catalog import RunInfo
from tracer.store.connection import Connection
from tracer.store.gaps import gaps_in
from tracer.viewer.questions import Question


def pulse(question: Question) -> dict[str, Any]:
    """`pulse` changes whenever something may have."""
    with contextlib.closing(Connection(question.path, read_only=True)) as connection:
        live = [(run.id, run.status) for run in catalog.live_runs(connection)]
    return {"pulse": str(hash((*live, *_stamps(question))))}


def listed(question: Question) -> dict[str, Any]:
    """Newest first. `changes` are the settings that differ from the last earlier run of the same program."""
    snapshots: dict[int, list[str]] = {}
    for path, number in question.snapshots().items():
        snapshots.setdefault(number, []).append(path.name)
    latest: dict[str, RunInfo] = {}
    found = []
    with contextlib.closing(Connection(question.path, read_only=True)) as connection:
        for run in catalog.all_runs(connection):
            before, latest[run.program] = latest.get(run.program), run
            extras = {"previous": before and before.id, "changes": list(_changes(before, run))}
            found.append(_header(run) | extras | {"snapshots": snapshots.get(run.id, [])})
    return {"database": printable(str(question.path)), "runs": found[::-1]}


def described(question: Question) -> dict[str, Any]:
    """With what the record lacks, and blame's verdict."""
    reader = reader_of(question.run())
    run, gaps = reader.info, gaps_in(reader)
    if run.unread:
        gaps.append(f"{run.unread:,} bytes are still in the run's spool. `tracer runs` moves them in.")
    verdicts = [note for note in reader.of_kind("note") if "blame" in note.values()]
    return _header(run) | {
        "facts": run.facts,
        "gaps": list(map(printable, gaps)),
        "verdict": verdicts and {"entry": verdicts[-1].id, "text": verdicts[-1].text} or None,
    }


def _header(run: RunInfo) -> dict[str, Any]:
    return {
        "id": run.id,
        "label": run.label and printable(run.label),
        "status": run.status,
        "outcome": "snapshot" if run.is_snapshot else outcome_text(run),
        "live": run.status == "running" and not run.is_snapshot,
        "pinned": run.pinned,
        "command": printable(run.command),
        "started": run.started,
        "took": duration(run.seconds),
    }


def _changes(before: RunInfo | None, run: RunInfo) -> Iterator[str]:
    """Of a program's first run, the settings that are not at their defaults."""
    for name, setting in run.settings.items():
        new = setting["value"]
        old = before.settings.get(name, setting)["value"] if before else None
        if before and old != new:
            yield printable(f"{name}: {shown(name, old) or 'none'} → {shown(name, new) or 'none'}")
        elif not before and setting["source"] != "default":
            yield printable(f"{name}: {shown(name, new)}")


def _stamps(question: Question) -> Iterator[tuple[str, int, int]]:
    for path in [question.path, question.path.with_name(f"{question.path.name}-wal"), *question.snapshots()]:
        with contextlib.suppress(FileNotFoundError):
            if (status := path.stat()).st_size:  # Readers make and remove an empty log.
                yield path.name, status.st_size, status.st_mtime_ns
