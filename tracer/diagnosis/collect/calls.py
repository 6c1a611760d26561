"""Keeping the arguments and results of the program's calls, each with the history of the code that it ran."""

import os
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import xxhash

from tracer.adapter import events
from tracer.diagnosis.array_files import ArrayFiles
from tracer.diagnosis.collect.collector import Collector, LiveHistory
from tracer.diagnosis.collect.earlier_builds import NoHistory, history_of_library
from tracer.diagnosis.collect.externals import externals_in
from tracer.diagnosis.collect.values import Copier, opaque
from tracer.diagnosis.evidence import ExternalProgress, KeptCall, Repeated, Returned, Step
from tracer.diagnosis.kept_values import ClosureCall, ExternalCall, Opaque, leaves

_LIBRARY = "the path of a library whose history has not been read yet"
_MOST_CALLS, _MOST_BYTES, _MOST_LOOKS = 256, 1 << 32, 1024


class _ClosureOrigin(NamedTuple):
    """The `call` that returned a closure at this `position`. `event` keeps it and what it has captured alive."""

    call: KeptCall
    position: int
    event: events.Call


class _Externals(NamedTuple):
    """Of a running call. It has a `number` if it is in the journal already."""

    number: int | None
    names: frozenset[str]
    calls: list[ExternalCall]


