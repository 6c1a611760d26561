"""The Relax operators and built-in functions that remain after legalisation."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.pipeline.interpreter.arithmetic import number_type
from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.memory import TrackedArray

Sizes = tuple[int, ...]


class BindingPlace(NamedTuple):
    function: str
    binding: str


class Closure:
    """A function as a value."""

    def __init__(self, call: Callable[[Sequence[Any]], Any]) -> None:
        self._call = call

    def __call__(self, arguments: Sequence[Any]) -> Any:
        return self._call(arguments)


def dtype_of(declared: Any) -> np.dtype[Any] | None:
    """None where the type is left open."""
    name = str(getattr(declared, "dtype", declared))
    if name in ("None", "void", "", "handle"):
        return None
    dtype, lanes = number_type(name)
    if lanes > 1:
        raise Unsupported(f"a tensor of {name}")
    return dtype


def truth(function: str, condition: Any) -> bool:
    return bool(condition.read(function, "condition") if isinstance(condition, TrackedArray) else condition)


def allocate(place: BindingPlace, shape: Sizes, dtype: Any, *device: Any) -> TrackedArray:
    if min(shape, default=0) < 0:
        raise Fault("out_of_bounds", place.function, f"allocates {place.binding} with the shape {shape}", place.binding)
    return TrackedArray.unwritten(np.zeros(shape, dtype_of(dtype)))


def _allocate_storage(place: BindingPlace, size: Sizes, *hints: Any) -> TrackedArray:
    if len(size) != 1:
        raise Unsupported("storage with several axes")
    return TrackedArray(allocate(place, size, "uint8").array)


def _place_on_storage(
    place: BindingPlace, storage: TrackedArray, offset: int, shape: Sizes, dtype: Any, *device: Any
) -> TrackedArray:
    """The tensor shares the storage's bytes but has flags of its own, so what an earlier one left does not count."""
    return TrackedArray.unwritten(_view(place, storage, shape, dtype, offset).array)


def _view(
    place: BindingPlace, tensor: TrackedArray, shape: Sizes | None, dtype: Any, offset: int | None
) -> TrackedArray:
    array = tensor.array
    new_type = dtype_of(dtype)
    sizes = array.shape if shape is None else shape
    return tensor.view(sizes, array.dtype if new_type is None else new_type, int(offset or 0), *place)


def _reshape(place: BindingPlace, tensor: TrackedArray, shape: Sizes) -> TrackedArray:
    if math.prod(shape) != tensor.array.size:
        raise Fault("assertion", place.function, f"reshapes {tensor.array.shape} to {shape}", place.binding)
    return _view(place, tensor, shape, None, 0)


def _read(place: BindingPlace, tensor: TrackedArray) -> Any:
    return tensor.read(place.function, f"the input of {place.binding}")


def _broadcast(place: BindingPlace, tensor: TrackedArray, shape: Sizes) -> TrackedArray:
    try:
        return TrackedArray(np.broadcast_to(_read(place, tensor), shape).copy())
    except ValueError:
        raise Fault("assertion", place.function, f"broadcasts {tensor.array.shape} to {shape}", place.binding) from None


def _assert(place: BindingPlace, condition: Any, message: Any = "", *values: Any) -> tuple[()]:
    if not truth(place.function, condition):
        raise Fault("assertion", place.function, f"fails the assertion {message!r}")
    return ()


def _unique(place: BindingPlace, tensor: TrackedArray, is_sorted: Any, *extras: Any) -> TrackedArray:
    if any(extras[:3]) or extras[3:]:  # Three flags for further results, and an axis.
        raise Unsupported("unique with an axis or with several results")
    values, first = np.unique(_read(place, tensor), return_index=True)
    return TrackedArray(values if is_sorted else values[np.argsort(first)])


