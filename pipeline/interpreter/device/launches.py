"""Runs a kernel over its grid, some blocks at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tracer.pipeline.interpreter.device.frames import DeviceFrame
from tracer.pipeline.interpreter.device.grids import Grid, Lanes
from tracer.pipeline.interpreter.device.memory import bytes_for_block, new_copies
from tracer.pipeline.interpreter.device.ordering import Ordering
from tracer.pipeline.interpreter.device.statements import DeviceStatements
from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.frames import Frame
from tracer.pipeline.interpreter.hazards import Checks, Coverage
from tracer.pipeline.interpreter.memory import WRITTEN, Memory

DYNAMIC_BYTES = "dyn_shared_memory"
_MOST_LANES, _MOST_BYTES = 1 << 13, 1 << 27
_MOST_THREADS = 1 << 12
_STEP_OVERHEAD = 1000  # A statement takes as long as so many lanes do.
_ORDER_FAULTS = ("race", "barrier")


class Launch:
    """The outermost statement that binds a thread axis."""

    def __init__(self, convert: DeviceStatements, node: Any, is_split_off: bool) -> None:
        self._convert, self._is_split_off = convert, is_split_off
        self._body = convert.body(node)

    def __call__(self, host: Frame) -> None:
        rules = self._convert.rules
        checks = rules.checks or Checks()
        checks.depends_on_data |= self._convert.depends_on_data
        grid = self._grid(host)
        if min(*grid.blocks, *grid.threads) < 1:
            return
        if grid.thread_count > _MOST_THREADS:
            raise Unsupported(f"a block of {grid.thread_count:,} threads")
        implies_barriers = not self._is_split_off if checks.implies_barriers is None else checks.implies_barriers
        ordering = Ordering(checks, implies_barriers, self._convert.first_of_a_handshake)
        try:
            self._run(host, grid, checks, ordering)
        except MemoryError:
            raise Unsupported("a kernel whose buffers do not fit in memory") from None
        for hazard in [] if rules.checks else sorted(checks.hazards.values(), key=lambda each: each.kind != "race"):
            if not (rules.ignores_order and hazard.kind in _ORDER_FAULTS):
                raise hazard.as_fault()

    def _grid(self, host: Frame) -> Grid:
        """A kernel runs with the sizes that its host gives, whatever it declares."""
        extents: dict[str, int] = {}
        for axis, extent in self._convert.extents:
            try:
                extents[axis] = max(extents.get(axis, 0), int(extent(host)))
            except Fault:
                raise Unsupported(f"an extent of {axis} that changes within the kernel") from None
        return Grid.of({**extents, **host.launch_sizes})

    def _run(self, host: Frame, grid: Grid, checks: Checks, ordering: Ordering) -> None:
        on_chip = {each.memory for each in host.values.values() if _memory_scope(each) != "global"}
        sizes = [*self._convert.allocations, *((each.scope, each.size) for each in on_chip)]
        size = sum(bytes_for_block(*each, grid.thread_count) for each in sizes)
        at_once = max(1, min(_MOST_LANES // grid.thread_count, _MOST_BYTES // (size + 1)))
        if checks.most_work == np.inf:
            needed, chunks = grid.block_count, grid.in_order(at_once)
        else:
            needed, chunks = grid.edges_first(at_once, checks.seed)
        done, work, steps, stored = 0, 0, 0, set()
        for blocks in chunks:
            cost = blocks.size * grid.thread_count + _STEP_OVERHEAD
            if done >= needed and work + steps * cost > checks.most_work:
                break
            frame = self._frame(host, Lanes(grid, blocks), on_chip, checks, ordering)
            self._body(frame)
            ordering.among_all()
            frame.close()
            done, steps, work = done + blocks.size, frame.steps, work + frame.steps * cost
            stored |= {each.memory for each in frame.contents.values() if each.version and not each.memory.depth}
        ordering.end_launch()
        checks.coverage.append(Coverage(done, grid.block_count))
        for memory in stored if done < grid.block_count else ():
            if memory.written is not None:  # The other blocks may have written any of it.
                memory.written[:] = WRITTEN

    def _frame(
        self, host: Frame, lanes: Lanes, on_chip: set[Memory], checks: Checks, ordering: Ordering
    ) -> DeviceFrame:
        """A schedule allocates shared and local buffers outside the loops over threads."""
        frame = DeviceFrame(host.function, self._convert.rules, checks, lanes, ordering)
        frame.dynamic_bytes, ordering.lanes = host.launch_sizes.get(DYNAMIC_BYTES), lanes
        copies: Mapping[Any, Memory] = {each: new_copies(frame, each.size, each.group, each.scope) for each in on_chip}
        for slot, value in host.values.items():
            frame.values[slot] = value if _memory_scope(value) == "global" else value.moved_to(copies[value.memory])
        return frame


def _memory_scope(value: Any) -> str:
    return str(value.memory.scope) if hasattr(value, "memory") else "global"
