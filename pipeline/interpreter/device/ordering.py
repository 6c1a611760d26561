"""Which accesses of a launch the barriers put in order, and the search for races among the others."""

import collections
from typing import Any

import numpy as np

from tracer.pipeline.interpreter.device.grids import Lanes
from tracer.pipeline.interpreter.hazards import Checks, Hazard
from tracer.pipeline.interpreter.races import Log, Use, report_races
from tracer.store.format.arrays import Array

_MOST_PROOFS = 64
_WITHIN = "with no barrier between them"
_BETWEEN = "and nothing orders two blocks"


class Ordering:
    """A barrier that all threads pass ends the logs of the blocks. Any other one only advances the `clock`.

    With `implies_barriers`, a later pass will put barriers between statements, so shared memory can only race in one.
    From the statement with the number `first_fenced` on, a fence may order accesses to global memory.
    """

    lanes: Lanes

    def __init__(self, checks: Checks, implies_barriers: bool, first_fenced: float) -> None:
        self._checks, self.implies_barriers, self._first_fenced = checks, implies_barriers, first_fenced
        self.shared: dict[int, Log] = collections.defaultdict(Log)
        self._in_blocks: dict[int, Log] = collections.defaultdict(Log)  # Of global memory.
        self._in_grid: dict[int, Log] = collections.defaultdict(Log)
        self._stored: set[int] = set()
        self._forgotten: set[int] = set()  # Global memories with more reads than a log holds, and no store so far.
        self._barriers: list[Array] = []  # The group that each thread waited with, or -1.
        self._proofs: set[tuple[Any, ...]] = set()
        self.clock = 0
        self.moment = 0  # It advances whenever a read that was logged before must be logged again.

    def note_shared(self, use: Use) -> None:
        log = self.shared[use.access.buffer.memory.group]
        log.add((use.access, use.verb, use.site, use.clock), use)
        if log.is_full and log.has_stores:
            self._overflow(use)
            self._check_blocks(log)

    def note_global(self, use: Use) -> None:
        group, key = use.access.buffer.memory.group, (use.access, use.verb, use.site)
        if use.verb != "reads":
            self._stored.add(group)
            if group in self._forgotten:
                self._forgotten.remove(group)
                self._overflow(use)
        elif group in self._forgotten:
            return
        in_blocks, in_grid = self._in_blocks[group], self._in_grid[group]
        in_blocks.add((*key, use.clock), use)
        in_grid.add(key, use)
        if in_grid.is_full:
            if group in self._stored:
                self._overflow(use)
            else:
                self._forgotten.add(group)
            self._check_blocks(in_blocks)
            self._check_grid(in_grid)

    def _overflow(self, use: Use) -> None:
        self._checks.leave_out(f"races between accesses to {use.access.buffer.name} that are millions of others apart")

    def among(self, groups: Array) -> None:
        """A barrier for each group of threads that have the same number, other than -1."""
        self._barriers.append(groups)
        self.clock += 1
        self.moment += 1

    def among_all(self) -> None:
        """A barrier in each block, or their end."""
        for log in (*self.shared.values(), *self._in_blocks.values()):
            self._check_blocks(log)
        self._barriers, self.clock = [], 0

    def end_statement(self) -> None:
        for log in self.shared.values():
            self._check_blocks(log)

    def end_launch(self) -> None:
        for log in self._in_grid.values():
            self._check_grid(log)

    def _check_blocks(self, log: Log) -> None:
        self.moment += 1
        if not (uses := log.take()):
            return
        pattern = tuple((use.access, use.verb) for use in uses)  # A loop's iterations mostly repeat it.
        if pattern not in self._proofs and not self._report(uses, _WITHIN, 1, self._is_ordered):
            if len(self._proofs) > _MOST_PROOFS:
                self._proofs.clear()
            self._proofs.add(pattern)

    def _check_grid(self, log: Log) -> None:
        if (uses := log.take()) and self.lanes.grid.block_count > 1:
            self._report(uses, _BETWEEN, self.lanes.per_block, None)

    def _report(self, uses: list[Use], *how: Any) -> bool:
        if self._first_fenced == np.inf:
            return report_races(self._checks, uses, *how)
        found = Checks()
        have_met = report_races(found, uses, *how)
        self._checks.equal_stores |= found.equal_stores
        for hazard in found.hazards.values():
            self._report_unless_fenced(hazard, uses[0].access.buffer.memory.scope)
        return have_met

    def _report_unless_fenced(self, hazard: Hazard, scope: str) -> None:
        if scope == "global" and any(each.site.number >= self._first_fenced for each in hazard.touches):
            self._checks.leave_out(f"races on {hazard.subject.buffer}, which fences and atomics may put in order")
        else:
            self._checks.report(hazard)

    def _is_ordered(self, first_clock: Array, first: Array, second_clock: Array, second: Array) -> Array:
        """Threads of different blocks are left to the check of the grid."""
        lanes = self.lanes
        ordered = first // lanes.per_block != second // lanes.per_block
        a, b = (np.searchsorted(lanes.numbers.reshape(-1), each) for each in (first, second))
        for identity, groups in {id(each): each for each in self._barriers}.items():
            passed = np.cumsum([0, *(id(each) == identity for each in self._barriers)])
            group = lanes.whole(groups).reshape(-1)
            ordered |= (passed[second_clock] > passed[first_clock]) & (group[a] == group[b]) & (group[a] >= 0)
        return np.asarray(ordered)