class Calls:
    def __init__(self, collector: Collector) -> None:
        self._collector, self._files = collector, ArrayFiles(collector.journal.folder)
        self._exported: dict[str, LiveHistory | None] = {}
        self._seen: dict[bytes, dict[bytes, int]] = {}
        self._closures: dict[Opaque, _ClosureOrigin] = {}
        self._externals: dict[events.Call, _Externals] = {}
        self._noted: set[str] = set()
        self._kept = self._bytes = self._looks = 0
        subscribe = collector.subscriber.on
        subscribe(events.LibraryExport)(self._export)
        subscribe(events.LibraryLoad)(self._load)
        subscribe(events.KernelLookup)(self._make_machine_code)
        subscribe(events.Gap)(self._gap)
        subscribe(events.Call)(self._call)
        subscribe(events.ExternalCall)(self._external_call)

    def _export(self, collector: Collector, event: events.LibraryExport) -> None:
        self._exported[event.path] = event.build.attachments.get(collector)

    def _load(self, collector: Collector, event: events.LibraryLoad) -> None:
        if history := self._exported.get(event.path):
            event.build.attachments[collector] = history
        else:
            event.build.attachments[_LIBRARY] = event.path

    def _history_for(self, event: events.Call) -> LiveHistory | None:
        attachments = event.build.attachments
        if (path := attachments.pop(_LIBRARY, None)) is not None:
            try:
                with self._collector.paused():
                    attachments[self._collector] = history_of_library(path)
            except NoHistory as reason:
                attachments[NoHistory] = str(reason)
        if (history := attachments.get(self._collector)) is None:
            self._note_unjudged(
                f"{event.name}, since {attachments.get(NoHistory, 'the program did not compile its library')}"
            )
        return history

    def _make_machine_code(self, collector: Collector, event: events.KernelLookup) -> Iterator[None]:
        history = event.build.attachments.get(collector)
        if history is None or history.is_loaded or collector.open_steps():
            return
        collector.begin(event, "codegen", "just-in-time", history.links[-1].version.module)
        yield
        history.is_loaded = event.error is None
        collector.end(event, counts_failure=False)  # An exception here is about a name or a device, not the code.

    def _gap(self, collector: Collector, gap: events.Gap) -> None:
        if gap.unseen != "inner_calls":  # A call is judged as a whole.
            self._note_unjudged(gap.text)

    def _note_unjudged(self, what: str) -> None:
        if what not in self._noted:
            self._noted.add(what)
            self._collector.journal.write(what)

    def _call(self, collector: Collector, event: events.Call) -> Iterator[None]:
        if collector.open_steps() or (history := self._history_for(event)) is None:
            return
        origin = self._origin_of(event.closure)
        function = origin.call.step.name if origin else event.function
        if function is None:
            self._note_unjudged("the calls of a closure whose captured values are not known")
        else:
            yield from self._follow(collector, event, function, history, origin)

    def _follow(
        self,
        collector: Collector,
        event: events.Call,
        function: str,
        history: LiveHistory,
        origin: _ClosureOrigin | None,
    ) -> Iterator[None]:
        os.environ.update(collector.options.environment)  # Only now, since the program may set the same variables.
        step = collector.begin(event, "call", function, None).step
        is_last = step.key == collector.options.stop_at
        earlier: dict[bytes, int] = {}  # The numbers of the calls with the same arguments, by their results.
        if (kept := self._keep(step, history, event, origin, is_last)) is None:
            collector.dropped += 1
        elif not is_last:
            earlier = self._seen.setdefault(
                _digest(kept.history.file, function, kept.arguments, kept.closure_calls), {}
            )
            self._externals[event] = _Externals(None if earlier else step.number, externals_in(history), [])
            event.externals |= self._externals[event].names
        if kept and not earlier:  # Before it runs, since it may crash.
            self._write(kept)
        if is_last:
            collector.stop()
        yield
        externals = self._externals.pop(event).calls if event in self._externals else []
        if kept and event.error is None:
            self._keep_result(kept, event, externals, earlier)
        collector.end(event)

    def _keep(
        self, step: Step, history: LiveHistory, event: events.Call, origin: _ClosureOrigin | None, is_needed: bool
    ) -> KeptCall | None:
        """A copy of the call, within the limits."""
        self._looks += 1
        is_full = self._kept >= _MOST_CALLS or self._bytes + self._files.size > _MOST_BYTES or self._looks > _MOST_LOOKS
        if (is_full and not is_needed) or (saved := self._collector.save(history)) is None:
            return None
        arguments = (copy := Copier(self._files))(tuple(event.arguments))
        if not event.is_graph and copy.has_partial_overlap():
            self._note_unjudged(f"the calls of {step.name} whose arguments overlap in part")
            return None
        if origin is None:
            return KeptCall(step, saved, arguments)
        closure_calls = (*origin.call.closure_calls, ClosureCall(origin.position, arguments))
        return KeptCall(step, saved, origin.call.arguments, closure_calls)

    def _keep_result(
        self, call: KeptCall, event: events.Call, externals: list[ExternalCall], earlier: dict[bytes, int]
    ) -> None:
        journal, has_result = self._collector.journal, event.has_result and not event.is_timed
        values = event.result if event.is_graph else _tensors(event.arguments)
        result = Copier(self._files)(values) if has_result else None
        if (digest := _digest(result, externals)) in earlier:
            journal.write(Repeated(call.step, earlier[digest]))
        else:
            if earlier:  # The same arguments have given another result, as in a race or with a cache.
                self._write(call)
            self._bytes += journal.write(Returned(call.step.number, result, has_result, externals))
            earlier[digest] = call.step.number
        for position, each in enumerate(leaves(result)):
            if isinstance(each, Opaque) and "Closure" in each.kind and not externals:
                self._closures[each] = _ClosureOrigin(call, position, event)

    def _origin_of(self, closure: Any) -> _ClosureOrigin | None:
        """None also if the program has since written into a tensor that the closure may have captured."""
        if closure is None or (origin := self._closures.get(opaque(closure))) is None:
            return None
        then = origin.call.closure_calls[-1].arguments if origin.call.closure_calls else origin.call.arguments
        is_unchanged = _digest(Copier(self._files)(tuple(origin.event.arguments))) == _digest(then)
        return (
            origin if is_unchanged and (origin.event.closure is None or self._origin_of(origin.event.closure)) else None
        )

    def _external_call(self, collector: Collector, event: events.ExternalCall) -> Iterator[None]:
        if (kept := self._externals.get(event.caller)) is None or event.name not in kept.names:
            return

        def note(call: ExternalCall) -> None:
            if kept.number is not None:  # The program may die before its own call returns.
                self._bytes += collector.journal.write(ExternalProgress(kept.number, call))

        note(ExternalCall(event.name, before := Copier(self._files)(event.arguments), {}, None, has_returned=False))
        yield
        if event.error is not None:
            return
        after = enumerate(zip(leaves(before), leaves(Copier(self._files)(event.arguments)), strict=True))
        changed = {at: new for at, (old, new) in after if _digest(old) != _digest(new)}
        kept.calls.append(ExternalCall(event.name, before, changed, Copier(self._files)(event.result)))
        note(kept.calls[-1])

    def _write(self, call: KeptCall) -> None:
        self._kept += 1
        self._bytes += self._collector.journal.write(call)


def _digest(*values: Any) -> bytes:
    return xxhash.xxh3_128_digest(pickle.dumps(values))


def _tensors(arguments: Sequence[Any]) -> list[Any]:
    return [each for each in arguments if hasattr(each, "__dlpack__")]
