"""The one view of a run's tree that the terminal, the reports and the viewer all show, with its marks and folds."""

import copy
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from tracer.errors import TracerError
from tracer.render.run.contents import Contents
from tracer.settings.schema import Settings
from tracer.store.format.records import TOP
from tracer.store.read.call_stretches import CallStretch
from tracer.store.read.model_nodes import NodeFilter
from tracer.store.read.passes import PassNode
from tracer.store.read.reader import IdSet, Row, RunReader
from tracer.store.read.redrawing import Redrawn, as_drawn, may_be_redrawn, redrawn_in
from tracer.text.items import Item, Omission, Page, Reason, Shown

_MOST_KERNELS = 12  # Of a stretch of calls, the first of each name is shown, up to this many.
_MOST_READ_FOR_A_PAGE = 5000
_MOST_UNFOLDED = 2000
_LEAST_CALLS_OF_A_LOOP = 20

Walk = Iterable[tuple[int, Item]]  # Each item with its depth.


class Baseline(NamedTuple):
    """The run that another is set against, and the ids of the entries that differ from it.

    `trouble` is shown if no entry is marked, and yet the runs are not known to be the same.
    """

    name: str | None  # None if no baseline was found.
    differing: Collection[int] = ()
    trouble: str = ""


class Marks:
    """`own` holds the marked entries, and `paths` those and their ancestors."""

    def __init__(self, reader: RunReader, rows: Iterable[Row]) -> None:
        self.own, self.paths = IdSet(), IdSet()
        for row in rows:
            self.own.add(row.id)
            self.paths.add(row.id)
            while row.parent != TOP and row.parent not in self.paths and (above := reader.entry(row.parent)):
                self.paths.add(above.id)
                row = above


