"""Tensor expressions as plain loops, with every expression left as the program wrote it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all, rewrite
from tracer.diagnosis.evidence import StepSource


class LiteralKernel:
    """Takes the arguments of `te.create_prim_func`. `lines` tell where each operation was defined."""

    def __init__(self, lines: Mapping[Any, str], ops: Sequence[Any], index_dtype_override: str | None = None) -> None:
        self._arguments, self._index_type = list(ops), index_dtype_override
        self._buffers: dict[Any, list[Any]] = {}  # By operation, in an order in which they can be computed.
        parameters = [self._buffer(each) if isinstance(each, te.Tensor) else each for each in ops]
        buffers = (each for outputs in self._buffers.values() for each in outputs)
        body = [tirx.AllocBuffer(each) for each in buffers if not any(map(each.same_as, parameters))]
        body += [self._loops(each, _span(lines.get(each, ""))) for each in self._buffers if _is_computed(each)]
        function = tirx.PrimFunc(parameters, _in_order(body))
        self.function = function.with_attr({"global_symbol": "main", "tirx.noalias": True})

    def source(self) -> StepSource | None:
        """Python that builds the same expressions, and makes the kernel."""
        if any(len(each) > 1 for each in self._buffers.values()):
            return None
        shapes = [size for (each,) in self._buffers.values() for size in each.shape]
        variables = find_all(tvm_ffi.Array([*shapes, *(x for x in self._arguments if not _is_tensor(x))]), ir.Var)
        lines = [f'{each.name} = tvm.te.var("{each.name}", "{ir.dtype_of(each)}")' for each in dict.fromkeys(variables)]
        lines += [line for each in self._buffers for line in self._definition(each)]
        names = ", ".join(str((self._buffer(each) if _is_tensor(each) else each).name) for each in self._arguments)
        options = f", {self._index_type!r}" if self._index_type else ""
        lines.append(f'return tvm.IRModule({{"main": tvm.te.create_prim_func([{names}]{options})}})')
        body = "".join(f"    {line}\n" for line in lines)
        definitions = f"from tvm.script import tirx as T\ndef from_expressions(_=None):\n{body}"
        return StepSource("from_expressions", definitions, ignores_input=True)

    def _buffer(self, tensor: Any) -> Any:
        if (operation := tensor.op) not in self._buffers:
            if not isinstance(operation, te.ComputeOp | te.PlaceholderOp):
                raise TypeError(f"{operation.name} has no expression")
            for each in operation.input_tensors:
                self._buffer(each)
            taken = {str(each.name) for outputs in self._buffers.values() for each in outputs}
            name = re.sub(r"\W", "_", operation.name)
            name += f"_{len(taken)}" if name in taken or name == "T" else ""
            outputs = map(operation.output, range(operation.num_outputs))
            self._buffers[operation] = [tirx.decl_buffer(each.shape, each.dtype, name) for each in outputs]
        return self._buffers[operation][tensor.value_index]

    def _with_loads(self, expression: Any) -> Any:
        def convert(node: Any) -> Any:
            if (read := ir.tensor_read(node)) is None:
                return node
            return tirx.BufferLoad(self._buffer(read[0]), list(map(self._with_loads, read[1])))

        return rewrite(expression, [((ir.Call, ir.ProducerLoad), convert)], parents_first=True)

    def _loops(self, operation: Any, span: Any) -> Any:
        buffers, indices, first = self._buffers[operation], [each.var for each in operation.axis], operation.body[0]

        def stores(values: Sequence[Any]) -> list[Any]:
            return [tirx.BufferStore(*each, indices, span=span) for each in zip(buffers, values, strict=True)]

        if not isinstance(first, tirx.Reduce):
            return _nest(operation.axis, stores(list(map(self._with_loads, operation.body))))
        combiner = first.combiner
        operands = [*(tirx.BufferLoad(each, indices) for each in buffers), *map(self._with_loads, first.source)]
        pairs = zip([*combiner.lhs, *combiner.rhs], operands, strict=True)
        update = [*(tirx.Bind(name, value, span) for name, value in pairs), *stores(combiner.result)]
        guarded = tirx.IfThenElse(self._with_loads(first.condition), _in_order(update), None, span)
        initial = list(map(self._with_loads, first.init or combiner.identity_element))
        return _nest(operation.axis, [*stores(initial), _nest(first.axis, [guarded])])

    def _definition(self, operation: Any) -> list[str]:
        (buffer,) = self._buffers[operation]
        shape = f"[{', '.join(map(_text, buffer.shape))}]"
        if not _is_computed(operation):
            return [f'{buffer.name} = tvm.te.placeholder({shape}, "{buffer.dtype}", "{buffer.name}")']
        (body,), lines = operation.body, []
        if isinstance(body, tirx.Reduce):
            for axis in body.axis:
                bounds = f"{_text(axis.dom.min)}, {_text(axis.dom.min + axis.dom.extent)}"
                lines.append(f'{axis.var.name} = tvm.te.reduce_axis(({bounds}), "{axis.var.name}")')
            combiner, axes = body.combiner, ", ".join(str(each.var.name) for each in body.axis)
            combine = f"lambda {combiner.lhs[0].name}, {combiner.rhs[0].name}: {_text(combiner.result[0])}"
            lines.append(f"reduce = tvm.te.comm_reducer({combine}, lambda _: {_text(combiner.identity_element[0])})")
            where = "" if isinstance(body.condition, tirx.IntImm) else f", {_text(self._with_loads(body.condition))}"
            value = f"reduce({_text(self._with_loads(body.source[0]))}, [{axes}]{where})"
        else:
            value = _text(self._with_loads(body))
        indices = ", ".join(str(each.var.name) for each in operation.axis)
        return [*lines, f'{buffer.name} = tvm.te.compute({shape}, lambda {indices}: {value}, "{buffer.name}")']


def _is_tensor(argument: Any) -> bool:
    return isinstance(argument, te.Tensor)


def _is_computed(operation: Any) -> bool:
    return isinstance(operation, te.ComputeOp)


def _nest(axes: Sequence[Any], statements: list[Any]) -> Any:
    body = _in_order(statements)
    for axis in reversed(axes):
        bounds = (each.astype(ir.dtype_of(axis.var)) for each in (axis.dom.min, axis.dom.extent))
        body = tirx.For(axis.var, *bounds, tirx.ForKind.SERIAL, body)
    return body


def _in_order(statements: list[Any]) -> Any:
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)


def _span(place: str) -> Any:
    file, _, line = place.rpartition(":")
    return tvm.ir.Span(tvm.ir.SourceName(file), int(line), int(line), 0, 0) if file else None


def _text(expression: Any) -> str:
    """TVMScript declares an expression's variables first."""
    return str(expression.script()).strip().rpartition("\n")[2]
