"""Finds races in a log of accesses: two threads at one element, one of them writing, with nothing to order them.

Threads that store the same value do not race, nor does one that reads back what it has stored itself.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tracer.pipeline.interpreter.accesses import MemoryAccess
from tracer.pipeline.interpreter.hazards import WARP, Checks, Hazard, Iteration, Site, Thread, Touch, Verb
from tracer.store.format.arrays import Array

_MOST_NEIGHBOURS = 256
_MOST_LOGGED, _ENTRY_OVERHEAD = 1 << 25, 64  # In addresses.
_MOST_LOGGED_READS = 1 << 22  # Of memory that nothing has stored to so far.
_IN_ONE_WARP = "; even the threads of a warp need not run in step"
_READS, _WRITES, _UPDATES = range(3)
_VERBS = {"reads": _READS, "writes": _WRITES, "updates": _UPDATES}


class Threads(Protocol):
    """Those that run side by side. `numbers` tells them apart, and is broadcast against addresses."""

    @property
    def numbers(self) -> Any: ...

    def name(self, number: int) -> Thread | Iteration: ...


@dataclasses.dataclass(eq=False, slots=True)
class Use:
    """An access, made after `clock` barriers among some of the threads."""

    access: MemoryAccess
    site: Site
    verb: Verb
    threads: Threads
    value: Any = None
    clock: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        present: Any = self.access.present
        return np.broadcast(self.access.address, self.threads.numbers, present).shape

    def spread(self, values: Any) -> Array:
        """One for each lane that takes part."""
        shape, lanes = self.shape, self.access.present
        whole = np.broadcast_to(values, shape)
        return whole.reshape(-1) if lanes is None else whole[np.broadcast_to(lanes, shape)]

    def touch(self, position: int) -> Touch:
        """Of one lane, by its position in the flattened `shape`. It may be out of bounds."""
        access, shape = self.access, self.shape
        numbers, active, *indices = (
            np.broadcast_to(each, shape).reshape(-1)
            for each in (self.threads.numbers, True if access.mask is None else access.mask, *access.indices)
        )
        if access.buffer.lanes > 1:  # Users count numbers, and not the vectors that a pass has packed them into.
            indices[-1] = indices[-1] * access.buffer.lanes + np.arange(numbers.size) % access.buffer.lanes

        def index(at: int) -> tuple[int, ...]:
            return tuple(int(each[at]) for each in indices)

        first = max(0, min(position - _MOST_NEIGHBOURS // 2, numbers.size - _MOST_NEIGHBOURS))
        thread, neighbours = self.threads.name(int(numbers[position])), []
        for at in range(first, min(first + _MOST_NEIGHBOURS, numbers.size)):
            if active[at] and (number := _number_beside(thread, self.threads, int(numbers[at]))) is not None:
                neighbours.append((number, index(at)))
        elements = math.prod(access.buffer.shape) * access.buffer.lanes
        own = _number_beside(thread, self.threads, int(numbers[position]))
        return Touch(
            self.site, self.verb, thread, access.buffer.name, index(position), tuple(neighbours), own, elements
        )


def _number_beside(thread: Thread | Iteration, threads: Any, number: int) -> int | None:
    """The number of another thread within the block of this one, or None if it is in another."""
    if isinstance(thread, Iteration):
        return int(threads.name(number).iteration)
    return int(number % threads.per_block) if threads.name(number).block == thread.block else None


class Log:
    """The uses of one memory. Of a store that repeats, it keeps the first and the last."""

    def __init__(self) -> None:
        self.uses: dict[tuple[Any, ...], Use] = {}
        self.has_stores = False
        self.size = 0

    def add(self, key: tuple[Any, ...], use: Use) -> None:
        if key not in self.uses:
            self.size += use.access.address.size + _ENTRY_OVERHEAD
        elif use.verb == "writes":
            key = (*key, "again")
        else:
            return
        self.uses[key] = use
        self.has_stores |= use.verb != "reads"

    @property
    def is_full(self) -> bool:
        return self.size > (_MOST_LOGGED if self.has_stores else _MOST_LOGGED_READS)

    def take(self) -> list[Use]:
        """Empty it. Reads alone cannot race, so they are not returned."""
        uses = list(self.uses.values()) if self.has_stores else []
        self.uses, self.has_stores, self.size = {}, False, 0
        return uses


class _Touches(NamedTuple):
    """Columns, with a row for each cell that a lane touches. A cell is as wide as the narrowest number in the log."""

    cell: Array
    thread: Array
    use: Array
    position: Array
    bits: Array


IsOrdered = Callable[[Array, Array, Array, Array], Array]
"""Takes the clocks and threads of earlier touches, and those of later ones."""


def report_races(
    checks: Checks, uses: Sequence[Use], reason: str, together: int = 1, is_ordered: IsOrdered | None = None
) -> bool:
    """Runs of `together` threads count as one. Returns whether any two met at an element, be it harmlessly."""
    if all(use.verb == "updates" for use in uses) or (touches := _contested(uses, together)) is None:
        return False
    verbs = np.array([_VERBS[use.verb] for use in uses])[touches.use]
    earlier, later = _conflicts(touches, verbs, together)
    if is_ordered:
        clocks, thread = np.array([use.clock for use in uses])[touches.use], touches.thread
        is_open = ~is_ordered(clocks[earlier], thread[earlier], clocks[later], thread[later])
        earlier, later = earlier[is_open], later[is_open]
    is_equal = (verbs[earlier] == _WRITES) & (verbs[later] == _WRITES) & (touches.bits[earlier] == touches.bits[later])
    checks.equal_stores.update(uses[each].site.key for each in np.unique(touches.use[later[is_equal]]))
    for hazard in _hazards(uses, touches, earlier[~is_equal], later[~is_equal], reason):
        checks.report(hazard)
    return True


def _contested(uses: Sequence[Use], together: int) -> _Touches | None:
    """The touches of the cells that one thread wrote and another used, sorted by cell and then by time."""
    unit = min(use.access.buffer.dtype.itemsize for use in uses)
    cells = [_cells(use, unit) for use in uses]
    threads = [use.spread(use.threads.numbers)[:, None] for use in uses]
    if not (present := [each for each in cells if each.size]):
        return None
    low = min(each.min() for each in present)
    size = max(each.max() for each in present) - low + 1
    writers, is_contested = np.zeros(size, np.int64), np.zeros(size, bool)
    for use, cell, thread in zip(uses, cells, threads, strict=True):
        cell -= low
        if use.verb != "reads":
            writers[cell] = thread // together + 1
    has_any = False
    for cell, thread in zip(cells, threads, strict=True):
        writer = writers[cell]
        if (clashes := (writer != 0) & (writer != thread // together + 1)).any():
            is_contested[cell[clashes]] = has_any = True
    if not has_any:
        return None
    rows = []
    for number, (use, cell, thread) in enumerate(zip(uses, cells, threads, strict=True)):
        if (kept := is_contested[cell]).any():
            positions = use.spread(np.arange(np.prod(use.shape, dtype=int)).reshape(use.shape))[:, None]
            columns = np.broadcast_arrays(cell, thread, number, positions, _bits(use, unit))
            rows.append([each[kept] for each in columns])
    whole = list(map(np.concatenate, zip(*rows, strict=True)))
    order = np.argsort(whole[0], kind="stable")
    return _Touches(*(each[order] for each in whole))


def _cells(use: Use, unit: int) -> Array:
    buffer = use.access.buffer
    parts = buffer.dtype.itemsize // unit
    return np.asarray(use.spread(use.access.address)[:, None] * parts + np.arange(parts) + buffer.memory.start // unit)


def _bits(use: Use, unit: int) -> Any:
    if use.value is None:
        return np.uint64(0)
    values = np.ascontiguousarray(use.spread(use.value), use.access.buffer.dtype)
    return values[:, None].view(f"u{unit}").astype(np.uint64)


def _conflicts(touches: _Touches, verbs: Array, together: int) -> tuple[Array, Array]:
    """Pairs of rows. Order is transitive, so a touch need only be compared with the nearest stores of other threads."""
    cell, owner, rows = touches.cell, touches.thread // together, np.arange(len(verbs))
    writes, updates = rows[verbs == _WRITES], rows[verbs == _UPDATES]
    reads = rows[verbs == _READS]
    foreign_reads = reads[~_follows_own_store(cell, owner, reads, writes)]
    pairs = [_nearest(cell, owner, writes, writes)]
    for these, stores in [(foreign_reads, writes), (updates, writes), (reads, updates)]:
        pairs.append(_nearest(cell, owner, these, stores))
        last = len(verbs) - 1
        after, before = _nearest(cell[::-1], owner[::-1], last - these, last - stores[::-1])
        pairs.append((last - before, last - after))
    return np.concatenate([each[0] for each in pairs]), np.concatenate([each[1] for each in pairs])


def _follows_own_store(cell: Array, owner: Array, reads: Array, writes: Array) -> Array:
    """If another thread's store can change what such a read sees, the two stores are a race already."""
    if not writes.size:
        return np.zeros(reads.size, bool)
    names = cell * (int(owner.max()) + 1) + owner
    written, first = np.unique(names[writes], return_index=True)
    at = np.minimum(np.searchsorted(written, names[reads]), written.size - 1)
    return np.asarray((written[at] == names[reads]) & (writes[first[at]] < reads))


