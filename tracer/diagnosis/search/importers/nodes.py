"""Finding the node that the importer got wrong, by comparing each of the model's values with a reference's."""

import bisect
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.adapter.versions import ir
from tracer.diagnosis.evaluate.differences import Difference, beyond
from tracer.diagnosis.evaluate.judge import Judge
from tracer.diagnosis.evaluate.outcomes import Outcome
from tracer.diagnosis.evaluate.values import distance
from tracer.diagnosis.modules import returning
from tracer.diagnosis.references.source_models import Node, Values, arrays_of
from tracer.diagnosis.saved_imports import DeclaredType
from tracer.diagnosis.search.importers.imported import ImportedGraph, ImportedModel, leaves
from tracer.diagnosis.search.importers.precision import is_coarse, tolerance_of
from tracer.store.format.arrays import Array, is_float
from tracer.text.words import counted, element

LEAST_EPSILON = 2.0**-20  # The references have approximations of their own.
_INDEX_TYPES = {"int32", "int64"}


@dataclasses.dataclass
class WrongValue:
    """The value `name`, for which the `node` answers. `how` is a clause such as "has the type bool, not int64".

    `found` is what TVM's graph computes for it, if that is defined.
    """

    node: Node
    name: str
    how: str
    found: list[Array] | None = None
    tolerances: list[Array] | None = None
    is_undefined: bool = False


class Form(NamedTuple):
    dtype: str
    shape: Sequence[int | None] | None


def form_of(value: Any) -> Form | None:
    return Form(value.dtype.name, list(value.shape)) if isinstance(value, np.ndarray | np.generic) else None


def misfit(right: Form | None, made: DeclaredType | None, *, is_strict: bool = True) -> str:
    """How a tensor's type or shape is wrong. Unless it `is_strict`, it passes over what seldom changes a result."""
    if right is None or made is None or right.shape is None:
        return ""
    dtype, shape = made
    if shape is not None:
        fits = len(shape) == len(right.shape) and all(a in (None, b) for a, b in zip(shape, right.shape, strict=True))
        if not fits and (is_strict or {*shape, *right.shape} != {1}):
            return (
                f"has the shape [{', '.join('?' if each is None else str(each) for each in shape)}], not {right.shape}"
            )
    if dtype not in ("", "void", right.dtype) and (is_strict or {dtype, right.dtype} != _INDEX_TYPES):
        return f"has the type {dtype}, not {right.dtype}"
    return ""


