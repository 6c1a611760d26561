"""Rewriting a kernel so that it logs its stores, and does nothing else that the world could see."""

import functools
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tracer.probes.kernels import distinct_names, is_pure
from tracer.probes.routines.expressions import Reading, Use, both, is_number, lanes
from tracer.probes.routines.platforms import Platform, sequence
from tracer.probes.routines.rows import Row, any_of, lane
from tracer.settings.patterns import Pattern
from tracer.store.chunks import Access, Cell, Layout, Site

_PRINTING = frozenset({"printf", "fprintf", "puts", "putchar", "fflush"})
_HINTS = frozenset({"tirx.assume", "tirx.prefetch", "tirx.undef"})
OUTSIDE = "it reaches outside a buffer; routine_log_when=out_of_bounds shows where"


class Injection:
    """`function` takes the tray as an extra, last argument.

    Where it cannot go on safely, it leaves in the tray that reason's number among `stops`, counted from 1.
    """

    def __init__(self, function: Any, platform: Platform, when: str, buffers: Pattern | None) -> None:
        self._platform, self._when, self._buffers = platform, when, buffers
        self._sites: list[Site] = []
        self._names: dict[Any, str] = {}
        self.stops: list[str] = []
        for parameter in function.params:
            self._name(parameter)
        rewrites = [
            (tirx.BufferStore, self._store),
            (tirx.Evaluate, self._evaluate),
            (tirx.For, lambda loop: self._reading(loop, loop.extent)),
            (tirx.Bind, lambda bind: self._reading(bind, bind.value)),
            (tirx.IfThenElse, lambda branch: self._reading(branch, branch.condition)),
            (tirx.While, lambda loop: self._reading(loop, loop.condition)),
            (tirx.SeqStmt, lambda block: sequence(list(block.seq))),
        ]
        body = tvm_ffi.structural_map(function.body, rewrites)
        body = tvm_ffi.structural_map(body, [*platform.rewrites(), rewrites[-1]])
        self.layout = Layout(tuple(self._sites))
        width = tirx.const(self.layout.width, "int32")
        body = tvm_ffi.structural_map(body, [(tvm.ir.Var, lambda var: width if var.same_as(platform.width) else var)])
        attrs = tvm.ir.make_node("ir.DictAttrs", global_symbol="twin", s_tir=True)
        self.function = tirx.PrimFunc([*function.params, platform.tray], body, function.ret_type, attrs)

    def _name(self, buffer: Any) -> str:
        if buffer not in self._names:
            self._names[buffer] = distinct_names([*self._names, buffer])[-1]
        return self._names[buffer]

    def _stop(self, reason: str) -> Any:
        if reason not in self.stops:
            self.stops.append(reason)
        return self._platform.stop(self.stops.index(reason) + 1)

    def _stop_at_effect(self, *expressions: Any) -> Any:
        """A stop, if evaluating these has an effect that must happen only once; else None."""
        calls: list[Any] = []
        tvm_ffi.structural_walk(list(expressions), [(tvm.ir.Call, calls.append)], order="pre")
        call = next((call for call in calls if not is_pure(call) and not self._platform.may_call(_callee(call))), None)
        return None if call is None else self._stop(f"it calls {_callee(call)}, which must not run twice")

    def _evaluate(self, statement: Any) -> Any:
        if isinstance(statement.value, tvm.ir.Call) and _callee(statement.value) in _PRINTING | _HINTS:
            return tirx.Evaluate(0)
        return self._stop_at_effect(statement.value) or statement

    def _reading(self, statement: Any, expression: Any) -> Any:
        """A statement that stores nothing itself, but may load."""
        if stop := self._stop_at_effect(expression):
            # What follows is never reached, but it still needs the variable.
            return sequence([stop, statement]) if isinstance(statement, tirx.Bind) else stop
        checks = [self._checked(use, tirx.Evaluate(0), self._stop(OUTSIDE)) for use in Reading(expression).loads]
        return sequence([*checks, statement])

    def _store(self, store: Any) -> Any:
        if stop := self._stop_at_effect(store.value, *store.indices):
            return stop
        reading = Reading(store.value, store.indices)
        element = tirx.BufferLoad(store.buffer, store.indices)
        statement = store
        if self._when != "out_of_bounds" and self._is_chosen(store.buffer):
            preparation, new, final = self._platform.evaluated(store)
            rows = [self._store_row(element, new, reading, number) for number in range(lanes(element))]
            statement = sequence([*preparation, *rows, final])
        outside = tirx.Evaluate(0) if self._when == "out_of_bounds" else self._stop(OUTSIDE)
        statement = self._checked(Use(element, None), statement, outside, "write")
        return functools.reduce(
            lambda inner, use: self._checked(use, inner, outside), reversed(reading.loads), statement
        )

    def _is_chosen(self, buffer: Any) -> bool:
        return (
            self._buffers is None
            or self._buffers.search(self._name(self._platform.declared(buffer, [tirx.const(0, "int32")])[0]))
            is not None
        )

    def _checked(self, use: Use, statement: Any, outside: Any, fault: str = "read") -> Any:
        """`statement`, unless the access would leave its buffer's memory, which the twin never does."""
        reports, leaves = [], []
        for number in range(max(map(lanes, use.node.indices), default=1)):
            buffer, indices = self._platform.declared(
                use.node.source, [lane(axis, number) for axis in use.node.indices]
            )
            index = [axis.astype("int64") for axis in indices]
            shape = [extent.astype("int64") for extent in buffer.shape]
            off_axis = any_of([_outside(at, extent) for at, extent in zip(index, shape, strict=True)])
            offset, size = tirx.const(0, "int64"), tirx.const(1, "int64")
            for at, extent in zip(index, shape, strict=True):
                offset, size = offset * extent + at, size * extent
            leaves.append(off_axis if len(buffer.strides) else tirx.all(off_axis, _outside(offset, size)))
            if self._when == "out_of_bounds" and self._is_chosen(buffer):
                reports.append(
                    tirx.IfThenElse(both(use.guard, off_axis), self._fault_row(buffer, index, shape, fault), None)
                )
        return sequence([*reports, tirx.IfThenElse(both(use.guard, any_of(leaves)), outside, statement)])

    def _fault_row(self, buffer: Any, index: list[Any], shape: list[Any], fault: str) -> Any:
        row = Row(self._platform, len(self._sites))
        target, extents = (Access(self._name(buffer), tuple(map(row.cell, index)), None), tuple(map(row.cell, shape)))
        self._sites.append(Site(target, None, (), (), row.words, fault, extents))
        return row.statement()

    def _store_row(self, element: Any, new: Any, reading: Reading, number: int) -> Any:
        row = Row(self._platform, len(self._sites))
        old, new = lane(self._platform.loggable(element), number), lane(new, number)
        target = self._element(row, element, number, None, row.cell(new), None)
        old_cell = row.cell(old)
        operands = tuple(self._operand(row, use, number) for use in reading.operands)
        self._sites.append(Site(target, old_cell, operands, tuple(reading.text), row.words))
        if self._when == "always":
            return row.statement()
        wanted = row.is_nonfinite(new) if self._when == "nonfinite" else tirx.NE(row.bits(old), row.bits(new))
        return tirx.IfThenElse(wanted, row.statement(), None)

    def _operand(self, row: Row, use: Use, number: int) -> Access:
        guard = None if use.guard is None else row.cell(use.guard)
        value = row.cell(lane(self._platform.loggable(use.node), number), use.guard) if is_number(use.node) else None
        if isinstance(use.node, tvm.ir.Var):
            return Access(str(use.node.name), None, value, guard)
        return self._element(row, use.node, number, use.guard, value, guard)

    def _element(
        self, row: Row, load: Any, number: int, guard: Any, value: Cell | None, was_read: Cell | None
    ) -> Access:
        per_element = tvm_ffi.dtype(str(load.source.dtype)).lanes
        buffer, indices = self._platform.declared(
            load.source, [lane(axis, number // per_element) for axis in load.indices]
        )
        cells = []
        for axis, extent in zip(indices, buffer.shape, strict=True):
            narrow = isinstance(extent, tirx.IntImm) and extent.value < 2**30
            cells.append(row.cell(axis.astype("int32" if narrow else "int64"), guard))
        if per_element > 1:  # As in NumPy, a vector element's lanes are one more axis.
            cells.append(row.cell(tirx.const(number % per_element, "int32")))
        return Access(self._name(buffer), tuple(cells), value, was_read)


def _outside(at: Any, extent: Any) -> Any:
    return tirx.any(at < 0, at >= extent)


def _callee(call: Any) -> str:
    if isinstance(call.op, tvm.ir.GlobalVar):
        return str(call.op.name_hint)
    named = "call_" in call.op.name and len(call.args) and isinstance(call.args[0], tvm.ir.StringImm)
    return str(call.args[0].value if named else call.op.name)
