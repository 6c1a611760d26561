"""Finding, calling and cutting the functions of a module."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.pipeline.interpreter.kernels import is_packed
from tracer.pipeline.nodes import constant, functions_of, graphs_of, has_gpu_threads, has_graph, operators_in

_OBSTACLE = "tracer.obstacle"


def symbol_of(function: Any) -> str:
    return str(function.attrs.get("global_symbol", "")).removeprefix("__tvm_ffi_")


def entry_of(module: Any, symbol: str) -> str | None:
    """The name of the function that is called by this symbol. A lone kernel goes by many names."""
    functions = functions_of(module)
    named = [name for name, each in functions.items() if symbol_of(each) == symbol]
    lone = list(functions) if len(functions) == 1 and not has_graph(module) else []
    return next(iter([*named, *([symbol] if symbol in functions else lone)]), None)


def accepts(module: Any, symbol: str, arguments: Sequence[Any]) -> bool:
    """Whether the function is there, and its parameters have the arguments' types and sizes."""
    if (name := entry_of(module, symbol)) is None:
        return False
    function = functions_of(module)[name]
    if is_packed(function):
        return True
    return _all_fit([ir.type_of(each) for each in ir.parameters(function)], arguments)


def _all_fit(types: Sequence[Any], arguments: Any) -> bool:
    return isinstance(arguments, tuple | list) and len(types) == len(arguments) and all(map(_fits, types, arguments))


def _fits(declared: Any, argument: Any) -> bool:
    if isinstance(declared, ir.TupleType):
        return _all_fit(declared.fields, argument)
    if not isinstance(declared, ir.TensorType | ir.BufferType):
        return True
    if not isinstance(argument, np.ndarray) or ir.dtype_in(declared) not in ("", argument.dtype.name):
        return False
    sizes = getattr(declared.shape, "values", None) if isinstance(declared, ir.TensorType) else declared.shape
    return sizes is None or (
        len(sizes) == argument.ndim
        and all(constant(size) in (None, given) for size, given in zip(sizes, argument.shape, strict=True))
    )


def tensor_names(function: Any, arguments: Sequence[Any]) -> list[str]:
    """Of the parameters that are given arrays."""
    pairs = zip(ir.parameters(function), arguments, strict=False)
    return [ir.name_of(each) for each, value in pairs if isinstance(value, np.ndarray)]


def changed_functions(before: Any, after: Any) -> list[str]:
    """Those of `after` that are new or different."""
    old = functions_of(before)
    return sorted(
        name
        for name, new in functions_of(after).items()
        if name not in old or not (new.same_as(old[name]) or tvm_ffi.structural_equal(new, old[name], True))
    )


def with_functions(module: Any, functions: dict[str, Any]) -> Any:
    copy = module.clone()
    for name, function in functions.items():
        copy[name] = function
    return copy


def with_obstacle(module: Any, construct: str) -> Any:
    """Marks a module whose meaning the interpreter would misread."""
    return module.clone().with_attr(_OBSTACLE, construct)


def obstacle_in(module: Any) -> str:
    return str(module.attrs.get(_OBSTACLE, "")) if module.attrs else ""


def only(module: Any, roots: Iterable[str]) -> Any:
    """These functions, and those that they call."""
    functions, kept, waiting = functions_of(module), set(), list(roots)
    while waiting:
        if (name := waiting.pop()) in functions and name not in kept:
            kept.add(name)
            waiting += [str(each.name_hint) for each in find_all(functions[name], tvm.ir.GlobalVar)]
    chosen = {name: each for name, each in module.functions.items() if name.name_hint in kept}
    return tvm.IRModule(chosen, attrs=module.attrs, global_infos=module.global_infos)


def lone_kernel(module: Any, name: str) -> Any:
    """A module in which this kernel can be called from outside."""
    function = functions_of(module)[name]
    public = function if symbol_of(function) else function.with_attr("global_symbol", name)
    return only(with_functions(module, {name: public}), [name])


def uses_operator(module: Any, *names: str) -> bool:
    return any(operators_in(graph.body).intersection(names) for graph in graphs_of(module))


def external_names(node: Any) -> set[str]:
    return {str(each.global_symbol) for each in find_all(node, relax.ExternFunc)}


def is_packed_anywhere(module: Any) -> bool:
    return any(map(is_packed, module.functions.values()))


def has_threads(function: Any) -> bool:
    return has_gpu_threads(function) or any(loop.kind == tirx.ForKind.PARALLEL for loop in find_all(function, tirx.For))


def may_never_end(module: Any) -> bool:
    return any(find_all(each, tirx.While) for each in module.functions.values())


def bindings_of(function: Any) -> list[Any]:
    return [binding for block in function.body.blocks for binding in block.bindings]


def returning(module: Any, name: str, values: Sequence[Any]) -> Any:
    """For the interpreter alone: the graph as far as it takes to compute these, and with them as its result."""
    function = functions_of(module)[name]
    bindings = bindings_of(function)
    used = {each.__chandle__() for value in values for each in find_all(value, ir.Var)}
    count = max((at + 1 for at, each in enumerate(bindings) if each.var.__chandle__() in used), default=0)
    result = relax.Tuple(list(values))
    body = relax.SeqExpr([relax.BindingBlock(bindings[:count])], result)
    return with_functions(
        module, {name: relax.Function(function.params, body, ir.type_of(result), attrs=function.attrs)}
    )
