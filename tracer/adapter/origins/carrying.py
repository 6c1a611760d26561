"""Giving each operation of a function's next version the nodes of the operations that it replaces."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tracer.adapter.origins.dataflow import Dataflow, Output
from tracer.adapter.origins.matching import Matching
from tracer.store.format.model_nodes import UNKNOWN

Nodes = frozenset[int]
NO_NODES = Nodes()

# Where several operations replace several nodes, each gets them all. Beyond this many, that would say nothing.
_MOST_SHARED = 8
_MOST_ADDED = 64


class _Change(NamedTuple):
    """Between an operation and the values that both versions have: what was `added`, and what was `removed`.

    `reached` has the old operations at which that ends. It `is_closed` if both versions end at the same values.
    """

    added: set[int]
    removed: set[int]
    reached: list[tuple[int, int]]  # Each with the new operation that stands for it.
    is_closed: bool


class Carrier:
    """It works from the result backward, since of two equal expressions only their users tell which is which."""

    def __init__(self, old: Dataflow, old_nodes: Sequence[Nodes], new: Dataflow, matching: Matching) -> None:
        self._old, self._old_nodes, self._new, self._matching = old.operations, old_nodes, new.operations, matching
        self._nodes = [NO_NODES] * len(self._new)
        self._used_as: defaultdict[int, set[int]] = defaultdict(set)
        self._surviving = {output.operation for output in matching.kept.values()}
        for position in range(len(self._new)):
            alike = (matching.members[number] for number in matching.expressions_of(position))
            self._surviving.update(members[0] for members in alike if len(members) == 1)

    def nodes(self) -> list[Nodes]:
        for position in reversed(range(len(self._new))):
            if roots := self._replaced_by(position):
                self._carry(position, roots)
        return self._nodes

    def _replaced_by(self, position: int) -> list[int]:
        if kept := self._matching.kept.get(position):
            return [kept.operation]
        roots: list[int] = []
        for number in self._matching.expressions_of(position):
            members = self._matching.members[number]
            roots += [each for each in members if each in self._used_as[position]] or members
        return roots

    def _carry(self, position: int, roots: list[int]) -> None:
        new, old = self._new[position], self._old[roots[0]]
        if new.is_leaf:
            self._nodes[position] = self._nodes_behind(roots)
        elif (
            len(roots) > 1 or len(new.arguments) != len(old.arguments) or not self._carry_by_argument(position, *roots)
        ):
            change = self._change(new.arguments, [each for root in roots for each in self._old[root].arguments])
            nodes = self._nodes_of([*roots, *change.removed])
            self._share(nodes, change, position)

    def _carry_by_argument(self, position: int, root: int) -> bool:
        """For an operation whose arguments are what they were, though each may now be made in another way."""
        changes, leaves = [], []
        for new, old in zip(self._new[position].arguments, self._old[root].arguments, strict=True):
            if new and old and self._is_new_leaf(new.operation):  # Folded, bound or bundled.
                leaves.append((new.operation, old.operation))
            else:
                changes.append(self._change([new], [old]))
        is_same_call = self._new[position].name == self._old[root].name
        if not all(each.is_closed and (is_same_call or not (each.added and each.removed)) for each in changes):
            return False
        for leaf, was in leaves:
            self._nodes[leaf] |= self._nodes_behind([was])
        own = self._nodes_of([root])
        self._nodes[position] = own
        for change in changes:
            removed = self._nodes_of(change.removed)
            self._share(removed or own, change, *([] if change.added else [position]))
        return True

    def _share(self, nodes: Nodes, change: _Change, *others: int) -> None:
        takers = [*change.added, *others]
        for position in takers:
            self._nodes[position] |= nodes if len(takers) == 1 or len(nodes) <= _MOST_SHARED else {UNKNOWN}
        for old, new in change.reached:
            self._used_as[new].add(old)

    def _change(self, new_arguments: Iterable[Output | None], old_arguments: Iterable[Output | None]) -> _Change:
        matching = self._matching
        added: set[int] = set()
        ends: defaultdict[int, list[int]] = defaultdict(list)
        waiting = [each.operation for each in new_arguments if each]
        while waiting and len(added) <= _MOST_ADDED:
            if expressions := matching.expressions_of(position := waiting.pop()):
                for number in expressions:
                    ends[number].append(position)
            elif position not in added and not self._new[position].is_leaf:
                added.add(position)
                waiting += [each.operation for each in self._new[position].arguments if each]
        removed: set[int] = set()
        reached: list[tuple[int, int]] = []
        is_closed = not waiting
        waiting = [each.operation for each in old_arguments if each]
        while waiting:
            if (number := matching.expressions[position := waiting.pop()]) in ends:
                reached += [(position, new) for new in ends[number]]
            elif position in self._surviving:
                is_closed = False
            elif position not in removed and not self._old[position].is_leaf:
                removed.add(position)
                waiting += [each.operation for each in self._old[position].arguments if each]
        is_closed &= {new for _, new in reached} == {new for each in ends.values() for new in each}
        return _Change(added, removed, reached, is_closed)

    def _is_new_leaf(self, position: int) -> bool:
        return self._new[position].is_leaf and self._matching.meanings[position] is None

    def _nodes_of(self, positions: Iterable[int]) -> Nodes:
        named = (each for each in positions if self._old[each].kind != "result")
        return NO_NODES.union(*(self._old_nodes[each] or {UNKNOWN} for each in named))

    def _nodes_behind(self, positions: list[int]) -> Nodes:
        """Of these old operations, and of all that they were computed from."""
        found, waiting = set(positions), list(positions)
        while waiting:
            arguments = {each.operation for each in self._old[waiting.pop()].arguments if each} - found
            found |= arguments
            waiting += arguments
        return NO_NODES.union(*(self._old_nodes[each] for each in found))
