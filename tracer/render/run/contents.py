"""What an entry says beyond its header: its fields, the IR lines that a pass changed, a call's routine lines."""

import functools
import heapq
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from tracer.settings.schema import Settings
from tracer.store.format.listings import Listing, Part, changed_functions
from tracer.store.read.passes import PassNode
from tracer.store.read.reader import Row, RunReader
from tracer.text.entries import matches_header
from tracer.text.highlighter import Highlighter
from tracer.text.model_nodes import node_text

if TYPE_CHECKING:
    from tracer.text.stores import Naming


class ChangedLine(NamedTuple):
    function: str
    is_added: bool
    text: str


class Contents:
    """What needs NumPy is imported on use, so that a run without it is shown sooner."""

    def __init__(self, reader: RunReader, settings: Settings) -> None:
        self._reader, self._settings = reader, settings
        self.highlighter = Highlighter(settings)
        self._has_match = functools.lru_cache(maxsize=65_536)(self._part_has_match)

    def matches(self, row: Row) -> bool:
        """Whether the entry is highlighted, in its header or in what it holds."""
        if row.kind == "truncated":  # What it stands for is gone, but it records what was found there.
            return row.values().get("highlighted_by") == self.highlighter.sought
        if matches_header(self.highlighter, row):
            return True
        if any(self.highlighter.finds(node_text(node)) for node in self._reader.nodes.of_call(row)):
            return True
        if row.kind == "call" and self._reader.store_count(row.id):
            return any(map(self.highlighter.finds, self.routine_lines(row)))
        return row.kind == "pass" and any(self.matching_changes(row))

    def own_change(self, row: Row) -> tuple[Listing, Listing] | None:
        """The module before and after a pass, unless it changed nothing, or only ran the passes that did."""
        reader = self._reader
        node = PassNode.of(reader, row)
        if not (node.before and node.after) or node.is_idle:
            return None
        steps = node.steps_among(
            PassNode.of(reader, child) for child in reader.children(row.id) if child.kind == "pass"
        )
        is_wrapper = bool(steps) and steps[-1].after == node.after
        return None if is_wrapper else (reader.listing(node.before), reader.listing(node.after))

    def function_lines(self, listing: Listing, name: str) -> list[str]:
        from tracer.store.read.sources import function_text

        return function_text(self._reader, listing, name, self._settings.limit_constant_fill_size).splitlines()

    def matching_changes(self, row: Row) -> Iterator[ChangedLine]:
        """The highlighted lines that a pass added or removed, without their indentation."""
        from tracer.compare.sequences import Aligner

        if not self.highlighter or (change := self.own_change(row)) is None:
            return
        for name in changed_functions(*change):
            if not any(self._has_match(side.language, part) for side in change for part in side.named(name)):
                continue
            old, new = ([line.strip() for line in self.function_lines(side, name)] for side in change)
            for same, removed, added in Aligner().split(old, new):
                for is_added, lines in () if same else [(False, removed), (True, added)]:
                    yield from (ChangedLine(name, is_added, line) for line in lines if self.highlighter.finds(line))

    def routine_lines(self, row: Row, since: int = 0) -> Iterator[str]:
        """Those of a call, from its store number `since` on."""
        from tracer.store.read.stores import Selection, StoreLog, stores_in

        for chunk in StoreLog(self._reader).chunks(row.id, Selection()):
            by_site = (stores_in(row.text, row.id, columns.where(columns.numbers >= since)) for columns in chunk)
            yield from map(self._naming.store, heapq.merge(*by_site, key=lambda store: store.number))

    @functools.cached_property
    def _naming(self) -> "Naming":
        from tracer.text.stores import Naming, labels_in

        return Naming.of(self._settings, labels_in(self._reader))

    def _part_has_match(self, language: str, part: Part) -> bool:
        lines = self.function_lines(Listing(language, (part,)), part.name)
        return any(map(self.highlighter.finds, set(map(str.strip, lines))))
