"""What the pipeline needs of a model, whether it comes from ONNX or from PyTorch."""

import abc
import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tracer.errors import TracerError, unknown
from tracer.pipeline.signatures import Parameter, Signature
from tracer.store.format.arrays import Array


class Input(NamedTuple):
    """`sizes` holds a number for a fixed size and a name for a free one. It is None if even the rank is free."""

    dtype: np.dtype[Any]
    sizes: list[int | str] | None

    def __str__(self) -> str:
        return f"{self.dtype}[{'…' if self.sizes is None else ', '.join(map(str, self.sizes))}]"


class Model(abc.ABC):
    """`source` is a path, or the model in its framework's own form. `examples` are inputs that came with it."""

    inputs: dict[str, Input]
    outputs: list[str]

    def __init__(self, source: Any) -> None:
        self.is_file = isinstance(source, str | os.PathLike)
        self.name = os.fspath(source) if self.is_file else "the model"
        self.examples: dict[str, Array] = {}
        self._unnamed: set[tuple[str, int]] = set()  # The inputs and axes of the free sizes that have no name.

    @abc.abstractmethod
    def digest(self) -> str | None:
        """Of the graph and its weights."""

    @abc.abstractmethod
    def to_module(self, shapes: Mapping[str, Sequence[int]]) -> Any: ...

    def check_name(self, name: str) -> None:
        if name not in self.inputs:
            raise unknown("input", name, self.inputs, self.name)

    def check_shapes(self, shapes: Mapping[str, Sequence[int]]) -> None:
        named_sizes: dict[str, tuple[int, str]] = {}
        for name, shape in shapes.items():
            self.check_name(name)
            if not (np.iterable(shape) and all(isinstance(size, numbers.Integral) and size >= 0 for size in shape)):
                raise TracerError(
                    f"the shape of {name} cannot be {shape!r}. Give each size as a whole number, such as (1, 16); "
                    "an input that is left out keeps its free sizes."
                )
            declared = self.inputs[name]
            sizes = declared.sizes if declared.sizes is not None else list(shape)
            pairs = list(zip(sizes, shape, strict=False))
            if len(sizes) != len(shape) or any(isinstance(want, int) and want != have for want, have in pairs):
                raise TracerError(
                    f"the input {name} of {self.name} is {declared}, so its shape cannot be {list(shape)}."
                )
            for size, have in pairs:
                if isinstance(size, str) and size != "?":
                    earlier, other = named_sizes.setdefault(size, (have, name))
                    if earlier != have:
                        raise TracerError(
                            f"{size} is {earlier} in the shape of {other}, but {have} in that of {name}. "
                            "Make them agree."
                        )

    def sizes(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, list[Any]]:
        """Of each input, as numbers and variables. Sizes without a name are taken to agree if they are of one axis."""
        variables: dict[str, Any] = {}

        def size(name: str, axis: int, declared: int | str) -> Any:
            if not isinstance(declared, str):
                return tirx.const(int(declared), "int64")
            declared = f"size_{axis}" if (name, axis) in self._unnamed else declared
            variable = tirx.Var(declared, "int64")
            return variable if declared == "?" else variables.setdefault(declared, variable)

        found = {}
        for name, declared in self.inputs.items():
            if (sizes := shapes.get(name, declared.sizes)) is None:
                raise TracerError(f"{self.name} does not say how many axes its input {name} has. Give it in shapes.")
            found[name] = [size(name, *each) for each in enumerate(sizes)]
        return found


class ModelSource:
    """It imports the model only when asked for the module, which a cache hit never does."""

    def __init__(self, model: Model, shapes: Mapping[str, Sequence[int]]) -> None:
        model.check_shapes(shapes)
        self._model, self._shapes = model, shapes
        self.name = Path(model.name).stem if model.is_file else "model"
        parameters = []
        for name, shape in model.sizes(shapes).items():
            origin = f"the shape given for {name}" if name in shapes else f"the input {name} of {model.name}"
            parameters.append(Parameter(name, "tensor", origin, model.inputs[name].dtype.name, shape))
        self.signature = Signature("main", parameters, is_graph=True)

    def module(self) -> Any:
        return self._model.to_module(self._shapes)

    def fingerprint(self) -> str | None:
        digest = self._model.digest()
        return digest and f"{digest} {sorted((name, list(shape)) for name, shape in self._shapes.items())}"
