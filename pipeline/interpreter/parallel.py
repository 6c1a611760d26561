"""Checks host code for the sanitizer: its faults do not end the evaluation, and its parallel loops are logged."""

import collections
import dataclasses
import functools
import itertools
from typing import Any

import numpy as np
import xxhash

from tracer.pipeline.interpreter.accesses import MemoryAccess
from tracer.pipeline.interpreter.faults import Fault
from tracer.pipeline.interpreter.frames import Code, Frame
from tracer.pipeline.interpreter.hazards import Checks, Iteration, Site, Verb
from tracer.pipeline.interpreter.loops import Loop
from tracer.pipeline.interpreter.races import Log, Use, report_races
from tracer.pipeline.interpreter.sites import hazard_of

_REASON = "and the loop is parallel"


def _digest(*parts: Any) -> bytes:
    digest = xxhash.xxh3_128()
    for each in parts:
        digest.update(repr(np.shape(each)).encode())
        digest.update(b"" if each is None else np.ascontiguousarray(each).data)
    return digest.digest()


@dataclasses.dataclass(eq=False)
class _Iterations:
    loop: str
    numbers: Any
    first: int

    @functools.cached_property
    def digest(self) -> bytes:
        return _digest(self.numbers)

    def name(self, number: int) -> Iteration:
        return Iteration(self.loop, number + self.first)


@dataclasses.dataclass(eq=False)
class ParallelLoop:
    """Each iteration has its own copy of the memories that are allocated from the slot `first_private` on."""

    name: str
    loop: Loop
    first_private: int
    private: set[int]

    def __post_init__(self) -> None:
        self.logs: dict[int, Log] = collections.defaultdict(Log)
        self.forgotten: set[int] = set()
        self.first = 0
        self._iterations: tuple[Any, _Iterations] | None = None

    def iterations(self, frame: Frame) -> _Iterations:
        value = frame.values[self.loop.slot]
        if self._iterations is None or self._iterations[0] is not value:
            self._iterations = value, _Iterations(self.name, np.int64(value) - self.first, self.first)
        return self._iterations[1]


class HostChecks:
    """The state of one function's checks. `site` is the statement that is running."""

    site: Site

    def __init__(self, checks: Checks) -> None:
        self.checks = checks
        self.parallel: ParallelLoop | None = None
        self.reported: set[tuple[Site, str, str | None]] = set()
        self._has_loaded_index, self._shape = False, tuple[int, ...]()  # Of the latest access with a fault.

    def step(self, code: Code, site: Site) -> Code:
        """Only a fault outside all batches is real. It is reported, and then the statement tolerates it."""

        def run(frame: Frame) -> Any:
            self.site = site
            while True:
                try:
                    return code(frame)
                except Fault as fault:
                    key = site, fault.kind, fault.buffer
                    if frame.batches or fault.kind == "assertion" or key in self.reported or self.site is not site:
                        raise
                    self.reported.add(key)
                    self._report(frame, fault, site)

        return run

    def _report(self, frame: Frame, fault: Fault, site: Site) -> None:
        loop = self.parallel
        hazard = hazard_of(fault, site, Iteration(loop.name, int(frame.values[loop.loop.slot])) if loop else None)
        hazard.has_loaded_index |= self._has_loaded_index
        hazard.shape = self._shape
        self.checks.report(hazard)
        frame.mask = frame.selected = frame.pending_fault = None
        if fault.kind == "undefined":
            frame.arbitrary = lambda dtype: dtype.type(0)

    def tolerates(self, kind: str, access: MemoryAccess) -> bool:
        self._has_loaded_index, self._shape = access.has_loaded_index, access.buffer.shape
        return (self.site, kind, access.buffer.name) in self.reported

    def run_parallel(self, parallel: ParallelLoop, frame: Frame) -> None:
        self.parallel, parallel.first = parallel, int(parallel.loop.start(frame))
        try:
            parallel.loop(frame)
            for log in parallel.logs.values():
                self._check(log)
        finally:
            self.parallel = None
            parallel.logs.clear()

    def note(self, frame: Frame, access: "CheckedAccess", verb: Verb, value: Any = None) -> None:
        parallel, memory = self.parallel, access.buffer.memory
        if (
            parallel is None
            or memory.depth
            or memory.group >= parallel.first_private
            or memory.group in parallel.private
        ):
            return
        if memory.group in parallel.forgotten:
            if verb == "reads":
                return
            parallel.forgotten.remove(memory.group)
            self._overflow(access)
        iterations, log = parallel.iterations(frame), parallel.logs[memory.group]
        log.add((access.digest, verb, self.site, iterations.digest), Use(access, self.site, verb, iterations, value))
        if log.is_full and not log.has_stores:
            parallel.forgotten.add(memory.group)
            log.take()
        elif not frame.batches:
            self.check_full_logs()

    def check_full_logs(self) -> None:
        """Outside all batches, where nothing that was logged can be undone."""
        for log in self.parallel.logs.values() if self.parallel else ():
            if log.is_full and log.has_stores:
                self._overflow(next(iter(log.uses.values())).access)
                self._check(log)

    def _overflow(self, access: MemoryAccess) -> None:
        self.checks.leave_out(f"races between accesses to {access.buffer.name} that are millions of others apart")

    def _check(self, log: Log) -> None:
        if uses := log.take():
            report_races(self.checks, uses, _REASON)


class CheckedAccess(MemoryAccess):
    checks: HostChecks

    @functools.cached_property
    def digest(self) -> bytes:
        """Inner loops make the same access anew, and the log need not grow for that."""
        return _digest(self.address, self.present, self.buffer.dtype.itemsize, self.buffer.memory.start)

    def _check_bounds(self, frame: Frame, verb: str) -> None:
        if not self.checks.tolerates("out_of_bounds", self):
            super()._check_bounds(frame, verb)
        elif self.present is self.mask:
            self.leave_out(np.asarray(self._outside))

    def _load_unwritten(self, frame: Frame, unwritten: Any) -> Any:
        if self.checks.tolerates("uninitialised", self) and not self.buffer.memory.is_private_copy:
            return self.buffer.numbers[self.address]
        return super()._load_unwritten(frame, unwritten)

    def load(self, frame: Frame) -> Any:
        value = super().load(frame)
        self.checks.note(frame, self, "reads")
        return value

    def store(self, frame: Frame, value: Any) -> None:
        super().store(frame, value)
        self.checks.note(frame, self, "writes", value)


@dataclasses.dataclass(eq=False)
class LoggedLoop(Loop):
    """What a failed attempt has logged never happened."""

    checks: HostChecks | None = None

    def _attempt(self, frame: Frame, start: Any, extent: Any, offsets: range) -> None:
        logs = self.checks.parallel.logs if self.checks and self.checks.parallel else {}
        before = {group: (len(log.uses), log.size) for group, log in logs.items()}
        try:
            super()._attempt(frame, start, extent, offsets)
        except Exception:
            for group, log in logs.items():
                count, log.size = before.get(group, (0, 0))
                log.uses = dict(itertools.islice(log.uses.items(), count))
            raise
        if self.checks:
            self.checks.check_full_logs()
