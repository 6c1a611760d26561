"""The entries for calls of compiled code, for copies between devices, and for what the adapter could not see."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tracer.adapter import caches
from tracer.adapter.events import HOST, CacheCall, Call, Copy, Gap, InnerCall
from tracer.adapter.kernels import numbered_names
from tracer.adapter.tensors import argument_array, local_device_of, size_in_bytes
from tracer.log.recorder import Recorder
from tracer.log.spans import Span, open_span
from tracer.probes.calls.choosing import CallChooser, fields_of
from tracer.probes.calls.fingerprints import fingerprint_of
from tracer.probes.calls.repeats import CallLog
from tracer.probes.calls.values import ValueReader, leaves_of
from tracer.probes.passes.entries import has_code_of
from tracer.probes.passes.model_nodes import attach_nodes_of
from tracer.probes.stores.logging import log_stores
from tracer.probes.subscribers import recording, traced_settings
from tracer.store.format.records import CPU_SECONDS, MEASURED

_MOST_MEASUREMENTS = 200
_IN_FULL = object()  # Attached to a call that `record_in_full` names.


@recording.on(Call)
def _record_call(recorder: Recorder, call: Call) -> Iterator[None]:
    chooser: CallChooser = recorder.extra(CallChooser)
    number = chooser.count(call.name)
    if logged := chooser.logged(call, number):
        return logged
    values = _Values(recorder, call, in_full=chooser.is_wanted_in_full(call.name, number))
    if call.is_graph:
        return _record_graph_call(recorder, call, values)
    if call.is_timed:
        return _record_timed_kernel(recorder, call, values)
    return _record_kernel_call(recorder, call, [], values)


@recording.on(InnerCall)
def _record_inner_call(recorder: Recorder, call: InnerCall) -> Iterator[None]:
    if call.is_graph or recorder.settings.log_level < 2:
        span = _begin(recorder, call)
        yield
        _end(recorder, span, call)
    else:
        labels = call.parent.call_sites.next_labels(call.name) if isinstance(call.parent, Call) else []
        values = _Values(recorder, call, in_full=any(each is _IN_FULL for each in recording.attached_to_open_events()))
        yield from _record_kernel_call(recorder, call, labels, values)


@recording.on(CacheCall)
def _record_read_by_python(recorder: Recorder, call: CacheCall) -> Iterator[None]:
    """A cache's content is not recorded, so all that leaves it must be."""
    if not caches.reads_a_cache(call.name):
        return
    chooser: CallChooser = recorder.extra(CallChooser)
    values = _Values(recorder, call, in_full=chooser.is_wanted_in_full(call.name, chooser.count(call.name)))
    span = recorder.begin("call", call.name, fields_of(call), f"running {call.name}")
    yield
    span.end(call.error)
    if call.error is None:
        results = caches.result_arguments(call.name, call.arguments) | {"result": call.result}
        values.keep(span, "output", list(results.items()))


@recording.on(Gap)
def _record_gap(recorder: Recorder, gap: Gap) -> None:
    is_repeat = recorder.extra(CallChooser).has_noted(gap.text) and isinstance(open_span.get(), CallLog)
    is_missed = gap.unseen != "inner_calls" or recorder.settings.log_level >= 2  # Below that, they have no values.
    if not is_repeat:
        recorder.note(gap.text, gap="values" if is_missed else "")


@recording.on(Copy)
def _record_copy(recorder: Recorder, copy: Copy) -> Iterator[None]:
    stays_in_memory = all(place == HOST or place.startswith("cpu") for place in (copy.source, copy.destination))
    if stays_in_memory and not ((settings := traced_settings()) and settings.shows_copies):
        return
    text = f"{copy.name} from {copy.source} to {copy.destination}"
    span = recorder.begin("transfer", text, {"bytes": size_in_bytes(copy.tensor)})
    yield
    span.end(copy.error)


class _Values:
    """Records the arguments and results of one call."""

    def __init__(self, recorder: Recorder, call: Call | CacheCall, *, in_full: bool) -> None:
        self._recorder, self._function, self.in_full = recorder, call.name, in_full
        self._reads_devices = in_full or recorder.settings.log_level >= 2
        covers_caches = isinstance(call, CacheCall) or (call.has_result and not call.is_timed)
        self._options = {"covers_caches": covers_caches, "reads_devices": self._reads_devices}
        if in_full:
            recording.attach(call, _IN_FULL)

    def array(self, value: Any) -> Any:
        return argument_array(value) if self._reads_devices or not local_device_of(value) else None

    def fingerprint(self, value: Any) -> bytes | None:
        return None if (array := self.array(value)) is None else fingerprint_of(array)

    def keep(self, span: Span, role: str, values: Sequence[tuple[str, Any]], first: int = 0) -> None:
        """The values have names, and may be nested tuples."""
        recorder = self._recorder
        with recorder.guard:
            reader: ValueReader = recorder.extra(ValueReader)
            for position, (name, value) in enumerate(leaves_of(values), first):
                if (array := reader.array(self._function, name, value, span, **self._options)) is not None:
                    recorder.blob_writer.tensor(span.id, role, position, name, array, in_full=self.in_full)