class NodeSearch:
    """`right` has a reference's values of all nodes behind the wrong `outputs`, and of their inputs."""

    def __init__(self, imported: ImportedModel, graph: ImportedGraph, judge: Judge, right: Values) -> None:
        self._imported, self._model, self._graph = imported, imported.model, graph
        # It does not excuse a check that fails on the ground that the real call has passed it.
        self._judge, self._right = Judge("main", judge.arguments, judge.seconds), right
        self._found: dict[str, list[Array]] = {}
        self._leaves = {
            name: parts
            for name, value in graph.values.items()
            if name in right and self._model.is_comparable(name, right[name]) and (parts := leaves(value)) is not None
        }

    def wrong_values(self, outputs: Sequence[str]) -> Iterator[WrongValue]:
        """In order. None depends on an earlier one."""
        names = self._names_behind(outputs)
        while first := self._first_wrong(names):
            if self._reaches(first.name, outputs):
                yield self._cause_of(first)
            spoilt = self._model.after(first.name)
            names = [name for name in names if name not in spoilt]
        for name in filter(names.__contains__, outputs):
            if wrong := self._misfit(name, is_strict=True):
                yield self._cause_of(wrong, is_strict=True)

    def imprecise_values(self, outputs: Sequence[str], reference: str) -> Iterator[WrongValue]:
        """Those that have lost digits which their inputs still had, and which the reference keeps."""
        names = self._names_behind(outputs)
        if (values := self._evaluated(names)[1].values) is None:
            return
        self._keep(names, values)
        found = {
            name: each[0]
            for name in names
            if self._is_tensor(name) and self._expected(name) and (each := self._found[name])
        }
        found = {name: each.reshape(np.shape(self._right[name])) for name, each in found.items()}
        coarse = [name for name, each in found.items() if is_coarse(np.asarray(self._right[name]), each)]
        for name in coarse:
            node, right = self._model.makers[name], self._right[name]
            if set(node.inputs).isdisjoint(coarse) and node is self._model.origin(name, self._right):
                given = {each: found[each] for each in node.inputs if each in found}
                measure = functools.partial(tolerance_of, self._model, reference, node, name, self._right, given)
                tolerance = self._imported.ask(reference, measure)
                if tolerance is not None and (difference := beyond([right], [found[name]], [tolerance])):
                    yield self._wrong(name, f"loses digits: it {wrong_element(difference)}", [tolerance])

    def _names_behind(self, outputs: Sequence[str]) -> list[str]:
        return [name for node in self._model.behind(outputs) for name in node.outputs if name in self._leaves]

    def _keep(self, names: Sequence[str], values: Sequence[Array]) -> None:
        arrays = iter(values)
        self._found |= {name: [next(arrays) for _ in self._leaves[name]] for name in names}

    def _first_wrong(self, names: list[str]) -> WrongValue | None:
        module, outcome = self._evaluated(names)
        count, stop = len(names), outcome
        if outcome.values is None:  # Compare only as far as the graph has a defined result.
            count = bisect.bisect(range(1, count), False, key=lambda end: not self._evaluated(names[:end])[1].values)
            stop, (module, outcome) = self._evaluated(names[: count + 1])[1], self._evaluated(names[:count])
        self._keep(names[:count], outcome.values or ())
        misshapen = next((at for at, name in enumerate(names[:count]) if self._expected(name) is None), count)
        owners = [name for name in names[:count] for _ in self._leaves[name]]
        expected = [each for name in names[:misshapen] for each in self._expected(name) or ()]
        found = outcome.values or []
        if difference := self._judge.difference(expected + found[len(expected) :], found, [module], LEAST_EPSILON):
            name = owners[difference.output]
            tolerances = [each for each, owner in zip(difference.tolerances, owners, strict=True) if owner == name]
            return self._misfit(name) or self._wrong(name, wrong_element(difference), tolerances)
        if misshapen < count:
            return self._wrong(names[misshapen], self._wrong_shape(names[misshapen]))
        if count < len(names) and stop.fault:
            undefined = self._wrong(names[count], f"is undefined, since {stop.fault.function} {stop.fault.event}")
            return self._misfit(names[count]) or dataclasses.replace(undefined, is_undefined=True)
        # The interpreter cannot go on, but the types that the importer has declared may be wrong.
        return next(filter(None, map(self._misfit, names[count:])), None)

    def _evaluated(self, names: list[str]) -> tuple[Any, Outcome]:
        module = returning(self._graph.module, "main", [each for name in names for each in self._leaves[name]])
        return module, self._judge.outcome(module) if names else Outcome([])

    def _expected(self, name: str) -> list[Array] | None:
        """None if the shapes differ. TVM's importers often keep a number as a shape of one size, and the reverse."""
        right, found = arrays_of(self._right[name]), self._found[name]
        pairs = list(zip(right, found, strict=False))
        fits = len(right) == len(found) and all(a.shape == b.shape or a.size == b.size == 1 for a, b in pairs)
        return [a.reshape(b.shape) for a, b in pairs] if fits else None

    def _wrong_shape(self, name: str) -> str:
        right, found = arrays_of(self._right[name]), self._found[name]
        if len(right) != len(found):
            return f"has {counted(len(found), 'tensor')}, not {len(right)}"
        a, b = next((a.shape, b.shape) for a, b in zip(right, found, strict=True) if a.shape != b.shape)
        return f"has the shape {list(b)}, not {list(a)}"

    def _misfit(self, name: str, *, is_strict: bool = False) -> WrongValue | None:
        made: DeclaredType | None = self._imported.saved.types.get(name)
        if name in self._found and (is_strict or isinstance(ir.type_of(self._graph.values[name]), ir.TensorType)):
            made = form_of(self._found[name][0]) if len(self._found[name]) == 1 else None
        how = misfit(form_of(self._right.get(name)), made, is_strict=is_strict)
        return self._wrong(name, how) if how and name in self._model.makers else None

    def _wrong(self, name: str, how: str, tolerances: list[Array] | None = None) -> WrongValue:
        return WrongValue(self._model.origin(name, self._right), name, how, self._found.get(name), tolerances)

    def _cause_of(self, wrong: WrongValue, *, is_strict: bool = False) -> WrongValue:
        """A value of the wrong type may have the right elements, and yet spoil the node that reads it."""
        causes = (self._misfit(name, is_strict=is_strict) for name in wrong.node.inputs if self._is_tensor(name))
        cause = next(filter(None, causes), None)
        return self._cause_of(cause, is_strict=is_strict) if cause else wrong

    def _is_tensor(self, name: str) -> bool:
        return name in self._graph.values and isinstance(ir.type_of(self._graph.values[name]), ir.TensorType)

    def _reaches(self, name: str, outputs: Iterable[str]) -> bool:
        """Whether the error can get to an output. It cannot get past a value that is exactly right."""
        spoilt = {name}
        for node in self._model.nodes:
            if spoilt.intersection(node.inputs):
                spoilt.update(each for each in node.outputs if not self._is_exactly_right(each))
        return not spoilt.isdisjoint(outputs)

    def _is_exactly_right(self, name: str) -> bool:
        if name not in self._found or (expected := self._expected(name)) is None:
            return False
        pairs = zip(expected, self._found[name], strict=True)
        return all(a.dtype == b.dtype and not distance(a, b).any() for a, b in pairs)


def wrong_element(difference: Difference) -> str:
    actual, expected = (
        str(each) if is_float(each.dtype) else each.item() for each in (difference.actual, difference.expected)
    )
    place = f" at {element('', difference.element)}" if difference.element else ""
    return f"is {actual}{place}, not {expected}"
