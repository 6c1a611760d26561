"""How an instrumented kernel logs: on the host, one store after another, or on a CUDA device."""

import itertools
from abc import ABC, abstractmethod
from typing import Any

import tvm_ffi
from tvm import tirx

from tracer.adapter.versions import ir, making
from tracer.adapter.versions.traversal import find_all, walk
from tracer.store.files import store_buffer

FLUSH_FUNCTION = "tracer.flush_store_buffer"


class CannotLog(Exception):
    """The reason why a kernel has no instrumented kernel."""


def sequence(statements: list[Any]) -> Any:
    flat = list(itertools.chain(*(each.seq if isinstance(each, tirx.SeqStmt) else [each] for each in statements)))
    return tirx.SeqStmt(flat) if len(flat) > 1 else flat[0] if flat else tirx.Evaluate(0)


class Platform(ABC):
    """`store_buffer` is the instrumented kernel's extra, last parameter, and `width` the words in each of its rows."""

    def __init__(self, words: int) -> None:
        self.words = words
        self.store_buffer = tirx.decl_buffer((words,), "uint32", "tracer_store_buffer")
        self.width = tirx.Var("width", "int32")

    @abstractmethod
    def append(self, row: Any, fill: list[Any]) -> Any:
        """The statement that gives the variable `row` the number of a free row, and runs `fill`."""

    @abstractmethod
    def stop(self, code: int) -> Any:
        """The statement that gives up, and leaves `code` in the store buffer."""

    @abstractmethod
    def may_call(self, name: str) -> bool:
        """Whether the instrumented kernel may make this call, although it has an effect."""

    def rewrites(self) -> list[tuple[Any, Any]]:
        return []

    def declared(self, buffer: Any, indices: list[Any]) -> tuple[Any, list[Any]]:
        """An access as the kernel's author would have written it."""
        return buffer, indices

    def evaluated(self, store: Any) -> tuple[list[Any], Any, Any]:
        """Statements that work out what a store will write; that value; and the statement that then stores it."""
        if isinstance(store.value, tirx.FloatImm):
            return [], store.value, store
        value = tirx.Var("stored", ir.dtype_of(store.value))
        return [tirx.Bind(value, store.value)], value, tirx.BufferStore(store.buffer, value, store.indices)

    def can_bind(self, expression: Any) -> bool:
        return True

    def loggable(self, node: Any) -> Any:
        """A load or a variable, in the type that it will really have."""
        return node

    def _leave(self, code: int) -> Any:
        return tirx.BufferStore(self.store_buffer, tirx.const(code, "uint32"), [store_buffer.STOP])


class Host(Platform):
    """A CPU has no bfloat16 or 8-bit floats. TVM keeps them in parameters only, and widens all the others."""

    def __init__(self, function: Any) -> None:
        super().__init__(store_buffer.WORDS)
        self._parameters = set(ir.parameters(function))

    def evaluated(self, store: Any) -> tuple[list[Any], Any, Any]:
        if self.can_bind(store.value):
            return super().evaluated(store)
        if not (_is_emulated(store.value) and store.buffer in self._parameters):
            return [], store.value.astype("float32") if _is_emulated(store.value) else store.value, store
        # TVM rounds only as it stores. So store, look, and undo.
        dtype, element = ir.dtype_of(store.value), tirx.BufferLoad(store.buffer, store.indices)
        unsigned = f"uint{tvm_ffi.dtype(dtype).bits}"
        old, new = tirx.Var("before", unsigned), tirx.Var("stored", unsigned)
        look = tirx.reinterpret(unsigned, element)
        undo = tirx.BufferStore(store.buffer, tirx.reinterpret(dtype, old), store.indices)
        return [tirx.Bind(old, look), store, tirx.Bind(new, look), undo], tirx.reinterpret(dtype, new), store

    def can_bind(self, expression: Any) -> bool:
        """TVM does not widen what is bound to a variable, so such an expression has to be repeated."""
        return not any(map(_is_emulated, find_all(expression, ir.Expr)))

    def loggable(self, node: Any) -> Any:
        is_kept_narrow = isinstance(node, ir.TensorLoad) and ir.buffer_of(node) in self._parameters
        return node.astype("float32") if _is_emulated(node) and not is_kept_narrow else node

    def append(self, row: Any, fill: list[Any]) -> Any:
        is_full = (row + 2) * self.width > self.words - store_buffer.HEADER_WORDS
        return sequence(
            [
                tirx.Bind(row, self.store_buffer[store_buffer.COUNT].astype("int32")),
                *fill,
                # Counted only once it is whole, so that a crash never leaves half a row.
                tirx.BufferStore(self.store_buffer, (row + 1).astype("uint32"), [store_buffer.COUNT]),
                tirx.IfThenElse(is_full, tirx.Evaluate(tirx.call_packed(FLUSH_FUNCTION)), None),
            ]
        )

    def stop(self, code: int) -> Any:
        return sequence([self._leave(code), making.returning(tirx.const(0, "int32"))])

    def may_call(self, name: str) -> bool:
        return False

    def rewrites(self) -> list[tuple[Any, Any]]:
        return [(tirx.AllocBuffer, _zeroed), (tirx.AttrStmt, _without_threads)]