def _nearest(cell: Array, owner: Array, rows: Array, stores: Array) -> tuple[Array, Array]:
    """For those rows that have one, the latest earlier store to the same cell by another owner; and those rows."""
    if not stores.size:
        return stores, stores
    starts_run = np.concatenate([[True], owner[stores][1:] != owner[stores][:-1]])
    run_start = np.maximum.accumulate(np.where(starts_run, np.arange(stores.size), 0))
    at = np.searchsorted(stores, rows) - 1
    at = np.where((at >= 0) & (owner[stores[at]] == owner[rows]), run_start[at] - 1, at)
    found = (at >= 0) & (cell[stores[at]] == cell[rows])
    return stores[at[found]], rows[found]


def _hazards(uses: Sequence[Use], touches: _Touches, earlier: Array, later: Array, reason: str) -> Iterator[Hazard]:
    """One for each pair of uses. Naming the threads is slow, so pairs that would be folded anyway share the names."""
    pairs = touches.use[later] * len(uses) + touches.use[earlier]
    named: dict[tuple[Any, ...], tuple[Touch, ...]] = {}
    for at, count in zip(*np.unique(pairs, return_index=True, return_counts=True)[1:], strict=True):
        rows = earlier[at], later[at]
        both = [uses[touches.use[row]] for row in rows]
        key = tuple((use.verb, use.access.buffer.name, use.site.place) for use in both)
        if key not in named:
            named[key] = tuple(use.touch(int(touches.position[row])) for use, row in zip(both, rows, strict=True))
        first, second = named[key]
        is_loaded = any(use.access.has_loaded_index for use in both)
        remark = _IN_ONE_WARP if _are_of_one_warp(first, second) else ""
        second = dataclasses.replace(second, site=both[1].site)
        yield Hazard("race", (first, second), reason + remark, int(count), is_loaded)


def _are_of_one_warp(a: Touch, b: Touch) -> bool:
    is_one_block = isinstance(a.thread, Thread) and isinstance(b.thread, Thread) and a.thread.block == b.thread.block
    return is_one_block and (a.number or 0) // WARP == (b.number or 0) // WARP
