"""Recording a function's calls after its first in the call log. Each statement here is paid for by every call."""

import functools
import itertools
import sys
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.adapter.events import Call
from tracer.adapter.kernels import numbered_names
from tracer.adapter.native.kernel_clock import kernel_names
from tracer.adapter.tensors import argument_array, local_device_of
from tracer.log.origins import users_frame
from tracer.log.recorder import Recorder
from tracer.log.spans import Span, open_span
from tracer.probes.calls.fingerprints import fingerprint_of
from tracer.probes.calls.logged_values import KeptValues, LoggedValues
from tracer.probes.calls.values import ValueReader
from tracer.store.files.call_segments import CAPACITY, NEXT, SegmentWriter
from tracer.store.format.call_log import Function

# A call that takes this long can afford to tell the progress line, and to have native output put under it.
_SLOW_NS = 20_000_000


class Callee:
    """What the calls of one function share, if they have as many arguments. `is_slow` is of the last one."""

    def __init__(self, call: Call, fields: str, nodes: bytes | None) -> None:
        self.name, self.fields, self.nodes = str(call.name), fields, nodes
        self.is_graph, self.has_result, self.is_slow = call.is_graph, call.has_result, True
        kernel, self.count = call.known_kernel, len(call.arguments)
        self.parameters = kernel.parameters if kernel else call.parameters or numbered_names(self.count)
        # For a kernel: which arguments it reads and writes, unless only a call can show that.
        self.roles = (kernel.read, kernel.written) if kernel and kernel.written is not None else None


class _Known:
    """What a segment knows of a callee: the number of its declaration for each place, and its last tensors."""

    def __init__(self, inputs: LoggedValues, result: LoggedValues) -> None:
        self.functions: dict[int, int] = {}
        self.inputs, self.result = inputs, result
        self.chosen: dict[tuple[str, tuple[bool, ...]], LoggedValues] = {}  # Some of a kernel's arguments, by role.
        # The code, instruction and declaration of the last call, if the program's own code made it.
        self.code: object = None
        self.instruction = self.function = 0


