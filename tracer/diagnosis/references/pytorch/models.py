"""Running a saved PyTorch graph, one operation after the other."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tracer.diagnosis.references.pytorch import graphs
from tracer.diagnosis.references.pytorch.graphs import Operation, TorchGraph, Value, map_values
from tracer.diagnosis.references.pytorch.scripts import LoneOperator
from tracer.diagnosis.references.pytorch.source import call_text
from tracer.diagnosis.references.pytorch.tensors import as_numpy, as_tensor, viewed
from tracer.diagnosis.references.source_models import Node, NoReference, SourceModel, Values, made_up
from tracer.store.format.arrays import Array, dtype_named

PYTORCH = "PyTorch"
_UNINITIALISED = re.compile(r"\b(new_)?empty(_like|_strided|_permuted)?\b")


class TorchModel(SourceModel):
    references = (PYTORCH,)

    def __init__(self, path: Path) -> None:
        import torch

        torch.set_num_threads(1)  # A pool of threads does not survive the fork of a trial.
        self._graph = graph = graphs.load(path)
        self.inputs, self.outputs, self.changed = graph.inputs, graph.outputs, graph.changed
        self.nodes = [
            Node(each.described, inputs_of(each), [each.name], each) for each in graph.operations if each.described
        ]

    def run(self, reference: str, names: Sequence[str], feeds: Values) -> Values:
        """A value is taken as it was made, since a later node may overwrite it."""
        wanted, found = set(names), {name: feeds[name] for name in names if name in feeds}
        values = {name: as_tensor(each) for name, each in feeds.items()}
        for operation in _executed(self._graph, values) if len(found) < len(wanted) else ():
            if operation.name in wanted:
                found[operation.name] = as_numpy(values[operation.name])
            if len(found) == len(wanted):
                break
        return found

    def run_node(self, reference: str, node: Node, name: str, values: Values) -> Any:
        return as_numpy(_result(node.source, {each: as_tensor(values[each]) for each in node.inputs}))

    def results(self, reference: str, feeds: Values) -> list[tuple[str, Any]]:
        import torch

        state = torch.get_rng_state()
        results = _call(self._graph, *(as_tensor(feeds[name]) for name in self.inputs))
        if not torch.equal(state, torch.get_rng_state()):
            raise NoReference("it draws random numbers")
        if any(map(self._is_uninitialised, self.outputs)):
            raise NoReference("it returns a tensor that it never writes")
        return list(zip(self.outputs, map(as_numpy, results), strict=True))

    def complaint(self, node: Node | None) -> str | None:
        """An exported program has been run once. `from_fx` takes the program's word for the shapes of the inputs."""
        if self._graph.is_exported:
            return None
        try:
            self.run(PYTORCH, node.outputs if node else self.outputs, self.examples())
        except Exception as error:
            return f"PyTorch cannot run the model on such inputs either: {str(error).partition(chr(10))[0][:200]}"
        return None

    def overwriter(self, names: Sequence[str], reader: Node | None, feeds: Values) -> str:
        values, found = {each: as_tensor(value) for each, value in feeds.items()}, ""

        def versions() -> dict[str, int]:
            return {name: values[name]._version for name in names if hasattr(values.get(name), "_version")}

        latest = versions()
        for operation in _executed(self._graph, values):
            if reader and operation is reader.source:
                break
            before, latest = latest, versions()
            if any(latest[name] != version for name, version in before.items()):
                found = operation.name
        return found

    def is_comparable(self, name: str, value: Any) -> bool:
        """Of several results, TVM may leave out those that nothing reads. Each that is read has a node of its own."""
        if self._is_uninitialised(name):
            return False
        return value is not None and (not isinstance(value, list) or name in self.outputs)

    def _is_uninitialised(self, name: str) -> bool:
        return name in self.makers and bool(_UNINITIALISED.search(self.makers[name].described.op or ""))

    def title(self, names: Sequence[str], at: int) -> str:
        return "output" if len(names) == 1 else f"output{at}"

    def lone_operator(
        self, node: Node, name: str, values: Values, importer: str, declared: Mapping[str, Any]
    ) -> LoneOperator:
        """The node by itself, as far as it makes the value `name`. `declared` has TVM's types of the values."""
        short_names = itertools.chain("xyzw", (f"x{number}" for number in itertools.count(5)))
        inputs: Values = {}
        free_axes: list[list[int]] = []

        def argument(given: Any, sizes: Sequence[int | None] = ()) -> Any:
            if not isinstance(given, np.ndarray):
                return list(map(argument, given)) if isinstance(given, list) else given
            inputs[short_name := next(short_names)] = given
            free_axes.append([axis for axis, size in enumerate(sizes) if size is None])
            return Value(short_name)

        arguments = {each: argument(values[each], declared.get(each, ("", ()))[1] or ()) for each in node.inputs}
        args, kwargs = map_values(lambda each: arguments[each.name], Value, (node.source.args, node.source.kwargs))
        readers = [each for each in self.nodes if _takes_a_result(each) and each.inputs == node.outputs]
        is_several = name != node.outputs[0] or isinstance(values.get(name), list)
        taker = next((each for each in readers if name in (*each.outputs, *node.outputs)), None) if is_several else None
        right = values.get(name)
        right = right[taker.source.args[1] if taker else 0] if isinstance(right, list) else right
        return LoneOperator(
            dataclasses.replace(node.source, args=args, kwargs=kwargs),
            inputs,
            f"[{taker.source.args[1] if taker else 0}]" if is_several else "",
            right.dtype.name if isinstance(right, np.ndarray) else None,
            importer,
            free_axes,
            _scale_of(right),
        )

    def weight(self, name: str) -> Array | None:
        return viewed(self._graph.weights[name]) if name in self._graph.weights else None

    def examples(self) -> Values:
        examples = self._graph.examples
        declared = {name: each for name, each in examples.items() if isinstance(each, tuple)}
        invented = made_up({name: (shape, dtype_named(dtype)) for name, (shape, dtype) in declared.items()})
        return {name: invented[name] if name in declared else viewed(each) for name, each in examples.items()}

    def text(self, node: Node) -> str:
        return f"{node.source.name} = {call_text(node.source).removeprefix('torch.ops.')}"

    def origin(self, name: str, values: Values) -> Node:
        """An operator with several results is followed by a `getitem` for each, which cannot be at fault."""
        node = self.makers[name]
        is_one_of_several = _takes_a_result(node) and isinstance(values.get(node.inputs[0]), list)
        return self.makers.get(node.inputs[0], node) if is_one_of_several else node


