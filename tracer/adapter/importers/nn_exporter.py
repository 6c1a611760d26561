"""`export_tvm` of a model that is written with `relax.frontend.nn`."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

import tvm

from tracer.adapter.callers import is_library_file
from tracer.adapter.dispatch import emit, is_watched
from tracer.adapter.events import ModelExport
from tracer.adapter.versions import ir
from tracer.intercept import around, intercept
from tracer.store.format.model_nodes import ModelNode


def follow(nn: ModuleType) -> None:
    intercept(nn.exporter.Exporter, "build", functools.partial(_export, nn))


def _export(nn: Any, build: Callable[..., Any], exporter: Any, /, spec: Any) -> Any:
    if not is_watched(ModelExport):
        return build(exporter, spec)
    paths: dict[int, str] = {id(spec.module): ""}
    _find_paths(nn, spec.module, "", paths)
    made: list[tuple[ModelNode, Any]] = []
    exporter.builder.emit = around(exporter.builder.emit, functools.partial(_emit, sys._getframe(), paths, made))
    try:
        result = build(exporter, spec)
    finally:
        del exporter.builder.emit
    emit(ModelExport(result[0], made, [name for name, _ in result[1] or ()]))
    return result


def _emit(
    export: FrameType,
    paths: dict[int, str],
    made: list[Any],
    run: Callable[..., Any],
    /,
    expr: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    variable = run(expr, *args, **kwargs)
    if isinstance(expr, ir.Call):
        frames = list(_frames_inside(export))
        owners = (each.f_locals.get(each.f_code.co_varnames[0]) for each in frames if each.f_code.co_argcount)
        module = next((paths[id(each)] for each in owners if id(each) in paths), None)
        places = ((each.f_code.co_filename, each.f_lineno) for each in frames)
        file, line = next((each for each in places if not is_library_file(each[0])), (None, None))
        made.append((ModelNode(ir.name_of(variable), _operator(expr), module or None, file, line), variable))
    return variable


def _frames_inside(outer: FrameType) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not outer:
        yield frame
        frame = frame.f_back


def _operator(call: Any) -> str | None:
    """For a call of a kernel or an external function, the name of that."""
    for callee in (*call.args[:1], call.op):
        if name := getattr(callee, "global_symbol", None) or (
            isinstance(callee, tvm.ir.GlobalVar) and callee.name_hint
        ):
            return str(name)
    return str(call.op.name).removeprefix("relax.") if isinstance(call.op, tvm.ir.Op) else None


def _find_paths(nn: Any, module: Any, prefix: str, paths: dict[int, str]) -> None:
    """A module that the model holds twice goes by its first path, as in PyTorch."""
    members = enumerate(module) if isinstance(module, nn.ModuleList) else vars(module).items()
    for name, member in list(module.items() if isinstance(module, nn.ModuleDict) else members):
        if isinstance(member, nn.Module | nn.Effect) and id(member) not in paths:
            paths[id(member)] = f"{prefix}{name}"
            _find_paths(nn, member, f"{prefix}{name}.", paths)
