"""Compiling an instrumented copy of a kernel, which logs its stores."""

from typing import Any, NamedTuple

import tvm
from tvm import tirx
from tvm.s_tir import transform

from tracer.adapter.dispatch import Muted
from tracer.adapter.kernels import Kernel
from tracer.adapter.pass_names import SPLITS_HOST_AND_DEVICE, UNROLLS_LOOPS
from tracer.adapter.tilelang import host_builds
from tracer.adapter.tilelang.kernels import TileKernel
from tracer.adapter.tilelang.plain_ir import CPU_TARGETS
from tracer.adapter.versions import ir, transforms
from tracer.adapter.versions.names import missing
from tracer.adapter.versions.traversal import find_all, rewrite, substitute
from tracer.probes.stores.injection import Injection
from tracer.probes.stores.platforms import CannotLog, Cuda, Host, Platform
from tracer.settings.patterns import compile_pattern
from tracer.settings.schema import Settings
from tracer.store.files.store_buffer import HEADER_WORDS
from tracer.store.format.chunks import Layout
from tracer.text.words import listed

# What decides the instructions, and so the rounding. Fast math is left out: it lets LLVM delete tests for NaN.
_TARGET_KEYS = ("mcpu", "mattr", "mtriple", "mabi")


class InstrumentedKernel(NamedTuple):
    """`device_words` is the size of its store buffer on a device, or None if it runs on the host."""

    library: Any
    layout: Layout
    stops: list[str]
    device_words: int | None


def build_instrumented(kernel: Kernel, settings: Settings) -> InstrumentedKernel:
    if missing:
        raise CannotLog(f"this TVM lacks {listed(missing)}")
    # A context of its own, so that the user's instruments and options see and touch none of this.
    with Muted(), tvm.transform.PassContext(config={"tirx.disable_vectorize": True}):
        try:
            target = tvm.target.Target(kernel.function.attrs.get("target") or kernel.target or "llvm")
            kind = target.kind.name
            if isinstance(kernel, TileKernel):
                return _for_tilelang(kernel, kind, settings)
            if settings.prefer_backend_uniformity:
                return _for_host(kernel.portable, {}, settings)
            if kind == "c":
                return _for_host(kernel.function, {}, settings)
            if kind == "llvm":
                options = {key: value for key, value in target.export().items() if key in _TARGET_KEYS}
                return _for_host(kernel.function, options, settings)
            if kind == "cuda":
                return _for_cuda(kernel.function, target, settings)
        except (RuntimeError, ValueError, TypeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise CannotLog(f"its instrumented kernel cannot be built: {reason}") from error
    raise CannotLog(f"its target is {kind}; prefer_backend_uniformity would log it on the host")


def _injected(function: Any, platform: Platform, settings: Settings) -> Injection:
    buffers = compile_pattern(settings.routine_buffers, "routine_buffers") if settings.routine_buffers else None
    return Injection(function, platform, settings.routine_log_when, buffers)


def _for_host(function: Any, options: dict[str, Any], settings: Settings) -> InstrumentedKernel:
    # The copy of such a buffer would be overrun, and the logged indices would not be those of the tensor.
    types = (ir.dtype_of(parameter) for parameter in ir.parameters(function))
    if packed := next((each for each in types if each in ("int4", "uint4", "float4_e2m1fn")), None):
        raise CannotLog(
            f"a tensor of {packed} has two elements to a byte, but TVM's code for a CPU takes it to have one"
        )
    loops = _as_loops(function)
    injection = _injected(loops, Host(loops), settings)
    library = tirx.build(injection.function, target={"kind": "llvm", **options})
    return InstrumentedKernel(library, injection.layout, injection.stops, None)


def _for_tilelang(kernel: TileKernel, kind: str, settings: Settings) -> InstrumentedKernel:
    if kind not in CPU_TARGETS:
        raise CannotLog(f"tracer logs tilelang's kernels only for a CPU, and its target is {kind}")
    loops = _as_loops(host_builds.as_written(kernel.function, kernel.options))
    injection = _injected(loops, Host(loops), settings)
    return InstrumentedKernel(host_builds.build(injection.function), injection.layout, injection.stops, None)


def _as_loops(function: Any) -> Any:
    """The start of TVM's own lowering, less the passes that shrink or flatten buffers, and so change indices."""
    lowering = tvm.transform.Sequential(
        [
            transform.CanonicalizeLoop(),
            transform.LowerInitBlock(),
            transform.ConvertBlocksToOpaque(),
            transform.LowerMatchBuffer(),
            transforms.simplify_blocks(),
            transform.LowerOpaqueBlock(),
        ]
    )
    return _in_global_memory(lowering(tvm.IRModule({"kernel": _on_one_thread(function)}))["kernel"])


def _on_one_thread(function: Any) -> Any:
    def unbound(loop: Any) -> Any:
        return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body, step=loop.step)

    return function.with_body(rewrite(function.body, [(tirx.For, unbound)]))


def _in_global_memory(function: Any) -> Any:
    """At their full size, local buffers could overflow the stack."""
    allocations = find_all(function.body, tirx.AllocBuffer)
    buffers = (each.buffer for each in allocations if each.buffer.scope() != "global")
    moved = {buffer: tirx.decl_buffer(buffer.shape, buffer.dtype, buffer.name) for buffer in buffers}
    return function.with_body(substitute(function.body, moved))


@tvm.instrument.pass_instrument
class _UntilTheSplit:
    def __init__(self) -> None:
        self._reached = False

    def should_run(self, module: Any, info: Any) -> bool:
        self._reached |= info.name == SPLITS_HOST_AND_DEVICE
        return not self._reached


def _from_the_split() -> tuple[Any, Any, Any]:
    _, finalize_host, finalize_device = tirx.get_tir_pipeline("s_tir")
    passes = tirx.transform
    rest = [passes.SplitHostDevice(), passes.MakePackedAPI(), passes.FP8StorageLegalize(), passes.BF16StorageLegalize()]
    return tvm.transform.Sequential(rest), finalize_host, finalize_device


def _for_cuda(function: Any, target: Any, settings: Settings) -> InstrumentedKernel:
    """Logging goes in after TVM has placed the barriers, which it would refuse to put inside our conditions."""
    # Unrolling would only multiply the sites.
    skipped = [UNROLLS_LOOPS]
    config = {"tirx.disable_vectorize": True, "tirx.disable_storage_rewrite": True}
    with tvm.transform.PassContext(disabled_pass=skipped, instruments=[_UntilTheSplit()], config=config):
        module = tirx.transform.BindTarget(target.with_host(target.host or "llvm"))(tvm.IRModule({"kernel": function}))
        lowered = tirx.get_tir_pipeline("s_tir")[0](module)["kernel"]
    words = HEADER_WORDS + settings.cuda_printf_fifo_size // 4
    injection = _injected(lowered, Cuda(words, lowered), settings)
    tirx.register_tir_pipeline("tracer.from_the_split", _from_the_split)
    library = tirx.build(injection.function, target=target, pipeline="tracer.from_the_split")
    return InstrumentedKernel(library, injection.layout, injection.stops, words)
