"""One function through a run's passes, and the pass that a line of it came from."""

from collections.abc import Iterator
from typing import NamedTuple

from tracer.compare.ir.renaming import real_changes
from tracer.compare.sequences import Aligner
from tracer.store.format.listings import MODULE, Listing, Part
from tracer.store.read.passes import PassNode, PassTree
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import function_text

Parts = tuple[Part, ...]


class FunctionVersion(NamedTuple):
    """A function as a pass found it and left it. A side that lacks the function has no parts."""

    node: PassNode
    before: Parts
    after: Parts


class Origin(NamedTuple):
    """`line` counts from 0, in the function as the pass left it."""

    node: PassNode
    line: int


def versions(reader: RunReader, tree: PassTree, function: str) -> list[FunctionVersion]:
    """The passes that changed a function, in the order they ended; not a wrapper whose inner passes did it all."""

    def parts(module: bytes) -> Parts:
        return tuple(reader.listing(module).named(function))

    found: list[FunctionVersion] = []
    starts: dict[PassNode, int] = {}
    for node, is_leaving in _visits(tree.roots):
        if not is_leaving:
            starts[node] = len(found)
        elif node.before and node.after:
            before, after = parts(node.before), parts(node.after)
            is_wrapper = len(found) > starts[node] and found[-1].after == after
            if before != after and not is_wrapper:
                found.append(FunctionVersion(node, before, after))
    # TVM filters a module twice, for the host and for the device, and goes on with both. One may be left empty.
    lasting = {each.before for each in found if each.after}
    emptied = {each.node for each in found if set(reader.listing(each.node.after or b"").names()) <= {MODULE}}
    return [each for each in found if each.after or not (each.before in lasting or each.node in emptied)]


def origin(
    reader: RunReader, tree: PassTree, function: str, listing: Listing, line: int, until: PassNode
) -> Origin | None:
    """The last pass up to `until` that wrote a line (from 0) of a function; None if the record shows no such pass.

    A pass that only indented the line, or renamed its variables, did not write it.
    """

    def line_in(earlier: Parts) -> int | None:
        old, new = (function_text(reader, Listing(listing.language, each), function, 0) for each in (earlier, parts))
        return _line_before(_lines(old), _lines(new), line)

    ends = {node: position for position, (node, _) in enumerate(_visits(tree.roots))}
    past = [each for each in versions(reader, tree, function) if ends[each.node] <= ends[until]]
    parts = tuple(listing.named(function))
    writer: PassNode | None
    while past:
        if any(each.after == parts for each in past):
            while (version := past.pop()).after != parts:
                pass
            writer, earlier = version.node, version.before
        elif listing.language == "tvmscript" or past[-1].node is until:
            past.pop()  # Another build's function of that name, or what came after the line.
            continue
        else:  # A dump does not show every change, and the line may be older than one that it lacks.
            writer, earlier = None, past[-1].after
        if (found := line_in(earlier)) is None:
            return Origin(writer, line) if writer else None
        parts, line = earlier, found
    return None


def _visits(roots: list[PassNode]) -> Iterator[tuple[PassNode, bool]]:
    """Each pass on the way in, and again on the way out."""
    waiting = [(node, False) for node in reversed(roots)]
    while waiting:
        node, is_leaving = waiting.pop()
        yield node, is_leaving
        if not is_leaving:
            waiting += [(node, True), *((child, False) for child in reversed(node.children))]


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines()]


def _line_before(old: list[str], new: list[str], line: int) -> int | None:
    at_old = at_new = 0
    for stretch in real_changes(old, new, {}, Aligner()):
        if line < at_new + len(stretch.b):
            return at_old + line - at_new if stretch.same else None
        at_old, at_new = at_old + len(stretch.a), at_new + len(stretch.b)
    return None
