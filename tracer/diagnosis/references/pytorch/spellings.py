"""Other ways to write one PyTorch operator. Each is only a guess until PyTorch gives the same result for it."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

from tracer.diagnosis.references.pytorch.graphs import Operation, Value, find, map_values, of_graph_module
from tracer.diagnosis.references.pytorch.scripts import LoneOperator
from tracer.diagnosis.references.pytorch.source import call_text, random_tensor_text

_ATEN = "torch.ops.aten."
_NAMESPACES = "torch.nn.functional", "torch"
_LONGEST = 300


def familiar_spelling(operator: LoneOperator) -> str | None:
    """Such as `torch.cumsum(x, 1)` for `torch.ops.aten.cumsum.default(x, 1)`."""
    familiar = operator.expression(_familiar(operator, operator.operation, operator.selection))
    return None if familiar == operator.expression() else familiar


def other_spellings(operator: LoneOperator) -> list[str]:
    """Those that compute the same, for the real inputs and for random ones. The smallest changes come first."""
    found: list[str] = []
    for rule in _RULES if operator.operation.kind != "layer" else ():
        with contextlib.suppress(Exception):  # The rule is not for this operator.
            found += [each for each in rule(_Call(operator)) if len(each) <= _LONGEST and _is_same(operator, each)]
    return [each for each in dict.fromkeys(found) if each not in (operator.expression(), familiar_spelling(operator))]


class _Call:
    """`arguments` are those that were given, by their names in the operator's schema or else by position."""

    def __init__(self, operator: LoneOperator) -> None:
        self.operator, self.operation = operator, operator.operation
        is_aten = self.operation.target.startswith(_ATEN)
        self.name = self.operation.target.split(".")[-2 if is_aten else -1]
        names = [each.name for each in find(self.operation.target)._schema.arguments] if is_aten else []
        self._positions = names[: len(self.operation.args)] or list(map(str, range(len(self.operation.args))))
        self.arguments = dict(zip(self._positions, self.operation.args, strict=True)) | self.operation.kwargs
        self.shape = next(iter(operator.inputs.values())).shape if operator.inputs else ()

    def text(self, /, **changes: Any) -> str:
        """With other arguments. One that is None is left out, unless a later one needs its place."""
        given = self.arguments | changes
        args = [given.pop(name) for name in self._positions]
        while args and args[-1] is None:
            args.pop()
        kwargs = {name: each for name, each in given.items() if each is not None}
        changed = dataclasses.replace(self.operation, args=args, kwargs=kwargs)
        return self.operator.expression(_familiar(self.operator, changed, self.operator.selection))

    def mapped(self, change: Callable[[Any], Any], kind: type) -> str:
        return self.text(**map_values(change, kind, self.arguments))


def _with_converted_inputs(call: _Call) -> Iterator[str]:
    """TVM's operators seldom promote types as PyTorch's do."""
    inputs, dtype = call.operator.inputs, call.operator.dtype

    def converted(wanted: str | None) -> str:
        def convert(each: Value) -> Value:
            return each if inputs[each.name].dtype.name == wanted else Value(f"{each.name}.to(torch.{wanted})")

        return call.mapped(convert, Value)

    yield converted(dtype)
    yield converted("float32") + ("" if dtype in ("float32", None) else f".to(torch.{dtype})")
    yield f"{call.text()}.to(torch.{dtype})"


def _with_positive_indices(call: _Call) -> Iterator[str]:
    given, rank = call.arguments, len(call.shape)
    changes = {"dim": map_values(lambda axis: axis % rank, int, given["dim"])} if "dim" in given else {}
    for name in {"index", "start", "end"}.intersection(given):
        size, index = call.shape[given.get("dim", 0)], given[name]
        if isinstance(index, Value):
            changes[name] = Value(f"{index.name} % {size}")
        elif index is not None:
            changes[name] = max(index + size, 0) if index < 0 else min(index, size)
    yield call.text(**changes)


