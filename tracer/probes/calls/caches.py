"""What goes into KV caches and comes out of them, so that `why` can follow a value from one step to another."""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import xxhash

from tracer.adapter import caches
from tracer.adapter.events import CacheCall, Call, ExternalCall
from tracer.adapter.tensors import as_array
from tracer.log.recorder import Recorder
from tracer.log.spans import Span
from tracer.probes.subscribers import recording
from tracer.store.format import arrays
from tracer.store.format.caches import CacheAccess


class _Cache:
    def __init__(self, number: int) -> None:
        self.number = number
        self.hashes: dict[int, int] = {}  # Of the rows that a recorded write has filled.


class _Caches:
    """By address, so that none is kept alive. A new one at an old address starts with a write of all its rows."""

    def __init__(self, _: Recorder) -> None:
        self._known: dict[int, _Cache] = {}

    def of(self, cache: Any) -> _Cache:
        return self._known.setdefault(cache.__chandle__(), _Cache(len(self._known) + 1))


@recording.on(Call)
def _ask_for_accesses(recorder: Recorder, call: Call) -> None:
    if call.is_graph and recorder.settings.logs_stores:
        call.externals |= caches.function_names()


@recording.on(ExternalCall)
def _record_access_by_graph(recorder: Recorder, call: ExternalCall) -> Iterator[None] | None:
    if not (recorder.settings.logs_stores and call.name in caches.function_names()):
        return None
    return _record_read(recorder, call) if caches.reads_a_cache(call.name) else _record_write(recorder, call)


@recording.on(CacheCall)
def _record_write_by_python(recorder: Recorder, call: CacheCall) -> Iterator[None] | None:
    return _record_write(recorder, call) if recorder.settings.logs_stores else None


def _record_write(recorder: Recorder, call: ExternalCall | CacheCall) -> Iterator[None]:
    if call.name not in (caches.CREATE, caches.APPEND, caches.UPDATE, *caches.OVERRIDES):
        return
    yield
    if call.error is not None:
        return
    with recorder.guard:
        cache: _Cache = recorder.extra(_Caches).of(call.result)
        function = call.name.removeprefix("vm.builtin.")
        writer = f"{function}, called from Python" if isinstance(call, CacheCall) else function
        if call.name not in (caches.APPEND, caches.UPDATE):
            cache.hashes.clear()
            return _note_change(recorder, CacheAccess(cache.number, 0, changed_by=writer))
        rows = np.asarray(as_array(call.arguments[1]))
        first = caches.filled_rows(call.result) - len(rows)
        cache.hashes.update(enumerate(map(_hash, rows), first))
        if isinstance(call, CacheCall):
            return _note_change(recorder, CacheAccess(cache.number, first, len(rows), changed_by=writer))
        _record(recorder, "write to", CacheAccess(cache.number, first, len(rows)), "input", {"rows": rows})


def _record_read(recorder: Recorder, call: ExternalCall) -> Iterator[None]:
    yield
    if call.error is not None or not (call.arguments and caches.is_cache(call.arguments[0])):
        return
    with recorder.guard:
        cache: _Cache = recorder.extra(_Caches).of(call.arguments[0])
        results = caches.result_arguments(call.name, call.arguments) | {"result": call.result}
        values = {name: array for name, each in results.items() if (array := as_array(each)) is not None}
        if call.name == caches.VIEW:
            _check_rows(recorder, cache, values["result"])
            _record(recorder, "view of", CacheAccess(cache.number), "output", {"rows": values["result"]})
        elif values:
            access = CacheAccess(cache.number, computed_by=call.name.removeprefix("vm.builtin."))
            _record(recorder, "read of", access, "output", values)


def _check_rows(recorder: Recorder, cache: _Cache, rows: arrays.Array) -> None:
    """A view shares the cache's memory, so whoever holds one can write to it."""

    def has_changed(row: int) -> bool:
        return row in cache.hashes and cache.hashes[row] != _hash(rows[row])

    for stretch in [list(group) for changed, group in itertools.groupby(range(len(rows)), has_changed) if changed]:
        for row in stretch:
            del cache.hashes[row]
        _note_change(recorder, CacheAccess(cache.number, stretch[0], len(stretch), "something that is not recorded"))


def _note_change(recorder: Recorder, access: CacheAccess) -> None:
    _record(recorder, "write to", access, "input", {})


def _record(recorder: Recorder, what: str, access: CacheAccess, role: str, values: dict[str, arrays.Array]) -> None:
    span: Span = recorder.begin("transfer", f"{what} cache {access.cache}", msgspec.to_builtins(access))
    try:
        for position, (name, array) in enumerate(values.items()):
            recorder.blob_writer.tensor(span.id, role, position, name, array)
    finally:
        span.end(None)


def _hash(row: arrays.Array) -> int:
    return xxhash.xxh3_64_intdigest(arrays.raw_bytes(np.asarray(row)))
