"""Sharing a kernel's loops among a GPU's threads, by TVM's DLight rules."""

from typing import Any

from tvm import s_tir, tirx
from tvm.s_tir import dlight

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.errors import TracerError
from tracer.pipeline.nodes import check_pass, has_gpu_threads


def schedule_for_gpu(*, tiles: bool) -> Any:
    rules = dlight.gpu
    tiled = [rules.Matmul()] if tiles else []
    return dlight.ApplyDefaultSchedule(
        _AsWritten(), *tiled, rules.GEMV(), rules.Reduction(), rules.GeneralReduction(), rules.Fallback()
    )


def check_threads_bound() -> Any:
    """TVM would compile such a kernel for the host, which crashes when it touches the device's memory."""

    def check(name: str, function: Any) -> None:
        if _stores_on_the_device(function) and not has_gpu_threads(function):
            raise TracerError(
                f"no rule can share the loops of {name} among the GPU's threads. Put their body in a T.sblock, or "
                "bind them with T.thread_binding."
            )

    return check_pass("CheckThreadsBound", check)


class _AsWritten(dlight.ScheduleRule):
    """DLight's own rules fail on a kernel without blocks, and take no heed of threads that are bound."""

    def apply(self, function: Any, *_: Any) -> Any:
        is_open = isinstance(function.body, ir.SBlockRealize) and not has_gpu_threads(function)
        return None if is_open else s_tir.Schedule(function)


def _stores_on_the_device(function: Any) -> bool:
    if not isinstance(function, tirx.PrimFunc) or function.attrs.get("tirx.is_host_func") or "target" in function.attrs:
        return False
    return any(store.buffer in set(ir.parameters(function)) for store in find_all(function.body, tirx.BufferStore))
