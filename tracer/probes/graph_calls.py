"""A call of a Relax function and the calls inside it, whatever runs them."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from tracer.log import state
from tracer.log.intercept import hide_own_frames
from tracer.log.recorder import Recorder
from tracer.log.spans import Span
from tracer.probes.call_entries import KernelCall, keep_values
from tracer.probes.kernels import Build
from tracer.probes.labels import Invocation
from tracer.probes.tracing.calls import Untraced, traced_call
from tracer.probes.watching import active_recorder


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[tuple[KernelCall | Span | None, Untraced]] = []  # None for a call that began unrecorded.


_thread = _Thread()


class GraphCalls:
    """With `hidden`, the calls inside cannot be seen, for that reason."""

    def __init__(self, build: Build, hidden: str = "") -> None:
        self._build = build
        self.hidden = hidden

    def call(self, name: str, parameters: list[str], call: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        if not (recorder := active_recorder()):
            return self._run(name, call, arguments)
        with self._function_entry(recorder, name) as span:
            if self.hidden:
                gap = "values" if recorder.settings.log_level >= 2 else ""
                recorder.note(f"{self.hidden}, so its kernel calls are not recorded", gap=gap)
            keep_values(recorder, span.id, "input", list(zip(parameters, arguments, strict=False)))
            span.restart_clock()
            result = self._run(name, call, arguments)
        keep_values(recorder, span.id, "output", [("output", result)])
        return result

    def begin(self, name: str, arguments: Sequence[Any], *, is_kernel: bool) -> None:
        entry: KernelCall | Span | None = None
        kernel = self._build.kernels.get(name)
        if recorder := active_recorder():
            if is_kernel and recorder.settings.log_level >= 2:
                entry = KernelCall(recorder, name, kernel, arguments, _next_labels(name))
            else:
                entry = self._function_entry(recorder, name)
        traced = traced_call(name, arguments, kernel, is_kernel=is_kernel)
        _thread.calls.append((entry, traced))
        traced.__enter__()

    def end(self, result: Any = None) -> None:
        if not _thread.calls:
            return
        entry, traced = _thread.calls[-1]
        _thread.calls[-1] = entry, Untraced()
        traced.__exit__(None, None, None)  # With syncdebug it may raise, and the entry then ends as failed.
        _thread.calls.pop()
        if entry:
            entry.end()
            if result is not None and isinstance(entry, KernelCall):
                entry.keep_result(result)

    def _run(self, name: str, call: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        depth = len(_thread.calls)
        with traced_call(name, arguments, None, is_kernel=False):
            try:
                return call(*arguments)
            except BaseException as error:
                hide_own_frames(error)
                while len(_thread.calls) > depth:  # A virtual machine tells no instrument that a kernel has raised.
                    entry, traced = _thread.calls.pop()
                    traced.__exit__(type(error), error, None)
                    if entry:
                        entry.end(error)
                raise

    def _function_entry(self, recorder: Recorder, name: str) -> Span:
        span = recorder.begin("call", name, {}, f"running {name}")
        span.owner = Invocation(self._build.labels, name) if recorder.settings.log_level >= 2 else None
        return span


def _next_labels(kernel: str) -> list[str]:
    span = state.span.get()
    return span.owner.next_labels(kernel) if isinstance(span, Span) and isinstance(span.owner, Invocation) else []
