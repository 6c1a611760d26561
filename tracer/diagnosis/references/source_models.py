"""A model as its own framework runs it, whichever importer read it."""

import abc
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.store.format.arrays import Array, is_float
from tracer.store.format.model_nodes import ModelNode

Values = dict[str, Any]  # By name: an array, a number, a list of those, or None.
FREE_SIZE = 3  # In a made-up input.


class NoReference(Exception):
    """The message says why the model has no one right result, or cannot be run outside the program."""


@dataclasses.dataclass(eq=False)
class Node:
    """`inputs` and `outputs` name values. `source` is the node in its format's own form."""

    described: ModelNode
    inputs: list[str]
    outputs: list[str]
    source: Any


class SourceModel(abc.ABC):
    """`references` name the programs that can run it, the most trusted first. `inputs` are without the weights."""

    references: Sequence[str]
    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]
    changed: Sequence[str] = ()  # What a call writes into, besides its result.

    @abc.abstractmethod
    def run(self, reference: str, names: Sequence[str], feeds: Values) -> Values:
        """The values of these names, which may be those of weights and inputs too."""

    @abc.abstractmethod
    def run_node(self, reference: str, node: Node, name: str, values: Values) -> Any:
        """One output of one node, from these values of its inputs."""

    @abc.abstractmethod
    def results(self, reference: str, feeds: Values) -> list[tuple[str, Any]]:
        """The name and the value of each output."""

    @abc.abstractmethod
    def complaint(self, node: Node | None) -> str | None:
        """What is wrong with the model itself, at this node or before it."""

    @abc.abstractmethod
    def weight(self, name: str) -> Array | None: ...

    @abc.abstractmethod
    def examples(self) -> Values:
        """Inputs that came with the model, or else made-up ones."""

    @abc.abstractmethod
    def text(self, node: Node) -> str: ...

    @functools.cached_property
    def makers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    def maker_of(self, name: str) -> Node | None:
        return self.makers.get(name)

    def behind(self, names: Iterable[str]) -> list[Node]:
        """The nodes that these values depend on, in order."""
        needed, found = set(names), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                found.append(node)
                needed.update(node.inputs)
        return found[::-1]

    def after(self, name: str) -> set[str]:
        """This value, and those that depend on it."""
        found = {name}
        for node in self.nodes:
            if found.intersection(node.inputs):
                found.update(node.outputs)
        return found

    def is_small(self, feeds: Values) -> bool:
        """Whether a slow reference can run all of it."""
        return True

    def overwriter(self, names: Sequence[str], reader: Node | None, feeds: Values) -> str:
        """The value of the last node, if any, to write into one of these before the `reader` or the end."""
        return ""

    def is_comparable(self, name: str, value: Any) -> bool:
        """Whether TVM's graph must have the same value."""
        return True

    def title(self, names: Sequence[str], at: int) -> str:
        """For one array of the result. `names` has the output that each belongs to."""
        return names[at]

    def origin(self, name: str, values: Values) -> Node:
        """The node that answers for a value."""
        return self.makers[name]


def arrays_of(value: Any) -> list[Array]:
    """A tuple is a shape, which is one array."""
    if isinstance(value, list):
        return [array for each in value for array in arrays_of(each)]
    return [] if value is None else [np.asarray(value)]


def made_up(inputs: Mapping[str, tuple[Sequence[Any], np.dtype[Any]]]) -> Values:
    """For these shapes and types. Integers are 0 or 1, since they may be indices."""
    generator, found = np.random.default_rng(0), {}
    for name, (sizes, dtype) in inputs.items():
        shape = [size if isinstance(size, int) else FREE_SIZE for size in sizes]
        values = generator.standard_normal(shape) if is_float(dtype) else generator.integers(0, 2, shape)
        found[name] = np.asarray(values).astype(dtype)
    return found
