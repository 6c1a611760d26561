"""Rewriting a kernel so that it logs its stores."""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tracer.adapter.kernels import distinct_names
from tracer.adapter.versions import ir, making
from tracer.adapter.versions.traversal import find_all, rewrite, substitute
from tracer.probes.stores.expressions import Definition, Reading, Use, lanes
from tracer.probes.stores.platforms import CannotLog, Platform, sequence
from tracer.probes.stores.rows import RowBuilder, lane
from tracer.probes.stores.safety import Safety, lazily_evaluated, without_printing
from tracer.settings.patterns import Pattern
from tracer.store.format.chunks import Access, Cell, Layout, StoreSite

_FLATTEN = (tirx.SeqStmt, lambda block: sequence(list(block.seq)))


class Injection:
    """`function` is the instrumented kernel, which takes the store buffer as an extra, last argument."""

    def __init__(self, function: Any, platform: Platform, when: str, buffers: Pattern | None) -> None:
        self._platform, self._when, self._buffers = platform, when, buffers
        self._safety = Safety(platform, self._fault_row if when == "out_of_bounds" else None)
        self._sites: list[StoreSite] = []
        parameters = ir.parameters(function)
        self._names = dict(zip(parameters, distinct_names(parameters), strict=True))
        self._definitions: dict[Any, Definition] = {}
        self._has_views = False
        rewrites = [
            (tirx.BufferStore, self._store),
            (tirx.Bind, self._bind),
            (tirx.While, self._while),
            (tirx.DeclBuffer, self._view),
            (tirx.Evaluate, lambda statement: self._safety.stop_at_effect(statement.value) or statement),
            (tirx.For, lambda loop: self._after_checks(loop, loop.extent)),
            (tirx.IfThenElse, lambda branch: self._after_checks(branch, branch.condition)),
            _FLATTEN,
        ]
        body = lazily_evaluated(rewrite(without_printing(function.body), rewrites))
        self.layout = Layout(tuple(self._sites), self._has_views)
        self.stops = self._safety.stops
        width = tirx.const(self.layout.width, "int32")
        body = rewrite(body, [*platform.rewrites(), _FLATTEN])
        body = substitute(body, {platform.width: width})
        attrs = tvm.ir.make_node("ir.DictAttrs", global_symbol="instrumented", s_tir=True)
        self.function = making.kernel([*parameters, platform.store_buffer], body, function, attrs)

    def _name(self, buffer: Any) -> str:
        if buffer not in self._names:
            self._names[buffer] = distinct_names([*self._names, buffer])[-1]
        return self._names[buffer]

    def _declared(self, buffer: Any) -> Any:
        return self._platform.declared(buffer, [tirx.const(0, "int32")])[0]

    def _is_chosen(self, buffer: Any) -> bool:
        return self._buffers is None or self._buffers.search(self._name(self._declared(buffer))) is not None

    def _view(self, view: Any) -> Any:
        self._has_views |= self._declared(view.buffer).same_as(view.buffer)
        return view

    def _after_checks(self, statement: Any, expression: Any) -> Any:
        return self._safety.stop_at_effect(expression) or sequence([*self._safety.checks(expression), statement])

    def _while(self, loop: Any) -> Any:
        body = sequence([loop.body, *self._safety.checks(loop.condition)])
        return self._after_checks(tirx.While(loop.condition, body), loop.condition)

    def _bind(self, bind: Any) -> Any:
        if stop := self._safety.stop_at_effect(bind.value):
            return sequence([stop, bind])  # What follows is never reached, but it still needs the variable.
        captures: list[Any] = []
        if self._platform.can_bind(bind.value) and (
            definition := Reading(bind.value, (), self._definitions).captured()
        ):
            self._definitions[bind.var], captures = definition, definition.captures
        return sequence([*self._safety.checks(bind.value), *captures, bind])

    def _store(self, store: Any) -> Any:
        if any(map(ir.is_masked, [store, *find_all(store, ir.TensorLoad)])):
            raise CannotLog("it loads or stores only some lanes of a vector")
        if stop := self._safety.stop_at_effect(store.value, *store.indices):
            return stop
        reading = Reading(store.value, store.indices, self._definitions)
        element = tirx.BufferLoad(store.buffer, store.indices)
        statement = store
        if self._when != "out_of_bounds" and self._is_chosen(store.buffer):
            preparation, new, final = self._platform.evaluated(store)
            rows = [self._store_row(element, new, reading, number) for number in range(lanes(element))]
            statement = sequence([*preparation, *rows, final])
        return self._safety.guarded(statement, reading, element)

    def _fault_row(self, buffer: Any, index: list[Any], shape: list[Any], fault: str) -> Any:
        if not self._is_chosen(buffer):
            return None
        row = RowBuilder(self._platform, len(self._sites))
        target = Access(self._name(buffer), tuple(map(row.cell, index)), None)
        extents = tuple(map(row.cell, shape))
        self._sites.append(StoreSite(target, None, (), (), row.words, fault, extents))
        return row.statement()

    def _store_row(self, element: Any, new: Any, reading: Reading, number: int) -> Any:
        row = RowBuilder(self._platform, len(self._sites))
        old, new = lane(self._platform.loggable(element), number), lane(new, number)
        target = self._element(row, Use(element, None), number, row.cell(new), None)
        old_cell = row.cell(old)
        operands = tuple(self._operand(row, use, number % lanes(use.node)) for use in reading.operands)
        self._sites.append(StoreSite(target, old_cell, operands, tuple(reading.text), row.words))
        if self._when == "always":
            return row.statement()
        wanted = row.is_nonfinite(new) if self._when == "nonfinite" else tirx.NE(row.bits(old), row.bits(new))
        return tirx.IfThenElse(wanted, row.statement(), None)

    def _operand(self, row: RowBuilder, use: Use, number: int) -> Access:
        was_read = None if use.guard is None else row.cell(use.guard)
        value = row.cell(lane(self._platform.loggable(use.value), number), use.guard)
        if isinstance(use.node, ir.Var):
            return Access(str(use.node.name), None, value, was_read)
        return self._element(row, use, number, value, was_read)

    def _element(self, row: RowBuilder, use: Use, number: int, value: Cell, was_read: Cell | None) -> Access:
        per_element = tvm_ffi.dtype(str(ir.buffer_of(use.node).dtype)).lanes
        axes = [lane(axis, number // per_element) for axis in use.indices]
        buffer, axes = self._platform.declared(ir.buffer_of(use.node), axes)
        cells = []
        for axis, extent in zip(axes, buffer.shape, strict=True):
            narrow = isinstance(extent, tirx.IntImm) and extent.value < 2**30
            cells.append(row.cell(axis.astype("int32" if narrow else "int64"), use.guard))
        if per_element > 1:  # As in NumPy, a vector element's lanes are one more axis.
            cells.append(row.cell(tirx.const(number % per_element, "int32")))
        return Access(self._name(buffer), tuple(cells), value, was_read)
