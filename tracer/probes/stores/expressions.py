"""Reading a stored expression: its text for people, and the loads and variables that it uses."""

from typing import Any, NamedTuple

import tvm_ffi
from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import rewrite, substitute
from tracer.store.format.arrays import dtype_named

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
_DIVISIONS = ("Div", "Mod", "FloorDiv", "FloorMod")
_TIGHTEST = 11
_MOST_CAPTURED = 16


class Use(NamedTuple):
    """A load, a variable or a division. With a `guard`, the expression evaluates it only where that is true.

    `earlier` holds the variables that took its value and its indices, if it was evaluated at a `Bind`.
    """

    node: Any
    guard: Any
    earlier: tuple[Any, ...] = ()

    @property
    def value(self) -> Any:
        return self.earlier[0] if self.earlier else self.node

    @property
    def indices(self) -> list[Any]:
        return list(self.earlier[1:] if self.earlier else self.node.indices)


class Definition(NamedTuple):
    """A variable's expression, to show in its place. `captures` go before its `Bind`, since buffers change."""

    text: list[str | int]
    operands: list[Use]
    is_compound: bool
    captures: list[Any]


class Reading:
    """`text` holds strings, and numbers that stand for `operands`.

    `hazards` are the loads and integer divisions, those inside indices too, each before any that depends on it.
    """

    def __init__(self, expression: Any, indices: Any = (), definitions: dict[Any, Definition] | None = None) -> None:
        self.text: list[str | int] = []
        self.operands: list[Use] = []
        self.hazards: list[Use] = []
        self._definitions = definitions or {}
        self._expression = _without_lets(expression)
        self._in_index = 0
        self._visit(self._expression, None, 0)
        self._visit_indices([_without_lets(index) for index in indices], None)

    def captured(self) -> Definition | None:
        """None if there is no load to show, or too much."""
        has_load = any(isinstance(use.node, ir.TensorLoad) for use in self.operands)
        if not has_load or len(self.operands) > _MOST_CAPTURED or any(lanes(use.node) > 1 for use in self.operands):
            return None
        captures = []

        def capture(value: Any, guard: Any) -> Any:
            variable = tirx.Var("earlier", ir.dtype_of(value))
            safe = value if guard is None else tirx.if_then_else(guard, value, tirx.const(0, ir.dtype_of(value)))
            captures.append(tirx.Bind(variable, safe))
            return variable

        def frozen(use: Use) -> Use:
            parts = [use.value, *(() if isinstance(use.node, ir.Var) else use.indices)]
            guard = None if use.guard is None else capture(use.guard, None)
            return Use(use.node, guard, tuple(capture(part, guard) for part in parts))

        operands = list(map(frozen, self.operands))
        return Definition(self.text, operands, ir.kind_of(self._expression) in _INFIX, captures)

    def _say(self, text: str) -> None:
        if self._in_index or not text:
            return
        if self.text and isinstance(self.text[-1], str):
            self.text[-1] += text
        else:
            self.text.append(text)

    def _operand(self, use: Use) -> None:
        if not self._in_index:
            self.text.append(len(self.operands))
            self.operands.append(use)

    def _write_out(self, definition: Definition, guard: Any, binding: int) -> None:
        needs_brackets = definition.is_compound and binding > 0
        self._say("(" * needs_brackets)
        for piece in definition.text:
            if isinstance(piece, str):
                self._say(piece)
            else:
                use = definition.operands[piece]
                self._operand(use._replace(guard=guard if use.guard is None else both(guard, use.guard)))
        self._say(")" * needs_brackets)

    def _visit_indices(self, indices: Any, guard: Any) -> None:
        self._in_index += 1
        for index in indices:
            self._visit(index, guard, 0)
        self._in_index -= 1

    def _visit(self, node: Any, guard: Any, binding: int) -> None:
        kind = ir.kind_of(node)
        if isinstance(node, ir.TensorLoad):
            self._visit_indices(node.indices, guard)
            self.hazards.append(Use(node, guard))
            self._operand(Use(node, guard))
        elif isinstance(node, ir.Var) and node in self._definitions:
            self._write_out(self._definitions[node], guard, binding)
        elif isinstance(node, ir.Var) and ir.is_number(node):
            self._operand(Use(node, guard))
        elif kind in _INFIX:
            (symbol, precedence), (left, right) = _INFIX[kind], ir.operands(node)
            self._say("(" * (precedence < binding))
            self._visit(left, guard, precedence + (precedence == 4))
            self._say(f" {symbol} ")
            if kind in ("And", "Or") and lanes(node) == 1:
                self._visit(right, both(guard, left if kind == "And" else _negated(left)), precedence + 1)
            else:
                self._visit(right, guard, precedence + 1)
            self._say(")" * (precedence < binding))
        elif kind in _PREFIX:
            self._say(f"({_PREFIX[kind]}" if binding > 2 else _PREFIX[kind])
            self._visit(ir.operands(node)[0], guard, _TIGHTEST)
            self._say(")" if binding > 2 else "")
        elif kind == "Select":
            self._choice("select", node.condition, node.true_value, node.false_value, guard)
        elif isinstance(node, ir.Call) and _name(node) == "if_then_else":
            self._choice("if_then_else", node.args[0], node.args[1], node.args[2], guard)
        elif isinstance(node, ir.Call) and _name(node) != "address_of":
            self._call(_name(node), node.args, guard)
        elif kind in _FUNCTIONS:
            self._call(_FUNCTIONS[kind], [node.a, node.b], guard)
        elif kind == "Cast":
            self._call(ir.dtype_of(node), [node.value], guard)
        elif kind == "Broadcast":
            self._visit(node.value, guard, binding)
        elif kind == "FloatImm":
            self._say(str(dtype_named(ir.dtype_of(node)).type(node.value)))
        elif kind == "IntImm":
            self._say(str(bool(node.value) if ir.dtype_of(node) == "bool" else node.value))
        elif kind == "Shuffle":
            self._call("shuffle", [*node.vectors, *node.indices], guard)
        elif kind == "Ramp":
            self._call("ramp", [node.base, node.stride], guard)
        else:
            self._say(str.__str__(str(node)))  # TVM's own kind of string cannot be written as JSON.
        if (
            kind in _DIVISIONS
            and "int" in ir.dtype_of(node)
            and not (isinstance(node.b, tirx.IntImm) and node.b.value > 0)
        ):
            self.hazards.append(Use(node, guard))

    def _call(self, name: str, arguments: Any, guard: Any) -> None:
        self._say(f"{name}(")
        for position, argument in enumerate(arguments):
            self._say(", " if position else "")
            self._visit(argument, guard, 0)
        self._say(")")

    def _choice(self, name: str, condition: Any, if_true: Any, if_false: Any, guard: Any) -> None:
        self._say(f"{name}(")
        self._visit(condition, guard, 0)
        for arm, taken in [(if_true, condition), (if_false, _negated(condition))]:
            self._say(", ")
            self._visit(arm, guard if lanes(condition) > 1 else both(guard, taken), 0)
        self._say(")")


def both(first: Any, second: Any) -> Any:
    """`first and second`, where `second` is not evaluated unless `first` holds. None counts as true."""
    return second if first is None else tirx.if_then_else(first, second, tirx.const(False, "bool"))


def _negated(condition: Any) -> Any:
    """TVM would simplify `not a < b` to `b <= a`, which is wrong for NaN."""
    if lanes(condition) > 1:
        return tirx.Not(condition)
    return tirx.if_then_else(condition, tirx.const(False, "bool"), tirx.const(True, "bool"))


def lanes(node: Any) -> int:
    return int(tvm_ffi.dtype(ir.dtype_of(node) or "handle").lanes)


def _name(call: Any) -> str:
    return str(getattr(call.op, "name", None) or call.op.name_hint).rpartition(".")[2]


def _without_lets(expression: Any) -> Any:
    """The expression with each `let` written out, so that its parts make sense on their own."""

    return rewrite(expression, [(tirx.Let, lambda let: substitute(let.body, {let.var: let.value}))])
