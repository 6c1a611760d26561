"""Matching the arguments of a call to the parameters, and checking them."""

import math
import numbers
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from tracer.adapter.versions import ir
from tracer.errors import TracerError, unknown
from tracer.pipeline.nodes import integer_value, variables_in
from tracer.pipeline.passes.index_width import MOST_ELEMENTS, too_large
from tracer.pipeline.signatures import Parameter, Signature, size_text
from tracer.settings.schema import Settings
from tracer.store.format.arrays import dtype_named


def bind(signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A kernel may be given only its inputs, or its outputs too."""
    everything = [each.name for each in signature.parameters]
    inputs = [each.name for each in signature.parameters if not each.is_output]
    for name in kwargs:
        if name not in everything:
            raise unknown("argument", name, everything, signature.name)
    has_positional_outputs = len(args) + len(kwargs.keys() & inputs) > len(inputs)
    positions = everything if has_positional_outputs else inputs
    bound = dict(zip(positions, args, strict=False))
    twice, missing = bound.keys() & kwargs, [name for name in inputs if name not in bound and name not in kwargs]
    if twice:
        fault = f"{min(twice)} is given twice"
    elif missing:
        fault = f"{missing[0]} is missing"
    elif len(args) > len(positions):
        fault = "that is too many"
    else:
        return bound | kwargs
    outputs = "" if inputs == everything else f", or with its outputs ({', '.join(everything)})"
    origin = signature.parameters[0].origin if signature.parameters else "its signature"
    raise TracerError(
        f"{signature.name} takes each of ({', '.join(inputs)}) once{outputs}, and got {len(args) + len(kwargs)} "
        f"arguments: {fault}. See {origin}."
    )


class Arguments:
    """Those of one call. `sizes` has the value of each symbolic size."""

    def __init__(self, signature: Signature, settings: Settings, *, allows_large: bool) -> None:
        self.sizes: dict[Any, int] = {}
        self._function, self._settings, self._allows_large = signature.name, settings, allows_large
        self._places: dict[Any, list[tuple[int, str]]] = defaultdict(list)
        self._derived: list[tuple[Parameter, int, Any, int]] = []

    def take(self, parameter: Parameter, value: Any) -> Any:
        """The value as a NumPy array or a DLPack tensor, or as what else the parameter takes."""
        if parameter.form == "tensor":
            return self._tensor(parameter, value)
        if parameter.form == "tuple":
            if not isinstance(value, list | tuple) or len(value) != len(parameter.fields):
                raise self._mismatch(parameter, f"a tuple of {len(parameter.fields)}", _kind(value))
            return [self.take(field, each) for field, each in zip(parameter.fields, value, strict=True)]
        if parameter.form == "shape":
            if not isinstance(value, list | tuple) or not all(isinstance(each, numbers.Integral) for each in value):
                raise self._mismatch(parameter, str(parameter), _kind(value))
            self._note_shape(parameter, value, str(list(value)))
            return tvm_ffi.Shape([int(each) for each in value])
        return self._scalar(parameter, value) if parameter.form == "scalar" else value

    def check_sizes(self) -> None:
        """Once all are taken: that the symbolic sizes agree."""
        if not self._settings.check_args:
            return
        for variable, places in self._places.items():
            if odd := next((place for place in places if place[0] != places[0][0]), None):
                others = [place for place in places if place is not odd]
                raise TracerError(
                    f"{variable.name} of {self._function} is {odd[0]} in {odd[1]}, and must be {places[0][0]}."
                    + self._origins([f"{size} in {where}" for size, where in others])
                )
        for parameter, axis, size, actual in self._derived:
            if (expected := integer_value(size, self.sizes)) is not None and expected != actual:
                used = (each for each in self._places if each in variables_in(size))
                origins = [f"{each.name} is {value} in {where}" for each in used for value, where in self._places[each]]
                raise TracerError(
                    f"axis {axis} of {parameter.name} of {self._function} is {actual}, and must be {size_text(size)}, "
                    f"which is {expected}.{self._origins(origins)}"
                )

    def shape_of(self, output: Parameter) -> list[int]:
        shape = [integer_value(size, self.sizes) for size in output.shape or ()]
        if None in shape:
            raise TracerError(
                f"the inputs of {self._function} do not fix the shape of {output.name}. Pass an array for it too."
            )
        self._check_count(output, shape)
        return [max(int(size), 0) for size in shape]

    def _tensor(self, parameter: Parameter, value: Any) -> Any:
        try:
            value = as_tensor(value, parameter.dtype)
        except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
            raise self._mismatch(parameter, str(parameter), f"{_kind(value)}, which is no tensor ({error})") from None
        actual = f"{value.dtype}{list(value.shape)}"
        self._note_shape(parameter, value.shape, actual)
        self._check_count(parameter, value.shape)
        if self._settings.check_args:
            if str(value.dtype) != parameter.dtype:
                raise self._mismatch(parameter, str(parameter), actual)
            if isinstance(value, tvm_ffi.Tensor) and not (parameter.is_strided or value.is_contiguous()):
                raise self._mismatch(parameter, "contiguous", f"laid out with the strides {list(value.strides)}")
            if parameter.is_output and isinstance(value, np.ndarray) and not value.flags.writeable:
                raise self._mismatch(parameter, "writable", "read-only")
        return value

    def _scalar(self, parameter: Parameter, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
        is_integer = parameter.dtype.startswith(("int", "uint", "bool"))
        if self._settings.check_args and not isinstance(value, int if is_integer else int | float):
            raise self._mismatch(parameter, f"one number of type {parameter.dtype}", _kind(value))
        if self._settings.check_args and parameter.dtype.startswith(("int", "uint")):
            limits = np.iinfo(parameter.dtype)
            if not limits.min <= value <= limits.max:
                raise self._mismatch(parameter, f"a number that {parameter.dtype} holds", str(value))
        if is_integer and parameter.variable is not None:
            self._note_size(parameter.variable, value, f"the argument {parameter.name}")
        return value

    def _note_shape(self, parameter: Parameter, shape: Sequence[int], actual: str) -> None:
        if parameter.shape is None:
            return
        fits = len(shape) == len(parameter.shape)
        for axis, (size, have) in enumerate(zip(parameter.shape, shape, strict=False)):
            if isinstance(size, ir.Var):
                self._note_size(size, have, f"axis {axis} of {parameter.name}")
            elif isinstance(size, tvm.tirx.IntImm):
                fits &= size.value == have
            else:
                self._derived.append((parameter, axis, size, have))
        if not fits and self._settings.check_args:
            raise self._mismatch(parameter, str(parameter), actual)

    def _note_size(self, variable: Any, value: int, where: str) -> None:
        self.sizes.setdefault(variable, value)
        self._places[variable].append((value, where))

    def _check_count(self, parameter: Parameter, shape: Sequence[int]) -> None:
        if math.prod(shape) > MOST_ELEMENTS and not self._allows_large:
            raise too_large(f"{parameter.name} of {self._function}", math.prod(shape))

    def _mismatch(self, parameter: Parameter, expected: str, actual: str) -> TracerError:
        return TracerError(
            f"{parameter.name} of {self._function} must be {expected}, and is {actual}."
            + self._origins([parameter.origin])
        )

    def _origins(self, places: list[str]) -> str:
        shown = places[: self._settings.max_shape_error_origins]
        rest = [f"and {len(places) - len(shown)} more"] if len(shown) < len(places) else []
        return f" That comes from: {'; '.join(shown + rest)}." if shown else ""


def as_tensor(value: Any, dtype: str) -> Any:
    """A NumPy array, or a tensor that shares the value's memory. Lists and numbers get this type."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if isinstance(value, tvm_ffi.Tensor):
        return value
    if hasattr(value, "__dlpack__"):
        return tvm_ffi.from_dlpack(value.detach() if hasattr(value, "detach") else value)
    if value is None or isinstance(value, str):
        raise TypeError("it holds no numbers")
    return np.asarray(value) if hasattr(value, "dtype") else np.array(value, dtype_named(dtype))


def _kind(value: Any) -> str:
    return f"a {type(value).__name__}" + (f" of {len(value)}" if isinstance(value, list | tuple) else "")
