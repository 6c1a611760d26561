"""Which calls go into the call log, and which become entries at once.

The first call of each function is an entry, with the notes on what cannot be recorded of it. So is a call that must
be seen from Python: for its kernels' tensors, for a trace, or for an instrument of the user's.
"""

import contextlib
import itertools
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from tracer.adapter import dispatch
from tracer.adapter.dispatch import is_watched, thread
from tracer.adapter.events import CacheCall, Call, InnerCall
from tracer.adapter.kernels import Build
from tracer.adapter.repeats import Repeater
from tracer.adapter.tensors import local_device_of
from tracer.log import state
from tracer.log.recorder import Recorder
from tracer.probes.calls.repeats import Callee, CallLog
from tracer.probes.calls.values import leaves_of
from tracer.probes.passes.model_nodes import listing_of_nodes
from tracer.probes.subscribers import recording, tracing
from tracer.store.format.records import LAUNCH_ONLY


def fields_of(call: Call | CacheCall) -> dict[str, Any]:
    """TVM's time evaluator waits for a device. Other calls return as soon as they have launched their work there."""
    if isinstance(call, Call) and call.is_timed:
        return {"timed": True}
    if isinstance(call, InnerCall):
        return {LAUNCH_ONLY: True} if call.is_on_device else {}
    arguments = leaves_of(("", each) for each in call.arguments)
    is_launch = (isinstance(call, Call) and call.is_on_device) or any(local_device_of(each) for _, each in arguments)
    return {LAUNCH_ONLY: True} if is_launch else {}


class CallChooser:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._may_log = recorder.settings.log_level < 2 and not recorder.writes_calls_as_text
        self._counters: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._callees: weakref.WeakKeyDictionary[Build, dict[tuple[str, int], Callee]]
        self._callees = weakref.WeakKeyDictionary()
        self._idle_logs: list[CallLog] = []
        recorder.at_end.append(self._idle_logs.clear)  # That closes their files.
        self._notes: set[str] = set()
        self._in_full: defaultdict[str, list[range]] = defaultdict(list)
        for calls in filter(None, (recorder.settings.record_in_full or "").split(",")):
            name, _, numbers = calls.rpartition(":")
            ends = list(map(int, numbers.split("-")))
            self._in_full[name.strip()].append(range(min(ends), max(ends) + 1))

    def count(self, name: str) -> int:
        """The number of this call among those of its name."""
        return next(self._counters[name])

    def is_wanted_in_full(self, name: str, number: int) -> bool:
        return any(number in numbers for numbers in self._in_full.get(name, ()))

    def has_noted(self, text: str) -> bool:
        """True from the second time on."""
        has_noted = text in self._notes
        self._notes.add(text)
        return has_noted

    def logged(self, call: Call, number: int) -> Iterator[None] | None:
        """The handler that puts the call into the log, if it can go there."""
        if not self._may_log or call.is_timed or call.externals or is_watched(InnerCall, besides=recording):
            return None
        key = call.name, len(call.arguments)
        if (callee := self._callees.get(call.build, {}).get(key)) is None:
            with self._recorder.guard:
                nodes = listing_of_nodes(self._recorder, call.build) if call.is_graph else None
                fields = msgspec.json.encode(fields_of(call)).decode()
                self._callees.setdefault(call.build, {})[key] = Callee(call, fields, nodes)
            return None
        with self._recorder.guard:
            can_log = not call.is_graph or (call.can_log_kernels and call.can_log_kernels())
            if can_log and not self.is_wanted_in_full(call.name, number) and (log := self._idle_log()):
                if call.name not in self._in_full and dispatch.is_alone(recording, Call, besides=tracing):
                    call.repeater = self._repeater(callee)
                return log.record(call, callee, number)
        return None

    def _idle_log(self) -> CallLog | None:
        """Each call that runs at one time, on any thread, has a log of its own."""
        with contextlib.suppress(IndexError):
            return self._idle_logs.pop()
        with self._recorder.guard:
            return CallLog(self._recorder, self._idle_logs)
        self._may_log = False
        return None

    def _repeater(self, callee: Callee) -> Repeater:
        own, numbers, subscribers = weakref.ref(self), self._counters[callee.name], len(dispatch.subscribers)
        process = self._recorder.process

        def begin(arguments: Sequence[Any]) -> CallLog | None:
            recorder, chooser = state.recorder, own()
            if chooser is None or recorder is not chooser._recorder or recorder.process != process:
                return None
            if (
                thread.muted
                or thread.traced
                or len(arguments) != callee.count
                or len(dispatch.subscribers) != subscribers
            ):
                return None
            try:
                log = chooser._idle_logs.pop()
            except IndexError:
                return None
            # Above this frame are those of the hook, and of the watched function.
            return log if log.begin_call(callee, arguments, next(numbers), sys._getframe(3)) else None

        return begin
