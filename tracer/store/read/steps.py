"""The steps of a loop, such as a decoder's: the program's calls of a Relax function that it calls more than once."""

import functools
from collections import defaultdict

import msgspec

from tracer.store.read.reader import RunReader


class Step(msgspec.Struct, frozen=True):
    """The call of `function` with this `number`, counted from 1. `call` is its id."""

    function: str
    number: int
    call: int

    def __str__(self) -> str:
        return f"step {self.number} of {self.function}"


class Steps:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader

    def around(self, call: int) -> Step | None:
        """The step that a call is, or lies in."""
        return self._steps.get(call)

    @functools.cached_property
    def _steps(self) -> dict[int, Step]:
        """By call. Once calls may have been pruned, the rest cannot be counted."""
        reader = self._reader
        if reader.hidden or reader.count("truncated"):
            return {}
        outermost: dict[int, int] = {}
        by_function = defaultdict(list)
        for row in reader.of_kind("call"):
            outermost[row.id] = outermost.get(row.parent, row.id)
            if outermost[row.id] == row.id:
                by_function[row.text].append(row.id)
        graphs = reader.callers()
        steps = {
            call: Step(function, number, call)
            for function, calls in by_function.items()
            if len(calls) > 1 and not graphs.isdisjoint(calls)
            for number, call in enumerate(calls, 1)
        }
        return {call: steps[top] for call, top in outermost.items() if top in steps}
