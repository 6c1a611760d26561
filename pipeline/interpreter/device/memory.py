"""Shared and local memory: a copy for each block, warp or thread."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.pipeline.interpreter.device.frames import DeviceFrame, Poison
from tracer.pipeline.interpreter.faults import Unsupported
from tracer.pipeline.interpreter.hazards import WARP
from tracer.pipeline.interpreter.memory import Memory
from tracer.store.format.arrays import Array

if TYPE_CHECKING:
    from tracer.pipeline.interpreter.device.accesses import DeviceAccess

# Until its buffers are compacted, a schedule gives each thread a local buffer as large as the whole result.
_LARGEST_LOCAL = 1 << 16
_ALIGNMENT = 16


def is_shared(scope: str) -> bool:
    return scope in ("shared", "shared.dyn")


def bytes_for_block(scope: str, size: int, threads: int) -> int:
    owner, each = _layout(scope, size)
    return each * {"block": 1, "warp": -(-threads // WARP), "thread": threads}[owner]


def _layout(scope: str, size: int) -> tuple[str, int]:
    """Who has a copy, and its size."""
    if scope.startswith("wmma."):
        return "thread", size // WARP
    if scope == "warp":
        return "warp", size
    if is_shared(scope) or scope == "local.fragment":  # Until tilelang lays one out, any thread may use any element.
        return "block", size
    if scope in ("local", "local.var", "global", ""):
        return ("thread" if size <= _LARGEST_LOCAL else "block"), size
    raise Unsupported(f"memory of the scope {scope}")


def new_copies(frame: DeviceFrame, size: int, group: int, scope: str) -> Memory:
    owner, size = _layout(scope, size)
    lanes, pitch = frame.lanes, (size // _ALIGNMENT + 1) * _ALIGNMENT
    in_chunk = lanes.block_of * lanes.per_block + lanes.in_block
    copy = {"block": lanes.block_of, "warp": lanes.warp_of, "thread": in_chunk}[owner]
    data, written = (np.zeros((int(copy.max()) + 1) * pitch, np.uint8) for _ in range(2))
    memory = Memory(data, written, size, group, 1, copy * pitch, scope="local" if scope in ("global", "") else scope)
    frame.contents[group] = Contents(memory, is_per_thread=owner == "thread")
    return memory


@dataclasses.dataclass(eq=False)
class Contents:
    """What a memory holds besides its bytes. `version` counts its stores.

    Where all threads use the same index into their own memory, the value stays in `registers` until another kind of
    access needs it. That saves scattering and gathering a matrix product's sums at every step.
    """

    memory: Memory
    is_per_thread: bool = False
    version: int = 0
    has_poison: bool = False
    copies_in_flight: int = 0
    tile: tuple[int, int, int] | None = None  # The m, n and k of a fragment.
    register_type: object = None
    registers: dict[int, tuple["DeviceAccess", Any, Poison]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def poisons(self) -> Array:
        """By the first byte of each unwritten element."""
        return np.zeros(self.memory.data.size, np.int64)

    @functools.cached_property
    def awaited(self) -> Array:
        """For each byte, the number of the asynchronous copy that may still write it, or 0."""
        return np.zeros(self.memory.data.size, np.int32)

    def spill(self) -> None:
        for access, value, poison in self.registers.values():
            access.put(value, poison)
        self.registers.clear()
