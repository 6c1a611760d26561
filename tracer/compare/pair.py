"""The two runs of a comparison, and what they can be compared on."""

import copy
import functools
from collections.abc import Callable, Iterable
from typing import TypeVar

from tracer.adapter.pass_names import IN_EVERY_VERSION
from tracer.compare.results import Comparison
from tracer.compare.rules import Focus, IgnorePattern, Tolerance, forced_pairs
from tracer.compare.sequences import Aligner
from tracer.errors import TracerError
from tracer.settings.schema import Settings
from tracer.store.read.gaps import cache_notes
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import Row, RunReader

Item = TypeVar("Item")

_FORCEABLE = ("scope", "log", "output", "error", "compile", "pass", "call")


class Pair:
    """`is_backward` says that `b` is the earlier run. Ties are broken by age, so that a swap swaps the answer."""

    def __init__(self, a: RunReader, b: RunReader, settings: Settings, focus: Focus) -> None:
        self.a, self.b = self.runs = a, b
        self.focus = focus
        self.result = Comparison(a.info, b.info, focus)
        self._reasons: set[str] = set()  # There may be one for each tensor, too many to search a list for.
        self.level: int = min(run.info.setting("log_level") for run in self.runs)
        self.spans_versions = len({run.info.facts.get("tvm") for run in self.runs} - {None}) > 1
        self.is_backward = (a.info.started, a.info.id) > (b.info.started, b.info.id)
        self.aligner = Aligner(settings.diff_max_distance_factor, backward=self.is_backward)
        self.tolerance = Tolerance(settings.diff_atol, settings.diff_rtol)
        self.ignore_pattern = IgnorePattern(text) if (text := settings.diff_ignore_pattern_pcre) else None
        self.reordered: set[str] = set()  # The shape functions whose IR differs only in the order of its stores.
        self.masks = settings.diff_mask
        self._gaps = {run: {note.values().get("gap") for note in run.of_kind("note")} for run in self.runs}
        self.cache_notes = cache_notes(b) or cache_notes(a)
        self._forced = self._checked(forced_pairs(settings))

    @functools.cached_property
    def passes(self) -> dict[RunReader, PassTree]:
        return {run: PassTree(run) for run in self.runs}

    def narrowed(self, focus: Focus) -> "Pair":
        """The same runs, with a result of their own."""
        other = copy.copy(self)
        other.focus, other.result, other._reasons = focus, Comparison(self.a.info, self.b.info, focus), set()
        other.passes = self.passes
        return other

    def name(self, run: RunReader) -> str:
        return f"run {run.info.id}" + (f" of {run.path.name}" if self.a.path != self.b.path else "")

    def pass_name(self, name: str) -> str:
        """The name under which a pass is matched with those of the other run."""
        return IN_EVERY_VERSION.get(name, name) if self.spans_versions else name

    def other(self, run: RunReader) -> RunReader:
        return self.b if run is self.a else self.a

    def not_compared(self, reason: str) -> None:
        if reason not in self._reasons:
            self._reasons.add(reason)
            self.result.not_compared.append(reason)

    def note(self, text: str) -> None:
        if text not in self.result.notes:
            self.result.notes.append(text)

    def lost_entries(self, run: RunReader) -> bool:
        """Whether entries of any kind may be missing anywhere in a run, as after a full disk or a damaged spool."""
        return "record" in self._gaps[run] or bool(run.info.unread)

    def lost_output(self, run: RunReader) -> bool:
        return "logs" in self._gaps[run] or self.lost_entries(run)

    def agree_on(self, *settings: str) -> bool:
        return all(self.a.info.setting(name) == self.b.info.setting(name) for name in settings)

    def forced(self, *kinds: str) -> dict[int, int]:
        """For entries of these kinds in `a`, the entries of `b` that `debug_scope_id_pairs` ties them to."""
        return {a.id: b.id for a, b in self._forced if a.kind in kinds}

    def _checked(self, pairs: list[tuple[int, int]]) -> list[tuple[Row, Row]]:
        rows = [(self._forceable(self.a, a), self._forceable(self.b, b)) for a, b in pairs]
        for a, b in rows:
            if a.kind != b.kind:
                raise TracerError(
                    f"debug_scope_id_pairs: {a.id} is of the kind {a.kind}, and {b.id} of the kind {b.kind}. "
                    "Pair entries of one kind."
                )
        if any(len(set(ids)) < len(pairs) for ids in zip(*pairs, strict=True)):
            raise TracerError("debug_scope_id_pairs: an entry is in two pairs. Give each one counterpart.")
        return rows

    def _forceable(self, run: RunReader, entry: int) -> Row:
        if (row := run.entry(entry)) is None or row.kind not in _FORCEABLE:
            raise TracerError(
                f"debug_scope_id_pairs: {self.name(run)} has no scope, line, compile, pass or call with the id "
                f"{entry}. `tracer show --json` lists the ids."
            )
        return row


def is_cut_short(run: RunReader) -> bool:
    """Whether more might have come. What such a run lacks at its end is no difference."""
    return run.info.status in ("running", "killed")


def split_by_thread(run: RunReader, items: Iterable[Item], row: Callable[[Item], Row]) -> tuple[list[Item], list[Item]]:
    """Those of the program's main thread, whose order means something, and the others."""
    main: list[Item] = []
    others: list[Item] = []
    for item in items:
        (main if row(item).thread in run.main_threads else others).append(item)
    return main, others
