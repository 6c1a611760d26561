"""Running an instrumented kernel for one call, and keeping what it writes."""

import itertools
import threading
from typing import Any

import numpy as np
import tvm

from tracer.adapter.dispatch import Muted
from tracer.adapter.events import Call
from tracer.adapter.kernels import Kernel
from tracer.adapter.tensors import argument_array, as_array
from tracer.log.recorder import Recorder
from tracer.log.spans import Span
from tracer.probes.stores import copies
from tracer.probes.stores.instrumenting import InstrumentedKernel, build_instrumented
from tracer.probes.stores.platforms import FLUSH_FUNCTION, CannotLog
from tracer.recording.kept_stores import keep_stores
from tracer.settings.patterns import compile_pattern
from tracer.store.files.spool import Counter
from tracer.store.files.store_buffer import STOP, StoreBuffer
from tracer.store.format import arrays
from tracer.store.read.gaps import dropped_text

_current = threading.local()


class _StoreLogger:
    """One process's instrumented kernels and store buffers for one run."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        pattern = recorder.settings.routine_kernels
        self._pattern = compile_pattern(pattern, "routine_kernels") if pattern else None
        self._built: dict[Kernel | str, InstrumentedKernel | None] = {}
        self._building = threading.RLock()
        self._thread = threading.local()
        self.failed = False

    def instrumented(self, name: str, kernel: Kernel | None) -> InstrumentedKernel | None:
        key = kernel or name
        with self._building:
            if key not in self._built:
                self._built[key] = None
                if self._pattern is None or self._pattern.search(name):
                    try:
                        self._built[key] = self._build(kernel)
                    except CannotLog as reason:
                        self._recorder.note(f"the stores of {name} are not logged: {reason}", gap="stores")
            return self._built[key]

    def buffer(self) -> StoreBuffer:
        """This thread's."""
        recorder, buffer = self._recorder, getattr(self._thread, "buffer", None)
        if buffer is None:
            buffer = self._thread.buffer = StoreBuffer.create(recorder.spool.store_buffer_path(recorder.thread()))
            if recorder.settings.debug_log_to_stream_files:
                name = recorder.spool.stream_name(buffer.name)
                recorder.note(f"this thread's stores are in the file {name}, not here", gap="stores")
        return buffer

    def _build(self, kernel: Kernel | None) -> InstrumentedKernel:
        if kernel is None:
            raise CannotLog("it was neither compiled from TIR nor exported while a run was open")
        return build_instrumented(kernel, self._recorder.settings)


class LoggedCall:
    def __init__(
        self, recorder: Recorder, span: Span, instrumented: InstrumentedKernel, call: Call, labels: list[str]
    ) -> None:
        assert call.kernel is not None
        self._recorder, self._span, self._labels = recorder, span, labels
        self._instrumented, self._kernel = instrumented, call.kernel
        self._arguments = call.arguments  # Some outputs are there only after the call.
        with Muted():
            given = list(map(copies.as_tvm, call.arguments))
            on_host = instrumented.device_words is None
            self._copies = copies.to_work_on(given, call.kernel.written, on_host=on_host)
        self._is_copied = [copy is not each for copy, each in zip(self._copies, given, strict=True)]
        self._logger: _StoreLogger = recorder.extra(_StoreLogger)
        self._buffer = self._logger.buffer()
        self._complete = False
        self._refusal = ""
        self._overflow = 0

    def run(self) -> None:
        layout, device_words = self._instrumented.layout, self._instrumented.device_words
        self._buffer.begin(self._span.id, self._recorder.blob_writer.json(layout), layout.width)
        _current.call = self
        try:
            with Muted():
                if device_words is None:
                    self._run_on_host()
                else:
                    self._run_on_device(device_words)
            self._complete = not self._buffer.words[STOP]
        except (RuntimeError, ValueError, TypeError) as error:  # Most likely, the real call fails the same way.
            self._refusal = " ".join(str(error).split())[:300]
        finally:
            _current.call = None
            self.flush()
            self._report()
            self._buffer.finish()

    def flush(self) -> None:
        rows, kept = self._buffer.rows(), None
        if len(rows) and not self._logger.failed:
            with self._recorder.guard:
                kept = self._keep(rows)
            self._logger.failed |= kept is None  # A full disk ends the logging.
        self._buffer.advance(kept or 0)

    def check(self) -> None:
        """Mark the call if the real kernel's outputs are not the instrumented kernel's."""
        if self._refusal:
            self._note(f"the stores of {self._kernel.name} are not logged: {self._refusal}")
        arguments = zip(self._kernel.parameters, self._arguments, self._copies, strict=True)
        for name, real, copy in itertools.compress(arguments, self._is_copied if self._complete else ()):
            actual, logged = np.asarray(argument_array(real)), np.asarray(as_array(copy))
            if actual.tobytes() != logged.tobytes() and (count := int(arrays.differing(actual, logged).sum())):
                share = f"{count:,} of {actual.size:,} elements"
                values = f"the logged values of {name} in {self._kernel.name}"
                self._note(f"{values} differ from the real ones in {share}", disagrees=name)

    def _run_on_host(self) -> None:
        self._instrumented.library["instrumented"](*self._copies, tvm.runtime.from_dlpack(self._buffer.words))

    def _run_on_device(self, size: int) -> None:
        device = next(each.device for each in self._copies if hasattr(each, "device"))
        on_device = tvm.runtime.tensor(np.zeros(size, np.uint32), device)
        self._instrumented.library["instrumented"](*self._copies, on_device)
        self._overflow = self._buffer.take_rows_of(on_device.numpy(), self.flush)

    def _keep(self, rows: arrays.Array) -> int:
        recorder, settings = self._recorder, self._recorder.settings
        before = recorder.writer.add(Counter.STORES, len(rows))
        kept = rows[: max(settings.routine_max_stores - before, 0)]
        names = zip(self._kernel.parameters, self._labels, strict=False)
        labels = {(self._span.id, name): label for name, label in names}
        if chunk := keep_stores(
            settings, recorder.spool, self._buffer, kept, self._instrumented.layout, self._kernel.name, labels
        ):
            recorder.emit(chunk, {})
        return len(kept)

    def _report(self) -> None:
        self._span.added["stores"] = self._buffer.first + self._overflow
        if dropped := self._buffer.dropped + self._overflow:
            self._span.added["stores_dropped"] = dropped
        if self._buffer.dropped and not self._logger.failed:
            self._note(dropped_text(self._buffer.dropped), dropped=self._buffer.dropped)
        if self._overflow:
            self._note(f"{self._overflow:,} stores past cuda_printf_fifo_size were counted and not kept")
        if stop := int(self._buffer.words[STOP]):
            self._note(f"the log of {self._kernel.name} is incomplete: {self._instrumented.stops[stop - 1]}")

    def _note(self, text: str, **fields: Any) -> None:
        self._recorder.note(text, gap="stores", parent=self._span.id, **fields)


def log_stores(
    recorder: Recorder, span: Span, call: Call, kernel: Kernel | None, labels: list[str]
) -> LoggedCall | None:
    """Log the stores that this call is about to make, if the settings ask for them."""
    if not recorder.settings.logs_stores:
        return None
    logger: _StoreLogger = recorder.extra(_StoreLogger)
    if logger.failed or (instrumented := logger.instrumented(call.name, kernel)) is None:
        return None
    logged = LoggedCall(recorder, span, instrumented, call, labels)
    logged.run()
    return logged


@tvm.register_global_func(FLUSH_FUNCTION)
def _flush() -> None:
    _current.call.flush()
