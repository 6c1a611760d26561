"""The runs, and whether they have changed."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tracer.api.database import connection_of
from tracer.render.run.heading import last_path
from tracer.settings.values import shown
from tracer.store.database import catalog
from tracer.store.database.catalog import RunInfo
from tracer.store.read.gaps import gaps_in
from tracer.store.read.reader import RunReader
from tracer.text.words import circumstances, duration, outcome_text, printable
from tracer.viewer import verdicts
from tracer.viewer.request import ApiRequest, edition_of
from tracer.viewer.routes.tree import controls


def revision(request: ApiRequest) -> dict[str, Any]:
    """`revision` changes whenever something may have."""
    live = [(run.id, run.status) for run in catalog.live_runs(connection_of(request.database()))]
    return {"revision": str(hash((*live, *_stamps(request))))}


def listed(request: ApiRequest) -> dict[str, Any]:
    """Newest first. A run's `settings` are those that it was given, unless all runs have the same."""
    snapshots: dict[int, list[str]] = {}
    for path, number in request.snapshots().items():
        snapshots.setdefault(number, []).append(path.name)
    connection = connection_of(request.database())
    runs = catalog.readable_runs(connection)[0][::-1]
    given = [_given_settings(run) for run in runs]
    shared = set.intersection(*given) if len(runs) > 1 else set()
    judged, previous = catalog.judged_runs(connection), dict(_previous_runs(runs))
    found = [
        _header(run)
        | {
            "settings": sorted(settings - shared),
            "snapshots": snapshots.get(run.id, []),
            "previous": previous[run.id],
            "verdict": verdicts.headline(RunReader(connection, run)) if run.id in judged else None,
        }
        for run, settings in zip(runs, given, strict=True)
    ]
    return {"database": printable(str(request.path)), "runs": found}


def described(request: ApiRequest) -> dict[str, Any]:
    """With what the record lacks, the verdict of blame or the sanitizer, and the entry in which the run stopped."""
    reader = request.reader()
    run = reader.info
    path = last_path(reader) if run.status != "ok" else []
    path = path or (list(reader.of_kind("error")) if run.status == "failed" else [])
    before = catalog.run_before(reader.connection, run)
    return _header(run) | {
        "edition": str(hash(edition_of(reader))),
        "circumstances": printable(circumstances(run)),
        "previous": before and before.id,
        "gaps": list(map(printable, gaps_in(reader))),
        "verdict": verdicts.described(reader),
        "accused": verdicts.accused_passes(reader),
        "findings": len(verdicts.findings_in(reader)),
        "controls": controls(reader),
        "stopped_in": path[-1].id if path else None,
        "stopped_in_pass": next((row.id for row in reversed(path) if row.kind == "pass"), None),
    }


def _previous_runs(newest_first: list[RunInfo]) -> Iterator[tuple[int, int | None]]:
    """Each run with the last earlier run of its program that is no experiment."""
    latest: dict[str, int] = {}
    for run in reversed(newest_first):
        yield run.id, latest.get(run.program)
        if not run.experiment:
            latest[run.program] = run.id


def _header(run: RunInfo) -> dict[str, Any]:
    experiment = run.experiment
    return {
        "id": run.id,
        "label": run.label and printable(run.label),
        "status": run.status,
        "outcome": "snapshot" if run.is_snapshot else outcome_text(run),
        "live": run.is_live,
        "pinned": run.pinned,
        "experiment": experiment and printable(" ".join(map(str, experiment.changes))),
        "command": printable(experiment.command if experiment else run.command),
        "started": run.started,
        "took": duration(run.seconds),
    }


def _given_settings(run: RunInfo) -> set[str]:
    given = {name: each["value"] for name, each in run.settings.items() if each["source"] != "default"}
    return {printable(f"{name}={shown(name, value)}") for name, value in given.items()}


def _stamps(request: ApiRequest) -> Iterator[tuple[str, int, int]]:
    for path in [request.path, request.path.with_name(f"{request.path.name}-wal"), *request.snapshots()]:
        with contextlib.suppress(FileNotFoundError):
            if (status := path.stat()).st_size:  # Readers make and remove an empty log.
                yield path.name, status.st_size, status.st_mtime_ns
