"""Calls into a module, and between its functions."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tvm

from tracer.errors import TracerError, unknown
from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.graphs import GraphFunction
from tracer.pipeline.interpreter.kernels import KernelFunction, PackedKernel, is_packed
from tracer.pipeline.interpreter.memory import TrackedArray, tracked_copies
from tracer.pipeline.interpreter.operators import Closure
from tracer.pipeline.interpreter.rules import Rounding, Rules
from tracer.pipeline.nodes import functions_of

ConvertedFunction = KernelFunction | PackedKernel | GraphFunction
AroundKernel = Callable[[str, list[Any]], contextlib.AbstractContextManager[Any]]


class Interpreter:
    """Evaluates the functions of an IRModule. Each is converted at its first call.

    `around_kernel(name, arguments)` gives a context manager to enter around each kernel that a Relax function calls.
    `arguments` are the kernel's arrays and numbers, outputs included. Later kernels may overwrite the arrays.
    `rounding(result, in_float64)` replaces the result of each float operation in a kernel. `rules` takes its place.
    """

    def __init__(
        self,
        module: tvm.IRModule,
        around_kernel: AroundKernel | None = None,
        rounding: Rounding | None = None,
        rules: Rules | None = None,
    ) -> None:
        self._sources = functions_of(module)
        self._functions: dict[str, ConvertedFunction] = {}
        self._around_kernel, self.rules = around_kernel, rules or Rules(rounding)

    def call(self, name: str, *arguments: Any) -> Any:
        """A Relax function works on copies of its arguments, and returns new arrays. A kernel writes in place.

        Raises `Fault` if the program has no defined result, and `Unsupported` if the interpreter cannot tell.
        """
        with np.errstate(all="ignore"), _naming(name):
            function = self._function(name, arguments)
            if isinstance(function, GraphFunction):
                return _export(function(tracked_copies(arguments)), name, function.result_name)
            names = [each.name for each in getattr(function, "parameters", [])] or ["an argument"] * len(arguments)
            tensors = [_in_place(each, name, parameter) for each, parameter in zip(arguments, names, strict=True)]
            return _export(function(tensors), name, "result")

    def call_closure(self, closure: Closure, *arguments: Any) -> Any:
        """One that an earlier call has returned."""
        with np.errstate(all="ignore"), _naming("a closure"):
            return _export(closure(tracked_copies(arguments)), "a closure", "result")

    def _function(self, name: str, arguments: Sequence[Any]) -> ConvertedFunction:
        if name not in self._functions:
            self._functions[name] = self._convert(name)
        function = self._functions[name]
        if not isinstance(function, PackedKernel) and len(arguments) != len(function.parameters):
            names = ", ".join(each.name for each in function.parameters)
            raise Fault(
                "assertion", name, f"takes {len(function.parameters)} arguments ({names}), not {len(arguments)}"
            )
        return function

    def _convert(self, name: str) -> ConvertedFunction:
        if name not in self._sources:
            raise unknown("function", name, sorted(self._sources), "the module")
        source = self._sources[name]
        if isinstance(source, tvm.tirx.PrimFunc):
            kind = PackedKernel if is_packed(source) else KernelFunction
            return kind(name, self._sources, self._call, self.rules)
        if isinstance(source, tvm.relax.Function):
            return GraphFunction(name, source, self._call_from_graph, self.rules)
        raise Unsupported("an external function")

    def _call(self, name: str, arguments: Sequence[Any]) -> Any:
        with _naming(name):
            return self._function(name, arguments)(arguments)

    def _call_from_graph(self, name: str, arguments: Sequence[Any]) -> Any:
        if self._around_kernel is None or not isinstance(self._sources.get(name), tvm.tirx.PrimFunc):
            return self._call(name, arguments)
        shown = [each.array if isinstance(each, TrackedArray) else _number(each) for each in arguments]
        with self._around_kernel(name, shown):
            return self._call(name, arguments)


@contextlib.contextmanager
def _naming(function: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        error.function = error.function or function
        raise
    except RecursionError:
        raise Unsupported("calls or expressions that nest this deep", function) from None


def _in_place(value: Any, function: str, parameter: str) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if not value.flags.c_contiguous:
        raise TracerError(f"{function} works on {parameter} in place, so pass it through numpy.ascontiguousarray.")
    return TrackedArray(np.asarray(value))


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _export(value: Any, function: str, name: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_export(each, function, f"{name}[{at}]") for at, each in enumerate(value))
    return value.read(function, name, "returns").copy() if isinstance(value, TrackedArray) else _number(value)
