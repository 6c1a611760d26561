"""One function through a run's passes, and the pass that a line of it came from."""

from collections.abc import Iterator
from typing import NamedTuple

from tracer.compare.renaming import real_changes
from tracer.compare.sequences import Aligner
from tracer.store.listings import Part
from tracer.store.passes import PassNode, PassTree
from tracer.store.reader import RunReader

Parts = tuple[Part, ...]


class Version(NamedTuple):
    """A function as a pass found it and left it. A side that lacks the function has no parts."""

    node: PassNode
    before: Parts
    after: Parts


def versions(reader: RunReader, tree: PassTree, function: str) -> list[Version]:
    """The passes that changed a function, in the order they ended; not a wrapper whose inner passes did it all."""

    def parts(module: bytes) -> Parts:
        return tuple(reader.listing(module).named(function))

    found: list[Version] = []
    starts: dict[PassNode, int] = {}
    for node, is_leaving in _visits(tree.roots):
        if not is_leaving:
            starts[node] = len(found)
        elif node.before and node.after:
            before, after = parts(node.before), parts(node.after)
            if before != after and not (len(found) > starts[node] and found[-1].after == after):
                found.append(Version(node, before, after))
    # TVM filters a module twice, for the host and for the device, and goes on with both.
    lasting = {each.before for each in found if each.after}
    return [each for each in found if each.after or each.before not in lasting]


def origin(
    reader: RunReader, tree: PassTree, function: str, parts: Parts, line: int, until: PassNode
) -> PassNode | None:
    """The last pass up to `until` that wrote a line (from 0) of these parts; None if it was in the program's own IR.

    A pass that only indented the line, or renamed its variables, did not write it.
    """
    ends = {node: position for position, (node, _) in enumerate(_visits(tree.roots))}
    for version in reversed(versions(reader, tree, function)):
        if version.after == parts and ends[version.node] <= ends[until]:
            earlier = _line_before(_lines(reader, version.before), _lines(reader, parts), line)
            if earlier is None:
                return version.node
            parts, line = version.before, earlier
    return None


def _visits(roots: list[PassNode]) -> Iterator[tuple[PassNode, bool]]:
    """Each pass on the way in, and again on the way out."""
    waiting = [(node, False) for node in reversed(roots)]
    while waiting:
        node, is_leaving = waiting.pop()
        yield node, is_leaving
        if not is_leaving:
            waiting += [(node, True), *((child, False) for child in reversed(node.children))]


def _lines(reader: RunReader, parts: Parts) -> list[str]:
    return [line.strip() for part in parts for line in reader.text(part.text).splitlines()]


def _line_before(old: list[str], new: list[str], line: int) -> int | None:
    at_old = at_new = 0
    for stretch in real_changes(old, new, {}, Aligner()):
        if line < at_new + len(stretch.b):
            return at_old + line - at_new if stretch.same else None
        at_old, at_new = at_old + len(stretch.a), at_new + len(stretch.b)
    return None
