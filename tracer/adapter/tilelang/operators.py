"""What tilelang's tile operators mean, as plain loops. These follow its documentation, and not its lowering."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tvm import tirx

from tracer.adapter.tilelang.bounds import SafeAccesses

_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "add": operator.add,
    "max": tirx.max,
    "min": tirx.min,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
}


class _Undefined(Exception):
    """This use of an operator has no definition here, so it stays as it is."""


class _Region(NamedTuple):
    buffer: Any
    start: list[Any]
    extents: list[Any]

    @classmethod
    def of(cls, argument: Any) -> "_Region":
        if not (isinstance(argument, tirx.Call) and argument.op.name == "tl.region"):
            raise _Undefined
        load, _, *extents = argument.args
        if len(extents) != len(load.indices):
            raise _Undefined
        return cls(load.buffer, [each.base if isinstance(each, tirx.Ramp) else each for each in load.indices], extents)

    @property
    def long_axes(self) -> list[int]:
        """Axes of extent 1 only choose a slice."""
        return [axis for axis, size in enumerate(self.extents) if not (isinstance(size, tirx.IntImm) and size == 1)]

    def at(self, offsets: Sequence[Any], axes: Sequence[int] | None = None) -> list[Any]:
        """The indices of an element. The `offsets` are along these axes, by default the last ones."""
        axes = range(len(self.start))[len(self.start) - len(offsets) :] if axes is None else axes
        along = dict(zip(axes, offsets, strict=True))
        return [start + along[axis] if axis in along else start for axis, start in enumerate(self.start)]

    def load(self, offsets: Sequence[Any], dtype: str) -> Any:
        return tirx.BufferLoad(self.buffer, self.at(offsets)).astype(dtype)

    def store(self, offsets: Sequence[Any], value: Any) -> Any:
        return tirx.BufferStore(self.buffer, value.astype(self.buffer.dtype), self.at(offsets))


def _loops(extents: Sequence[Any], body: Callable[[list[Any]], Any]) -> Any:
    variables = [tirx.Var(f"i{axis}", size.dtype) for axis, size in enumerate(extents)]
    statement = body(variables)
    for variable, size in reversed(list(zip(variables, extents, strict=True))):
        statement = tirx.For(variable, tirx.const(0, size.dtype), size, tirx.ForKind.SERIAL, statement)
    return statement


class TileOperators:
    def __init__(self, safe: SafeAccesses) -> None:
        self._safe = safe
        self._definitions: Mapping[str, Callable[..., Any]] = {
            "tl.tileop.fill": self._fill,
            "tl.tileop.copy": self._copy,
            "tl.tileop.transpose": self._transpose,
            "tl.tileop.gemm": self._gemm,
            "tl.tileop.reduce": self._reduce,
            **{f"tl.tileop.atomic{name}": self._atomic(name) for name in ("add", "max", "min")},
            **{f"tl.atomic_{name}_elem_op": self._atomic_element(name) for name in ("add", "max", "min")},
        }

    def expanded(self, statement: Any) -> Any:
        """Of an `Evaluate`."""
        call = statement.value
        define = isinstance(call, tirx.Call) and self._definitions.get(getattr(call.op, "name", ""))
        try:
            return define(*call.args) if define else statement
        except _Undefined:
            return statement

    def _fill(self, region: Any, value: Any) -> Any:
        tile = _Region.of(region)
        return _loops(tile.extents, lambda at: tile.store(at, value))

    def _copy(self, source: Any, destination: Any, combine: Callable[[Any, Any], Any] | None = None) -> Any:
        """What lies outside the source reads as its safe value, and what lies outside the destination is left out."""
        old, new = _Region.of(source), _Region.of(destination)
        extents, other_extents = ([tile.extents[axis] for axis in tile.long_axes] for tile in (old, new))
        if list(map(str, extents)) != list(map(str, other_extents)):
            raise _Undefined
        return _loops(
            extents, lambda at: self._move(old, old.at(at, old.long_axes), new, new.at(at, new.long_axes), combine)
        )

    def _transpose(self, source: Any, destination: Any) -> Any:
        old, new = _Region.of(source), _Region.of(destination)
        if len(old.extents) != len(new.extents):
            raise _Undefined
        return _loops(old.extents, lambda at: self._move(old, old.at(at), new, new.at([*at[:-2], at[-1], at[-2]])))

    def _move(self, old: _Region, read: list[Any], new: _Region, written: list[Any], combine: Any = None) -> Any:
        value = self._safe.load(tirx.BufferLoad(old.buffer, read)).astype(new.buffer.dtype)
        if combine:
            value = combine(tirx.BufferLoad(new.buffer, written), value)
        return self._safe.store(tirx.BufferStore(new.buffer, value, written))

    def _gemm(self, *arguments: Any) -> Any:
        a, b, c = map(_Region.of, arguments[:3])
        transposes_a, transposes_b, rows, columns, depth, _, clears = arguments[3:10]
        dtype = c.buffer.dtype

        def step(i: Any, j: Any, k: Any) -> Any:
            left = a.load([k, i] if transposes_a.value else [i, k], dtype)
            right = b.load([j, k] if transposes_b.value else [k, j], dtype)
            return c.store([i, j], c.load([i, j], dtype) + left * right)

        clearing = _loops([rows, columns], lambda at: c.store(at, tirx.const(0, dtype)))
        product = _loops([rows, columns, depth], lambda at: step(*at))
        return tirx.SeqStmt([tirx.IfThenElse(clears, clearing, None), product])

    def _reduce(self, source: Any, destination: Any, kind: Any, axis: Any, clears: Any) -> Any:
        old, new, name, along = _Region.of(source), _Region.of(destination), str(kind.value), int(axis)
        dtype, combine = new.buffer.dtype, _COMBINE.get(name.removeprefix("abs"))
        kept = old.extents[:along] + old.extents[along + 1 :]
        if combine is None or len(new.extents) - len(kept) not in (0, 1):
            raise _Undefined

        def reduce_one(at: list[Any]) -> Any:
            def term(k: Any) -> Any:
                value = old.load([*at[:along], k, *at[along:]], dtype)
                return tirx.abs(value) if name.startswith("abs") else value

            here = at if len(new.extents) == len(kept) else [*at[:along], 0, *at[along:]]
            first = term(0) if clears.value else combine(new.load(here, dtype), term(0))
            rest = _loops(
                [old.extents[along] - 1], lambda k: new.store(here, combine(new.load(here, dtype), term(k[0] + 1)))
            )
            return tirx.SeqStmt([new.store(here, first), rest])

        return _loops(kept, reduce_one)

    def _atomic(self, name: str) -> Callable[..., Any]:
        return lambda source, destination, *_: self._copy(source, destination, _COMBINE[name])

    def _atomic_element(self, name: str) -> Callable[..., Any]:
        def update(pointer: Any, value: Any, *_: Any) -> Any:
            if not (isinstance(pointer, tirx.Call) and isinstance(element := pointer.args[0], tirx.BufferLoad)):
                raise _Undefined
            return tirx.BufferStore(
                element.buffer, _COMBINE[name](element, value.astype(element.dtype)), element.indices
            )

        return update
