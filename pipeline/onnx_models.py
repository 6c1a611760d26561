"""ONNX models: reading one, checking shapes against it, and importing it into Relax."""

import contextlib
import io
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from tracer.errors import TracerError
from tracer.pipeline.models import Input, Model
from tracer.pipeline.refusals import reason_of
from tracer.recording.source_files import keep_if_watched

try:
    import onnx
    from google.protobuf.message import DecodeError
    from onnx import external_data_helper
except ImportError:
    raise TracerError("ONNX models need the onnx package. Install it with `pip install onnx`.") from None


class OnnxModel(Model):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self._file_hash: str | None
        self._proto, self._file_hash = _load(self.name) if self.is_file else (source, None)
        graph = self._proto.graph
        weights = {weight.name for weight in graph.initializer}
        given = [each for each in graph.input if each.name not in weights]
        self.inputs = {each.name: self._input(each) for each in given}
        self._unnamed = {
            (each.name, axis)
            for each in given
            for axis, size in enumerate(each.type.tensor_type.shape.dim)
            if not _is_fixed(size) and not size.dim_param
        }
        self.outputs = [each.name for each in graph.output]

    def digest(self) -> str:
        """Of the graph and its weights, external ones included."""
        if self._file_hash:
            return self._file_hash
        digest = xxhash.xxh3_128()
        for field, value in self._proto.graph.ListFields():
            if isinstance(value, Sequence) and field.message_type:
                for part in value:  # A whole model may be too large to serialise.
                    digest.update(part.SerializeToString())
        for part in [*self._proto.opset_import, *self._proto.functions]:
            digest.update(part.SerializeToString())
        return digest.hexdigest()

    def to_module(self, shapes: Mapping[str, Sequence[int]]) -> Any:
        from tvm.relax.frontend.onnx import from_onnx

        self.check_shapes(shapes)
        self._check_operators()
        # The importer takes all sizes without a name for one and the same, -1 as it stands, and 0 for a free size.
        empty = [name for name, declared in self.inputs.items() if 0 in (declared.sizes or ())]
        misread = {*empty, *(name for name, _ in self._unnamed)}
        sizes = self.sizes(shapes) if misread - set(shapes) else shapes
        # The importer prints which node it failed at, and leaves that out of its exception.
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                return from_onnx(self._proto, shape_dict={name: list(shape) for name, shape in sizes.items()})
            except Exception as error:
                operator = re.search(r"Error converting operator (\w+)", printed.getvalue())
                where = f" at an operator {operator[1]}" if operator else ""
                raise TracerError(
                    f"TVM cannot import {self.name}{where}: {reason_of(error)}. "
                    "Check the inputs' shapes, or export the model again."
                ) from error

    def _check_operators(self) -> None:
        from tvm.relax.frontend.onnx.onnx_frontend import _get_convert_map

        supported = {*_get_convert_map(), "If"}
        nodes = {node.op_type: node for node in reversed(self._proto.graph.node) if node.op_type not in supported}
        if nodes:
            found = ", ".join(f"{name} (node {node.name or node.output[0]})" for name, node in sorted(nodes.items()))
            raise TracerError(
                f"{self.name} uses an operator that TVM does not support: {found}. "
                f"Export the model with these only: {', '.join(sorted(supported))}."
            )

    def _input(self, value: Any) -> Input:
        tensor = value.type.tensor_type
        if not tensor.elem_type:
            raise TracerError(f"the input {value.name} of {self.name} is not a tensor, and TVM takes only tensors.")
        sizes = [size.dim_value if _is_fixed(size) else size.dim_param or "?" for size in tensor.shape.dim]
        return Input(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), sizes if tensor.HasField("shape") else None
        )


def _is_fixed(size: Any) -> bool:
    """Some exporters write -1 for a free size."""
    return bool(size.HasField("dim_value") and size.dim_value >= 0)


def _load(path: str) -> tuple[Any, str]:
    """The model, and a hash of the very bytes that it was read from."""
    not_onnx = TracerError(f"{path} is not an ONNX model, or is cut short. Name a file that an ONNX exporter wrote.")
    model = onnx.ModelProto()
    try:
        content = np.fromfile(path, np.uint8).data  # Faster than read(), since NumPy asks for huge pages.
        model.ParseFromString(content)
        digest = xxhash.xxh3_128(content)
        folder, files = os.path.dirname(os.path.abspath(path)), set()
        for tensor in filter(external_data_helper.uses_external_data, external_data_helper._get_all_tensors(model)):
            file = os.path.join(folder, external_data_helper.ExternalDataInfo(tensor).location)
            external_data_helper.load_external_data_for_tensor(tensor, folder)  # It refuses a file outside the folder.
            tensor.data_location = onnx.TensorProto.DEFAULT  # Or the importer looks for the file again, elsewhere.
            del tensor.external_data[:]
            if file not in files:
                files.add(file)
                keep_if_watched(file)
            digest.update(tensor.raw_data)
    except DecodeError:
        raise not_onnx from None
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise TracerError(f"cannot read the model {path} and its weights: {error}") from None
    if not model.graph.output:
        raise not_onnx
    return model, digest.hexdigest()
