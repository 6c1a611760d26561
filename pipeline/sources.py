"""Everything that can be compiled, as a module with one entry function."""

import os
import re
import runpy
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import tvm
import tvm_ffi
import xxhash
from tvm import relax, te, tirx

from tracer.adapter.tensors import as_array
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import walk
from tracer.errors import TracerError
from tracer.pipeline.models import Model, ModelSource
from tracer.pipeline.nodes import functions_of
from tracer.pipeline.signatures import Signature, signature_of
from tracer.store.format import arrays

Shapes = Mapping[str, Sequence[int]]


class Source(Protocol):
    name: str
    signature: Signature

    def module(self) -> Any: ...

    def fingerprint(self) -> str | None:
        """The same in every process, for the same program and weights. None if a part cannot be looked into."""


def read_source(source: Any, shapes: Shapes | None, default_dtype: str) -> Source:
    if not isinstance(shapes, Mapping | None):
        raise TracerError('shapes takes a shape for each input by name, such as {"x": (1, 16)}.')
    is_path = isinstance(source, str | os.PathLike)
    is_script = is_path and Path(source).suffix.lower() == ".py"
    if isinstance(source, Model):
        return ModelSource(source, shapes or {})
    if (is_path and not is_script) or type(source).__name__ in ("ModelProto", "ExportedProgram"):
        return ModelSource(read_model(source), shapes or {})
    if shapes:
        raise TracerError("shapes is for ONNX and PyTorch models; other sources declare their own.")
    module = _as_module(_from_script(Path(source)) if is_script else source)
    return ModuleSource(module, Path(source).stem if is_script else None, default_dtype)


def read_model(source: Any) -> Model:
    """The frameworks are optional dependencies, and only the one that is needed is loaded."""
    is_path = isinstance(source, str | os.PathLike)
    if Path(source).suffix.lower() == ".pt2" if is_path else type(source).__name__ == "ExportedProgram":
        from tracer.pipeline.torch_models import ExportedModel

        return ExportedModel(source)
    from tracer.pipeline.onnx_models import OnnxModel

    return OnnxModel(source)


def entry_name(module: Any) -> str:
    names = sorted(functions_of(module))
    graphs = [name for name in names if isinstance(module[name], relax.Function)]
    public = [name for name in graphs or names if module[name].attrs.get("global_symbol")]
    candidates = ["main"] if "main" in names else public or graphs or names
    if len(candidates) != 1:
        raise TracerError(
            f"the module has no function main, but: {', '.join(names) or 'none at all'}. Name the entry function main."
        )
    return candidates[0]


class ModuleSource:
    def __init__(self, module: Any, name: str | None, default_dtype: str) -> None:
        entry = entry_name(module)
        self._module = module.clone()
        self._module[entry] = module[entry].with_attr("global_symbol", entry)
        self.name = name or entry
        self.signature = signature_of(entry, module[entry], default_dtype)

    def module(self) -> Any:
        return self._module.clone()

    def fingerprint(self) -> str | None:
        # The text leaves out tensors' values, and as "metadata" much else, such as strings of several lines.
        try:
            structure = tvm_ffi.structural_hash(self._module, skip_tensor_content=True)
        except TypeError:
            return None
        digest = xxhash.xxh3_128(f"{structure} {self._module.script()}".encode())
        for tensor in _tensors_in(self._module):
            digest.update(f"{tensor.dtype}{tensor.shape}".encode())
            digest.update(arrays.raw_bytes(np.asarray(as_array(tensor))))
        return digest.hexdigest()


def _tensors_in(module: Any) -> list[Any]:
    found: list[Any] = []
    functions = [module[name] for name in sorted(functions_of(module))]
    visitors = [(ir.GenericConst, lambda each: found.append(ir.value_of(each))), (tvm.runtime.Tensor, found.append)]
    for part in [*functions, module.attrs]:
        walk(part, visitors)
    return [each for each in found if isinstance(each, tvm_ffi.Tensor)]


def _as_module(source: Any) -> Any:
    if isinstance(source, tvm.IRModule):
        return source
    if isinstance(source, tirx.PrimFunc | relax.Function):
        return tvm.IRModule.from_expr(source)
    tensors = [source] if isinstance(source, te.Tensor) else source
    if isinstance(tensors, list | tuple) and tensors and all(isinstance(each, te.Tensor) for each in tensors):
        return tvm.IRModule.from_expr(te.create_prim_func(_with_placeholders(list(tensors))))
    raise TracerError(
        f"cannot compile a {type(source).__name__}. "
        "Give an IRModule, a PrimFunc, TE tensors, a TVMScript file, or an ONNX or PyTorch model or its path."
    )


def _with_placeholders(tensors: list[Any]) -> list[Any]:
    """The tensors, after any placeholders that they use and do not list, in the order of first use."""
    missing, seen, waiting = [], set(), tensors[::-1]
    while waiting:
        tensor = waiting.pop()
        if tensor not in seen:
            seen.add(tensor)
            waiting += list(tensor.op.input_tensors)[::-1]
            if isinstance(tensor.op, te.PlaceholderOp) and tensor not in set(tensors):
                missing.append(tensor)
    return missing + tensors


def _from_script(path: Path) -> Any:
    """The file's last module or function. It may lack its imports, as what TVM prints does."""
    from tvm.script import ir as ir_script
    from tvm.script import relax as relax_script
    from tvm.script import tirx as tirx_script
    from tvm.tirx.layout import Axis

    imports = {"I": ir_script, "R": relax_script, "T": tirx_script, "tvm": tvm, "Axis": Axis, "TypeVar": TypeVar}
    try:
        names = runpy.run_path(str(path), imports)
    except Exception as error:
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(path)]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
        reason = str(error.strerror) if isinstance(error, OSError) else " ".join(str(error).split())[:400]
        if parsed := re.match(rf"error: (.*?) --> .*?{re.escape(path.name)}:(\d+)", reason):
            reason, line = parsed[1], int(parsed[2])
        if reason == "Undefined variable: metadata":
            reason = "the values of its constants are left out. Print it with script(show_meta=True)."
        raise TracerError(f"cannot read the TVMScript in {path}{f':{line}' if line else ''}: {reason}") from None
    for kinds in (tvm.IRModule, tirx.PrimFunc | relax.Function):
        if found := [each for each in names.values() if isinstance(each, kinds)]:
            return found[-1]
    raise TracerError(f"{path} defines no module or function. Mark one with @I.ir_module or @T.prim_func.")
