"""Reading a stored expression: its text for people, and the loads and variables that it uses."""

from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import tirx

from tracer.store.arrays import dtype_named

# Symbol and precedence, by node type.
_INFIX = {
    "Or": ("or", 1),
    "And": ("and", 2),
    **{
        node: (symbol, 4)
        for node, symbol in zip(["EQ", "NE", "LT", "LE", "GT", "GE"], ["==", "!=", "<", "<=", ">", ">="], strict=True)
    },
    "BitwiseOr": ("|", 5),
    "BitwiseXor": ("^", 6),
    "BitwiseAnd": ("&", 7),
    "LShift": ("<<", 8),
    "RShift": (">>", 8),
    "Add": ("+", 9),
    "Sub": ("-", 9),
    "Mul": ("*", 10),
    "Div": ("/", 10),
    "FloorDiv": ("//", 10),
    "FloorMod": ("%", 10),
}
_FUNCTIONS = {"Min": "min", "Max": "max", "Mod": "truncmod"}
_PREFIX = {"Not": "not ", "BitwiseNot": "~"}
_TIGHTEST = 11


class Use(NamedTuple):
    """A load or a variable. With a `guard`, the expression evaluates it only where that is true."""

    node: Any
    guard: Any


class Reading:
    """`text` holds strings, and numbers that stand for `operands`.

    `loads` also has those inside indices, each before any load whose address depends on it.
    """

    def __init__(self, expression: Any, indices: Any = ()) -> None:
        self.text: list[str | int] = []
        self.operands: list[Use] = []
        self.loads: list[Use] = []
        self._in_index = 0
        self._visit(_without_lets(expression), None, 0)
        self._visit_indices([_without_lets(index) for index in indices], None)

    def _say(self, text: str) -> None:
        if self._in_index:
            return
        if self.text and isinstance(self.text[-1], str):
            self.text[-1] += text
        else:
            self.text.append(text)

    def _operand(self, node: Any, guard: Any) -> None:
        if not self._in_index:
            self.text.append(len(self.operands))
            self.operands.append(Use(node, guard))

    def _visit_indices(self, indices: Any, guard: Any) -> None:
        self._in_index += 1
        for index in indices:
            self._visit(index, guard, 0)
        self._in_index -= 1

    def _visit(self, node: Any, guard: Any, binding: int) -> None:
        kind = type(node).__name__
        if isinstance(node, tvm.ir.TensorLoad):
            self._visit_indices(node.indices, guard)
            self.loads.append(Use(node, guard))
            self._operand(node, guard)
        elif isinstance(node, tvm.ir.Var) and is_number(node):
            self._operand(node, guard)
        elif kind in _INFIX:
            symbol, precedence = _INFIX[kind]
            self._say("(" * (precedence < binding))
            self._visit(node.a, guard, precedence + (precedence == 4))
            self._say(f" {symbol} ")
            self._visit(node.b, guard, precedence + 1)
            self._say(")" * (precedence < binding))
        elif kind in _PREFIX:
            self._say("(" * (binding > 2) + _PREFIX[kind])
            self._visit(node.a, guard, _TIGHTEST)
            self._say(")" * (binding > 2))
        elif kind == "Select":
            self._choice("select", node.condition, node.true_value, node.false_value, guard)
        elif isinstance(node, tvm.ir.Call) and _name(node) == "if_then_else":
            self._choice("if_then_else", node.args[0], node.args[1], node.args[2], guard)
        elif isinstance(node, tvm.ir.Call) and _name(node) != "address_of":
            self._call(_name(node), node.args, guard)
        elif kind in _FUNCTIONS:
            self._call(_FUNCTIONS[kind], [node.a, node.b], guard)
        elif kind == "Cast":
            self._call(str(node.ty), [node.value], guard)
        elif kind == "Broadcast":
            self._visit(node.value, guard, binding)
        elif kind == "FloatImm":
            self._say(str(dtype_named(str(node.ty)).type(node.value)))
        elif kind == "IntImm":
            self._say(str(bool(node.value) if str(node.ty) == "bool" else node.value))
        else:
            self._say(str(node))

    def _call(self, name: str, arguments: Any, guard: Any) -> None:
        self._say(f"{name}(")
        for position, argument in enumerate(arguments):
            self._say(", " * (position > 0))
            self._visit(argument, guard, 0)
        self._say(")")

    def _choice(self, name: str, condition: Any, if_true: Any, if_false: Any, guard: Any) -> None:
        self._say(f"{name}(")
        self._visit(condition, guard, 0)
        for arm, taken in [(if_true, condition), (if_false, tirx.Not(condition))]:
            self._say(", ")
            self._visit(arm, guard if lanes(condition) > 1 else both(guard, taken), 0)
        self._say(")")


def both(first: Any, second: Any) -> Any:
    """`first and second`, where `second` is not evaluated unless `first` holds. None counts as true."""
    return second if first is None else tirx.if_then_else(first, second, tirx.const(False, "bool"))


def is_number(node: Any) -> bool:
    return isinstance(node.ty, tvm.ir.PrimType) and str(node.ty) not in ("handle", "void", "")


def lanes(node: Any) -> int:
    return int(tvm_ffi.dtype(str(node.ty)).lanes)


def _name(call: Any) -> str:
    return str(call.op.name).rpartition(".")[2]


def _without_lets(expression: Any) -> Any:
    """The expression with each `let` written out, so that its parts make sense on their own."""

    def inline(let: Any) -> Any:
        return tvm_ffi.structural_map(let.body, [(tvm.ir.Var, lambda var: let.value if var.same_as(let.var) else var)])

    return tvm_ffi.structural_map(expression, [(tirx.Let, inline)])
