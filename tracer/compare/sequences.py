"""Lining up two sequences."""

import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from rapidfuzz.distance import Indel

from tracer.compare.results import Excerpt

Item = TypeVar("Item")

_MOST_CELLS = 10**8  # An exact alignment takes a bit of memory for each pair of items.
_STRETCH = 10**4


class Block(NamedTuple):
    same: bool
    a: range
    b: range


def blocks(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Block]:
    """Both sequences, whole and in order, as stretches that agree and stretches that do not."""
    numbers: dict[Hashable, int] = {}
    left, right = ([numbers.setdefault(item, len(numbers)) for item in items] for items in (a, b))
    found: list[Block] = []
    at_a = at_b = 0
    for start_a, start_b, size in [*_matches(left, right), (len(a), len(b), 0)]:
        if start_a > at_a or start_b > at_b:
            found.append(Block(False, range(at_a, start_a), range(at_b, start_b)))
        at_a, at_b = start_a + size, start_b + size
        if size and found and found[-1].same:
            found[-1] = Block(True, range(found[-1].a.start, at_a), range(found[-1].b.start, at_b))
        elif size:
            found.append(Block(True, range(start_a, at_a), range(start_b, at_b)))
    return found


def excerpt(a: str, b: str, key: Callable[[str], Hashable] = str) -> Excerpt:
    """The first lines in which two texts differ, comparing `key(line)`."""
    left, right = a.splitlines(), b.splitlines()
    changed = [block for block in blocks(list(map(key, left)), list(map(key, right))) if not block.same]
    if not changed:
        return Excerpt()
    removed, added = [left[at] for at in changed[0].a], [right[at] for at in changed[0].b]
    indent = min((len(line) - len(line.lstrip()) for line in removed + added if line.strip()), default=0)
    total = sum(len(block.a) + len(block.b) for block in changed)
    return Excerpt([line[indent:] for line in removed], [line[indent:] for line in added], total)


def paired_in_order(
    a: Sequence[Item], b: Sequence[Item], key: Callable[[Item], Hashable]
) -> Iterator[tuple[Item | None, Item | None]]:
    """Items with equal keys side by side, and the others beside None."""
    for same, in_a, in_b in blocks(list(map(key, a)), list(map(key, b))):
        if same:
            yield from ((a[left], b[right]) for left, right in zip(in_a, in_b, strict=True))
        else:
            yield from ((a[left], None) for left in in_a)
            yield from ((None, b[right]) for right in in_b)


def paired_in_any_order(
    a: Sequence[Item], b: Sequence[Item], *keys: Callable[[Item], Hashable]
) -> list[tuple[Item | None, Item | None]]:
    """For work whose order is chance, as among threads: paired by the first key, what is left by the next."""
    pairs: list[tuple[Item | None, Item | None]] = []
    for key in keys:
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for position, item in enumerate(b):
            waiting[key(item)].append(position)
        unpaired, taken = [], set()
        for item in a:
            if candidates := waiting[key(item)]:
                taken.add(candidates[0])
                pairs.append((item, b[candidates.popleft()]))
            else:
                unpaired.append(item)
        a, b = unpaired, [item for position, item in enumerate(b) if position not in taken]
    return [*pairs, *((item, None) for item in a), *((None, item) for item in b)]


def _matches(a: list[int], b: list[int]) -> Iterator[tuple[int, int, int]]:
    """Stretches that agree. Long sequences are first cut at items that occur once in each."""
    at_a = at_b = 0
    for end_a, end_b in [*(_anchors(a, b) if len(a) * len(b) > _MOST_CELLS else []), (len(a), len(b))]:
        while at_a < end_a and at_b < end_b:
            stop_a, stop_b = end_a, end_b
            if (end_a - at_a) * (end_b - at_b) > _MOST_CELLS:
                stop_a, stop_b = min(end_a, at_a + _STRETCH), min(end_b, at_b + _STRETCH)
            found = _exact_matches(a[at_a:stop_a], b[at_b:stop_b])
            yield from ((at_a + left, at_b + right, size) for left, right, size in found)
            if found and (stop_a, stop_b) != (end_a, end_b):  # What follows the last match may yet find its partner.
                stop_a, stop_b = at_a + found[-1][0] + found[-1][2], at_b + found[-1][1] + found[-1][2]
            at_a, at_b = stop_a, stop_b
        if end_a < len(a):
            yield end_a, end_b, 1
        at_a, at_b = end_a + 1, end_b + 1


def _exact_matches(a: list[int], b: list[int]) -> list[tuple[int, int, int]]:
    found = Indel.opcodes(a, b)
    return [(op.src_start, op.dest_start, op.src_end - op.src_start) for op in found if op.tag == "equal"]


def _anchors(a: list[int], b: list[int]) -> list[tuple[int, int]]:
    """The longest chain of items that are unique on both sides, and in the same order."""
    in_a, in_b = Counter(a), Counter(b)
    where = {item: position for position, item in enumerate(b) if in_b[item] == 1}
    pairs = [(position, where[item]) for position, item in enumerate(a) if in_a[item] == 1 and item in where]
    ends: list[int] = []
    last_pairs: list[int] = []
    earlier: list[int] = []
    for number, (_, right) in enumerate(pairs):
        length = bisect.bisect_left(ends, right)
        earlier.append(last_pairs[length - 1] if length else -1)
        ends[length : length + 1], last_pairs[length : length + 1] = [right], [number]
    chain, number = [], last_pairs[-1] if last_pairs else -1
    while number >= 0:
        chain.append(pairs[number])
        number = earlier[number]
    return chain[::-1]
