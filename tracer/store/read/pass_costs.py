"""The time that each pass took, and how it changed the size of the IR."""

import functools
from collections.abc import Iterator

import msgspec

from tracer.store.format.listings import Part
from tracer.store.read.passes import PassNode, PassTree
from tracer.store.read.reader import RunReader


class PassCost(msgspec.Struct):
    """All uses of a pass. `own_seconds` and `growth`, in lines of IR, leave out the passes that it ran.

    So does `cpu_seconds`, the processor time of its thread, which older runs lack.
    """

    name: str
    count: int = 0
    own_seconds: float = 0.0
    total_seconds: float = 0.0
    growth: int = 0
    cpu_seconds: float | None = None


class IRSizes:
    """In lines."""

    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self._lines_in = functools.cache(self._count_lines)

    def of(self, listing: bytes | None) -> int:
        return sum(map(self._lines_in, self._reader.listing(listing).parts)) if listing else 0

    def growth(self, node: PassNode) -> int:
        return self.of(node.after) - self.of(node.before) if node.before and node.after and not node.is_idle else 0

    def own_growth(self, node: PassNode) -> int:
        return self.growth(node) - sum(map(self.growth, node.steps_among(node.children)))

    def _count_lines(self, part: Part) -> int:
        return self._reader.text(part.text).count("\n") + 1


def own_cpu_seconds(node: PassNode) -> float | None:
    if (seconds := node.row.cpu_seconds) is None:
        return None
    return max(seconds - sum(child.row.cpu_seconds or 0.0 for child in node.children), 0.0)


def pass_costs(reader: RunReader, tree: PassTree) -> Iterator[PassCost]:
    sizes = IRSizes(reader)
    costs: dict[str, PassCost] = {}
    waiting = [(root, frozenset[str]()) for root in tree.roots]
    while waiting:
        node, names_above = waiting.pop()
        seconds = node.row.seconds
        waiting += [(child, names_above | {node.name} if seconds else names_above) for child in node.children]
        if seconds is not None:
            cost = costs.setdefault(node.name, PassCost(node.name))
            cost.count += 1
            cost.own_seconds += max(seconds - sum(child.row.seconds or 0.0 for child in node.children), 0.0)
            cost.total_seconds += 0.0 if node.name in names_above else seconds
            cost.growth += sizes.own_growth(node)
            if (cpu_seconds := own_cpu_seconds(node)) is not None:
                cost.cpu_seconds = (cost.cpu_seconds or 0.0) + cpu_seconds
    return iter(costs.values())
