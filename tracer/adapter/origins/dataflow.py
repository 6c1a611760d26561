"""A Relax function as a list of operations. It holds the function's variables, and none of its weights."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import tvm
import tvm_ffi
from tvm import relax

from tracer.adapter.versions import ir

_TAKE_A_TUPLE = ("relax.call_tir", "relax.call_tir_inplace", "relax.call_tir_with_grad", "relax.call_dps_packed")
_TAKE_A_FUNCTION = ("relax.call_pure_packed", "relax.call_inplace_packed")


class Output(NamedTuple):
    """What an operation gives, or one field of that."""

    operation: int
    field: int | None = None


Value = Output | list["Value"] | None  # None for a shape, a number or the like.


class Operation(NamedTuple):
    """A `routine` is a kernel, a Relax function or an external one. `name` is that of the callee or the parameter.

    `detail` tells apart what has one name: it is the hash of an operator's attributes, or a constant's address.
    """

    kind: Literal["parameter", "constant", "operator", "routine", "branch", "result"]
    name: str
    detail: int = 0
    arguments: tuple[Output | None, ...] = ()
    variable: str = ""
    has_nested_arguments: bool = False

    @property
    def is_leaf(self) -> bool:
        return self.kind in ("parameter", "constant")

    @property
    def is_call(self) -> bool:
        return self.kind in ("operator", "routine")


class Dataflow:
    """Each operation comes after its arguments, and the result is the last. Tuples and aliases are seen through.

    `values` is by the address of a variable, and `constants` by that of a tensor. `calls` is by that of a call, and
    holds only while the function lives.
    """

    def __init__(self, function: Any) -> None:
        self.operations: list[Operation] = []
        self.values: dict[int, Value] = {}
        self.constants: dict[int, Output] = {}
        self.calls: dict[int, Output] = {}
        self.local_functions: dict[str, Dataflow] = {}
        self.is_plain = True
        self._variables: list[Any] = []  # So that no other variable gets the address of one.
        self._local_names: dict[int, str] = {}
        for variable in function.params:
            self._bind(variable, self._parameter(ir.name_of(variable), ir.type_of(variable)))
        self.result = self._value(function.body)
        self._add(Operation("result", "", 0, tuple(flattened(self.result))))

    def find(self, made: Any) -> Iterator[Output]:
        """What stands here for a variable, call or constant, or for each in a tuple or list of them."""
        if isinstance(made, list | tuple | relax.Tuple):
            for each in made.fields if isinstance(made, relax.Tuple) else made:
                yield from self.find(each)
        elif isinstance(made, relax.TupleGetItem):
            whole = self.values.get(made.tuple_value.__chandle__())
            yield from (
                filter(None, flattened(whole[made.index])) if isinstance(whole, list) else self.find(made.tuple_value)
            )
        elif isinstance(made, ir.GenericConst):
            yield from self.find(ir.value_of(made))
        elif isinstance(made, ir.Expr | tvm_ffi.Tensor):
            address = made.__chandle__()
            found = self.values.get(address) or self.calls.get(address) or self.constants.get(address)
            yield from filter(None, flattened(found))

    def _add(self, operation: Operation) -> Output:
        self.operations.append(operation)
        return Output(len(self.operations) - 1)

    def _bind(self, variable: Any, value: Value) -> None:
        self._variables.append(variable)
        self.values[variable.__chandle__()] = value

    def _parameter(self, name: str, kind: Any) -> Value:
        if isinstance(kind, ir.TupleType):
            return [self._parameter(f"{name}.{number}", field) for number, field in enumerate(kind.fields)]
        return self._add(Operation("parameter", name))

    def _value(self, node: Any, variable: str = "") -> Value:
        if isinstance(node, ir.Var):
            return self.values.get(node.__chandle__())
        if isinstance(node, ir.Call):
            output = self.calls[node.__chandle__()] = self._call(node, variable)
            return output
        if isinstance(node, relax.Tuple):
            return [self._value(field) for field in node.fields]
        if isinstance(node, relax.TupleGetItem):
            whole = self._value(node.tuple_value)
            return whole[node.index] if isinstance(whole, list) else whole and Output(whole.operation, int(node.index))
        if isinstance(node, ir.GenericConst) and isinstance(tensor := ir.value_of(node), tvm_ffi.Tensor):
            if (address := tensor.__chandle__()) not in self.constants:
                self.constants[address] = self._add(Operation("constant", "", address))
            return self.constants[address]
        if isinstance(node, relax.SeqExpr):
            for block in node.blocks:
                for binding in block.bindings:
                    self._read_binding(binding.var, binding.value)
            return self._value(node.body)
        if isinstance(node, relax.If):
            self.is_plain = False
            parts = [self._value(each) for each in (node.cond, node.true_branch, node.false_branch)]
            return self._add(Operation("branch", "if", 0, tuple(flattened(parts)), variable))
        return None

    def _read_binding(self, variable: Any, value: Any) -> None:
        if isinstance(value, relax.Function):
            name = self._local_names[variable.__chandle__()] = f"local function {len(self._local_names)}"
            self.local_functions[name] = Dataflow(value)
        self._bind(variable, self._value(value, ir.name_of(variable)))

    def _call(self, call: Any, variable: str) -> Output:
        callee, arguments = call.op, list(call.args)
        if isinstance(callee, tvm.ir.Op) and (operator := str(callee.name)) in (*_TAKE_A_TUPLE, *_TAKE_A_FUNCTION):
            callee, *arguments = arguments
            if operator in _TAKE_A_TUPLE and isinstance(arguments[0], relax.Tuple):
                arguments = list(arguments[0].fields)
        values = [self._value(each) for each in arguments]
        rest = tuple(flattened(values)), variable, any(isinstance(each, list) for each in values)
        if isinstance(callee, tvm.ir.Op):
            attributes = 0 if (attrs := call.attrs) is None else tvm_ffi.structural_hash(attrs)
            return self._add(Operation("operator", str(callee.name), attributes, *rest))
        name = getattr(callee, "name_hint", None) or getattr(callee, "global_symbol", None)
        return self._add(Operation("routine", str(name or self._local_names.get(callee.__chandle__(), "")), 0, *rest))


def flattened(value: Value) -> Iterator[Output | None]:
    if isinstance(value, list):
        for each in value:
            yield from flattened(each)
    else:
        yield value