class View:
    """Making one reads the whole run if a highlight is set; so keep it for as long as the run stays the same.

    With `fold`, passes that changed nothing and repeated calls give way to omissions; with `fold_loops`, only long
    stretches of calls do. A view that `is_growing` is for entries as they arrive: it reads nothing ahead, and so marks
    matches but not the paths to them. `highlights` are those of an earlier view of the same run with the same patterns,
    and save the reading.
    """

    chosen: NodeFilter | None = None

    def __init__(
        self,
        reader: RunReader,
        settings: Settings,
        *,
        baseline: Baseline | None = None,
        fold: bool = False,
        fold_loops: bool = False,
        is_growing: bool = False,
        highlights: Marks | None = None,
    ) -> None:
        self.reader, self.settings, self.baseline, self.fold = reader, settings, baseline, fold
        self._folds_loops = fold or fold_loops
        self.contents = Contents(reader, settings)
        self._matches_late = is_growing and bool(self.contents.highlighter)
        self._redrawn: Redrawn | None = None
        must_search = self.contents.highlighter and not (is_growing or highlights)
        rows = self.drawn(reader.in_any_order()) if must_search else ()
        self.highlights = highlights or Marks(reader, filter(self.contents.matches, rows))
        self.differences = Marks(reader, filter(None, map(reader.entry, baseline.differing if baseline else ())))
        self._has_marks = bool(self.highlights.own or self.differences.own)
        self._was_cut = any(reader.of_kind("truncated"))

    def drawn(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Neighbouring entries, with redrawn output as a terminal leaves it.

        The run's output is read only once such a line is near. The end of a long one is known by its neighbour.
        """
        for row, following in itertools.pairwise(itertools.chain(rows, [None])):
            assert row is not None
            if self._redrawn is None and (may_be_redrawn(row) or (following and may_be_redrawn(following))):
                self._redrawn = redrawn_in(self.reader.of_kind("output"))
            if shown := as_drawn(row, self._redrawn) if self._redrawn else row:
                yield shown

    def walk(self, scope: int = TOP, most_levels: int | None = None) -> Iterator[tuple[int, Item]]:
        """The run, or one entry and all that it holds: each item with its depth, before its children."""
        if scope == TOP:
            return self._descend(self.children(TOP, 1), 1, most_levels)
        row = self._entry(scope)
        return self._descend(iter([self.item(self.drawn_entry(row))]), self.depth_under(row.parent), most_levels)

    def walk_fold(self, omission: Omission, depth: int) -> Iterator[tuple[int, Item]]:
        """What a folded omission at this depth stands for; or the start of that, and an omission for the rest."""
        rows = self.drawn(self.reader.children(omission.parent, since=self._entry(omission.first or TOP)))
        unfolded = copy.copy(self)
        unfolded.fold = unfolded._folds_loops = False
        left = omission.count
        walk = unfolded._descend(map(self.item, itertools.islice(rows, omission.count)), depth, None)
        for position, (level, item) in enumerate(walk):
            if level == depth and position >= _MOST_UNFOLDED:
                yield depth, Omission("unlisted", omission.parent, left)
                return
            left -= level == depth
            yield level, item

    def children(self, parent: int, depth: int) -> Iterator[Item]:
        """`depth` is that of the children."""
        truncated, start = self._truncation(parent, depth, None)
        items = self._grouped(self._rows(parent, truncated, start, None, False), depth)
        return itertools.chain([truncated], items) if truncated else items

    def page(
        self,
        parent: int = TOP,
        limit: int = 200,
        *,
        after: int | None = None,
        before: int | None = None,
        from_end: bool = False,
    ) -> Page:
        """About `limit` children: the first, the last, or those next to the child with a given id.

        With nothing marked, a page reads a bounded number of entries, so a long omission may go on in the next page.
        """
        backward = after is None and (from_end or before is not None)
        beside = before if backward else after
        anchor = None if beside is None else self._entry(beside)
        if anchor and anchor.parent != parent:
            raise TracerError(f"entry {beside} of run {self.reader.info.id} is no child of entry {parent}.")
        depth, most = self.depth_under(parent), None if self._has_marks else limit + _MOST_READ_FOR_A_PAGE
        truncated, start = self._truncation(parent, depth, most)
        rows = itertools.islice(self._rows(parent, truncated, start, anchor, backward), most)
        items = list(itertools.islice(self._grouped(rows, depth), max(limit, 1)))
        if backward:
            items.reverse()
            for omission in (item for item in items if isinstance(item, Omission)):
                omission.first, omission.last = omission.last, omission.first

        def if_more(entry: int | None, backward: bool) -> int | None:
            beyond = entry is not None and any(self._rows(parent, truncated, start, self._entry(entry), backward))
            return entry if beyond else None

        ends = (_ids(items[0])[0], _ids(items[-1])[1]) if items else (None, None)
        earlier, later = if_more(ends[0], True), if_more(ends[1], False)
        is_at_start = earlier is None and bool(items or backward or anchor is None)
        return Page([truncated, *items] if truncated and is_at_start else items, earlier, later)

    def drawn_entry(self, row: Row) -> Row:
        """One entry as the tree shows it."""
        if row.kind != "output":
            return row
        neighbours = list(itertools.islice(self.reader.children(row.parent, since=row, backward=True), 2))
        return next((each for each in self.drawn(neighbours) if each.id == row.id), row)

    def item(self, row: Row) -> Item:
        if row.kind == "truncated":
            return Omission.stored(row, highlight=row.id in self.highlights.own)
        if self._matches_late and self.contents.matches(row):
            return Shown(row, highlight=True, is_match=True)
        if not self._has_marks:
            return Shown(row)
        entry, found, differing = row.id, self.highlights, self.differences
        return Shown(row, entry in found.paths, entry in differing.paths, entry in found.own, entry in differing.own)

    def depth_under(self, parent: int) -> int:
        return 1 if parent == TOP else 2 + sum(1 for _ in self.reader.ancestors(self._entry(parent)))

    def _entry(self, entry: int) -> Row:
        if (row := self.reader.entry(entry) if abs(entry) < 2**63 else None) is None:
            raise TracerError(
                f"run {self.reader.info.id} has no entry {entry}. `tracer show --logs-print-scope-ids` shows the ids."
            )
        return row

    def _descend(self, items: Iterator[Item], depth: int, most_levels: int | None) -> Iterator[tuple[int, Item]]:
        """With a stack of its own, since scopes may nest deeper than Python's allows."""
        levels, scopes = [items], {TOP: None}
        while levels:
            here = depth + len(levels) - 1
            for item in levels[-1]:
                yield here, item
                # A damaged file may hold a cycle.
                if isinstance(item, Shown) and item.row.status and item.row.id not in scopes:
                    is_last_level = len(levels) == most_levels
                    levels.append(self._beyond(item) if is_last_level else self.children(item.row.id, here + 1))
                    scopes[item.row.id] = None
                    break
            else:
                levels.pop()
                scopes.popitem()

    def _beyond(self, item: Shown) -> Iterator[Item]:
        if count := self.reader.child_count(item.row.id):
            yield Omission("deeper", item.row.id, count)

    def _rows(
        self, parent: int, truncated: Omission | None, start: Row | None, anchor: Row | None, backward: bool
    ) -> Iterator[Row | CallStretch]:
        """The children that truncation leaves, from beside `anchor` on."""
        if truncated and not start:
            return iter(())
        if self._folds_loops and self.reader.logged.heads and not (start or self.reader.hidden):
            return self._in_stretches(parent, anchor, backward)
        since = anchor if backward or not start else max(start, anchor or start, key=Row.order)
        rows = self.drawn(self.reader.children(parent, since=since, backward=backward))
        if backward and start:
            rows = itertools.takewhile(lambda row: row.order() >= start.order(), rows)
        return (row for row in rows if row.id != anchor.id) if anchor else rows

    def _truncation(self, parent: int, depth: int, most: int | None) -> tuple[Omission | None, Row | None]:
        """The omission for the earlier children, and the first child after it. What is pruned takes no place."""
        if (kept := self.settings.debug_log_truncate_children) is None or parent == TOP:
            return None, None
        start, left = None, kept
        earlier = self.drawn(self.reader.children(parent, backward=True))
        while left and (start := next(earlier, None)):
            left -= start.kind != "truncated" and not self._is_pruned(start, depth)
        if (last := next(earlier, None)) is None:
            return None, None
        omission = Omission("truncated", parent)
        if self._has_marks or self._was_cut:
            for row in itertools.islice(itertools.chain([last], earlier), most):
                omission.add(self.item(row))
            omission.is_exact = not any(earlier)
            if omission.first == omission.last and last.kind == "truncated":
                return None, None
        else:
            omission.count = self.reader.child_count(parent, before=start, most=most)
            omission.is_exact = omission.count != most
        omission.first, omission.last = next(self.reader.children(parent)).id, last.id
        return omission, start

    def _in_stretches(self, parent: int, anchor: Row | None, backward: bool) -> Iterator[Row | CallStretch]:
        since = anchor and anchor._replace(id=anchor.id + (-1 if backward else 1))
        children = self.reader.children_in_stretches(parent, since=since, backward=backward)
        for are_rows, group in itertools.groupby(children, lambda each: isinstance(each, Row)):
            neighbours: Any = group
            yield from self.drawn(neighbours) if are_rows else neighbours

    def _grouped(self, children: Iterator[Row | CallStretch], depth: int) -> Iterator[Item]:
        omission: Omission | None = None
        kernels: set[str] = set()
        for child in self._foldable(children, depth, kernels):
            if isinstance(child, CallStretch):
                reason: Reason | None = "repeated"
            else:
                reason = self._reason_to_hide(child, depth, kernels) if child.status else None
                if child.kind != "call":
                    kernels.clear()
            if omission and omission.reason != reason:
                yield omission
                omission = None
            if isinstance(child, CallStretch):
                omission = omission or Omission("repeated", child.parent)
                omission.add_calls(child.totals())
            elif reason:
                omission = omission or Omission(reason, child.parent)
                omission.add(Shown(child))
            else:
                yield self.item(child)
        if omission:
            yield omission

    def _foldable(
        self, children: Iterator[Row | CallStretch], depth: int, kernels: set[str]
    ) -> Iterator[Row | CallStretch]:
        """With only those stretches left whole that fold, given the `kernels` shown by then."""
        is_pruned = depth <= (self.settings.debug_log_prune_upto or 0)
        for child in children:
            if isinstance(child, Row):
                yield child
            elif is_pruned or not (self.fold or child.totals().calls >= _LEAST_CALLS_OF_A_LOOP):
                yield from child.rows()
            else:
                marks = self.highlights.paths, self.differences.paths, self.reader.logged_holders
                yield from child.apart(set(kernels) if self.fold and len(kernels) < _MOST_KERNELS else None, marks)

    def _reason_to_hide(self, row: Row, depth: int, kernels: set[str]) -> Reason | None:
        if self._is_pruned(row, depth):
            return "pruned"
        if not self.fold or row.kind not in ("pass", "call") or self._is_marked(row) or not self._is_uneventful(row):
            return None
        if row.kind == "pass":
            return "idle"
        if row.text in kernels or len(kernels) == _MOST_KERNELS:
            return "repeated"
        kernels.add(row.text)
        return None

    def _is_marked(self, row: Row) -> bool:
        return self._has_marks and (row.id in self.highlights.paths or row.id in self.differences.paths)

    def _is_pruned(self, row: Row, depth: int) -> bool:
        return bool(row.status) and depth <= (self.settings.debug_log_prune_upto or 0) and not self._is_marked(row)

    def _is_uneventful(self, row: Row) -> bool:
        """Whether a pass or call went well and holds only others like it; and, for a pass, changed nothing."""
        for each in itertools.chain([row], (inner for _, inner in self.reader.walk(row.id))):
            if each.kind != row.kind or each.status != "ok":
                return False
            if each.kind == "pass" and ("nested_builds" in each.fields or not PassNode.of(self.reader, each).is_idle):
                return False
        return True


def _ids(item: Item) -> tuple[int | None, int | None]:
    if isinstance(item, Shown):
        return item.row.id, item.row.id
    return (item.first, item.last) if item.stored_as is None else (item.stored_as, item.stored_as)