def _scale_of(value: Any) -> float:
    sizes = np.abs(value.astype(np.float64)) if isinstance(value, np.ndarray) else np.ones(1)
    return min(float(sizes[np.isfinite(sizes)].max(initial=0)) or 1.0, 1.0)


def _takes_a_result(node: Node) -> bool:
    return bool(node.source.target == "operator.getitem" and isinstance(node.source.args[1], int))


def inputs_of(operation: Operation) -> list[str]:
    found: list[Value] = []
    map_values(found.append, Value, (operation.args, operation.kwargs))
    return list(dict.fromkeys(each.name for each in found))


def _executed(graph: TorchGraph, values: Values) -> Iterator[Operation]:
    """Yields each operation once its result is among the `values`."""
    import torch

    for operation in graph.operations:
        with torch.no_grad():
            values[operation.name] = _result(operation, values)
        yield operation


def _result(operation: Operation, values: Values) -> Any:
    args, kwargs = map_values(lambda each: values[each.name], Value, (operation.args, operation.kwargs))
    if "device" in kwargs:
        kwargs["device"] = "cpu"
    match operation.kind, operation.target:
        case "constant", TorchGraph() as branch:
            return functools.partial(_call, branch)
        case "constant", constant:
            return constant
        case "size", (name, axis):
            return values[name].shape[axis]
        case "method", name:
            return getattr(args[0], name)(*args[1:], **kwargs)
        case "function", "torch.ops.higher_order.cond":
            condition, if_true, if_false, operands = args
            return (if_true if condition else if_false)(*operands)
        case "function", name:
            return graphs.find(name)(*args, **kwargs)
    return operation.target(*args, **kwargs)


def _call(graph: TorchGraph, *arguments: Any) -> list[Any]:
    values = dict(zip(graph.inputs, arguments, strict=True))
    list(_executed(graph, values))
    return [values[name] for name in graph.outputs]
