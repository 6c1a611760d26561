"""The TIR that writes one row of a routine log."""

from typing import Any

import numpy as np
import tvm_ffi
from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import is_same
from tracer.probes.stores.expressions import lanes
from tracer.probes.stores.platforms import Platform
from tracer.store.files import store_buffer
from tracer.store.format.arrays import dtype_named, is_float
from tracer.store.format.chunks import Cell


def lane(node: Any, number: int) -> Any:
    """One lane of a vector; a scalar stands for all lanes."""
    if lanes(node) == 1:
        return node
    if isinstance(node, tirx.Ramp):
        return node.base + node.stride * number
    return tirx.Shuffle([node], [number])


def any_of(conditions: list[Any]) -> Any:
    return tirx.any(*conditions) if conditions else tirx.const(False, "bool")


class RowBuilder:
    """Hands out the cells of one site's row, and builds the statement that fills them."""

    def __init__(self, platform: Platform, site: int) -> None:
        self._platform = platform
        self._number = tirx.Var("row", "int32")
        self._cells: list[tuple[Any, Any, Cell]] = []
        self._statements = [self._put(0, tirx.const(site, "uint32"))]
        self.words = 1

    def cell(self, value: Any, guard: Any = None) -> Cell:
        """The cell for a scalar. One that is in the row already, as indices often are, is not written twice."""
        for known, known_guard, cell in self._cells:
            if (known_guard is None or known_guard is guard) and is_same(known, value):
                return cell
        cell = Cell(self.words, ir.dtype_of(value))
        pattern = self.bits(value)
        halves = [pattern]
        if ir.dtype_of(pattern) == "uint64":
            halves = [pattern & tirx.const(2**32 - 1, "uint64"), pattern >> tirx.const(32, "uint64")]
        for half in halves:
            word = half.astype("uint32")
            if guard is not None:
                word = tirx.if_then_else(guard, word, tirx.const(0, "uint32"))
            self._statements.append(self._put(self.words, word))
            self.words += 1
        self._cells.append((value, guard, cell))
        return cell

    def statement(self) -> Any:
        return self._platform.append(self._number, self._statements)

    def bits(self, value: Any) -> Any:
        """A scalar's bit pattern, as an unsigned integer of its width."""
        dtype = ir.dtype_of(value)
        if dtype == "bool":
            return value.astype("uint8")
        unsigned = f"uint{tvm_ffi.dtype(dtype).bits}"
        if isinstance(value, tirx.FloatImm):  # For CUDA, TVM would take the address of the literal.
            return tirx.const(int(np.array(value.value, dtype_named(dtype)).view(unsigned)), unsigned)
        if dtype.startswith("int"):
            # With a zero that TVM cannot fold away: its code generator rejects reinterpreting a constant 0.
            value = value | self._platform.store_buffer[store_buffer.ALWAYS_ZERO].astype(dtype)
        return tirx.reinterpret(unsigned, value)

    def is_nonfinite(self, value: Any) -> Any:
        """Tested on the bits, since TVM simplifies `x != x` away."""
        if not is_float(dtype := dtype_named(ir.dtype_of(value))):
            return any_of([])
        pattern, unsigned = self.bits(value), f"uint{8 * dtype.itemsize}"
        if dtype.itemsize > 1:
            exponent = tirx.const(int(np.array(np.inf, dtype).view(unsigned)), unsigned)
            return tirx.EQ(pattern & exponent, exponent)
        special = np.flatnonzero(~np.isfinite(np.arange(256, dtype=np.uint8).view(dtype)))
        return any_of([tirx.EQ(pattern.astype("uint8"), tirx.const(int(each), "uint8")) for each in special])

    def _put(self, word: int, value: Any) -> Any:
        at = store_buffer.HEADER_WORDS + self._number * self._platform.width + word
        return tirx.BufferStore(self._platform.store_buffer, value, [at])
