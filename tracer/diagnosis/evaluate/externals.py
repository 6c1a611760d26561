"""External functions in an evaluation: each call gets the result that it had in the real run."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.diagnosis.evaluate.values import distance, flattened, same_shapes
from tracer.diagnosis.kept_values import ExternalCall, Opaque, leaves
from tracer.pipeline.interpreter import Unsupported
from tracer.pipeline.interpreter.memory import TrackedArray, tracked_copies
from tracer.store.format.arrays import Array

_NEAR = 0.05  # As a share of the size of the values.


def inputs_of(calls: Sequence[ExternalCall]) -> list[Array]:
    return [array for call in calls for array in _inputs(call.arguments)]


def input_names(calls: Sequence[ExternalCall]) -> list[str]:
    """In the order of `inputs_of`."""
    return [
        f"argument {at + 1} of {call.name}"
        for call in calls
        for at, argument in enumerate(call.arguments)
        for _ in _inputs([argument])
    ]


class EndOfRecord(Exception):
    """The evaluation has come as far as the real call did."""


class ExternalReplay:
    """What the evaluation gives to the `calls` is kept, to be compared with what they were really given.

    `earlier` is what the evaluation of another module gave them, which tells the calls apart if the real run was wrong.
    If the real call did not return, the record `is_cut_short`.
    """

    def __init__(
        self,
        calls: Sequence[ExternalCall],
        earlier: Mapping[int, list[Array]] | None = None,
        is_cut_short: bool = False,
    ) -> None:
        self.calls, self._earlier = calls, earlier or {}
        self.is_cut_short = is_cut_short and bool(calls)
        self.given: dict[int, list[Array]] = {}

    def function(self, name: str) -> Callable[..., Any] | None:
        is_recorded = any(each.name == name for each in self.calls)
        return functools.partial(self._call, name) if is_recorded else None

    def inputs(self) -> list[Array]:
        """As `inputs_of`, by this evaluation."""
        for at, call in enumerate(self.calls):
            if at not in self.given:
                raise Unsupported(f"fewer calls of {call.name} than the program made")
        return [array for at in range(len(self.calls)) for array in self.given[at]]

    def _call(self, name: str, _: object, *arguments: Any) -> Any:
        """A pass may reorder calls, so one with nearly the same arguments is taken if there is one, else the next."""
        unused = [at for at, call in enumerate(self.calls) if call.name == name and at not in self.given]
        candidates = {at: given for at in unused if (given := _as_inputs(arguments, self.calls[at])) is not None}
        if not candidates:
            self.stop_if_cut_short()
            raise Unsupported(f"a call of {name} that the program did not make")
        chosen = min(candidates, key=lambda at: self._remoteness(at, candidates[at]))
        self.given[chosen], call = candidates[chosen], self.calls[chosen]
        if not call.has_returned:
            raise EndOfRecord
        for at, (tensor, recorded) in enumerate(zip(leaves(arguments), leaves(call.arguments), strict=True)):
            if isinstance(tensor, TrackedArray) and (at in call.changed or _is_unwritten(tensor)):
                tensor.write(call.changed.get(at, recorded))
        return tracked_copies(call.result)

    def stop_if_cut_short(self, *_: Any) -> None:
        """At a call that has no record."""
        if self.is_cut_short:
            raise EndOfRecord

    def _remoteness(self, at: int, given: list[Array]) -> float:
        recorded = _inputs(self.calls[at].arguments)
        return min(_NEAR, *(_relative_distance(given, each) for each in (recorded, self._earlier.get(at, recorded))))


def _as_inputs(arguments: Sequence[Any], call: ExternalCall) -> list[Array] | None:
    """None unless they are arguments of the same kinds. An output holds whatever it held in the real run."""
    given, recorded = leaves(arguments), leaves(call.arguments)
    if len(given) != len(recorded):
        return None
    values = []
    for value, original in zip(given, recorded, strict=True):
        if isinstance(value, Opaque) and value != original:
            return None
        if isinstance(value, TrackedArray):
            is_output = _is_unwritten(value) and getattr(original, "shape", None) == value.array.shape
            value = original if is_output else value.array.copy()
        values.append(value)
    inputs = _inputs(values)
    return inputs if same_shapes(inputs, _inputs(call.arguments)) else None


def _inputs(arguments: Sequence[Any]) -> list[Array]:
    return [array for each in leaves(arguments) for array in flattened(each)]


def _is_unwritten(tensor: TrackedArray) -> bool:
    return tensor.written is not None and not tensor.written.any()


def _relative_distance(a: list[Array], b: list[Array]) -> float:
    """Of the pair of arrays that are farthest apart."""
    gaps = [distance(x, y).sum() for x, y in zip(a, b, strict=True)]
    sizes = [np.nan_to_num(np.abs(each.astype(np.float64)), posinf=0).sum() for each in a]
    return max((gap / size for gap, size in zip(gaps, sizes, strict=True) if gap), default=0.0)
