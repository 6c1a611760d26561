"""Whether two kernels with the same loops compute the same, though their expressions differ.

The changed lines are evaluated at sampled iterations, the first and last of each loop among them. A load, or a function
that is not known here, gives a number that depends only on its name and its arguments. So agreement is good evidence,
and no proof.
"""

import ast
import functools
import operator
import random
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from tracer.compare.ir.spelling import statement_in
from tracer.compare.sequences import Stretch

_Row = tuple[bool, ast.stmt | None, ast.stmt | None]  # Whether it is unchanged, and the line in each kernel.
_SAMPLES = 96
_MOST_LINES = 2000
_REGIONS = ("T.reads(", "T.writes(")  # They follow from the accesses.
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: lambda a, b: a << min(b, 64),
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["int32", "int64", "bool", "likely"], lambda value: value),
    **dict.fromkeys(["if_then_else", "Select"], lambda condition, a, b: a if condition else b),
    "min": min,
    "max": max,
    "abs": abs,
    "spatial": lambda extent, value: value,
    "reduce": lambda extent, value: value,
    "remap": lambda kinds, values: values if len(values) > 1 else values[0],
}
_UNDEFINED = (ArithmeticError, TypeError, ValueError, IndexError, RecursionError)


def compute_alike(stretches: list[Stretch]) -> bool:
    """False also where that cannot be told, as when loops or buffers differ."""
    rows: list[_Row] = []
    for stretch in stretches:
        a, b = ([line for line in side if not line.lstrip().startswith(_REGIONS)] for side in (stretch.a, stretch.b))
        if len(a) != len(b) or len(rows) + len(a) > _MOST_LINES:
            return False
        for x, y in zip(a, b, strict=True):
            if not stretch.same and len(x) - len(x.lstrip()) != len(y) - len(y.lstrip()):
                return False
            rows.append((stretch.same, statement_in(x), statement_in(y)))
    return all(_agree(rows, seed) for seed in range(_SAMPLES))


def _agree(rows: list[_Row], seed: int) -> bool:
    in_a, in_b = _Iteration(seed), _Iteration(seed)
    for is_same, a, b in rows:
        effects = in_a.run(a), in_b.run(b)
        if not is_same and (None in effects or effects[0] != effects[1]):
            return False
    return True


class _Iteration:
    def __init__(self, seed: int) -> None:
        self._seed, self._random = seed, random.Random(seed)
        self._values: dict[str, Any] = {}

    def run(self, statement: ast.stmt | None) -> object:
        """What a store, a binding or a condition comes to. None for any other line."""
        try:
            match statement:
                case ast.For(target, ast.Call(function, arguments)):
                    self._bind(target, list(self._counters(ast.unparse(function), list(map(self._value, arguments)))))
                case ast.Assign([ast.Subscript(ast.Name(buffer), indices)], value):
                    return buffer, self._value(indices), self._value(value)
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    result = self._value(value)
                    self._bind(target, result if isinstance(target, ast.Tuple) else [result])
                    return "binding", result
                case ast.If(condition):
                    return "condition", bool(self._value(condition))
        except _UNDEFINED:
            return None
        return None

    def _counters(self, function: str, arguments: list[Any]) -> Iterator[int]:
        ranges = [(0, each) for each in arguments] if function == "T.grid" else [(0, *arguments)[-2:]]
        for start, stop in ranges:
            anywhere = start + int(self._random.random() * (stop - start))
            yield max(
                start, min(stop - 1, self._random.choice([start, start + 1, stop - 2, stop - 1, anywhere, anywhere]))
            )

    def _bind(self, target: ast.expr, values: Any) -> None:
        names = target.elts if isinstance(target, ast.Tuple) else [target]
        self._values.update(zip(map(ast.unparse, names), values, strict=True))

    def _value(self, node: ast.expr) -> Any:
        value = self._value
        match node:
            case ast.Constant(constant):
                return constant if isinstance(constant, int | float) else (constant,)
            case ast.Name(name):
                return self._values[name] if name in self._values else 1 + self._hash(name) % 12
            case ast.Tuple(parts) | ast.List(parts):
                return list(map(value, parts))
            case ast.BinOp(a, kind, b) | ast.Compare(a, [kind], [b]) if type(kind) in _OPERATORS:
                return _OPERATORS[type(kind)](_number(value(a)), _number(value(b)))
            case ast.UnaryOp(kind, a) if type(kind) in _OPERATORS:
                return _OPERATORS[type(kind)](value(a))
            case ast.BoolOp(kind, parts):
                return (all if isinstance(kind, ast.And) else any)(map(value, parts))
            case ast.Subscript(ast.Name(buffer), indices):
                return self._arbitrary(buffer, value(indices))
            case ast.Call(ast.Attribute(_, "Cast"), [ast.Constant("int64"), a]) if type(index := value(a)) is int:
                return index
            case ast.Call(ast.Attribute(_, name), arguments, []):
                return _FUNCTIONS.get(name, functools.partial(self._arbitrary, name))(*map(value, arguments))
        raise ValueError(type(node).__name__)

    def _arbitrary(self, *key: Any) -> float:
        """Small, so that comparisons with constants go both ways."""
        return (self._hash(key) % 8191 - 4095) / 512

    def _hash(self, key: object) -> int:
        return zlib.crc32(repr((self._seed, key)).encode())


def _number(value: Any) -> Any:
    """Arithmetic on anything else could build a value of any size."""
    if not isinstance(value, int | float) or abs(value) > 2.0**128:
        raise TypeError(type(value).__name__)
    return value
