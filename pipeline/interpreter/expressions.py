"""Converts TIR expressions to closures. IR is read once, here, because each attribute costs a call into C++."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tvm

from tracer.adapter.versions import ir
from tracer.adapter.versions.ir import is_number, kind_of
from tracer.pipeline.interpreter import arithmetic, regions, undefined
from tracer.pipeline.interpreter.accesses import MemoryAccess
from tracer.pipeline.interpreter.arithmetic import Operation
from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.frames import Code, Frame
from tracer.pipeline.interpreter.rules import Rules
from tracer.store.format.arrays import is_float

_DOUBLE = np.dtype(np.float64)


def type_of(node: Any) -> tuple[np.dtype[Any], int]:
    """The number type and vector lanes of an expression, or of the elements of a buffer or tensor."""
    return arithmetic.number_type(ir.dtype_of(node) or str(ir.type_of(node)))


def callee_name(call: Any) -> str:
    return str(call.op.name).rpartition(".")[2]


class Expressions:
    """The converter for one function. Equal expressions get the same closure, and so share what a frame remembers."""

    def __init__(self, function: str, rules: Rules) -> None:
        self.function, self.rules = function, rules
        self._rounding = rules.rounding
        self._scope: dict[int, int] = {}
        self._slots, self._accesses = itertools.count(), 0
        self._shared: dict[tuple[Any, ...], Code] = {}
        self._steady: set[Code] = set()  # Integer and boolean expressions that load nothing and cannot fault.
        self.checked_block: Any = None  # The innermost one, if accesses are checked against its regions.
        self._data_slots: set[int] = set()  # Variables that name a loaded value, and so are not steady.

    def define(self, variable: Any) -> int:
        """Bring a variable into scope. Returns its key in `Frame.values`."""
        slot = self._scope[variable.__chandle__()] = next(self._slots)
        return slot

    def slot_of(self, variable: Any) -> int | None:
        return self._scope.get(variable.__chandle__())

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        outer = dict(self._scope)
        yield
        self._scope = outer

    def expression(self, node: Any) -> Code:
        match kind := kind_of(node):
            case "IntImm" | "FloatImm":
                return self.constant(np.asarray(node.value).astype(type_of(node)[0])[()])
            case "StringImm":
                text = str.__str__(node.value)
                return lambda frame: text
            case "Var" | "DataflowVar":
                return self._variable(node)
            case "TensorLoad" if not ir.is_masked(node):
                locate = self.access(ir.buffer_of(node), node.indices)
                return lambda frame: locate(frame).load(frame)
            case "Cast":
                return self.converted(node.value, type_of(node)[0])
            case "Not" | "BitwiseNot":
                return self.apply(operator.invert, self.expression(*ir.operands(node)))
            case "Select":
                return self._select(node)
            case "Ramp":
                dtype, lanes = type_of(node)
                return self.apply(arithmetic.ramp(lanes), *(self.converted(x, dtype) for x in (node.base, node.stride)))
            case "Broadcast":
                return self.apply(arithmetic.broadcast(type_of(node)[1]), self.expression(node.value))
            case "Shuffle" if all(kind_of(index) == "IntImm" for index in node.indices):
                return self._shuffle(node.vectors, [index.value for index in node.indices])
            case "Let":
                with self.scope():
                    bind, body = self.bind(node.var, node.value), self.expression(node.body)
                return lambda frame: bind(frame) or body(frame)
            case "Call":
                return self.call(node)
            case _ if kind in arithmetic.BINARY:
                return self._binary(kind, node)
        raise Unsupported(f"the expression {kind}")

    def converted(self, node: Any, dtype: np.dtype[Any]) -> Code:
        value = self.expression(node)
        if type_of(node)[0] == dtype:
            return value
        operation = self._rounded(arithmetic.cast(dtype), arithmetic.cast(_DOUBLE), dtype, type_of(node)[0])
        if dtype.kind in "iu" and is_float(type_of(node)[0]) and not self._rounding:
            return undefined.checked(operation, undefined.for_cast(dtype), value)
        return self.apply(operation, value, may_be_steady=not is_float(dtype))

    def value_for(self, variable: Any, node: Any) -> Code:
        return self.converted(node, type_of(variable)[0]) if is_number(variable) else self.expression(node)

    def bind(self, variable: Any, node: Any, *, may_hold_data: bool = False) -> Code:
        value, slot = self.value_for(variable, node), self.define(variable)
        if may_hold_data and value not in self._steady:
            self._data_slots.add(slot)

        def run(frame: Frame) -> None:
            frame.values[slot] = value(frame)

        return run

    def constant(self, value: Any) -> Code:
        return self._share((value.dtype, value.tobytes()), lambda frame: value, not is_float(value.dtype))

    def choice(self, condition: Code, if_true: Code, if_false: Code) -> Code:
        def run(frame: Frame) -> Any:
            return frame.branch(run, condition(frame), if_true, if_false)

        return run

    def _select(self, node: Any) -> Code:
        """TVM's RewriteUnsafeSelect guards the arms if one of them loads, unless the condition is a vector."""
        condition, earlier_accesses = self.expression(node.condition), self._accesses
        arms = self.expression(node.true_value), self.expression(node.false_value)
        is_guarded = self._accesses > earlier_accesses and type_of(node.condition)[1] == 1
        return (self.choice if is_guarded else self._selection)(condition, *arms)

    def _selection(self, condition: Code, if_true: Code, if_false: Code) -> Code:
        if self.rules.short_circuits:
            return self.choice(condition, if_true, if_false)
        return lambda frame: frame.select(condition(frame), if_true, if_false)

    def access(self, buffer: Any, indices: Sequence[Any]) -> Callable[[Frame], MemoryAccess]:
        return self.access_by(MemoryAccess, buffer, indices)

    def access_by(
        self, new_access: Callable[..., MemoryAccess], buffer: Any, indices: Sequence[Any]
    ) -> Callable[[Frame], MemoryAccess]:
        self._accesses += 1
        if type_of(buffer)[1] > 1 and any(type_of(index)[1] > 1 for index in indices):
            raise Unsupported(f"a vector index into the vectors of {buffer.name}")
        parts = [self.expression(each) for each in (buffer, *indices)]
        source, *subscripts = parts

        def build(frame: Frame, lanes: tuple[int, ...], *inputs: Any) -> MemoryAccess:
            return new_access(frame, locate, *inputs)

        def locate(frame: Frame) -> Any:
            at = [subscript(frame) for subscript in subscripts]
            # An access keeps the outcome of its checks, so other lanes need a new one.
            return frame.remember(locate, functools.partial(build, frame), frame.shape, source(frame), frame.mask, *at)

        shared = self._share((MemoryAccess, *parts), locate, False)
        if (block := self.checked_block) is None:
            return shared
        self.checked_block = None  # Its regions may have loads of their own.
        checked = regions.checked_access(self.expression, block, buffer, subscripts, shared)
        self.checked_block = block
        return checked

    def apply(self, operation: Operation, *operands: Code, may_be_steady: bool = True) -> Code:
        is_steady = may_be_steady and self._steady.issuperset(operands)
        first, second = operands[0], operands[-1]

        def general(frame: Frame) -> Any:
            values = [operand(frame) for operand in operands]
            return frame.remember(general, operation, *values) if is_steady else operation(*values)

        def binary(frame: Frame) -> Any:
            a, b = first(frame), second(frame)
            if is_steady and (type(a) is np.ndarray or type(b) is np.ndarray):
                return frame.remember(binary, operation, a, b)
            return operation(a, b)

        return self._share((operation, *operands), binary if len(operands) == 2 else general, is_steady)

    def call(self, node: Any) -> Code:
        """A call that only computes a value."""
        name, arguments = callee_name(node), list(node.args)
        if name == "if_then_else":
            return self.choice(*map(self.expression, arguments))
        if not is_number(node):
            raise Unsupported(f"the intrinsic {name}")
        dtype, lanes = type_of(node)
        if name in ("vectorlow", "vectorhigh", "vectorcombine"):
            first = lanes if name == "vectorhigh" else 0
            return self._shuffle(arguments, range(first, first + lanes))
        if name in ("call_extern", "call_pure_extern", "call_llvm_pure_intrin"):
            name, arguments = _library_function(arguments[0].value), arguments[1:]
        elif name.startswith("__"):  # tilelang's names for CUDA's fast functions.
            name = arithmetic.library_function(name) or name
        if name == "infinity":
            return self.constant(dtype.type(np.inf))
        if name == "reinterpret":
            operation = arithmetic.reinterpret(dtype)
        else:
            operation = self._rounded(arithmetic.intrinsic(name, dtype), arithmetic.intrinsic(name, _DOUBLE), dtype)
        return self.apply(operation, *map(self.expression, arguments), may_be_steady=not is_float(dtype))

    def _rounded(self, operation: Operation, in_double: Operation, *types: np.dtype[Any]) -> Operation:
        if not (rounding := self._rounding) or not any(map(is_float, types)):
            return operation
        return lambda *values: rounding(operation(*values), in_double(*(each.astype(_DOUBLE) for each in values)))

    def _share(self, key: tuple[Any, ...], code: Code, is_steady: bool) -> Code:
        code = self._shared.setdefault(key, code)
        if is_steady:
            self._steady.add(code)
        return code

    def _variable(self, node: Any) -> Code:
        slot, name = self.slot_of(node), ir.name_of(node)

        def read(frame: Frame) -> Any:
            try:
                return frame.values[slot]  # type: ignore[index]
            except KeyError:
                event = f"uses {name} " + ("where it is not defined" if slot is None else "after it was killed")
                raise Fault("uninitialised", frame.function, event, name) from None

        if slot is None:
            return read
        is_steady = is_number(node) and not is_float(type_of(node)[0]) and slot not in self._data_slots
        return self._share((slot,), read, is_steady)

    def _shuffle(self, vectors: Sequence[Any], picks: Sequence[int]) -> Code:
        widths = tuple(type_of(vector)[1] for vector in vectors)
        return self.apply(arithmetic.shuffle(widths, tuple(picks)), *map(self.expression, vectors))

    def _binary(self, kind: str, node: Any) -> Code:
        operation, (left, right) = arithmetic.BINARY[kind], ir.operands(node)
        a, b = self.expression(left), self.expression(right)
        if kind in ("And", "Or") and b not in self._steady:
            decided = self.constant(np.bool_(kind == "Or"))
            return self._selection(a, b, decided) if kind == "And" else self._selection(a, decided, b)
        if kind in ("Add", "Sub", *arithmetic.DIVISIONS) and type_of(node)[0].kind == "b":
            raise Unsupported(f"{kind} on bool, on which TVM's back ends disagree,")
        if kind in arithmetic.DIVISIONS and not is_float(type_of(node)[0]) and not _is_nonzero(right):
            b = self._divisor(right, b)
        extra = self.rules.also_checks
        is_index_arithmetic = a in self._steady and b in self._steady  # Checks would keep it from being hoisted.
        if self._rounding and kind in ("Add", "Sub", "Mul", "Div"):
            operation = self._rounded(operation, operation, type_of(node)[0])
        is_checked = not self._rounding and (extra == "indices" or not is_index_arithmetic)
        if is_checked and (check := undefined.for_binary(kind, type_of(node)[0], unsigned_wraps=extra != "unsigned")):
            return undefined.checked(operation, check, a, b)
        return self.apply(operation, a, b)

    def _divisor(self, node: Any, divisor: Code) -> Code:
        is_load = kind_of(node) == "TensorLoad"
        locate = self.access(ir.buffer_of(node), node.indices) if is_load else None

        def run(frame: Frame) -> Any:
            value = divisor(frame)
            if not (zeros := frame.active(value == 0)).any():
                return value
            if locate:
                raise locate(frame).fault(frame, "division_by_zero", zeros, "divides by", "which is 0")
            raise Fault("division_by_zero", frame.function, f"divides by {node}, which is 0")

        return run


def _library_function(callee: int | str) -> str:
    name = str(tvm.target.codegen.llvm_get_intrinsic_name(callee) if isinstance(callee, int) else callee)
    if (known := arithmetic.library_function(name)) is None:
        raise Unsupported(f"the external function {name}")
    return known


def _is_nonzero(node: Any) -> bool:
    return _is_nonzero(node.value) if kind_of(node) == "Broadcast" else kind_of(node) == "IntImm" and node.value != 0
