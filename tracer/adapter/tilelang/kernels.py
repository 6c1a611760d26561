"""What a tilelang kernel reads, writes and returns."""

import functools
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx

from tracer.adapter.kernels import Kernel, Unallocated, distinct_names

_READS, _WRITES = 1, 2
# These take a load that only marks a place. Each has its mask of reading and writing at this position.
_MASK_POSITIONS = {"tl.region": 1, "tl.access_ptr": 2}


def name_of(function: Any) -> str:
    return str(function.attrs.get("global_symbol", "main"))


class TileKernel(Kernel):
    """`outputs` are the positions of the parameters that tilelang returns. `options` are its `pass_configs`."""

    def __init__(self, function: Any, target: Any, outputs: Sequence[int] = (), options: Any = None) -> None:
        super().__init__(name_of(function), function, target)
        self.outputs, self.options = sorted(outputs), options or {}
        self._buffers = [function.buffer_map.get(each) for each in function.params]

    @functools.cached_property
    def parameters(self) -> list[str]:
        pairs = zip(self._buffers, self.function.params, strict=True)
        return distinct_names([variable if buffer is None else buffer for buffer, variable in pairs])

    @functools.cached_property
    def written(self) -> list[bool] | None:
        if (accesses := self._accesses) is None:
            return None
        return [at in self.outputs or any(mask & _WRITES for mask in masks) for at, masks in enumerate(accesses)]

    @functools.cached_property
    def updated(self) -> list[bool]:
        accesses = self._accesses or [[] for _ in self._buffers]
        return [at not in self.outputs and bool(masks and masks[0] & _READS) for at, masks in enumerate(accesses)]

    def with_outputs(self, inputs: Sequence[Any]) -> list[Any]:
        """An argument for each parameter."""
        arguments = list(inputs)
        for at in self.outputs:
            shape = functools.partial(self._shape_of, at, arguments)
            arguments.insert(at, Unallocated(str(self._buffers[at].dtype), shape))
        return arguments

    def _shape_of(self, at: int, arguments: Sequence[Any]) -> tuple[int, ...] | None:
        given: list[tuple[Any, Any]] = []
        for variable, buffer, argument in zip(self.function.params, self._buffers, arguments, strict=True):
            sizes = getattr(argument, "shape", ())
            given += [(variable, argument)] if buffer is None else zip(buffer.shape, sizes, strict=False)
        known = {
            variable: tirx.const(value, variable.dtype)
            for variable, value in given
            if isinstance(variable, tirx.Var) and isinstance(value, int) and "int" in str(variable.dtype)
        }
        simplify = tvm.arith.Analyzer().simplify
        shape = [simplify(tirx.stmt_functor.substitute(size, known)) for size in self._buffers[at].shape]
        return tuple(map(int, shape)) if all(isinstance(size, tirx.IntImm) for size in shape) else None

    @functools.cached_property
    def _accesses(self) -> list[list[int]] | None:
        """The masks of each parameter's accesses, in order. None if one is reached through a pointer."""
        accesses = _Accesses(self.function.body)
        for variable, buffer in zip(self.function.params, self._buffers, strict=True):
            if variable.dtype == "handle" and (buffer is None or buffer.data in accesses.pointers):
                return None
        return [[] if buffer is None else accesses.of(buffer) for buffer in self._buffers]


class _Accesses:
    def __init__(self, body: Any) -> None:
        self.pointers: set[Any] = set()  # The variables that are used in some other way.
        self._masks: dict[Any, int] = {}  # By load or store.
        tirx.stmt_functor.post_order_visit(body, self._visit)

    def of(self, buffer: Any) -> list[int]:
        return [mask for access, mask in self._masks.items() if access.buffer.data.same_as(buffer.data)]

    def _visit(self, node: Any) -> None:
        if isinstance(node, tirx.BufferLoad | tirx.BufferStore):
            self._masks[node] = _READS if isinstance(node, tirx.BufferLoad) else _WRITES
        elif isinstance(node, tirx.Var):
            self.pointers.add(node)
        elif isinstance(node, tirx.SBlock):
            self.pointers.update(each.source.buffer.data for each in node.match_buffers)
        elif isinstance(node, tirx.Call):
            self._visit_call(getattr(node.op, "name", ""), list(node.args))

    def _visit_call(self, operator: str, arguments: list[Any]) -> None:
        if operator in _MASK_POSITIONS and arguments[0] in self._masks:
            self._masks[arguments[0]] = int(arguments[_MASK_POSITIONS[operator]])
        elif operator == "tirx.address_of" or operator.startswith("tl.tileop."):
            # A tile operator may take a load for the start of a region, and an atomic one reads what it writes.
            self.pointers.update(each.buffer.data for each in arguments if isinstance(each, tirx.BufferLoad))
            for region in arguments if "atomic" in operator else ():
                if isinstance(region, tirx.Call) and region.args and region.args[0] in self._masks:
                    self._masks[region.args[0]] |= _READS
