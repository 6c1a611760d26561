"""The interpreter, with Relax's high-level operators, recorded external calls and a cache of kernels' results."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
import xxhash
from tvm import relax, tirx

from tracer.adapter.versions import ir, making
from tracer.adapter.versions.ir import is_number, kind_of
from tracer.adapter.versions.traversal import find_all
from tracer.diagnosis.evaluate.externals import ExternalReplay
from tracer.diagnosis.evaluate.kernel_cache import KernelCache, digest_of, share_memory
from tracer.diagnosis.modules import symbol_of
from tracer.diagnosis.references.operators import Output, evaluate
from tracer.diagnosis.references.operators.definition import arrays_in
from tracer.pipeline.interpreter import Fault, Interpreter, Unsupported, operators
from tracer.pipeline.interpreter.frames import Code
from tracer.pipeline.interpreter.graphs import GraphFunction
from tracer.pipeline.interpreter.memory import TrackedArray, map_nested, tracked_copies
from tracer.pipeline.interpreter.modules import ConvertedFunction
from tracer.pipeline.interpreter.rules import Rules
from tracer.store.format.arrays import Array

_SMALL_CONSTANT = 16
_cache = KernelCache()
_legalised: dict[tuple[Any, ...], Any] = {}


class Evaluator(Interpreter):
    """`lowered_by_tvm` collects the operators whose result no definition settles, so that TVM's lowering stood in."""

    def __init__(
        self,
        module: Any,
        rules: Rules | None = None,
        before_kernel: Callable[[str, Sequence[Any]], None] | None = None,
        externals: ExternalReplay | None = None,
    ) -> None:
        super().__init__(module, rules=rules)
        self._before_kernel, self.externals = before_kernel, externals or ExternalReplay(())
        self.lowered_by_tvm: set[str] = set()
        self._hashes: dict[str, int | None] = {}

    def _convert(self, name: str) -> ConvertedFunction:
        source = self._sources.get(name)
        return _Graph(name, source, self) if isinstance(source, relax.Function) else super()._convert(name)

    def _call_from_graph(self, name: str, arguments: Sequence[Any]) -> Any:
        if not isinstance(self._sources.get(name), tirx.PrimFunc):
            return self._call(name, arguments)
        if self.externals.calls and (replay := self.externals.function(symbol_of(self._sources[name]) or name)):
            return replay(None, *arguments)
        if self._before_kernel:
            self._before_kernel(name, arguments)
        if self.rules.rounding or (kernel := self._hash_of(name)) is None or share_memory(arguments):
            return self._call(name, arguments)
        digests = list(map(digest_of, arguments))
        key = xxhash.xxh3_128_digest(repr((kernel, self.rules, digests)).encode())
        if _cache.restore(key, arguments):
            return None
        if (result := self._call(name, arguments)) is None:
            _cache.keep(key, arguments, digests)
        return result

    def _hash_of(self, name: str) -> int | None:
        """None if what the kernel computes depends on other kernels."""
        if name not in self._hashes:
            source = self._sources[name]
            self._hashes[name] = None if find_all(source, tvm.ir.GlobalVar) else tvm_ffi.structural_hash(source)
        return self._hashes[name]


