"""Running a kernel's twin for one call, and turning what it writes into chunks."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import tvm
import tvm_ffi

from tracer.log.recorder import Recorder, Span
from tracer.probes.kernels import Kernel
from tracer.probes.routines.rows import FLUSH_FUNCTION
from tracer.probes.routines.twins import CannotLog, Twin, build_twin
from tracer.probes.tensors import as_array
from tracer.probes.watching import Muted
from tracer.settings.patterns import compile_pattern
from tracer.store import arrays, chunks, records, tray
from tracer.store.spool import Counter

_current = threading.local()


class _Twins:
    """One process's twins and trays for one run."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        pattern = recorder.settings.routine_kernels
        self._pattern = compile_pattern(pattern, "routine_kernels") if pattern else None
        self._twins: dict[Kernel | str, Twin | None] = {}
        self._trays = threading.local()
        self.failed = False

    def twin(self, name: str, kernel: Kernel | None) -> Twin | None:
        key = kernel or name
        if key not in self._twins:
            self._twins[key] = None
            if self._pattern is None or self._pattern.search(name):
                try:
                    self._twins[key] = self._build(kernel)
                except CannotLog as reason:
                    self._recorder.note(f"the stores of {name} are not logged: {reason}", gap="stores")
        return self._twins[key]

    def tray(self) -> tray.Tray:
        if not hasattr(self._trays, "tray"):
            self._trays.tray = tray.Tray.create(self._recorder.spool.new_tray_path())
        own: tray.Tray = self._trays.tray
        return own

    def _build(self, kernel: Kernel | None) -> Twin:
        if kernel is None:
            raise CannotLog("it was not compiled from TIR while a run was open")
        return build_twin(kernel, self._recorder.settings)


class Replay:
    def __init__(self, recorder: Recorder, span: Span, twin: Twin, kernel: Kernel, arguments: Sequence[Any]) -> None:
        self._recorder, self._span, self._twin, self._kernel = recorder, span, twin, kernel
        self._arguments = [_tensor_or_same(argument) for argument in arguments]
        self._copies = _copies(self._arguments, kernel.written)
        self._twins: _Twins = recorder.extra(_Twins)
        self._tray = self._twins.tray()
        self._complete = False
        self._refusal = ""

    def run(self) -> None:
        self._tray.begin(self._span.id, self._recorder.keeper.json(self._twin.layout), self._twin.layout.width)
        _current.replay = self
        stop = 0
        try:
            with Muted():
                stop = self._twin.function(*self._copies, tvm.runtime.from_dlpack(self._tray.words))
            self._complete = not stop
        except (RuntimeError, ValueError, TypeError) as error:  # Most likely, the real call fails the same way.
            self._refusal = str(error).strip().partition("\n")[0]
        finally:
            _current.replay = None
            self.flush()
            self._report(stop)
            self._tray.finish()

    def flush(self) -> None:
        rows, kept = self._tray.rows(), 0
        if len(rows) and not self._twins.failed:
            self._twins.failed = True  # Until shown otherwise: a full disk ends the logging.
            with self._recorder.guard:
                kept = self._keep(rows)
                self._twins.failed = False
        self._tray.advance(kept)

    def check(self) -> None:
        """Mark the call if the real kernel's outputs are not the twin's."""
        if self._refusal:
            self._note(f"the stores of {self._kernel.name} are not logged: {self._refusal}")
        for name, real, copy in zip(self._kernel.parameters, self._arguments, self._copies, strict=True):
            if self._complete and copy is not real and (actual := as_array(real)) is not None:
                logged = as_array(copy)
                assert logged is not None
                if arrays.raw_bytes(actual) != arrays.raw_bytes(logged) and (
                    count := arrays.differing(actual, logged).sum()
                ):
                    text = (
                        f"the logged values of {name} differ from the real ones in {count:,} of {actual.size:,} "
                        "elements"
                    )
                    self._note(text, disagrees=name)

    def _keep(self, rows: arrays.Array) -> int:
        before = self._recorder.writer.add(Counter.STORES, len(rows))
        kept = rows[: max(self._recorder.settings.routine_max_stores - before, 0)]
        if len(kept):
            data, bounds = chunks.encode(kept, self._twin.layout)
            self._recorder.emit(
                records.Chunk(self._span.id, self._tray.first, len(kept), self._tray.sites, bounds, data), {}
            )
        return len(kept)

    def _report(self, stop: int) -> None:
        self._span.added["stores"] = self._tray.first
        if self._tray.dropped:
            self._span.added["stores_dropped"] = self._tray.dropped
            if not self._twins.failed:
                self._note(tray.dropped_text(self._tray.dropped), dropped=self._tray.dropped)
        if stop:
            self._note(f"the log of {self._kernel.name} stops early: {self._twin.stops[stop - 1]}")

    def _note(self, text: str, **fields: Any) -> None:
        self._recorder.note(text, gap="stores", parent=self._span.id, **fields)


def replay(recorder: Recorder, span: Span, name: str, kernel: Kernel | None, arguments: Sequence[Any]) -> Replay | None:
    """Log the stores that this call is about to make, if the settings ask for them."""
    if not (recorder.settings.debug_log_from_routines and recorder.settings.log_level >= 2):
        return None
    twins: _Twins = recorder.extra(_Twins)
    if twins.failed or (twin := twins.twin(name, kernel)) is None or kernel is None:
        return None
    call = Replay(recorder, span, twin, kernel, arguments)
    call.run()
    return call


@tvm.register_global_func(FLUSH_FUNCTION)
def _flush() -> None:
    _current.replay.flush()


def _tensor_or_same(argument: Any) -> Any:
    if hasattr(argument, "__dlpack__") and not isinstance(argument, tvm_ffi.Tensor):
        return tvm_ffi.from_dlpack(argument)
    return argument


def _copies(arguments: list[Any], written: list[bool] | None) -> list[Any]:
    """The arguments for the twin: copies of those that it may write. One tensor passed twice stays one."""
    tensors = [
        argument
        for position, argument in enumerate(arguments)
        if isinstance(argument, tvm_ffi.Tensor) and (written is None or written[position])
    ]
    copies = {_identity(tensor): _copy(tensor) for tensor in tensors}
    return [copies.get(_identity(each), each) if isinstance(each, tvm_ffi.Tensor) else each for each in arguments]


def _identity(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tuple(tensor.shape), str(tensor.dtype)


def _copy(tensor: Any) -> Any:
    copy = tvm.runtime.empty(tensor.shape, tensor.dtype)
    if tensor.is_contiguous():
        size = (tensor.numel() * tensor.dtype.bits * tensor.dtype.lanes + 7) // 8
        ctypes.memmove(copy.data_ptr(), tensor.data_ptr(), size)
        return copy
    return copy.copyfrom(as_array(tensor))
