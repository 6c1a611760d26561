"""The items of a view in words: one line for each, and the lines that go under it."""

import collections
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator

from tracer.render.run.view import View
from tracer.store.format.records import TOP
from tracer.store.read.passes import PassNode
from tracer.store.read.reader import Row
from tracer.text.entries import Wording
from tracer.text.items import Item, Omission, Shown
from tracer.text.lines import ADDED, REMOVED, Line, Styled, all_styled, dim
from tracer.text.model_nodes import nodes_text
from tracer.text.places import Places
from tracer.text.words import counted, duration, listed, phrases

_TARGET_NAMES = re.compile(r"""["'](?:kind|mcpu|arch)["']: ?["']([^"']+)""")
_AROUND_A_MATCH = 60


class Describer:
    def __init__(self, view: View, *, most_lines: int | None = None, report_folder: str | None = None) -> None:
        """`most_lines` limits the IR lines and routine lines under one entry. Links start from `report_folder`."""
        self.view = view
        self._reader, self._contents, self._most_lines = view.reader, view.contents, most_lines
        self._highlighter = view.contents.highlighter
        self.wording = Wording(view.settings, self._highlighter, view.reader.info.started)
        places = Places(view.settings, view.reader.info.facts.get("folder") or os.getcwd(), report_folder)
        self.place = functools.lru_cache(maxsize=4096)(lambda place: places.piece(view.reader.place(place)))

    def line(self, item: Item, *, is_open: bool = False) -> Line:
        if isinstance(item, Omission):
            return [dim(f"… {item.text}: --scope {item.parent}" if item.reason == "deeper" else f"… {item.text}")]
        detail = self._detail(item.row) if item.row.status and not is_open else ""
        nodes = nodes_text(self._reader.nodes.of_call(item.row), 70)
        return self.wording.header(item, detail, self._place_of(item.row), is_open=is_open, nodes=nodes)

    def lines_under(self, item: Item) -> Iterable[Line]:
        """The rest of its text; the highlighted lines that a pass changed; a call's routine lines."""
        if isinstance(item, Omission):
            return ()
        lines = self.wording.more_lines(item)
        if item.row.kind == "pass" and item.is_match:
            return itertools.chain(lines, self._changed_lines(item.row))
        return itertools.chain(lines, self._routine_lines(item)) if item.row.kind == "call" else lines

    def _place_of(self, row: Row) -> Styled | None:
        if row.logger == "tvm" and self.view.settings.location_format != "no_location":
            return dim(str(row.values().get("source", "")).rpartition("/")[2])
        # What happens inside a compile or a call all comes from the line that began it.
        is_inner = row.status and row.kind != "scope" and row.parent != TOP and self._same_place_above(row)
        return None if is_inner or row.kind == "output" else self.place(row.place)

    def _same_place_above(self, row: Row) -> bool:
        return (above := self._reader.entry(row.parent)) is not None and above.place == row.place

    def _detail(self, row: Row) -> str:
        if row.kind == "pass":
            node, fields = PassNode.of(self._reader, row), row.values()
            changed = node.changed(self._reader)
            absent = "IR not stored yet" if self._reader.info.status == "running" else "IR not recorded"
            nested = "nested_builds" in fields and (
                f"{counted(fields['nested_builds'], 'nested build')} took {duration(fields['nested_seconds'])}"
            )
            effect = absent if node.ir_is_missing else changed and f"changed {listed(changed, 40)}"
            unit = not changed and "on" in fields and f"on {fields['on']}"  # Imported dumps say so.
            return phrases([unit, effect, fields.get("dumped") is False and "not dumped", nested], "; ")
        if row.kind == "call":
            return self._signature(row)
        if row.kind == "compile":
            return " ".join(_TARGET_NAMES.findall(target := str(row.values().get("target", "")))[:2]) or target
        return ""

    def _signature(self, row: Row) -> str:
        tensors = self._reader.tensors(row.id)
        inputs, outputs = (
            listed([f"{t.name}: {t.dtype}{t.shape}" for t in tensors if t.role == role], 60)
            for role in ("input", "output")
        )
        return f"({inputs}) -> {outputs or '()'}" if tensors else ""

    def _changed_lines(self, row: Row) -> Iterator[Line]:
        changes = self._contents.matching_changes(row)
        for function, is_added, text in itertools.islice(changes, self._most_lines):
            yield [ADDED if is_added else REMOVED, dim(f"{function}: "), *self._around_match(text)]
        if rest := sum(1 for _ in changes):
            command = f"tracer ir {self._reader.info.id} --after {row.id} --diff"
            yield [dim(f"… {counted(rest, 'more highlighted line')}: {command}")]

    def _around_match(self, text: str) -> Line:
        """Lines of IR can be as long as a page."""
        pieces = all_styled(self._highlighter.marked(text))
        if self._most_lines is not None and pieces:
            if len(pieces[0].text) > _AROUND_A_MATCH and not pieces[0].style:
                pieces[0] = Styled("…" + pieces[0].text[-_AROUND_A_MATCH:], "")
            if len(pieces[-1].text) > _AROUND_A_MATCH and not pieces[-1].style:
                pieces[-1] = Styled(pieces[-1].text[:_AROUND_A_MATCH] + "…", "")
            ends = itertools.accumulate(len(piece.text) for piece in pieces)
            fitting = max(sum(end <= 3 * _AROUND_A_MATCH for end in ends), 2)
            pieces[fitting:] = [Styled("…", "")] if fitting < len(pieces) else []
        return pieces

    def _routine_lines(self, item: Shown) -> Iterator[Line]:
        """Those that are highlighted, if any is; else all. They are truncated as children are."""
        row, kept = item.row, self.view.settings.debug_log_truncate_children
        if not (total := self._reader.store_count(row.id)):
            return
        every_line = functools.partial(self._contents.routine_lines, row)
        lines = every_line(0 if kept is None else max(total - kept, 0))
        if item.is_match and any(map(self._highlighter.finds, every_line())):
            lines = filter(self._highlighter.finds, every_line())
            lines = lines if kept is None else iter(collections.deque(lines, kept))
        shown = 0
        for line in itertools.islice(lines, self._most_lines):
            shown += 1
            yield self._highlighter.marked(line) if item.is_match else [line]
        if total > shown:
            command = f"tracer stores {self._reader.info.id} --kernel {row.text}"
            yield [dim(f"… {counted(total - shown, 'other store')}: {command}")]
