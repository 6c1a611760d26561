"""Reading the structure of Relax functions from live IR, and which variable each argument of a kernel call holds."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import tvm_ffi
from tvm import relax

from tracer.adapter.pass_names import NAMES_ALL_OUTPUTS_ALLOC
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import walk
from tracer.store.format.graphs import Argument, Binding, GraphStructure, Variable

# By Relax function and kernel: for each call of it, in order, the names of its arguments.
GraphLabels = dict[str, dict[str, list[list[str]]]]


class _Thread(threading.local):
    last_named: Any = None  # The functions of the module that is being lowered, while its variables had their names.


_thread = _Thread()


def structures_of(functions: Any, constant_text: Callable[[Any], str]) -> dict[str, GraphStructure]:
    """Of each Relax function among a module's. `constant_text` stands for an expression that is no variable."""
    graphs = ((str(name.name_hint), each) for name, each in functions.items() if isinstance(each, relax.Function))
    return {name: _structure(function, constant_text) for name, function in graphs}


def before_pass(name: str, module: Any) -> None:
    if name == NAMES_ALL_OUTPUTS_ALLOC:
        _thread.last_named = module.functions


def labels_of_this_build() -> GraphLabels:
    """The labels of the Relax module that this thread has just lowered."""
    functions, _thread.last_named = _thread.last_named or {}, None
    return {name: _call_sites(each) for name, each in structures_of(functions, lambda _: "").items()}


class CallSites:
    """Which of its kernel calls one running call of a Relax function has come to."""

    def __init__(self, labels: GraphLabels, function: str) -> None:
        self._sites = labels.get(function, {})
        self._calls: Counter[str] = Counter()

    def next_labels(self, kernel: str) -> list[str]:
        sites, number = self._sites.get(kernel, []), self._calls[kernel]
        self._calls[kernel] += 1
        return sites[number] if number < len(sites) else []


def _call_sites(graph: GraphStructure) -> dict[str, list[list[str]]]:
    variables = [*graph.parameters, *(binding.variable for binding in graph.bindings)]
    sites = defaultdict(list)
    for binding in graph.bindings:
        if binding.kind == "kernel":
            result = binding.variable
            inputs = [variables[each].name if isinstance(each, int) else "" for each in binding.arguments]
            fields = [f"{result.name}.{number}" for number in range(len(result.types))]
            sites[binding.callee].append(inputs + (fields if result.is_tuple else [result.name]))
    # With a branch, counting a kernel's calls no longer tells which of its call sites is running.
    return {kernel: calls for kernel, calls in sites.items() if graph.is_plain or len(calls) == 1}


def _structure(function: Any, constant_text: Callable[[Any], str]) -> GraphStructure:
    found: list[Any] = []
    nested: list[Any] = []
    walk(function.body, [(relax.Binding, found.append), ((relax.If, relax.Function), nested.append)])
    variables = [*function.params, *(binding.var for binding in found)]
    numbers = {variable.__chandle__(): number for number, variable in enumerate(variables)}

    def argument(node: Any) -> Argument:
        if isinstance(node, relax.Tuple):
            return list(map(argument, node.fields))
        number = numbers.get(node.__chandle__())
        return constant_text(ir.unwrapped(node)) if number is None else number

    def binding(variable: Variable, value: Any) -> Binding:
        if isinstance(value, relax.TupleGetItem):
            return Binding(variable, "item", str(value.index), [argument(value.tuple_value)])
        if not isinstance(value, ir.Call):
            return Binding(
                variable, "alias", "", ["" if isinstance(value, relax.If | relax.Function) else argument(value)]
            )
        if (callee := _name_of(value.op)) == "relax.call_tir":
            inputs = argument(value.args[1])
            return Binding(
                variable, "kernel", _name_of(value.args[0]), inputs if isinstance(inputs, list) else [inputs]
            )
        attributes = [str(tvm_ffi.structural_hash(value.attrs))] if value.attrs is not None else []
        return Binding(variable, "call", callee.rpartition(".")[2], [*map(argument, value.args), *attributes])

    bindings = [binding(_variable(each.var), each.value) for each in found]
    result = argument(function.body.body if isinstance(function.body, relax.SeqExpr) else function.body)
    is_fused = function.attrs.get("Primitive") is not None
    return GraphStructure(list(map(_variable, function.params)), bindings, result, not nested, is_fused)


def _name_of(callee: Any) -> str:
    names = (getattr(callee, attribute, None) for attribute in ("name_hint", "name", "global_symbol"))
    return str(next((name for name in names if name is not None), ""))


def _variable(variable: Any) -> Variable:
    is_tuple = isinstance(declared := ir.type_of(variable), ir.TupleType)
    return Variable(ir.name_of(variable), list(map(_type, declared.fields if is_tuple else [declared])), is_tuple)


def _type(tensor: Any) -> tuple[str, str]:
    if not isinstance(tensor, ir.TensorType):
        return "", ""
    sizes = tensor.shape.values if isinstance(tensor.shape, relax.ShapeExpr) else ["?"]
    return ", ".join(str(getattr(size, "value", size)) for size in sizes), str(tensor.dtype)