class Cuda(Platform):
    """Threads claim rows with an atomic count. Those that find the store buffer full are only counted."""

    def __init__(self, words: int, function: Any) -> None:
        super().__init__(words)
        self._parameters: dict[Any, Any] = {}
        walk(function.body, [(tirx.DeclBuffer, lambda view: self._note_view(view, function))])

    def append(self, row: Any, fill: list[Any]) -> Any:
        claimed = tirx.Var("claimed", "uint32")
        capacity = ((self.words - store_buffer.HEADER_WORDS) // self.width).astype("uint32")
        has_room = tirx.all(claimed < capacity, tirx.EQ(self.store_buffer[store_buffer.WRAPS], tirx.const(0, "uint32")))
        wrapped = tirx.EQ(claimed, tirx.const(2**32 - 1, "uint32"))
        return sequence(
            [
                tirx.Bind(claimed, self._increment(store_buffer.COUNT)),
                tirx.IfThenElse(wrapped, tirx.Evaluate(self._increment(store_buffer.WRAPS)), None),
                tirx.IfThenElse(has_room, sequence([tirx.Bind(row, claimed.astype("int32")), *fill]), None),
            ]
        )

    def stop(self, code: int) -> Any:
        return self._leave(code)  # The thread goes on, since others may be waiting for it at a barrier.

    def may_call(self, name: str) -> bool:
        if "storage_sync" in name or "warp_shuffle" in name or "warp_activemask" in name:
            return True
        raise CannotLog(f"it calls {name}, whose stores cannot be seen")

    def declared(self, buffer: Any, indices: list[Any]) -> tuple[Any, list[Any]]:
        """Barriers are placed only after buffers are flattened, so the axes have to be worked out again."""
        if (parameter := self._parameters.get(buffer)) is None or len(indices) != 1:
            return buffer, indices
        offset = indices[0]
        axes: list[Any] = []
        for extent in list(parameter.shape)[:0:-1]:
            axes.insert(0, offset % extent)
            offset = offset // extent
        return parameter, [offset, *axes][: len(parameter.shape)]

    def _note_view(self, view: Any, function: Any) -> None:
        for parameter in ir.parameters(function):
            if ir.is_view_of(view, parameter) and parameter.dtype == view.buffer.dtype and not len(parameter.strides):
                self._parameters[view.buffer] = parameter

    def _increment(self, word: int) -> Any:
        return tirx.call_extern(
            "uint32", "atomicAdd", tirx.address_of(self.store_buffer[word]), tirx.const(1, "uint32")
        )


def _is_emulated(node: Any) -> bool:
    return ir.is_number(node) and ir.dtype_of(node).startswith(("bfloat16", "float8"))


def _without_threads(attribute: Any) -> Any:
    if attribute.attr_key == "thread_extent":
        raise CannotLog("it launches its threads by hand, so it has no loop order")
    return attribute


def _zeroed(allocation: Any) -> Any:
    """So that the old values of a kernel's own buffers are the same in every run."""
    buffer = allocation.buffer
    axes = [tirx.Var("axis", ir.dtype_of(extent)) for extent in buffer.shape]
    element = tvm_ffi.dtype(str(buffer.dtype))
    zero = tirx.const(0, str(element.with_lanes(1)))
    statement = tirx.BufferStore(buffer, tirx.Broadcast(zero, element.lanes) if element.lanes > 1 else zero, axes)
    for axis, extent in zip(axes[::-1], list(buffer.shape)[::-1], strict=True):
        statement = tirx.For(axis, tirx.const(0, ir.dtype_of(extent)), extent, tirx.ForKind.SERIAL, statement)
    return sequence([allocation, statement])
