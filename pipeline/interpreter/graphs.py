"""Converts a Relax function to closures.

Its values are tensors, numbers, strings, closures, None and tuples. A shape is a tuple of integers, and storage is a
tensor of bytes.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.adapter.versions import ir
from tracer.adapter.versions.ir import is_number, kind_of
from tracer.pipeline.interpreter import buffers, operators
from tracer.pipeline.interpreter.expressions import Expressions, type_of
from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.frames import Code, Frame, located, nothing
from tracer.pipeline.interpreter.kernels import is_scalar_for
from tracer.pipeline.interpreter.memory import TrackedArray
from tracer.pipeline.interpreter.operators import Closure
from tracer.pipeline.interpreter.rules import Rules
from tracer.pipeline.interpreter.statements import CallFunction
from tracer.store.format.arrays import Array

_KILLS = ("relax.memory.kill_tensor", "relax.memory.kill_storage", "relax.vm.kill_object")
_INDIRECT = ("relax.call_pure_packed", "relax.call_inplace_packed", "relax.call_builtin_with_ctx")
_DESTINATION_PASSING = ("relax.call_tir", "relax.call_tir_inplace", "relax.call_tir_with_grad", "relax.call_dps_packed")


class GraphFunction(Expressions):
    def __init__(self, name: str, function: Any, call_function: CallFunction, rules: Rules) -> None:
        super().__init__(name, rules)
        self._call_function = call_function
        self._binding = "the result"
        self.parameters = list(function.params)
        self._bind_parameters = self._matcher(self.parameters)
        self._body = self.expression(function.body)
        self.result_name = ir.name_of(result) if isinstance(result := function.body.body, ir.Var) else "result"

    def __call__(self, arguments: Sequence[Any]) -> Any:
        frame = Frame(self.function, self.rules)
        self._bind_parameters(frame, arguments)
        return self._body(frame)

    def expression(self, node: Any) -> Code:
        match kind_of(node := ir.unwrapped(node)):
            case "SeqExpr":
                return self._sequence(node)
            case "Tuple":
                fields = [self.expression(each) for each in node.fields]
                return lambda frame: tuple(field(frame) for field in fields)
            case "ShapeExpr":
                sizes = [self.expression(each) for each in node.values]
                return lambda frame: tuple(int(size(frame)) for size in sizes)
            case "TupleGetItem":
                whole, index = self.expression(node.tuple_value), node.index
                return lambda frame: whole(frame)[index]
            case "GlobalVar":
                return self._closure_of(str(node.name_hint))
            case "GenericConst":
                value = _constant(ir.value_of(node))
                return lambda frame: value
            case "If":
                test, if_true, if_false = map(self.expression, (node.cond, node.true_branch, node.false_branch))
                return lambda frame: (if_true if operators.truth(frame.function, test(frame)) else if_false)(frame)
        return super().expression(node)

    def call(self, node: Any) -> Code:
        callee, arguments = node.op, list(node.args)
        if kind_of(callee) == "Op" and callee.name in _INDIRECT:
            is_spread = callee.name == "relax.call_builtin_with_ctx"
            callee, *arguments = [arguments[0], *arguments[1].fields] if is_spread else arguments
        if kind_of(callee) != "Op":
            return self._invoke(callee, arguments)
        name = str(callee.name)
        if name == "relax.make_closure":
            return self._closure_of(str(arguments[0].name_hint), self.expression(arguments[1]))
        if name in ("relax.invoke_closure", "relax.invoke_pure_closure"):
            return self._invoke(arguments[0], arguments[1].fields)
        if name in _DESTINATION_PASSING:
            return self._call_with_outputs(node)
        if name in _KILLS:
            slot = self.slot_of(arguments[0])
            return nothing if slot is None else lambda frame: _forget(frame, slot)
        if name == "relax.vm.call_tir_dyn":
            return self._invoke(arguments[0], arguments[1].fields)
        return self.operator(node) if name.startswith("relax.") else super().call(node)

    def operator(self, node: Any) -> Code:
        return self._operate(str(node.op.name), node.args)

    def _sequence(self, node: Any) -> Code:
        with self.scope():
            steps = [self._step(binding) for block in node.blocks for binding in block.bindings]
            result = self.expression(node.body)

        def run(frame: Frame) -> Any:
            for step in steps:
                step(frame)
            return result(frame)

        return run

    def _step(self, binding: Any) -> Code:
        self._binding = ir.name_of(binding.var)
        if kind_of(binding.value) == "Function":
            return self._define_function(binding.var, binding.value)
        if kind_of(binding) != "MatchCast":
            return located(self.bind(binding.var, binding.value), binding.value)
        value, bind = self.expression(binding.value), self._matcher([binding.var], [ir.type_of(binding)])
        return lambda frame: bind(frame, [value(frame)])

    def _define_function(self, variable: Any, function: Any) -> Code:
        slot = self.define(variable)  # First, since it may call itself.
        with self.scope():
            bind_parameters, body = self._matcher(list(function.params)), self.expression(function.body)

        def run(frame: Frame) -> None:
            def call(arguments: Sequence[Any]) -> Any:
                inner = Frame(self.function, self.rules)
                inner.values.update(captured)
                bind_parameters(inner, arguments)
                return body(inner)

            frame.values[slot] = Closure(call)
            captured = dict(frame.values)

        return run

    def _closure_of(self, name: str, captured: Code = lambda frame: ()) -> Code:
        def run(frame: Frame) -> Closure:
            last = captured(frame)
            return Closure(lambda arguments: self._call_function(name, [*arguments, *last]))

        return run

    def _matcher(self, variables: Sequence[Any], types: Sequence[Any] = ()) -> Callable[[Frame, Sequence[Any]], None]:
        """Binds values to variables, checks them against their types, and defines the sizes that those name."""
        patterns: list[tuple[str, Any]] = []
        checks = [
            self._check(ir.name_of(variable), declared, patterns)
            for variable, declared in zip(variables, types or [ir.type_of(each) for each in variables], strict=True)
        ]
        slots = [(self.define(each), type_of(each)[0].type if is_number(each) else None) for each in variables]
        match = buffers.matcher(self, patterns)

        def bind(frame: Frame, values: Sequence[Any]) -> None:
            sizes = [size for check, value in zip(checks, values, strict=True) for size in check(value)]
            for (slot, number), value in zip(slots, values, strict=True):
                frame.values[slot] = number(value) if number else value
            match(frame, sizes)

        return bind

    def _check(self, name: str, declared: Any, patterns: list[tuple[str, Any]]) -> Callable[[Any], Sequence[int]]:
        """Adds the sizes in a type to `patterns`. The code checks a value, and returns its sizes for them."""
        kind = kind_of(declared)
        dtype = operators.dtype_of(declared.dtype) if kind in ("TensorType", "PrimType") else None
        rank = declared.ndim if kind in ("TensorType", "ShapeType") else -1
        sizes = getattr(declared.shape if kind == "TensorType" else declared, "values", None) or ()
        if kind == "PrimType" and (size := getattr(declared, "value", None)) is not None:  # Only in TVM 0.25.
            sizes = (size,)
        patterns += [(f"axis {axis} of {name}", size) for axis, size in enumerate(sizes)]
        members = declared.fields if kind == "TupleType" else ()
        fields = [self._check(f"{name}[{at}]", each, patterns) for at, each in enumerate(members)]

        def check(value: Any) -> Sequence[int]:
            match kind, value:
                case "TensorType", TrackedArray(array) if _fits(array, dtype, rank):
                    return array.shape if sizes else ()
                case "ShapeType", tuple() if rank in (-1, len(value)):
                    return value if sizes else ()
                case "TupleType", tuple() if len(value) == len(fields):
                    return [size for field, each in zip(fields, value, strict=True) for size in field(each)]
                case "PrimType", _ if dtype is None or is_scalar_for(dtype, value):
                    return (value,) if sizes else ()
                case (("TensorType" | "ShapeType" | "TupleType" | "PrimType"), _):
                    is_tensor = isinstance(value, TrackedArray)
                    given = f"{value.array.dtype} {value.array.shape}" if is_tensor else repr(value)
                    raise Fault("assertion", self.function, f"needs {declared} as {name}, not {given}", name)
            return ()

        return check

    def _invoke(self, callee: Any, nodes: Sequence[Any]) -> Code:
        if kind_of(callee) == "ExternFunc":
            return self._operate(str(callee.global_symbol), nodes)
        function, arguments = self.expression(callee), [self.expression(each) for each in nodes]

        def run(frame: Frame) -> Any:
            if not isinstance(closure := function(frame), Closure):
                raise Unsupported("a call of a function that was passed in")
            return closure([argument(frame) for argument in arguments])

        return run

    def runtime_function(self, name: str) -> Callable[..., Any]:
        """For an operator or an external function. It takes the place and the arguments."""
        return operators.named(name)

    def _operate(self, name: str, nodes: Sequence[Any]) -> Code:
        operate, place = self.runtime_function(name), operators.BindingPlace(self.function, self._binding)
        arguments = [self.expression(each) for each in nodes]
        return lambda frame: operate(place, *(argument(frame) for argument in arguments))

    def _call_with_outputs(self, node: Any) -> Code:
        callee, inputs, (declared,) = node.args[0], self.expression(node.args[1]), ir.type_arguments(node)
        if kind_of(callee) == "ExternFunc":
            operate = self.runtime_function(str(callee.global_symbol))
            call = functools.partial(operate, operators.BindingPlace(self.function, self._binding))
        elif kind_of(callee) == "GlobalVar":
            call = functools.partial(self._call_by_name, str(callee.name_hint))
        else:
            raise Unsupported(f"the external function {callee}")
        is_tuple = kind_of(declared) == "TupleType"
        outputs = [self._output(each) for each in (declared.fields if is_tuple else [declared])]
        sizes = [self.expression(each) for each in list(node.args)[2:]]  # TVM 0.25 passes these after the outputs.
        reused = [int(each) for each in getattr(node.attrs, "inplace_indices", [-1] * len(outputs))]

        def run(frame: Frame) -> Any:
            given = inputs(frame)
            results = [given[at] if at >= 0 else output(frame) for at, output in zip(reused, outputs, strict=True)]
            allocated = (new for at, new in zip(reused, results, strict=True) if at < 0)
            call(*given, *allocated, *(size for shape in sizes for size in shape(frame)))
            return tuple(results) if is_tuple else results[0]

        return run

    def _call_by_name(self, name: str, *arguments: Any) -> Any:
        return self._call_function(name, arguments)

    def _output(self, declared: Any) -> Code:
        if kind_of(declared) != "TensorType":
            raise Unsupported(f"a kernel output of type {declared}")
        shape, dtype = self.expression(declared.shape), declared.dtype
        place = operators.BindingPlace(self.function, self._binding)
        return lambda frame: operators.allocate(place, shape(frame), dtype)


def _fits(array: Array, dtype: np.dtype[Any] | None, rank: int) -> bool:
    return (dtype is None or array.dtype == dtype) and rank in (-1, array.ndim)


def _constant(value: Any) -> Any:
    if not hasattr(value, "numpy"):
        return value
    operators.dtype_of(value.dtype)
    array = np.asarray(value.numpy())
    array.flags.writeable = False  # It serves every call.
    return TrackedArray(array)


def _forget(frame: Frame, slot: int) -> None:
    frame.values.pop(slot, None)
