"""The entries for calls of compiled code, for copies between devices, and for what the adapter could not see."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tvm_ffi

from tracer.adapter import caches
from tracer.adapter.events import HOST, CacheCall, Call, Copy, Gap, InnerCall
from tracer.adapter.kernels import Kernel, numbered_names
from tracer.adapter.tensors import argument_array, size_in_bytes
from tracer.log.recorder import Recorder
from tracer.log.spans import Span
from tracer.probes.passes.entries import has_code_of
from tracer.probes.passes.model_nodes import attach_nodes_of
from tracer.probes.stores.logging import log_stores
from tracer.probes.subscribers import recording, traced_settings
from tracer.store.format import arrays, records


@recording.on(Call)
def _record_call(recorder: Recorder, call: Call) -> Iterator[None]:
    if call.is_graph:
        return _record_graph_call(recorder, call)
    return _record_timed_kernel(recorder, call) if call.is_timed else _record_kernel_call(recorder, call, [])


@recording.on(InnerCall)
def _record_inner_call(recorder: Recorder, call: InnerCall) -> Iterator[None]:
    if call.is_graph or recorder.settings.log_level < 2:
        span = _begin(recorder, call)
        yield
        span.end(call.error)
    else:
        labels = call.parent.call_sites.next_labels(call.name) if isinstance(call.parent, Call) else []
        yield from _record_kernel_call(recorder, call, labels)


@recording.on(CacheCall)
def _record_read_by_python(recorder: Recorder, call: CacheCall) -> Iterator[None]:
    """A cache's content is not recorded, so all that leaves it must be."""
    if not caches.reads_a_cache(call.name):
        return
    span = recorder.begin("call", call.name, {}, f"running {call.name}")
    yield
    span.end(call.error)
    if call.error is None:
        results = caches.result_arguments(call.name, call.arguments) | {"result": call.result}
        _keep_values(recorder, span, call, "output", list(results.items()))


@recording.on(Gap)
def _record_gap(recorder: Recorder, gap: Gap) -> None:
    is_missed = gap.unseen != "inner_calls" or recorder.settings.log_level >= 2  # Below that, they have no values.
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


def _begin(recorder: Recorder, call: Call) -> Span:
    if call.is_timed:
        return recorder.begin("call", call.name, {"timed": True}, f"timing {call.name}")
    return recorder.begin("call", call.name, {}, f"running {call.name}")


def _record_graph_call(recorder: Recorder, call: Call) -> Iterator[None]:
    span = _begin(recorder, call)
    attach_nodes_of(recorder, span.id, call.build)
    _keep_values(recorder, span, call, "input", list(zip(call.parameters, call.arguments, strict=False)))
    span.started = recorder.now()
    yield
    span.end(call.error)
    if call.error is not None:
        return
    if call.has_result:
        _keep_values(recorder, span, call, "output", [("output", call.result)])
    elif not has_code_of(recorder, call.build):  # Otherwise the code and the inputs stand for the result.
        text = f"TVM discards the result of {call.name}, and its code was not compiled in this run"
        recorder.note(text, gap="values", parent=span.id)


def _record_kernel_call(recorder: Recorder, call: Call, labels: list[str]) -> Iterator[None]:
    """A kernel writes its results into some of its arguments.

    What an output held before is often uninitialised memory, so it is an input too only if the kernel reads it.
    """
    arguments = call.arguments
    kernel = call.kernel if call.kernel and len(call.kernel.parameters) == len(arguments) else None
    names = kernel.parameters if kernel else numbered_names(len(arguments))
    span, written, hashes_before, logged = _begin(recorder, call), None, [], None

    def keep(role: str, chosen: Iterable[bool]) -> None:
        for position in itertools.compress(range(len(arguments)), chosen):
            if (array := argument_array(arguments[position])) is not None:
                label = labels[position] if position < len(labels) else ""
                recorder.blob_writer.tensor(span.id, role, position, names[position], array, label)
            elif not isinstance(call, InnerCall):  # What a graph passes on is in its own inputs, or in its IR.
                _keep_values(recorder, span, call, role, [(names[position], arguments[position])], position)

    try:
        with recorder.guard:
            if kernel and (written := kernel.written) is not None:
                keep("input", _read_parameters(kernel))
            else:  # Only the call itself can show which arguments are outputs.
                hashes_before = list(map(_hash, arguments))
            logged = log_stores(recorder, span, call, kernel, labels)
            span.started = recorder.now()
    except BaseException as error:  # Such as Ctrl-C in an instrumented kernel.
        span.end(error)
        raise
    yield
    span.end(call.error)
    if logged and call.error is None:
        with recorder.guard:
            logged.check()
    with recorder.guard:
        if written is None:
            written = [before != _hash(each) for before, each in zip(hashes_before, arguments, strict=True)]
            keep("input", (not each for each in written))
        if call.error is None:
            keep("output", written)
    if call.result is not None:
        _keep_values(recorder, span, call, "output", [("result", call.result)], len(arguments))


