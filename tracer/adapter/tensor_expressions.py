"""Tensor expressions, and the kernels that a program makes of them."""

from collections.abc import Callable
from typing import Any

from tvm import te

from tracer.adapter.callers import line_outside_tvm, script_line
from tracer.adapter.dispatch import during, emit
from tracer.adapter.events import ExpressionDefinition, KernelCreation
from tracer.intercept import intercept


def install() -> None:
    intercept(te._ffi_api, "ComputeOp", _define)
    intercept(te.operation, "create_prim_func", _create_kernel)
    te.create_prim_func = te.operation.create_prim_func


def _define(define: Callable[..., Any], /, *args: Any) -> Any:
    return emit(ExpressionDefinition(define(*args), line_outside_tvm())).operation


def _create_kernel(create: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with during(KernelCreation(args, kwargs, script_line())) as event:
        event.function = create(*args, **kwargs)
    return event.function
