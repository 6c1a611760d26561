"""Converts TIR statements, and the calls that have effects, to closures."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.ir import kind_of
from tracer.pipeline.interpreter import buffers, externals, packed, reductions
from tracer.pipeline.interpreter.arithmetic import library_function
from tracer.pipeline.interpreter.expressions import Expressions, callee_name, type_of
from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.frames import Code, Frame, located, nothing
from tracer.pipeline.interpreter.loops import Break, Continue, Loop, repeat
from tracer.pipeline.interpreter.rules import Rules

CallFunction = Callable[[str, Sequence[Any]], Any]

_HINTS = ("assume", "prefetch", "ignore_loop_partition", "start_profile_intrinsic", "end_profile_intrinsic")
_JUMPS = {"Break": Break, "break_loop": Break, "Continue": Continue, "continue_loop": Continue}
_MOST_REMEMBERED_NUMBERS = 1 << 25
_DEEPEST_NEST = 31  # NumPy broadcasts over 32 axes at most.


class Return(Exception):
    pass


class Statements(Expressions):
    def __init__(self, function: str, call_function: CallFunction, rules: Rules) -> None:
        super().__init__(function, rules)
        self.loop_depth = 0
        self._call_function = call_function
        self._loops: list[Loop] = []

    def body(self, node: Any) -> Code:
        """A statement whose definitions end with it."""
        if node is None:
            return nothing
        with self.scope():
            return self._statement(node)

    def _statement(self, node: Any) -> Code:
        match kind := kind_of(node):
            case "SeqStmt":
                return _sequence([self._statement(each) for each in node.seq])
            case "BufferStore" if not ir.is_masked(node):
                return self._store(node)
            case "For":
                return self._for(node)
            case "AttrStmt" if node.attr_key in ("thread_extent", "virtual_thread"):
                return self._loop(node.node.var, None, node.value, None, node.body)
            case "AttrStmt":
                return self._statement(node.body)
            case "SBlockRealize":
                return self.choice(self.expression(node.predicate), self._block(node.block, node.iter_values), nothing)
            case "IfThenElse":
                condition = located(self.expression(node.condition), node)
                return self.choice(condition, self.body(node.then_case), self.body(node.else_case))
            case "While":
                self._keep_order()
                return functools.partial(repeat, condition=self.expression(node.condition), body=self.body(node.body))
            case "Bind":
                return located(self.bind(node.var, node.value, may_hold_data=bool(self._loops)), node)
            case "AllocBuffer":
                return self.allocate(node.buffer)
            case "DeclBuffer" if (pointer := ir.pointer_in(node)) is not None:
                return buffers.declare(self, node.buffer, self.expression(pointer))
            case "AssertStmt":
                return self._assertion(node)
            case "Evaluate":
                return _sequence([self.expression(node.value), nothing])
            case "Return":
                return self._jump(Return, self.expression(node.value))
            case "Break" | "Continue":
                return self._jump(_JUMPS[kind])
        raise Unsupported(f"the statement {kind}")

    def expression(self, node: Any) -> Code:
        return (isinstance(node, ir.BufferType) and buffers.undeclared(self, node)) or super().expression(node)

    def call(self, node: Any) -> Code:
        if kind_of(node.op) == "GlobalVar":
            self._keep_order()
            callee, arguments = str(node.op.name_hint), [self.expression(each) for each in node.args]
            return lambda frame: self._call_function(callee, [argument(frame) for argument in arguments])
        name = callee_name(node)
        if name in _HINTS:
            return nothing
        if name in _JUMPS:
            return self._jump(_JUMPS[name])
        if name == "ret":
            return self._jump(Return, self.expression(node.args[0]))
        if name == "tvm_call_packed":
            self._keep_order()
            return externals.packed_call(self, node.args)
        if name in ("call_extern", "call_pure_extern") and not library_function(str(node.args[0].value)):
            raise Unsupported(f"the external function {node.args[0].value}")
        return buffers.pointer(self, name, node.args) or packed.runtime_call(self, name, node) or super().call(node)

    def allocate(self, variable: Any) -> Code:
        return buffers.allocate(self, variable)

    def new_loop(self, *fields: Any) -> Loop:
        return Loop(*fields)

    def _keep_order(self) -> None:
        """The loops around a jump, a `while` or a call cannot run as batches."""
        for loop in self._loops:
            loop.widest = 1

    def _jump(self, exception: type[Exception], value: Code = nothing) -> Code:
        self._keep_order()

        def run(frame: Frame) -> None:
            raise exception(value(frame))

        return run

    def _store(self, node: Any) -> Code:
        value, locate = self.expression(node.value), self.access(node.buffer, node.indices)

        def run(frame: Frame) -> None:
            try:
                result = value(frame)
                locate(frame).store(frame, result)
            except Fault as fault:
                fault.locate(ir.place_of(node))
                raise

        return run

    def _assertion(self, node: Any) -> Code:
        message = "".join(part.value for part in node.message_parts)

        def fail(frame: Frame) -> None:
            raise Fault("assertion", frame.function, f"fails the assertion {message!r}")

        return self.choice(self.expression(node.condition), nothing, fail)

    def _for(self, node: Any) -> Code:
        loop = self._loop(node.loop_var, node.min, node.extent, node.step, node.body)
        if node.kind == tirx.ForKind.VECTORIZED and self.rules.also_checks == "vector_loops":
            loop = _independent(loop, str(node.loop_var.name))
        if not (instead := [self._statement(each) for each in reductions.initialisations(node)]):
            return loop
        is_empty = self.apply(operator.le, self.expression(node.extent), self.constant(np.int64(0)))
        return self.choice(is_empty, _sequence(instead), loop)

    def _loop(self, variable: Any, start: Any, extent: Any, step: Any, body: Any) -> Code:
        if len(self._loops) == _DEEPEST_NEST:
            raise Unsupported(f"a nest of more than {_DEEPEST_NEST} loops")
        dtype = type_of(variable)[0]
        first, length, stride = (
            self.constant(dtype.type(default)) if node is None else self.converted(node, dtype)
            for node, default in [(start, 0), (extent, 0), (step, 1)]
        )
        count = extent.value if kind_of(extent) == "IntImm" else 1
        known_before = len(self._shared)
        with self.scope():
            loop = self.new_loop(self.define(variable), dtype, len(self._loops), first, length, stride, count)
            if self._loops:
                self._loops[-1].inner.append(loop)
            self._loops.append(loop)
            self.loop_depth = max(self.loop_depth, len(self._loops))
            loop.body = self._statement(body)
            self._loops.pop()
        # A frame keeps an array for each expression, and unrolled loops have thousands.
        loop.most_lanes = min(loop.most_lanes, _MOST_REMEMBERED_NUMBERS // (len(self._shared) - known_before + 1))
        return loop

    def _block(self, block: Any, values: Sequence[Any]) -> Code:
        with self.scope():
            axes = list(block.iter_vars)
            steps = [self.bind(axis.var, value) for axis, value in zip(axes, values, strict=True)]
            steps += [self.allocate(each) for each in block.alloc_buffers]
            steps += [buffers.match_region(self, each.buffer, each.source) for each in block.match_buffers]
            outer, self.checked_block = self.checked_block, block if self.rules.also_checks == "regions" else None
            if block.init is not None:
                is_first = self.constant(np.True_)
                for axis in axes:
                    if axis.iter_type == tirx.IterVar.CommReduce:
                        at_start = self.apply(operator.eq, self.expression(axis.var), self.expression(axis.dom.min))
                        is_first = self.apply(operator.and_, is_first, at_start)
                steps.append(self.choice(is_first, self.body(block.init), nothing))
            steps.append(self._statement(block.body))
            self.checked_block = outer
            return _sequence(steps)


def _independent(loop: Any, variable: str) -> Code:
    """A loop narrows its batches only where one iteration has met another's element."""

    def run(frame: Frame) -> None:
        loop(frame)
        if loop.widest < loop.usual_count:
            event = f"marks the loop over {variable} as vectorized, though its iterations depend on each other"
            raise Fault("undefined", frame.function, event)

    return run


def _sequence(steps: Sequence[Code]) -> Code:
    def run(frame: Frame) -> None:
        for step in steps:
            step(frame)

    return steps[0] if len(steps) == 1 else run
