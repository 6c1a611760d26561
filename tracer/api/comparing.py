"""`tracer.diff()`."""

from collections.abc import Iterable
from typing import Any

import msgspec

from tracer.api.runs import Run, reader_of
from tracer.compare.results import Comparison
from tracer.compare.rules import SETTINGS_OF_DIFF, Focus
from tracer.compare.runs import compare_runs
from tracer.errors import TracerError, unknown
from tracer.render.diff.layout import report_lines
from tracer.render.diff.summary import report_of
from tracer.render.html.markup import cell_html
from tracer.settings import process
from tracer.settings.schema import Settings
from tracer.store.database.catalog import RunInfo
from tracer.text.lines import Line, plain_text

_WIDTH = 120


class DiffResult(Comparison):
    """A comparison that can be printed, and that a notebook can display."""

    def __str__(self) -> str:
        return plain_text(self._lines())

    def _repr_html_(self) -> str:
        return cell_html(self._lines(), "tracer diff has the rest")

    def _lines(self) -> Iterable[Line]:
        # Without the next commands, which would need the paths of the databases.
        return report_lines(report_of(self)._replace(commands=[]), _WIDTH)


def diff(
    a: Run,
    b: Run,
    *,
    only: str | None = None,
    pass_name: str | None = None,
    function: str | None = None,
    kernel: str | None = None,
    node: str | None = None,
    everything: bool = False,
    **settings: Any,
) -> DiffResult:
    """Find where run `b` parts from run `a`. They may come from different databases.

    `only` (`ir`, `values`, `logs` or `time`), `pass_name`, `function`, `kernel` and a `node` or module of the model
    narrow the comparison, and `same` with it. With `everything`, the result holds every difference. `settings` are
    those of the diff, such as `diff_rtol`; one that is given nowhere is taken from the newer run.
    """
    if not (isinstance(a, Run) and isinstance(b, Run)):
        raise TracerError("tracer.diff() takes two runs, such as tracer.open().run('prev') and tracer.open().run().")
    if invalid := [name for name in settings if name not in SETTINGS_OF_DIFF]:
        raise unknown("setting of tracer.diff()", invalid[0], SETTINGS_OF_DIFF)
    focus = Focus(only, pass_name, function, kernel, everything, node)
    old, new = reader_of(a, fresh=True), reader_of(b, fresh=True)
    chosen = settings_between(old.info, new.info, settings)
    return DiffResult(*msgspec.structs.astuple(compare_runs(old, new, chosen, focus)))


def settings_between(a: RunInfo, b: RunInfo, arguments: dict[str, Any]) -> Settings:
    """A setting of the diff that is given nowhere is that of the newer run."""
    given = process.current().with_arguments(arguments)
    newer = max(a, b, key=lambda info: (info.started, info.id))
    # Ids mean something for one pair of runs only.
    inherited = [name for name in SETTINGS_OF_DIFF if name not in (*given.sources, "debug_scope_id_pairs")]
    return msgspec.structs.replace(given.settings, **{name: newer.setting(name) for name in inherited})
