"""Compiling a kernel's logging twin."""

from typing import Any, NamedTuple

import tvm
from tvm.s_tir import transform

from tracer.probes.kernels import Kernel
from tracer.probes.routines.injection import Injection
from tracer.probes.watching import Muted
from tracer.settings.patterns import compile_pattern
from tracer.settings.schema import Settings
from tracer.store.chunks import Layout

# What decides the instructions, and so the rounding. Fast math is left out: it lets LLVM delete tests for NaN.
_TARGET_KEYS = ("mcpu", "mattr", "mtriple", "mabi")


class Twin(NamedTuple):
    function: Any
    layout: Layout
    stops: list[str]


class CannotLog(Exception):
    """The reason why a kernel has no twin."""


def build_twin(kernel: Kernel, settings: Settings) -> Twin:
    target = tvm.target.Target(kernel.function.attrs.get("target") or kernel.target or "llvm")
    if target.kind.name not in ("llvm", "c"):
        raise CannotLog(f"its target is {target.kind.name}, and routine logs need llvm or c")
    options = {
        key: value for key, value in target.export().items() if key in _TARGET_KEYS and target.kind.name == "llvm"
    }
    buffers = compile_pattern(settings.routine_buffers, "routine_buffers") if settings.routine_buffers else None
    # A context of its own, so that the user's instruments and options see and touch none of this.
    with Muted(), tvm.transform.PassContext():
        try:
            injection = Injection(_as_loops(kernel.function), settings.routine_log_when, buffers)
            library = tvm.tirx.build(injection.function, target={"kind": "llvm", **options})
            return Twin(library["twin"], injection.layout, injection.stops)
        except (RuntimeError, ValueError, TypeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise CannotLog(f"its logging twin did not compile: {reason}") from error


def _as_loops(function: Any) -> Any:
    """The start of TVM's own lowering, less the passes that shrink or flatten buffers, and so change indices."""
    lowering = tvm.transform.Sequential(
        [
            transform.CanonicalizeLoop(),
            transform.LowerInitBlock(),
            transform.ConvertBlocksToOpaque(),
            transform.LowerMatchBuffer(),
            transform.StmtSimplify(),
            transform.LowerOpaqueBlock(),
        ]
    )
    return lowering(tvm.IRModule({"kernel": function}))["kernel"]
