"""Compiled functions that take and return NumPy arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx

from tracer.errors import TracerError, unknown
from tracer.probes.kernels import distinct_names, written_parameters
from tracer.store.arrays import dtype_named


class Routine(ABC):
    """Call it with arrays, by position or by name. It returns an array, or a tuple of them."""

    def __init__(self, executable: Any, name: str, parameters: list[str]) -> None:
        self._executable = executable
        self._name = name
        self.parameters = parameters

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def code(self) -> str:
        """The generated LLVM IR."""
        modules = [self._executable.mod, *self._executable.mod.imports]
        return "\n".join(module.inspect_source("ll") for module in modules if module.kind == "llvm")

    def __repr__(self) -> str:
        return f"<Routine {self._name}({', '.join(self.parameters)})>"

    def _bind(self, names: list[str], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        for name in kwargs:
            if name not in names:
                raise unknown("argument", name, names, self._name)
        bound = dict(zip(names, args, strict=False)) | kwargs
        if len(bound) != len(names) or len(args) + len(kwargs) != len(names):
            raise TracerError(
                f"{self._name} takes each of ({', '.join(names)}) once, and got {len(args) + len(kwargs)} arguments."
            )
        return bound

    def _tensor(self, name: str, value: Any, dtype: str, shape: Sequence[Any] | None) -> Any:
        if not isinstance(value, tvm_ffi.Tensor) and not hasattr(value, "dtype"):
            value = np.array(value, dtype_named(dtype))
        fits = shape is None or (
            len(shape) == len(value.shape)
            and all(
                not isinstance(want, tirx.IntImm) or want.value == have
                for want, have in zip(shape, value.shape, strict=True)
            )
        )
        if not fits or str(value.dtype) != dtype:
            declared = "" if shape is None else f"[{', '.join(str(getattr(size, 'value', size)) for size in shape)}]"
            raise TracerError(
                f"{name} of {self._name} must be {dtype}{declared}, and is {value.dtype}{list(value.shape)}."
            )
        return value if isinstance(value, tvm_ffi.Tensor) else tvm.runtime.tensor(np.asarray(value))


class GraphRoutine(Routine):
    def __init__(self, executable: Any, name: str, function: Any, names: list[str] | None) -> None:
        super().__init__(executable, name, names or distinct_names(function.params))
        self._types = [parameter.ty for parameter in function.params]
        self._machine = relax.VirtualMachine(executable, tvm.cpu())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._bind(self.parameters, args, kwargs)
        values = [
            self._argument(name, bound[name], kind) for name, kind in zip(self.parameters, self._types, strict=True)
        ]
        return _to_numpy(self._machine[self._name](*values))

    def _argument(self, name: str, value: Any, kind: Any) -> Any:
        if isinstance(kind, relax.TensorType):
            dtype = str(kind.dtype or "") or str(np.asarray(value).dtype)
            return self._tensor(name, value, dtype, getattr(kind.shape, "values", None))
        if isinstance(kind, tvm.ir.TupleType) and len(value) == len(kind.fields):
            return [self._argument(f"{name}.{at}", value[at], field) for at, field in enumerate(kind.fields)]
        return tvm_ffi.Shape(value) if isinstance(kind, relax.ShapeType) else value


class KernelRoutine(Routine):
    """Given only its inputs, it makes its outputs, starting from zeros. Given everything, it also writes in place."""

    def __init__(self, executable: Any, name: str, function: Any) -> None:
        super().__init__(executable, name, distinct_names(function.params))
        self._declared = dict(zip(self.parameters, function.params, strict=True))
        # Where the IR hides what is written, TVM's habit decides: the output comes last.
        written = written_parameters(function) or [name == self.parameters[-1] for name in self.parameters]
        self._outputs = [name for name, is_written in zip(self.parameters, written, strict=True) if is_written]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs = [name for name in self.parameters if name not in self._outputs]
        given = self._bind(self.parameters if len(args) + len(kwargs) > len(inputs) else inputs, args, kwargs)
        values = {name: self._argument(name, value) for name, value in given.items()}
        values |= {name: self._new_output(name, values) for name in self._outputs if name not in values}
        self._executable[self._name](*(values[name] for name in self.parameters))
        results = [values[name].numpy() for name in self._outputs]
        for name, result in zip(self._outputs, results, strict=True):
            if isinstance(given.get(name), np.ndarray):
                given[name][...] = result
        return results[0] if len(results) == 1 else tuple(results)

    def _argument(self, name: str, value: Any) -> Any:
        declared = self._declared[name]
        if not isinstance(declared.ty, tirx.BufferType):
            return value
        return self._tensor(name, value, str(declared.dtype), declared.shape)

    def _new_output(self, name: str, values: dict[str, Any]) -> Any:
        analyzer = tvm.sym.Analyzer()
        known: dict[Any, Any] = {}
        for other, value in values.items():
            declared = self._declared[other]
            is_buffer = isinstance(declared.ty, tirx.BufferType)
            known |= dict(zip(declared.shape, value.shape, strict=True)) if is_buffer else {declared: value}
        for size, actual in known.items():
            if isinstance(size, tvm.ir.Var):
                analyzer.bind(size, tirx.const(actual, str(size.ty)))
        declared = self._declared[name]
        shape = [analyzer.simplify(size) for size in declared.shape]
        if not all(isinstance(size, tirx.IntImm) for size in shape):
            raise TracerError(f"the inputs of {self._name} do not fix the shape of {name}. Pass an array for it too.")
        return tvm.runtime.tensor(np.zeros([size.value for size in shape], dtype_named(str(declared.dtype))))


def _to_numpy(value: Any) -> Any:
    if isinstance(value, tvm_ffi.Tensor):
        return value.numpy()
    return tuple(map(_to_numpy, value)) if isinstance(value, tuple | list | tvm_ffi.Array) else value
