"""The TIR that writes one row of a routine log."""

from typing import Any

import numpy as np
import tvm_ffi
from tvm import tirx

from tracer.probes.routines.expressions import lanes
from tracer.store import tray
from tracer.store.arrays import dtype_named, is_float
from tracer.store.chunks import Cell

FLUSH_FUNCTION = "tracer.flush_tray"
# Read from the tray, so that TVM cannot fold it away: its code generator rejects reinterpreting a constant 0.
ZERO = tirx.Var("zero", "uint32")


def lane(node: Any, number: int) -> Any:
    """One lane of a vector; a scalar stands for all lanes."""
    if lanes(node) == 1:
        return node
    if isinstance(node, tirx.Ramp):
        return node.base + node.stride * number
    return tirx.Shuffle([node], [number])


def bits(value: Any) -> Any:
    """A scalar's bit pattern, as an unsigned integer of its width."""
    dtype = str(value.ty)
    if dtype == "bool":
        return value.astype("uint8")
    if dtype.startswith("int"):
        value = value | ZERO.astype(dtype)
    return tirx.reinterpret(f"uint{tvm_ffi.dtype(dtype).bits}", value)


def is_nonfinite(value: Any) -> Any:
    """Tested on the bits, since TVM simplifies `x != x` away."""
    dtype = dtype_named(str(value.ty))
    if not is_float(dtype):
        return tirx.const(False, "bool")
    pattern, unsigned = bits(value), f"uint{8 * dtype.itemsize}"
    if dtype.itemsize > 1:
        exponent = tirx.const(int(np.array(np.inf, dtype).view(unsigned)), unsigned)
        return tirx.EQ(pattern & exponent, exponent)
    special = np.flatnonzero(~np.isfinite(np.arange(256, dtype=np.uint8).view(dtype)))
    return any_of([tirx.EQ(pattern.astype("uint8"), tirx.const(int(each), "uint8")) for each in special])


def any_of(conditions: list[Any]) -> Any:
    return tirx.any(*conditions) if conditions else tirx.const(False, "bool")


def sequence(statements: list[Any]) -> Any:
    flat = [
        each
        for statement in statements
        for each in (statement.seq if isinstance(statement, tirx.SeqStmt) else [statement])
    ]
    return tirx.SeqStmt(flat) if len(flat) > 1 else flat[0] if flat else tirx.Evaluate(0)


class Row:
    """Hands out the cells of one site's row, and builds the statement that fills them."""

    def __init__(self, tray_buffer: Any, width: Any, site: int) -> None:
        self._tray, self._width = tray_buffer, width
        self._count = tirx.Var("rows", "int32")
        self._cells: list[tuple[Any, Any, Cell]] = []
        self._statements = [self._put(0, tirx.const(site, "uint32"))]
        self.words = 1

    def cell(self, value: Any, guard: Any = None) -> Cell:
        """The cell for a scalar. One that is in the row already, as indices often are, is not written twice."""
        for known, known_guard, cell in self._cells:
            if (known_guard is None or known_guard is guard) and tvm_ffi.structural_equal(known, value):
                return cell
        cell = Cell(self.words, str(value.ty))
        pattern = bits(value)
        halves = [pattern, pattern >> tirx.const(32, "uint64")] if str(pattern.ty) == "uint64" else [pattern]
        for half in halves:
            word = half.astype("uint32")
            if guard is not None:
                word = tirx.if_then_else(guard, word, tirx.const(0, "uint32"))
            self._statements.append(self._put(self.words, word))
            self.words += 1
        self._cells.append((value, guard, cell))
        return cell

    def statement(self) -> Any:
        # Counted only once it is whole, so that a crash never leaves half a row.
        count = self._count + 1
        is_full = (count + 1) * self._width > tray.WORDS - tray.HEADER_WORDS
        return sequence(
            [
                tirx.Bind(self._count, self._tray[tray.COUNT].astype("int32")),
                *self._statements,
                tirx.BufferStore(self._tray, count.astype("uint32"), [tray.COUNT]),
                tirx.IfThenElse(is_full, tirx.Evaluate(tirx.call_packed(FLUSH_FUNCTION)), None),
            ]
        )

    def _put(self, word: int, value: Any) -> Any:
        return tirx.BufferStore(self._tray, value, [tray.HEADER_WORDS + self._count * self._width + word])
