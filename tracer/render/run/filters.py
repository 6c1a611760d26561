"""What `tracer show` leaves out of a walk: other kinds and levels, a warning's repeats, and unshown debug records."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator

from tracer.render.run.view import Baseline, View, Walk
from tracer.settings.schema import SEVERITIES, Settings
from tracer.store.format.records import TOP
from tracer.store.read.model_nodes import NodeFilter
from tracer.store.read.reader import Row, RunReader
from tracer.text.items import Item, Omission, Reason, Shown

_PYTHON_WARNING = re.compile(r":\d+: \w*Warning: ")
_PRINTED_WARNING = re.compile(rf"{_PYTHON_WARNING.pattern}|^\W*(?:WARNING|[Ww]arning)\b|: warning: ")


def with_warnings_folded(walk: Walk, reader: RunReader) -> Walk:
    """The first of each warning has the count of the whole run. One that differs from the baseline stays."""
    counts = Counter(key for row in reader.warnings() if (key := _warning_key(row)))
    seen: set[Hashable] = set()
    awaits_source_line = False
    for depth, item in walk:
        if isinstance(item, Omission):
            yield depth, item
            continue
        row, key = item.row, _warning_key(item.row)
        # Python prints the line of source under each warning.
        is_source_line = awaits_source_line and row.kind == "output" and row.text.startswith("  ")
        awaits_source_line = False
        if item.differs or not (key or is_source_line):
            yield depth, item
        elif key in seen:
            awaits_source_line = row.kind == "output" and _PYTHON_WARNING.search(row.text) is not None
        elif key:
            seen.add(key)
            yield depth, item._replace(times=counts[key])


def without_unshown_records(walk: Walk, reader: RunReader) -> Walk:
    """One omission at the end counts them. Those that are marked stay."""
    # The logging bridge leaves a note each time a logger's records stop being shown, or start again.
    changes: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
    notes = set()
    for note in reader.of_kind("note"):
        if (logger := note.values().get("debug_records_of")) is not None:
            changes[note.thread, logger].append(note.started)
            notes.add(note.id)

    def is_unshown(row: Row) -> bool:
        return row.level == "debug" and bisect.bisect(changes.get((row.thread, row.logger), ()), row.started) % 2 == 1

    left_out, top = Omission("unshown", TOP), None
    for depth, item in walk:
        top = top or depth
        if not isinstance(item, Shown) or item.highlight or item.differs:
            yield depth, item
        elif is_unshown(item.row):
            left_out.count += 1
            left_out.names[item.row.logger] = None
        elif item.row.id not in notes:
            yield depth, item
    if left_out.count:
        yield top or 1, left_out


def _warning_key(row: Row) -> Hashable:
    """What the repeats of a warning share; None for any other entry."""
    if row.kind == "log" and row.level == "warning":
        return row.logger, row.text, row.fields
    return row.text if row.kind == "output" and _PRINTED_WARNING.search(row.text) else None


def is_chosen(row: Row, kinds: Collection[str], level: str | None) -> bool:
    is_too_low = level is not None and row.kind == "log" and SEVERITIES.get(row.level, 0) < SEVERITIES[level]
    return not is_too_low and (not kinds or row.kind in kinds)


def filtered(walk: Walk, kinds: Collection[str], level: str | None, *, with_paths: bool) -> Walk:
    """Only entries of these kinds, and no log event below this level. One omission at the end counts the others."""
    return _only(walk, lambda row: is_chosen(row, kinds, level), "filtered", with_paths=with_paths)


class NodeView(View):
    """Only the calls behind some nodes of the model, and the paths to them."""

    def __init__(self, reader: RunReader, settings: Settings, chosen: NodeFilter, baseline: Baseline | None) -> None:
        super().__init__(reader, settings, baseline=baseline)
        self.chosen, self._finds = chosen, chosen.finds

    def walk(self, scope: int = TOP, most_levels: int | None = None) -> Iterator[tuple[int, Item]]:
        whole = super().walk(scope, most_levels)
        return _only(whole, lambda row: self._finds(self.reader.nodes.of_call(row)), "other_nodes", with_paths=True)


def _only(
    walk: Walk, is_wanted: Callable[[Row], bool], reason: Reason, *, with_paths: bool
) -> Iterator[tuple[int, Item]]:
    waiting: list[tuple[int, Item]] = []
    left_out, top = 0, None
    for depth, item in walk:
        top = top or depth
        while waiting and waiting[-1][0] >= depth:
            waiting.pop()
        if isinstance(item, Shown) and not is_wanted(item.row):
            left_out += 1
            if with_paths:
                waiting.append((depth, item))
            continue
        left_out -= len(waiting)
        yield from waiting
        waiting.clear()
        yield depth, item
    if left_out and with_paths:
        yield top or 1, Omission(reason, TOP, left_out)