def _with_positive_index_tensors(call: _Call) -> Iterator[str]:
    pairs = zip(call.arguments["indices"], call.shape, strict=False)
    yield call.text(indices=[each and Value(f"{each.name} % {size}") for each, size in pairs])


def _with_positive_subscripts(call: _Call) -> Iterator[str]:
    subscripts = call.operation.args[1]
    pairs = zip(subscripts if isinstance(subscripts, tuple) else [subscripts], call.shape, strict=False)
    if call.name == "getitem":
        yield call.text(**{"1": tuple(each % size if isinstance(each, int) else each for each, size in pairs)})


def _with_defaults_spelled_out(call: _Call) -> Iterator[str]:
    given = call.arguments
    if "kernel_size" in given and not given.get("stride"):
        yield call.text(stride=given["kernel_size"])
    if "dim" in given and given["dim"] in (None, []):
        yield call.text(dim=list(range(len(call.shape))))


def _with_factors_outside(call: _Call) -> Iterator[str]:
    given = call.arguments
    if divisor := given.get("divisor_override"):
        factor = math.prod(given["kernel_size"]) / divisor
        yield f"{call.text(divisor_override=None, count_include_pad=True)} * {factor}"
    if "alpha" in given and isinstance(other := given.get("other"), Value):
        yield call.text(alpha=None, other=Value(f"{other.name} * {given['alpha']}"))


def _decomposed(call: _Call) -> Iterator[str]:
    """By PyTorch's own definition in simpler operators."""
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    operator, target = call.operator, find(call.operation.target)
    table = torch._decomp.decomposition_table

    def compute(*tensors: Any) -> Any:
        values = dict(zip(operator.inputs, tensors, strict=True))
        args, kwargs = map_values(lambda each: values[each.name], Value, (call.operation.args, call.operation.kwargs))
        return eval(f"result{operator.selection}", {"result": table[target](*args, **kwargs)})

    graph = of_graph_module(make_fx(compute)(*operator.tensors()), [])
    texts = dict(zip(graph.inputs, operator.inputs, strict=True))
    for step in graph.operations:
        args, kwargs = map_values(lambda each: Value(texts[each.name]), Value, (step.args, step.kwargs))
        target = step.target.replace("torch.ops.prims.", _ATEN)
        texts[step.name] = call_text(
            _familiar(operator, dataclasses.replace(step, target=target, args=args, kwargs=kwargs))
        )
        if len(texts[step.name]) > _LONGEST:
            return
    yield texts[graph.outputs[0]]


_RULES = (
    _with_positive_indices,
    _with_positive_index_tensors,
    _with_positive_subscripts,
    _with_defaults_spelled_out,
    _with_factors_outside,
    _with_converted_inputs,
    _decomposed,
)


def _familiar(operator: LoneOperator, operation: Operation, selection: str = "") -> Operation:
    if operation.kind == "function" and operation.target.startswith(_ATEN):
        name = operation.target.split(".")[-2]
        for namespace in _NAMESPACES:
            other = dataclasses.replace(operation, target=f"{namespace}.{name}")
            if _agree(operator, call_text(operation) + selection, call_text(other) + selection, operator.tensors()):
                return other
    return operation


def _is_same(operator: LoneOperator, expression: str) -> bool:
    import torch

    torch.manual_seed(0)
    random = [eval(random_tensor_text(each), {"torch": torch}) for each in operator.inputs.values()]
    return all(_agree(operator, operator.expression(), expression, each) for each in (operator.tensors(), random))


def _agree(operator: LoneOperator, first: str, second: str, tensors: list[Any]) -> bool:
    import torch

    def result(expression: str) -> Any:
        values = {name: each.clone() for name, each in zip(operator.inputs, tensors, strict=True)}
        return eval(expression, {"torch": torch, "math": math, "operator": find("operator"), **values})

    try:
        torch.testing.assert_close(result(second), result(first), equal_nan=True)
    except Exception:
        return False
    return True
