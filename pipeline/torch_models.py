"""Programs that `torch.export` has made: reading one, checking shapes against it, and importing it into Relax."""

import contextlib
import io
import logging
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import xxhash

from tracer.errors import TracerError
from tracer.pipeline.models import Input, Model
from tracer.pipeline.refusals import reason_of
from tracer.store.format.arrays import Array, dtype_named

_HOW_TO_SAVE = "Write it with torch.export.save(torch.export.export(model, inputs), path)."


class ExportedModel(Model):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self._file_hash: str | None
        self._program, self._file_hash = _load(self.name) if self.is_file else (source, None)
        import torch

        signature = self._program.graph_signature
        declared = {node.name: node.meta.get("val") for node in self._program.graph.find_nodes(op="placeholder")}
        names = [each.arg.name for each in signature.input_specs if each.kind.name == "USER_INPUT"]
        if other := next((name for name in names if not isinstance(declared[name], torch.Tensor)), None):
            raise TracerError(
                f"the input {other} of {self.name} is not a tensor, and TVM takes only tensors. "
                "Export a module that has it as a constant."
            )
        self.inputs = {name: self._input(name, declared[name]) for name in names}
        count = len(signature.user_outputs)
        self.outputs = ["output"] if count == 1 else [f"output{at}" for at in range(count)]
        given = torch.utils._pytree.tree_leaves(self._program.example_inputs)
        if len(given) == len(names) and all(type(each) is torch.Tensor and not each.is_meta for each in given):
            self.examples = {name: self._array(name, each) for name, each in zip(names, given, strict=True)}

    def digest(self) -> str | None:
        return self._file_hash

    def check_shapes(self, shapes: Mapping[str, Sequence[int]]) -> None:
        super().check_shapes(shapes)
        ranges = {str(size): each for size, each in self._program.range_constraints.items()}
        for name, shape in shapes.items():
            for axis, (size, given) in enumerate(zip(self.inputs[name].sizes or (), shape, strict=True)):
                # PyTorch gives a free size the least value 2, and yet accepts 0 and 1 for it.
                if (limits := ranges.get(str(size))) and (given > limits.upper or limits.lower > max(given, 2)):
                    most = f"to {limits.upper}" if limits.upper.is_Integer else "up"
                    raise TracerError(
                        f"{self.name} was exported for sizes from {limits.lower} {most} in axis {axis} of {name}, "
                        f"so its shape cannot be {list(shape)}."
                    )

    def to_module(self, shapes: Mapping[str, Sequence[int]]) -> Any:
        from tvm.relax.frontend.torch import from_exported_program

        self.check_shapes(shapes)
        try:
            with _quietly():
                return from_exported_program(self._program, unwrap_unit_return_tuple=True)
        except Exception as error:
            raise TracerError(
                f"TVM cannot import {self.name}: {reason_of(error)}. `tracer blame` names the node."
            ) from error

    def _input(self, name: str, declared: Any) -> Input:
        type_name = str(declared.dtype).removeprefix("torch.")
        if declared.is_complex() or declared.is_quantized:
            raise TracerError(f"the input {name} of {self.name} has the type {type_name}, which TVM lacks.")
        return Input(dtype_named(type_name), [size if isinstance(size, int) else str(size) for size in declared.shape])

    def _array(self, name: str, tensor: Any) -> Array:
        import torch

        raw = tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()  # NumPy lacks some of its types.
        array: Array = raw.view(self.inputs[name].dtype).reshape(tuple(tensor.shape))
        return array


def _load(path: str) -> tuple[Any, str]:
    """The program, and a hash of the very bytes that it was read from."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise TracerError(f"cannot read the model {path}: {error.strerror}.") from None
    if not zipfile.is_zipfile(io.BytesIO(content)):
        raise TracerError(f"{path} is not an exported PyTorch program, or is cut short. {_HOW_TO_SAVE}")
    try:
        import torch
    except ImportError:
        raise TracerError("a .pt2 model needs PyTorch. Install it with `pip install torch`.") from None
    try:
        with _quietly():
            return torch.export.load(io.BytesIO(content)), xxhash.xxh3_128_hexdigest(content)
    except Exception as error:
        reason = "" if "warnings above" in str(error) else f" ({reason_of(error)})"
        raise TracerError(
            f"PyTorch {torch.__version__} cannot load {path} as an exported program{reason}. {_HOW_TO_SAVE}"
        ) from None


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch warns of its own deprecated calls, and logs a traceback for a file that it cannot read."""
    logger = logging.getLogger("torch.export")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.disabled = was_disabled
