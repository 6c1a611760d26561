"""The kernels of two runs that do the same work, however they were fused."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tracer.store.read.call_times import FunctionTimes


class KernelGroup(NamedTuple):
    a: frozenset[str]
    b: frozenset[str]


def groups_of(a: FunctionTimes, b: FunctionTimes) -> list[KernelGroup]:
    """Kernels go together if they have one name or compute one node. Those that no such tie pairs form one group."""
    groups: list[tuple[set[Hashable], KernelGroup]] = []
    for ties, group in [*_single_kernels(a, "a"), *_single_kernels(b, "b")]:
        tied = [each for each in groups if not ties.isdisjoint(each[0])]
        groups = [each for each in groups if ties.isdisjoint(each[0])]
        groups.append((ties.union(*(each[0] for each in tied)), _joined([group, *(each[1] for each in tied)])))
    paired = [group for _, group in groups if group.a and group.b]
    rest = [group for _, group in groups if not (group.a and group.b)]
    return [*paired, *([_joined(rest)] if rest else [])]


def _single_kernels(times: FunctionTimes, side: str) -> Iterator[tuple[set[Hashable], KernelGroup]]:
    for name in dict.fromkeys(name for call in times.kernels for name in call):
        nodes = {(node.name, node.module) for node in times.nodes.get(name, ()) if node.name}
        own, none = frozenset([name]), frozenset[str]()
        yield {name, *nodes}, KernelGroup(own, none) if side == "a" else KernelGroup(none, own)


def _joined(groups: list[KernelGroup]) -> KernelGroup:
    return KernelGroup(*(frozenset[str]().union(*side) for side in zip(*groups, strict=True)))
