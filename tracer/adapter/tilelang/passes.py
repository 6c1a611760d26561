"""Names for tilelang's passes in Python, which all call themselves `pass_fn`."""

from collections.abc import Callable
from typing import Any

import tvm

from tracer.adapter import passes
from tracer.intercept import intercept


def install() -> None:
    intercept(tvm.tirx.transform._ffi_api, "CreatePrimFuncPass", _create)


def _create(create: Callable[..., Any], body: Any, info: Any) -> Any:
    factory, is_nested, _ = getattr(body, "__qualname__", "").partition(".<locals>.")
    if is_nested and body.__module__.startswith("tilelang.") and info.name == body.__name__:
        passes.rename(info, f"tl.{factory}")
    return create(body, info)