def _check_tensor(place: BindingPlace, tensor: Any, rank: int, dtype: Any, *context: Any) -> None:
    wanted = dtype_of(dtype) if context else None  # Without a type, the error's context takes its place.
    fits = isinstance(tensor, TrackedArray) and rank in (-1, tensor.array.ndim)
    if not fits or (wanted is not None and tensor.array.dtype != wanted):
        raise Fault("assertion", place.function, f"is given another kind of tensor than in {(dtype, *context)[-1]}")


def _match_shape(place: BindingPlace, value: Any, heap: TrackedArray, rank: int, *rest: Any) -> None:
    """The codes are those of MatchShapeCode."""
    shape = value.array.shape if isinstance(value, TrackedArray) else value
    for size, code, operand in zip(shape, rest[:-1:2], rest[1::2], strict=False):
        if code == 1:
            heap.array[operand] = size
        elif len(shape) != rank or (code != 2 and size != (heap.array[operand] if code else operand)):
            raise Fault("assertion", place.function, f"finds the shape {shape} in {rest[-1]}")


def _make_shape(place: BindingPlace, heap: TrackedArray, rank: int, *rest: Any) -> Sizes:
    return tuple(int(heap.array[at] if code else at) for code, at in zip(rest[::2], rest[1::2], strict=True))


def _make_closure(place: BindingPlace, function: Closure, *captured: Any) -> Closure:
    return Closure(lambda arguments: function([*arguments, *captured]))


def _same(place: BindingPlace, value: Any, *rest: Any) -> Any:
    return value


_BY_NAMES: dict[str, Callable[..., Any]] = {
    "relax.builtin.alloc_tensor": allocate,
    "relax.memory.alloc_storage relax.vm.alloc_storage": _allocate_storage,
    "relax.memory.alloc_tensor relax.vm.alloc_tensor": _place_on_storage,
    "relax.memory.view runtime.TVMTensorCreateView": _view,
    "relax.reshape vm.builtin.reshape": _reshape,
    "relax.shape_of vm.builtin.shape_of": lambda place, tensor: tensor.array.shape,
    "relax.tensor_to_shape vm.builtin.tensor_to_shape": lambda place, tensor: tuple(map(int, _read(place, tensor))),
    "relax.shape_to_tensor relax.run.shape_to_tensor": lambda place, shape: TrackedArray(np.array(shape, np.int64)),
    "relax.run.nonzero": lambda place, tensor: TrackedArray(np.array(np.nonzero(np.atleast_1d(_read(place, tensor))))),
    "relax.broadcast_to": _broadcast,
    "relax.run.unique": _unique,
    "vm.builtin.make_closure": _make_closure,
    "vm.builtin.invoke_closure": lambda place, closure, *arguments: closure(arguments),
    "relax.assert_op": _assert,
    "relax.null_value": lambda place, *_: None,
    "vm.builtin.check_shape_info vm.builtin.check_tuple_info vm.builtin.check_func_info": lambda place, *_: None,
    "relax.print relax.run.print": lambda place, *_: (),
    "vm.builtin.alloc_shape_heap": lambda place, size: TrackedArray(np.zeros(size, np.int64)),
    "vm.builtin.check_tensor_info": _check_tensor,
    "vm.builtin.match_shape": _match_shape,
    "vm.builtin.make_shape": _make_shape,
    "relax.memory.ensure_zero_offset vm.builtin.ensure_zero_offset relax.builtin.stop_lift_params": _same,
    "relax.hint_on_device relax.to_vdevice vm.builtin.to_device": _same,
}
_OPERATORS = {name: operate for names, operate in _BY_NAMES.items() for name in names.split()}


def is_known(name: str) -> bool:
    return name in _OPERATORS


def named(name: str) -> Callable[..., Any]:
    """The function of a place and the arguments. An unknown name only fails if its branch is taken."""

    def refuse(place: BindingPlace, *arguments: Any) -> None:
        is_operator = name.startswith("relax.") and not name.startswith("relax.run.")
        raise Unsupported(f"the {'unlegalised operator' if is_operator else 'external function'} {name}")

    return _OPERATORS.get(name, refuse)
