"""Arguments for a kernel that the program never called."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import ml_dtypes
import numpy as np

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.pipeline.interpreter import Fault, Unsupported
from tracer.pipeline.interpreter.expressions import Expressions, type_of
from tracer.pipeline.interpreter.frames import Frame
from tracer.pipeline.interpreter.rules import Rules
from tracer.pipeline.nodes import operator_name, variables_in
from tracer.store.format.arrays import Array, is_float

Filling = Literal["random", "zeros", "ones", "counting", "positive"]
"""Of integers, which may be indices, lengths or offsets. Floats are always random."""

OTHER_FILLINGS: Sequence[Filling] = "zeros", "ones", "counting"
_MOST_BYTES = 1 << 32
_DRAWN = 65_537  # A prime, so that no tile of a kernel sees the numbers repeat.


@dataclasses.dataclass
class Arguments:
    """`made_up` names the parameters whose values are integers that nobody chose."""

    names: list[str]
    values: list[Any]
    is_real: bool
    made_up: list[str] = dataclasses.field(default_factory=list)
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    pool: Sequence[float] = ()  # The few values that its arrays hold, if they were chosen.

    @property
    def shapes(self) -> dict[str, list[int]]:
        pairs = zip(self.names, self.values, strict=True)
        return {name: list(each.shape) for name, each in pairs if isinstance(each, np.ndarray)}

    def copies(self) -> list[Any]:
        """An array that is passed twice stays one array."""
        made = {id(each): each.copy() if isinstance(each, np.ndarray) else each for each in self.values}
        return [made[id(each)] for each in self.values]

    def refilled(self, fill: Callable[[int, Array], Array], integers_too: bool) -> "Arguments":
        """With what `fill` gives for each array of floats and its position. One that is passed twice stays one."""

        def changed(at: int, value: Any) -> Any:
            is_changed = isinstance(value, np.ndarray) and (integers_too or is_float(value.dtype))
            return fill(at, value) if is_changed else value

        made = {id(each): changed(at, each) for at, each in enumerate(self.values)}
        return dataclasses.replace(self, values=[made[id(each)] for each in self.values], is_real=False)

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {size}" for name, size in self.sizes.items())
        origin = "those of a real call" if self.is_real else "seeded"
        if self.pool:
            origin = f"made of the values nearest to {', '.join(dict.fromkeys(f'{each:g}' for each in self.pool))}"
        return origin + (f", with {sizes}" if sizes else "")


class Signature:
    """A kernel's parameters. `source` is the kernel as written, which still has its assumptions about sizes."""

    def __init__(self, function: Any, source: Any, shapes: Mapping[str, Sequence[int]], seed: int) -> None:
        self._parameters, self._seed, self._source = ir.parameters(function), seed, source
        self.names = list(map(ir.name_of, self._parameters))
        self._shapes = [list(ir.type_of(each).shape) if ir.is_buffer(each) else None for each in self._parameters]
        sizes = [size for shape in self._shapes for size in shape or ()]
        self.symbols = sorted({ir.name_of(each) for size in sizes for each in variables_in(size)})
        self.given: dict[str, int] = {}
        self.fitting: set[str] = set()  # The names among the `shapes` that apply to this kernel.
        self._take(shapes)
        self.has_open_sizes = not self.given.keys() >= set(self.symbols)
        numbers = (name for name, shape in zip(self.names, self._shapes, strict=True) if shape is None)
        self.has_open_numbers = not self.given.keys() >= {*self.symbols, *numbers}

    def _take(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Another kernel may have a buffer of the same name, so a shape that this one cannot have is passed over."""
        buffers = {name: each for name, each in zip(self.names, self._shapes, strict=True) if each is not None}
        for name, shape in shapes.items():
            if len(shape) == 1 and name not in buffers and self._can_be(name, shape[0]):
                self.given[name] = shape[0]
                self.fitting.add(name)
        for name in (each for each in shapes if each in buffers and len(buffers[each]) == len(shapes[each])):
            sizes = self._sizes_in([shapes[name] if each == name else None for each in self.names]) | self.given
            is_known = all(ir.name_of(each) in sizes for size in buffers[name] for each in variables_in(size))
            if is_known and [value_of(size, sizes) for size in buffers[name]] == list(shapes[name]):
                self.given = sizes
                self.fitting.add(name)

    def _can_be(self, name: str, value: int) -> bool:
        """Whether a size or a parameter has this name, and its type holds the value."""
        parameter = self._parameters[self.names.index(name)] if name in self.names else None
        if parameter is None or not ir.is_number(parameter):
            return name in self.symbols
        dtype = type_of(parameter)[0]
        return dtype.kind not in "iu" or value <= np.iinfo(dtype).max

    def _sizes_in(self, shapes: Sequence[Sequence[int] | None]) -> dict[str, int]:
        return {
            ir.name_of(size): int(value)
            for declared, shape in zip(self._shapes, shapes, strict=True)
            for size, value in zip(declared or (), shape or (), strict=False)
            if isinstance(size, ir.Var)
        }

    def allows(self, sizes: Mapping[str, int]) -> bool:
        """Whether they meet each `T.assume` that is about sizes alone."""
        for call in find_all(self._source.body, ir.Call):
            is_assumption = operator_name(call) == "assume" and variables_in(call)
            if is_assumption and set(map(ir.name_of, variables_in(call))) <= sizes.keys():  # noqa: SIM102
                if not value_of(call.args[0], sizes):
                    return False
        return True

    def real(self, values: Sequence[Any]) -> Arguments:
        """tilelang allocates the outputs itself, so those are None."""
        sizes = self._sizes_in([getattr(each, "shape", None) for each in values])
        filled = [self._value(at, sizes, "zeros") if each is None else each for at, each in enumerate(values)]
        return Arguments(self.names, filled, True, sizes=sizes)

    def with_distinct_values(self, real: Arguments, *, integers_too: bool) -> Arguments:
        return real.refilled(lambda at, old: self._array(at, old.shape, old.dtype, "counting"), integers_too)

    def drawn_from(self, pool: Sequence[float], arguments: Arguments, *, integers_too: bool) -> Arguments:
        """Each array takes the values in turn, with a stride of its own, so two are equal here and there."""

        def drawn(at: int, old: Array) -> Array:
            stride = 1 + at % max(len(pool) - 1, 1)
            values = [_nearest(pool[turn * stride % len(pool)], old.dtype) for turn in range(len(pool))]
            return np.resize(np.array(values, old.dtype), old.shape)

        return dataclasses.replace(arguments.refilled(drawn, integers_too), pool=pool)

    def elements(self, sizes: Mapping[str, int]) -> int:
        """Of all its arrays together."""
        return sum(math.prod(int(value_of(each, sizes)) for each in shape) for shape in self._shapes if shape)

    def seeded(self, sizes: Mapping[str, int], filling: Filling = "random") -> Arguments:
        values = [self._value(at, sizes, filling) for at in range(len(self.names))]
        pairs = zip(self.names, values, strict=True)
        made_up = [name for name, value in pairs if name not in sizes and value.dtype.kind in "iu"]
        return Arguments(self.names, values, False, made_up, dict(sizes))

    def _value(self, at: int, sizes: Mapping[str, int], filling: Filling) -> Any:
        name, parameter, declared = self.names[at], self._parameters[at], self._shapes[at]
        if declared is None and not ir.is_number(parameter):
            raise Unsupported(f"the parameter {name}, a pointer to memory of unknown size,")
        dtype, lanes = type_of(parameter)
        if declared is not None:
            shape = [int(value_of(each, sizes)) for each in declared] + ([lanes] if lanes > 1 else [])
            return self._array(at, shape, dtype, filling)
        if name in sizes or dtype.kind not in "iu":
            return dtype.type(sizes.get(name, 0.5))
        extents = [int(value_of(each, sizes)) for shape in self._shapes for each in shape or ()]
        plausible = min(min((each for each in extents if each > 1), default=1), np.iinfo(dtype).max)
        return dtype.type({"zeros": 0, "ones": 1, "counting": 2}.get(filling, plausible))

    def _array(self, at: int, shape: Sequence[int], dtype: np.dtype[Any], filling: Filling) -> Array:
        count, generator = math.prod(shape), np.random.default_rng([self._seed, at, len(filling)])
        if min(shape, default=0) < 0:
            raise Fault("assertion", "the kernel", f"would take {self.names[at]} with the shape {tuple(shape)}")
        if count * dtype.itemsize > _MOST_BYTES:
            raise Unsupported(f"the argument {self.names[at]} of over {_MOST_BYTES >> 30} GiB")
        if is_float(dtype):
            values: Array = generator.standard_normal(min(count, _DRAWN))
        elif filling == "random" or dtype.kind == "b":
            values = generator.integers(0, 2, min(count, _DRAWN))
        elif filling == "positive":
            values = generator.integers(1, 4, min(count, _DRAWN))
        else:
            values = np.arange(count) if filling == "counting" else np.full(min(count, _DRAWN), filling == "ones")
        return np.resize(values.astype(dtype), shape)


def _nearest(number: float, dtype: np.dtype[Any]) -> float:
    """The value of that type."""
    if is_float(dtype):
        greatest = float(ml_dtypes.finfo(dtype).max)
        return min(max(number, -greatest), greatest) if math.isfinite(number) else number
    if dtype.kind == "b" or not math.isfinite(number):
        return number > 0
    return min(max(int(number), ml_dtypes.iinfo(dtype).min), ml_dtypes.iinfo(dtype).max)


def value_of(expression: Any, sizes: Mapping[str, int]) -> Any:
    convert, frame = Expressions("a size", Rules()), Frame("a size", Rules())
    for variable in variables_in(expression):
        frame.values[convert.define(variable)] = type_of(variable)[0].type(sizes[ir.name_of(variable)])
    return convert.expression(expression)(frame)
