"""The functions whose nodes are known, and finding one again when the program hands it to a pass."""

from typing import Any

from tvm import relax

from tracer.adapter.origins.dataflow import Dataflow
from tracer.adapter.origins.functions import NamedFunction, as_written, is_fused

_MOST_OPERATIONS = 200_000


def graphs_among(functions: Any) -> dict[str, Any]:
    return {str(name.name_hint): each for name, each in functions.items() if isinstance(each, relax.Function)}


class KnownFunctions:
    """What importers and passes have handed to the program. It keeps no function alive, and so no weight."""

    def __init__(self) -> None:
        self._functions: dict[int, NamedFunction] = {}  # By their ids, the latest last.

    def add(self, function: NamedFunction) -> None:
        self._functions.pop(id(function), None)
        self._functions[id(function)] = function
        size = 0
        for key, earlier in reversed(list(self._functions.items())):  # A copy, since other threads compile too.
            if (size := size + len(earlier.nodes)) > _MOST_OPERATIONS and earlier is not function:
                self._functions.pop(key, None)

    def find(self, function: Any, graphs: dict[str, Any]) -> NamedFunction | None:
        """The program may have changed it by hand. It is then taken to come from the one that it is most like."""
        dataflow = Dataflow(function)
        variables = dataflow.values.keys()
        related = [
            each for each in reversed(list(self._functions.values())) if not variables.isdisjoint(each.dataflow.values)
        ]
        if same := next((each for each in related if _is_same(each.dataflow, dataflow)), None):
            return same
        if not related:
            return as_written(function)
        nearest = min(related, key=lambda each: len(variables ^ each.dataflow.values.keys()))
        return nearest.carried_to(dataflow, graphs, same_constants=False)


class Transformation:
    """One compile, or one pass that the program runs, with all the passes inside it."""

    def __init__(self, known: KnownFunctions) -> None:
        self._known = known
        self._seen: dict[int, tuple[Any, NamedFunction | None]] = {}

    def named(self, graphs: dict[str, Any]) -> dict[str, NamedFunction]:
        for function in graphs.values():
            if function.__chandle__() not in self._seen:
                self._see(function, None if is_fused(function) else self._known.find(function, graphs))
        found = ((name, self._seen[each.__chandle__()][1]) for name, each in graphs.items())
        return {name: each for name, each in found if each}

    def follow(self, before: dict[str, NamedFunction], graphs: dict[str, Any]) -> dict[str, NamedFunction]:
        """From the functions before a pass to those after it. It lets go of earlier versions and their weights."""
        for name, function in graphs.items():
            if function.__chandle__() in self._seen:
                continue
            if name in before:
                self._see(function, before[name].carried_to(Dataflow(function), graphs, same_constants=True))
            elif is_fused(function):
                self._see(function, None)
        after = self.named(graphs)
        self._seen = {each.__chandle__(): self._seen[each.__chandle__()] for each in graphs.values()}
        return after

    def _see(self, function: Any, named: NamedFunction | None) -> None:
        self._seen[function.__chandle__()] = function, named


def _is_same(a: Dataflow, b: Dataflow) -> bool:
    return a.values == b.values and a.operations == b.operations
