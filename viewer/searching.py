"""What the search box and the highlight find, and on which lines."""

import functools
import itertools
from collections.abc import Iterator

from tracer.render.run.contents import Contents
from tracer.store.format.listings import changed_functions
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import Row
from tracer.text.lines import Styled
from tracer.text.stores import Naming
from tracer.viewer.ir_lines import IRLine, all_lines, changed_lines
from tracer.viewer.links import Link, ir_link, link
from tracer.viewer.request import pieces

_AROUND_A_MATCH = 80


class SearchedContents(Contents):
    """Beside what a report's highlight finds, it finds the IR that no pass wrote, and generated code."""

    def matches(self, row: Row) -> bool:
        return super().matches(row) or (row.kind in ("pass", "codegen") and any(self._unchanged_hits(row)))

    def hits(self, row: Row) -> Iterator[Link]:
        """The matching lines of IR, code or stores inside an entry."""
        if not self.highlighter:
            return
        change = self.own_change(row) if row.kind == "pass" else None
        changed = changed_lines(self._reader, *change) if change else ()
        in_changes = (line for line in changed if self.highlighter.finds(line.text))
        for line in dict.fromkeys(itertools.chain(in_changes, self._unchanged_hits(row))):
            label = f"{line.function}:{line.number}"
            yield ir_link(label, row.id, line.function, line) | {"line": self._excerpt(line.text)}
        for number, text in enumerate(self.routine_lines(row) if row.kind == "call" else ()):
            if self.highlighter.finds(text):
                to = link(f"store {number + 1:,}", "tree", entry=row.id, store=number)
                yield to | {"line": self._excerpt(text)}

    @functools.cached_property
    def _naming(self) -> Naming:
        """As the tree shows stores: without the labels of their buffers."""
        return Naming.of(self._settings, {})

    def _unchanged_hits(self, row: Row) -> Iterator[IRLine]:
        reader = self._reader
        is_code = row.kind == "codegen"
        if (module := reader.attachment(row.id, "code" if is_code else "before")) is None:
            return
        listing = reader.listing(module)
        names = listing.names() if is_code else self._inputs.get(row.id, [])
        worth = (name for name in names if any(self._has_match(listing.language, each) for each in listing.named(name)))
        lines = all_lines(reader, listing, worth, "b" if is_code else "a")
        yield from (line for line in lines if self.highlighter.finds(line.text))

    @functools.cached_property
    def _inputs(self) -> dict[int, list[str]]:
        """By pass: every function of one that did not finish; and those that came to it from outside the passes."""
        reader, found = self._reader, {}
        tree, latest = PassTree(reader), None
        for root in tree.roots:
            if root.before:
                listing = reader.listing(root.before)
                found[root.row.id] = changed_functions(reader.listing(latest), listing) if latest else listing.names()
            latest = root.after or latest
        for node in tree.by_id.values():
            if node.before and node.row.status != "ok" and all(child.row.status == "ok" for child in node.children):
                found[node.row.id] = reader.listing(node.before).names()
        return found

    def _excerpt(self, text: str) -> list[Styled]:
        start, end = min(self.highlighter.spans(text), default=(0, 0))
        first, last = max(start - _AROUND_A_MATCH, 0), end + _AROUND_A_MATCH
        marked = self.highlighter.marked(text[first:last])
        return pieces(["…" if first else "", *marked, "…" if last < len(text) else ""])
