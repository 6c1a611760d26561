"""From a source to a routine."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from tvm import relax, te, tirx

from tracer.errors import TracerError, unknown
from tracer.pipeline.routines import GraphRoutine, KernelRoutine, Routine

_BACKENDS = ["llvm"]


def compile(source: Any, *, backend: str = "llvm", shapes: Mapping[str, Sequence[int]] | None = None) -> Routine:
    """Compile an IRModule, a PrimFunc, a list of TE tensors, or an ONNX model or its path.

    `shapes` fixes the sizes of an ONNX model's inputs, by name.
    """
    if backend not in _BACKENDS:
        raise unknown("backend", backend, _BACKENDS)
    module, aliases = _module_from(source, shapes)
    return compile_module(module, backend, aliases)


def compile_module(module: Any, backend: str, aliases: list[str] | None) -> Routine:
    target = tvm.target.Target(backend)
    name = _entry_name(module)
    if isinstance(module[name], tirx.PrimFunc):
        module = module.clone()
        module[name] = module[name].with_attr("global_symbol", name)
        return KernelRoutine(tvm.compile(module, target), name, module[name])
    lowered = relax.transform.DecomposeOpsForInference()(module)
    executable = tvm.compile(lowered, target, relax_pipeline=relax.get_default_pipeline(target))
    return GraphRoutine(executable, name, module[name], aliases)


def _module_from(source: Any, shapes: Mapping[str, Sequence[int]] | None) -> tuple[Any, list[str] | None]:
    """The module, and the names that the source had for the entry function's parameters."""
    if isinstance(source, str | os.PathLike) or type(source).__name__ == "ModelProto":
        from tracer.pipeline.onnx_models import Model  # onnx is an optional dependency.

        model = Model(source)
        return model.to_module(shapes or {}), list(model.inputs)
    if shapes:
        raise TracerError("shapes is for ONNX models; other sources declare their own.")
    if isinstance(source, tvm.IRModule):
        return source, None
    if isinstance(source, tirx.PrimFunc | relax.Function):
        return tvm.IRModule.from_expr(source), None
    tensors = [source] if isinstance(source, te.Tensor) else source
    if isinstance(tensors, list | tuple) and tensors and all(isinstance(each, te.Tensor) for each in tensors):
        return tvm.IRModule.from_expr(te.create_prim_func(_with_placeholders(list(tensors)))), None
    raise TracerError(
        f"cannot compile a {type(source).__name__}. "
        "Give an IRModule, a PrimFunc, TE tensors, or an ONNX model or its path."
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


def _entry_name(module: Any) -> str:
    names = sorted(str(variable.name_hint) for variable in module.get_global_vars())
    graphs = [name for name in names if isinstance(module[name], relax.Function)]
    candidates = ["main"] if "main" in names else graphs or names
    if len(candidates) != 1:
        raise TracerError(
            f"the module has no function main, but: {', '.join(names) or 'none at all'}. Name the entry function main."
        )
    return candidates[0]
