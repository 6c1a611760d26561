"""Around each call of a function or a kernel."""

import threading
import time
from collections.abc import Sequence
from typing import Any

import tvm_ffi

from tracer.probes.kernels import Kernel
from tracer.probes.tracing.messages import described, guarded, say
from tracer.probes.tracing.summary import summary
from tracer.probes.watching import traced_settings
from tracer.render.words import duration
from tracer.settings.schema import Settings


class _Thread(threading.local):
    depth = 0


_thread = _Thread()


class Untraced:
    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        pass


_UNTRACED = Untraced()


def traced_call(name: str, arguments: Sequence[Any], kernel: Kernel | None, *, is_kernel: bool) -> Untraced:
    settings = traced_settings()
    return _TracedCall(settings, name, arguments, kernel, is_kernel) if settings else _UNTRACED


class _TracedCall(Untraced):
    def __init__(
        self, settings: Settings, name: str, arguments: Sequence[Any], kernel: Kernel | None, is_kernel: bool
    ) -> None:
        self._settings, self._name, self._arguments, self._kernel = settings, name, arguments, kernel
        self._is_kernel = is_kernel
        tensor = next((each for each in arguments if isinstance(each, tvm_ffi.Tensor)), None)
        self._device = tvm_ffi.device("cpu") if tensor is None else tensor.device
        self._indent = "  " * _thread.depth

    def __enter__(self) -> None:
        _thread.depth += 1
        with guarded():
            if self._settings.trace_calls:
                say(f"{self._indent}enter {self._name}")
            if self._settings.trace_enqueues and self._is_kernel:
                arguments = ", ".join(map(described, self._arguments))
                say(f"{self._indent}launch {self._name}({arguments}) on {self._device}")
        self._started = time.perf_counter()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _thread.depth -= 1
        settings = self._settings
        # Without the wait, a time would be that of the launch alone.
        if error is None and self._is_kernel and (settings.syncdebug or settings.enable_statistics):
            self._wait()
        seconds = time.perf_counter() - self._started
        with guarded():
            if settings.trace_calls:
                say(f"{self._indent}exit {self._name} after {duration(seconds)}{', failed' if error else ''}")
            if error is None and self._is_kernel and settings.enable_statistics:
                summary().count(summary().kernels, self._name, seconds, self._kernel and self._kernel.span)
            if error is None and settings.show_state and (kernel := self._kernel):
                for name, is_written in zip(kernel.parameters, kernel.written or (), strict=False):
                    if is_written:
                        say(f"{self._indent}{name} is now on {self._device} only: {self._name} wrote it")

    def _wait(self) -> None:
        try:
            self._device.sync()
        except RuntimeError as error:
            error.add_note(f"The device reported this after the kernel {self._name}.")
            raise
        if self._settings.syncdebug and self._settings.trace_enqueues:
            say(f"{self._indent}{self._device} has finished {self._name} without an error")