def _begin(recorder: Recorder, call: Call) -> Span:
    return recorder.begin("call", call.name, fields_of(call), f"{'timing' if call.is_timed else 'running'} {call.name}")


def _end(recorder: Recorder, span: Span, call: Call) -> None:
    origin = recorder.manifest.origin
    span.started = call.started - origin if call.started else span.started
    span.stopped = call.ended - origin if call.ended and call.error is None else None
    if call.cpu_seconds is not None:
        span.added[CPU_SECONDS] = round(call.cpu_seconds, 7)
    if call.measured:
        span.added[MEASURED] = list(call.measured[:_MOST_MEASUREMENTS])
    span.end(call.error)


def _record_graph_call(recorder: Recorder, call: Call, values: _Values) -> Iterator[None]:
    span = _begin(recorder, call)
    attach_nodes_of(recorder, span.id, call.build)
    values.keep(span, "input", list(zip(call.parameters, call.arguments, strict=False)))
    yield
    _end(recorder, span, call)
    if call.error is not None:
        return
    if call.has_result:
        values.keep(span, "output", [("output", call.result)])
    elif not has_code_of(recorder, call.build):  # Otherwise the code and the inputs stand for the result.
        text = f"TVM discards the result of {call.name}, and its code was not compiled in this run"
        recorder.note(text, gap="values", parent=span.id)


def _record_kernel_call(recorder: Recorder, call: Call, labels: list[str], values: _Values) -> Iterator[None]:
    """A kernel writes its results into some of its arguments.

    What an output held before is often uninitialised memory, so it is an input too only if the kernel reads it.
    """
    arguments, kernel = call.arguments, call.known_kernel
    names = kernel.parameters if kernel else numbered_names(len(arguments))
    span, written, hashes_before, logged = _begin(recorder, call), None, [], None

    def keep(role: str, chosen: Iterable[bool]) -> None:
        for position in itertools.compress(range(len(arguments)), chosen):
            if (array := values.array(arguments[position])) is not None:
                label = labels[position] if position < len(labels) else ""
                name = names[position]
                recorder.blob_writer.tensor(span.id, role, position, name, array, label, in_full=values.in_full)
            elif not isinstance(call, InnerCall):  # What a graph passes on is in its own inputs, or in its IR.
                values.keep(span, role, [(names[position], arguments[position])], position)

    try:
        with recorder.guard:
            if kernel and (written := kernel.written) is not None:
                keep("input", kernel.read)
            else:  # Only the call itself can show which arguments are outputs.
                hashes_before = list(map(values.fingerprint, arguments))
            logged = log_stores(recorder, span, call, kernel, labels)
            span.started = recorder.now()
    except BaseException as error:  # Such as Ctrl-C in an instrumented kernel.
        span.end(error)
        raise
    yield
    _end(recorder, span, call)
    if logged and call.error is None:
        with recorder.guard:
            logged.check()
    with recorder.guard:
        if written is None:
            hashes_after = map(values.fingerprint, arguments)
            written = [before != after for before, after in zip(hashes_before, hashes_after, strict=True)]
            keep("input", (not each for each in written))
        if call.error is None:
            keep("output", written)
    if call.result is not None:
        values.keep(span, "output", [("result", call.result)], len(arguments))


def _record_timed_kernel(recorder: Recorder, call: Call, values: _Values) -> Iterator[None]:
    """What a kernel leaves in a buffer that it also reads depends on how often it ran, so that is left out."""
    span, kernel, outputs = _begin(recorder, call), call.kernel, []
    if kernel and kernel.written is not None:
        for position, argument in enumerate(zip(kernel.parameters, call.arguments, strict=False)):
            if kernel.read[position]:
                values.keep(span, "input", [argument], position)
            else:
                outputs.append((position, argument))
        if len(outputs) < sum(kernel.written):
            recorder.note(f"what the timed calls of {call.name} update in place is not recorded", gap="values")
    else:
        recorder.note(f"the arguments of the timed calls of {call.name} are not recorded", gap="values")
    yield
    _end(recorder, span, call)
    for position, argument in outputs if call.error is None else ():
        values.keep(span, "output", [argument], position)
