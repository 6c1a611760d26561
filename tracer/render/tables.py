"""Lists of runs, passes, stores and settings."""

from collections.abc import Iterable, Iterator
from typing import Any

from tracer.render.lines import Line, Styled, status_word, table
from tracer.render.words import duration, listed, outcome_text, phrases, shortened
from tracer.settings.values import shown
from tracer.store.catalog import RunInfo
from tracer.store.passes import Pass


def run_lines(runs: Iterable[RunInfo]) -> Iterator[Line]:
    rows: Iterable[Line] = (
        [
            str(run.id),
            phrases([run.label, run.pinned and "(pinned)"], " "),
            status_word(run.status)._replace(text=outcome_text(run)),
            run.started[:19].replace("T", " "),
            duration(run.seconds),
            shortened(run.command, 100),
        ]
        for run in runs
    )
    return table(["run", "label", "status", "started (UTC)", "time", "command"], rows, right=[0, 4])


def pass_lines(passes: Iterable[Pass]) -> Iterator[Line]:
    def effect(each: Pass) -> str | Styled:
        if each.status != "ok":
            return Styled(each.status, "red bold")
        return listed(each.changed) if each.ir_recorded else Styled("IR not recorded", "yellow")

    def name(each: Pass) -> Styled:
        # LLVM's names can hold whole C++ types.
        text = "  " * (each.depth - 1) + shortened(each.reference, 60)
        return Styled(text, "" if each.changed or each.status != "ok" else "dim")

    rows = ([str(each.id), name(each), duration(each.seconds), effect(each)] for each in passes)
    return table(["id", "pass", "time", "changed"], rows, right=[0, 2])


def setting_lines(settings: dict[str, dict[str, Any]]) -> Iterator[Line]:
    def row(name: str, value: Any, source: str) -> Line:
        style = "dim" if source == "default" else "bold"
        return [name, Styled(shown(name, value) or "none", style), Styled(source, "dim" * (source == "default"))]

    return table(["setting", "value", "source"], (row(name, **entry) for name, entry in settings.items()))