class _Graph(GraphFunction):
    def __init__(self, name: str, function: Any, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        super().__init__(name, function, evaluator._call_from_graph, evaluator.rules)

    def runtime_function(self, name: str) -> Callable[..., Any]:
        externals = self._evaluator.externals
        if externals.is_cut_short and not operators.is_known(name):
            return externals.function(name) or externals.stop_if_cut_short
        return externals.function(name) or super().runtime_function(name)

    def operator(self, node: Any) -> Code:
        if operators.is_known(name := str(node.op.name)):
            return super().operator(node)
        arguments = [self.expression(each) for each in node.args]
        function, binding, evaluator = self.function, self._binding, self._evaluator

        def by_tvm(values: Sequence[Any]) -> Any:
            evaluator.lowered_by_tvm.add(name)
            try:
                return _in_declared_types(ir.type_of(node), _as_tvm_lowers_it(node, values, evaluator.rules))
            except Fault as fault:
                # Only integers and casts can make an operator's result undefined. Otherwise TVM's kernel is wrong.
                may_be_undefined = name == "relax.astype" or any(x.dtype.kind in "iu" for x in arrays_in(values))
                if fault.kind == "uninitialised" or not may_be_undefined:
                    raise Unsupported(f"{name}, whose kernel {fault.event},", function) from None
                raise Fault(fault.kind, function, f"computes {binding} with {name}, which {fault.event}") from None

        def read(tensor: TrackedArray) -> Array:
            if evaluator.rules.arbitrary is None or tensor.written is None:
                return tensor.read(function, f"the input of {binding}")
            return tensor.filled(evaluator.rules.arbitrary(tensor.array.dtype))

        def run(frame: Any) -> Any:
            given = [argument(frame) for argument in arguments]
            values = map_nested(read, TrackedArray, given)
            try:
                outputs = evaluate(node, values)
            except Exception:  # An open case, or arguments that no definition foresees. Neither may accuse anyone.
                return tracked_copies(by_tvm(values))
            results = [_rounded(each, evaluator.rules.rounding) for each in outputs]
            if any(each.is_open.any() for each in outputs):
                results = list(map(_with_open_elements, outputs, results, arrays_in(by_tvm(values))))
            return _as_declared(ir.type_of(node), results)

        return run


def _rounded(output: Output, rounding: Any) -> Array:
    if rounding and output.error_scale and output.values.size:
        return np.asarray(rounding(output.values, output.exact, output.error_scale()))
    return output.values


def _with_open_elements(output: Output, defined: Array, by_tvm: Array) -> Array:
    return np.where(output.is_open, by_tvm, defined) if by_tvm.shape == defined.shape else defined


def _in_declared_types(declared: Any, value: Any) -> Any:
    """If the lowering gives another type, that is its own fault, and none of the graph's."""
    if kind_of(declared) == "TupleType":
        return tuple(map(_in_declared_types, declared.fields, value))
    dtype = operators.dtype_of(declared.dtype) if kind_of(declared) == "TensorType" else None
    return value if dtype is None else value.astype(dtype)


def _as_declared(declared: Any, results: list[Array]) -> Any:
    if kind_of(declared) == "PrimType":
        return results[0][()]
    return tracked_copies(results if kind_of(declared) == "TupleType" else results[0])


def _as_tvm_lowers_it(node: Any, values: Sequence[Any], rules: Rules) -> Any:
    parameters: list[Any] = []
    given: list[Any] = []

    def placeholder(declared: Any, value: Any, original: Any = None) -> Any:
        if isinstance(value, np.ndarray):
            if kind_of(original) == "GenericConst" and value.size <= _SMALL_CONSTANT:
                return original
            given.append(value)
            name = ir.name_of(original) if isinstance(original, ir.Var) else f"input_{len(given)}"  # A fault names it.
            parameters.append(relax.Var(name, ir.TensorType(value.shape, value.dtype.name)))
            return parameters[-1]
        if kind_of(declared) == "TupleType":
            originals = getattr(original, "fields", [None] * len(value))
            return relax.Tuple([placeholder(*each) for each in zip(declared.fields, value, originals, strict=True)])
        if kind_of(declared) == "ShapeType":
            return relax.ShapeExpr(value)
        is_known = original is not None and is_number(original)
        return making.graph_number(tirx.const(value.item(), value.dtype.name)) if is_known else original

    arguments = [placeholder(ir.type_of(each), value, each) for each, value in zip(node.args, values, strict=True)]
    call = making.call_with(node, arguments)
    inputs = [(ir.name_of(each), value.shape, value.dtype) for each, value in zip(parameters, given, strict=True)]
    key = (tvm_ffi.structural_hash(call, map_free_vars=True), *inputs)
    if key not in _legalised:
        try:
            builder = relax.BlockBuilder()
            with builder.function("main", parameters):
                builder.emit_func_output(builder.emit(call))
            with tvm.target.Target("llvm"):
                _legalised[key] = relax.transform.LegalizeOps()(relax.backend.DispatchSortScan()(builder.get()))
        except Exception:
            raise Unsupported(f"the operator {node.op.name}") from None
    return Interpreter(_legalised[key], rules=rules).call("main", *given)