class CallLog(Span):
    """It takes one call at a time, and is the open span meanwhile. `id` is that of the running kernel or call."""

    def __init__(self, recorder: Recorder, idle: list["CallLog"]) -> None:
        self.run_key, self.outer, self.activity, self.owner = recorder.run_key, None, "", None
        self.ended = self._ended_out_of_order = False
        self._recorder, self._idle = recorder, idle
        self._process, self._origin = recorder.process, recorder.manifest.origin
        self._reader: ValueReader = recorder.extra(ValueReader)
        self._fingerprints: list[bytes | None] = []
        self._open_segment(None)

    @property
    def id(self) -> int:  # type: ignore[override]
        return self._segment.open_id()

    def record(self, call: Call, callee: Callee, number: int) -> Iterator[None]:
        """As a handler of the call's event."""
        if self.begin_call(callee, call.arguments, number, sys._getframe(1)):
            call.kernel_log, started = self, time.monotonic_ns()
            yield
            ended = call.ended or time.monotonic_ns()
            self.end_call(call.arguments, call.result, call.error, call.started or started, ended)

    def begin_call(self, callee: Callee, arguments: Sequence[Any], number: int, frame: Any) -> bool:
        """`number` counts the calls of that name. The program's code is in `frame`, or above it."""
        recorder = self._recorder
        try:
            if self._segment.is_full:
                self._segment.seal()
                self._open_segment(self._values)
            segment = self._segment
            if segment.names != len(kernel_names):
                segment.declare_names(kernel_names)
            known = self._known_of.get(callee) or self._meet(callee)
            self._callee, self._known, self._number = callee, known, number
            if frame.f_code is not known.code or frame.f_lasti != known.instruction:
                self._find_place(frame)
            parent = recorder.base if (outer := open_span.get()) is None else recorder.parent()
            segment.begin_call(known.function, parent, recorder.thread(), time.monotonic_ns() - self._origin)
            if callee.is_graph:
                known.inputs.add(arguments, number)
            elif callee.roles:
                self._add_chosen("input", arguments, callee.roles[0])
            else:
                self._fingerprints = _fingerprints_of(arguments)
            self.outer = outer
            open_span.set(self)
            if callee.is_slow:
                self._mark(f"running {callee.name}")
        except BaseException as error:
            self._abandon(error)
            return False
        return True

    def end_call(
        self, arguments: Sequence[Any], result: Any, error: BaseException | None, started: int, ended: int
    ) -> None:
        """The times are those of the monotonic clock."""
        recorder, callee, origin = self._recorder, self._callee, self._origin
        try:
            if recorder.process != self._process:  # A forked child leaves the call to its parent.
                open_span.set(self.outer)
                return
            if error is not None:
                recorder.forget_error()
                recorder.error(error, self.id)
                self._segment.close_open_calls(ended - origin, has_failed=True)
            self._segment.end_call(started - origin, ended - origin)
            if not callee.is_graph:
                self._add_results_of_kernel(arguments, result, error)
            elif error is None:
                self._known.result.add((result,), self._number)
            open_span.set(self.outer)
            callee.is_slow = ended - started > _SLOW_NS
            if self.activity:
                self._mark("")
            self._idle.append(self)
        except BaseException as own:
            self._abandon(own)

    def prepare(self) -> bool:
        with self._recorder.guard:
            segment = self._segment
            segment.declare_names(kernel_names)
            if segment.cursor[NEXT] == segment.cursor[CAPACITY]:
                segment.grow()
            return True
        return False

    def _abandon(self, error: BaseException) -> None:
        """After a fault of tracer's, or a signal such as Ctrl-C. This log takes no more calls."""
        if open_span.get() is self:
            open_span.set(self.outer)
        is_own_fault = isinstance(error, Exception) and self._recorder.fault(error)
        self._segment.close_open_calls(self._recorder.now(), has_failed=not is_own_fault)
        if not is_own_fault:
            raise error

    def _open_segment(self, previous: KeptValues | None) -> None:
        recorder = self._recorder
        self._segment = SegmentWriter(recorder.spool, recorder.writer, self._origin)
        self._values = KeptValues(recorder, self._segment, previous)
        self._known_of: dict[Callee, _Known] = {}
        self.cursor_address = self._segment.cursor_address

    def _find_place(self, frame: Any) -> None:
        known, callee, users = self._known, self._callee, users_frame(frame)
        if (place := self._recorder.place(users)) not in known.functions:
            known.functions[place] = self._segment.number_of(Function(callee.name, place, callee.fields, callee.nodes))
        known.function, known.instruction = known.functions[place], frame.f_lasti
        known.code = frame.f_code if users is not None and users is frame else None

    def _mark(self, activity: str) -> None:
        self.activity = activity
        self._recorder.mark()

    def _meet(self, callee: Callee) -> _Known:
        result = (0, "output") if callee.is_graph else (len(callee.parameters), "result")
        inputs = self._logged_values(callee, "input", list(enumerate(callee.parameters))[: callee.count])
        known = self._known_of[callee] = _Known(inputs, self._logged_values(callee, "output", [result]))
        return known

    def _logged_values(self, callee: Callee, role: str, places: list[tuple[int, str]]) -> LoggedValues:
        # Through a proxy, so that a segment's files are closed as soon as it is replaced or its run has ended.
        read = functools.partial(
            self._reader.array, callee.name, call=weakref.proxy(self), covers_caches=callee.has_result
        )
        return LoggedValues(self._values, role, places, read)

    def _add_chosen(self, role: str, arguments: Sequence[Any], chosen: Sequence[bool]) -> None:
        if (values := self._known.chosen.get(key := (role, tuple(chosen)))) is None:
            places = list(itertools.compress(enumerate(self._callee.parameters), chosen))
            values = self._known.chosen[key] = self._logged_values(self._callee, role, places)
        values.add(list(itertools.compress(arguments, chosen)), self._number)

    def _add_results_of_kernel(self, arguments: Sequence[Any], result: Any, error: BaseException | None) -> None:
        if self._callee.roles:
            written = self._callee.roles[1]
        else:
            written = [
                before != now for before, now in zip(self._fingerprints, _fingerprints_of(arguments), strict=True)
            ]
            self._add_chosen("input", arguments, [not is_written for is_written in written])
        if error is None:
            self._add_chosen("output", arguments, written)
        if result is not None:
            self._known.result.add((result,), self._number)


def _fingerprints_of(arguments: Sequence[Any]) -> list[bytes | None]:
    found = (None if local_device_of(each) else argument_array(each) for each in arguments)
    return [None if array is None else fingerprint_of(array) for array in found]
