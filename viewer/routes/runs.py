"""The runs, and whether they have changed."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tracer.api.database import connection_of
from tracer.render.heading import circumstances, last_path, verdict_text
from tracer.render.words import duration, outcome_text, printable
from tracer.settings.values import shown
from tracer.store import catalog
from tracer.store.catalog import RunInfo
from tracer.store.gaps import gaps_in
from tracer.viewer.questions import Question


def pulse(question: Question) -> dict[str, Any]:
    """`pulse` changes whenever something may have."""
    live = [(run.id, run.status) for run in catalog.live_runs(connection_of(question.database()))]
    return {"pulse": str(hash((*live, *_stamps(question))))}


def listed(question: Question) -> dict[str, Any]:
    """Newest first. `changes` are the settings that differ from the last earlier run of the same program."""
    snapshots: dict[int, list[str]] = {}
    for path, number in question.snapshots().items():
        snapshots.setdefault(number, []).append(path.name)
    latest: dict[str, RunInfo] = {}
    found = []
    for run in catalog.all_runs(connection_of(question.database())):
        before, latest[run.program] = latest.get(run.program), run
        extras = {"previous": before and before.id, "changes": list(_changes(before, run))}
        found.append(_header(run) | extras | {"snapshots": snapshots.get(run.id, [])})
    return {"database": printable(str(question.path)), "runs": found[::-1]}


def described(question: Question) -> dict[str, Any]:
    """With what the record lacks, blame's verdict, and the entry in which the run stopped."""
    reader = question.reader()
    run, gaps = reader.info, gaps_in(reader)
    if run.unread:
        gaps.append(f"{run.unread:,} bytes are still in the run's spool. `tracer runs` moves them in.")
    path = last_path(reader) if run.status != "ok" else []
    before = catalog.run_before(reader.connection, run)
    return _header(run) | {
        "circumstances": printable(circumstances(run)),
        "previous": before and before.id,
        "gaps": list(map(printable, gaps)),
        "verdict": list(map(printable, verdict_text(reader).splitlines())),
        "stopped_in": path[-1].id if path else None,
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