def _record_timed_kernel(recorder: Recorder, call: Call) -> Iterator[None]:
    """What a kernel leaves in a buffer that it also reads depends on how often it ran, so that is left out."""
    span, kernel, outputs = _begin(recorder, call), call.kernel, []
    if kernel and kernel.written is not None:
        is_read, arguments = _read_parameters(kernel), zip(kernel.parameters, call.arguments, strict=False)
        for position, argument in enumerate(arguments):
            if is_read[position]:
                _keep_values(recorder, span, call, "input", [argument], position)
            else:
                outputs.append((position, argument))
        if len(outputs) < sum(kernel.written):
            recorder.note(f"what the timed calls of {call.name} update in place is not recorded", gap="values")
    else:
        recorder.note(f"the arguments of the timed calls of {call.name} are not recorded", gap="values")
    span.started = recorder.now()
    yield
    span.end(call.error)
    for position, argument in outputs if call.error is None else ():
        _keep_values(recorder, span, call, "output", [argument], position)


def _read_parameters(kernel: Kernel) -> list[bool]:
    return [not written or updated for written, updated in zip(kernel.written or (), kernel.updated, strict=True)]


def _keep_values(
    recorder: Recorder, span: Span, call: Call | CacheCall, role: str, values: Sequence[tuple[str, Any]], first: int = 0
) -> None:
    """Record named arguments or results, which may be nested tuples."""
    with recorder.guard:
        leaves = [leaf for name, value in values for leaf in _leaves(name, value)]
        for position, (name, value) in enumerate(leaves, first):
            if (array := argument_array(value)) is not None and arrays.is_number_type(array.dtype):
                recorder.blob_writer.tensor(span.id, role, position, name, array)
            elif value is not None:
                recorder.extra(_OpaqueObjects).note(span, call, name, value)


class _OpaqueObjects:
    """The notes on arguments and results that are not numbers. Each is made once."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._noted: set[tuple[type, str | None]] = set()

    def note(self, span: Span, call: Call | CacheCall, name: str, value: Any) -> None:
        # A cache leaves no gap as long as each call that reads it has its results recorded.
        is_covered = caches.is_cache(value) and (isinstance(call, CacheCall) or (call.has_result and not call.is_timed))
        if (key := (type(value), None if is_covered else call.name)) in self._noted:
            return
        self._noted.add(key)
        kind = type(value).__name__
        if is_covered:
            text = (
                f"{name} of {call.name} is a cache ({kind}); "
                "a cache's content is not recorded, only the results of the calls that read it"
            )
            self._recorder.note(text, parent=span.id, opaque_cache=True)
        else:
            text = f"{call.name}'s {name} is a {kind}, whose content is not recorded"
            self._recorder.note(text, gap="values", parent=span.id)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple | list | tvm_ffi.Array) and not isinstance(value, tvm_ffi.Shape):
        for number, item in enumerate(value):
            yield from _leaves(f"{name}.{number}", item)
    elif isinstance(value, str):
        yield name, np.frombuffer(value.encode(errors="surrogatepass"), np.uint8)
    else:
        yield name, value


def _hash(argument: Any) -> bytes | None:
    array = argument_array(argument)
    return None if array is None else records.content_hash(arrays.raw_bytes(array))
