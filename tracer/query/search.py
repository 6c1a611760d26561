"""Finding a pattern in the model's nodes, logs and IR. For a line of IR: the passes that brought and took it."""

import functools
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from tracer.settings.patterns import Pattern
from tracer.store.format.fields import fields_text
from tracer.store.format.listings import Listing, Part
from tracer.store.format.model_nodes import INPUT, PARAMETER, ModelNode
from tracer.store.read.model_nodes import NodeFilter
from tracer.store.read.passes import PassNode, PassTree
from tracer.store.read.reader import RunReader
from tracer.store.read.redrawing import as_drawn, redrawn_in
from tracer.store.read.sources import module_text
from tracer.text.model_nodes import node_text

_LOG_KINDS = ("scope", "log", "output", "error", "note")


class Match(msgspec.Struct):
    """A log entry, or with the kind `ir` a line of `function`. `span` is where in `text` the pattern matched.

    A line `appears` after a pass, or with None was in the module that went into the entry `id`.
    It `goes` after a pass, or with None is there to the end.
    With the kind `node`, it is one of the model's `nodes`, and `kernels` compute or read it. Of a line of IR, they
    are the nodes behind its binding; or behind its kernel, which is then in `kernels`.
    """

    kind: str
    id: int
    text: str
    span: tuple[int, int]
    function: str | None = None
    appears: str | None = None
    goes: str | None = None
    file: str | None = None
    line: int | None = None
    nodes: list[ModelNode] = []
    kernels: list[str] = []


def search(reader: RunReader, pattern: Pattern, fill_limit: int, chosen: NodeFilter | None = None) -> Iterator[Match]:
    yield from (each for each in _node_matches(reader, pattern) if not chosen or chosen.finds(each.nodes))
    if not chosen:
        yield from _log_matches(reader, pattern)
    in_ir = _IRSearch(reader, pattern, fill_limit).matches()
    yield from (each for each in in_ir if not chosen or chosen.finds(each.nodes))


def _node_matches(reader: RunReader, pattern: Pattern) -> Iterator[Match]:
    kernels: defaultdict[ModelNode, dict[str, None]] = defaultdict(dict)
    for site in (site for build in reader.nodes.builds() for site in build if not site.callee.startswith("relax.")):
        for node in (*site.nodes, *(each for each in site.arguments if each.op in (PARAMETER, INPUT))):
            kernels[node][site.callee] = None
    for node in reader.nodes.all_nodes():
        if found := next(filter(None, (name and pattern.search(name) for name in (node.name, node.module))), None):
            text = node_text(node)
            start = text.index(found.string)
            span = start + found.start(), start + found.end()
            yield Match("node", 0, text, span, file=node.file, line=node.line, nodes=[node], kernels=[*kernels[node]])


def _log_matches(reader: RunReader, pattern: Pattern) -> Iterator[Match]:
    redrawn = redrawn_in(reader.of_kind("output"))
    for _, stored in reader.walk(with_logged_calls=False):
        if stored.kind in _LOG_KINDS and (row := as_drawn(stored, redrawn)):
            fields = row.values() if row.kind in ("scope", "log") else {}
            text = f"{row.text} {fields_text(fields)}" if fields else row.text
            # The message alone first, so that `$` means its end.
            if found := pattern.search(row.text) or (pattern.search(text) if fields else None):
                place = reader.places.get(row.place)
                where = (place.file, place.line) if place else (None, None)
                yield Match(row.kind, row.id, text, found.span(), None, None, None, *where)


class _IRSearch:
    def __init__(self, reader: RunReader, pattern: Pattern, fill_limit: int) -> None:
        self._reader, self._pattern, self._fill_limit = reader, pattern, fill_limit
        self._lines_of = functools.cache(self._matching_lines)
        self._found: list[Match] = []
        self._present: dict[tuple[str, str], Match] = {}
        self._set_aside: dict[tuple[str, str], Match] = {}
        self._module: bytes | None = None
        self._seen: dict[bytes, dict[tuple[str, str], Match]] = {}

    def matches(self) -> list[Match]:
        for root in PassTree(self._reader).roots:
            self._reach(root.before, root, by_pass=False)
            self._follow(root)
        return self._found

    def _follow(self, node: PassNode) -> None:
        if node.before == node.after:
            return
        for child in node.children:
            if child.before == self._module:  # Helper passes work on other modules, and are left out.
                self._follow(child)
        self._reach(node.after, node, by_pass=True)

    def _reach(self, module: bytes | None, node: PassNode, *, by_pass: bool) -> None:
        if module is None or module == self._module:
            return
        self._module = module
        if not by_pass:  # An imported dump turns from function to function, and comes back.
            self._set_aside |= self._present
        if not by_pass and module in self._seen:
            # The program goes back to an earlier module, as TVM does after it has split off the device's part.
            self._present = dict(self._seen[module])
            for match in self._present.values():
                match.goes = None
            return
        parts = self._reader.listing(module).parts
        lines = {(part.name, text): span for part in parts for text, span in self._lines_of(part)}
        for key in [key for key in self._present if key not in lines]:
            # Between top-level passes the program turns to another module; no pass took the line.
            self._present.pop(key).goes = node.reference if by_pass else None
        sites = functools.cache(lambda: self._reader.nodes.at(node.row, before=not by_pass))
        for (function, text), span in lines.items():
            if not by_pass and (earlier := self._set_aside.get((function, text))) and earlier.goes is None:
                self._present[function, text] = earlier
            elif (function, text) not in self._present:
                match = Match("ir", node.row.id, text, span, function, node.reference if by_pass else None)
                match.nodes = sites().of_kernel(function)
                match.kernels = [function] if match.nodes else []
                match.nodes = match.nodes or sites().of_bindings(function, [text])
                self._present[function, text] = match
                self._found.append(match)
        self._seen[module] = dict(self._present)

    def _matching_lines(self, part: Part) -> list[tuple[str, tuple[int, int]]]:
        text = module_text(self._reader, Listing("tvmscript", (part,)), self._fill_limit)
        lines = dict.fromkeys(filter(None, map(str.strip, text.split("\n"))))
        return [(line, found.span()) for line in lines if (found := self._pattern.search(line))]
