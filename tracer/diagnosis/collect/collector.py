"""The collector: it follows the program's steps, and saves the history of each module that is called or that fails."""

import collections
import contextlib
import dataclasses
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tvm

from tracer.adapter import dispatch, events
from tracer.adapter.kernels import Build
from tracer.adapter.versions import ir
from tracer.adapter.versions.saving import save_json
from tracer.adapter.versions.traversal import STOP, walk
from tracer.diagnosis import evidence
from tracer.diagnosis.collect.exceptions import causes, error_text, place_of, tvm_function_of
from tracer.diagnosis.collect.lineage import LineageLink, ModuleVersion, SplitGraph, StepRecord, idle_passes, lineage
from tracer.diagnosis.collect.step_sources import context_text
from tracer.diagnosis.evidence import FailedStep, Growth, Journal, SavedHistory, Step, StepInput, StepKey, StepKind

_MOST_RECORDS, _MOST_GPU_BUILDS = 4096, 64
_NOTICEABLE_SECONDS = 0.005
_LEAST_SECONDS_FOR_A_STALL = 0.5
_BLOWN_UP_FACTOR, _BLOWN_UP_SIZE = 20, 5000
LARGEST_COUNT = 1_000_000


class RerunOptions(NamedTuple):
    """For a trial: the steps to leave out, by name; the step before which to stop; changes to the target."""

    skip: frozenset[str] = frozenset()
    stop_at: StepKey | None = None
    target: tuple[tuple[str, Any], ...] = ()
    environment: tuple[tuple[str, str], ...] = ()
    pass_configs: tuple[tuple[str, Any], ...] = ()  # For tilelang.


@dataclasses.dataclass(eq=False)
class LiveHistory:
    links: list[LineageLink]
    target: str
    context: str
    idle_passes: dict[int, list[StepRecord]]
    saved: SavedHistory | None = None
    is_loaded: bool = False
    built_by: str = ""
    tilelang: Mapping[str, Any] | None = None


class _Raised(NamedTuple):
    step: Step
    error: str
    history: LiveHistory | None
    latest_number: int  # Of the step that had begun last by then.


class _Thread(threading.local):
    is_paused = False


class Collector:
    def __init__(self, folder: Path, options: RerunOptions) -> None:
        self.journal, self.options = Journal(folder), options
        # Outermost, so that its copying is in no recorded time, and a crash in a probe is inside the step.
        self.subscriber = dispatch.Subscriber(self._if_watching, outermost=True)
        self._thread = _Thread()
        self.dropped = 0
        self.target = ""
        self._pid = os.getpid()
        self._records: collections.deque[StepRecord] = collections.deque(maxlen=_MOST_RECORDS)
        self._uses: dict[tuple[str, str], Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))
        self._numbers, self._latest_number = itertools.count(1), 0
        self._files = itertools.count()
        self._failed: _Raised | None = None
        self._has_seen_growth = False
        self._reached: set[StepKey] = set()
        self._running: list[StepRecord] = []  # The open steps of the thread that last began or ended one.
        self._gpu_builds: list[LiveHistory] = []
        self._saved_inputs: set[int] = set()
        self.when_nothing_was_saved: list[Callable[[], None]] = []
        self._saving_in_background, self._has_finished = threading.Lock(), False
        self._began = time.monotonic()
        self.journal.write(self._began)

    def open_steps(self) -> list[StepRecord]:
        return self.subscriber.attached_to_open_events()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self._thread.is_paused = self._thread.is_paused, True
        try:
            yield
        finally:
            self._thread.is_paused = before

    def begin(
        self, event: events.Event, kind: StepKind, name: str, module: Any, place: str = "", make_source: Any = None
    ) -> StepRecord:
        enclosing = self.open_steps()
        number, use = next(self._numbers), next(self._uses[kind, name])  # Unlike `+=`, this is safe in threads.
        self._latest_number = number
        step = Step(kind, name, number, use, time.monotonic(), place, owner=number)
        step.enclosing = {each.step.number: each.step.name for each in enclosing}
        self._reached.add(step.key)
        if make_source is None and kind == "pass" and enclosing:
            step.owner, make_source = enclosing[-1].step.owner, enclosing[-1].make_source
        record = StepRecord(step, None if module is None else ModuleVersion(module), make_source=make_source)
        self.subscriber.attach(event, record)
        self._mark()
        if kind == "call" and self._has_seen_growth:
            self._has_seen_growth = False
            self.journal.write(Growth(step, "", 0, 0))
        if kind != "call" and step.key == self.options.stop_at:
            self.save_running_step()
            self.stop()
        return record

    def leaves_out(self, kind: StepKind, name: str) -> bool:
        if name in self.options.skip:
            self._reached.add((kind, name, next(self._uses[kind, name])))
        return name in self.options.skip

    def end(self, event: events.Event, module: Any = None, *, counts_failure: bool = True) -> None:
        """`module` is what the step has made, if it makes one."""
        if counts_failure and isinstance(event.error, Exception) and not event.was_abandoned:
            self._note_failure(event.error)
        record, enclosing = self.subscriber.detach(event), self.open_steps()
        if event.error is None and module is not None:
            record.after = ModuleVersion(module)
            self._look_for_growth(record)
            (enclosing[-1].inner if enclosing else self._records).append(record)
        self._mark()

    def attach_history(self, build: Build, record: StepRecord, *, is_for_gpu: bool = False) -> None:
        """Remember how the module came about from which this step has generated the `build`."""
        history = build.attachments[self] = self._history(record, self.open_steps())
        if is_for_gpu:
            self._gpu_builds.append(history)

    def save(self, history: LiveHistory) -> SavedHistory | None:
        if history.saved is None:
            self.journal.mark(Step("saving", "saving", started=time.monotonic()))
            with self._noting_errors():
                history.saved = self._write(history)
            self._mark()
        return history.saved

    def save_alone(self, record: StepRecord) -> SavedHistory | None:
        """A history that has only this step, which made its module from nothing."""
        assert record.after
        return self.save(
            LiveHistory([LineageLink(record, record.after)], self.target, context_text(record.context), {})
        )

    def save_if_stalled(self) -> None:
        """For a thread of its own. `finish` waits for it, since TVM's state is torn down as the process ends."""
        with self._saving_in_background:
            if not self._has_finished and self._may_have_stalled():
                self.save_running_step()

    def _may_have_stalled(self) -> bool:
        """Whether a step has taken a third of all the time. Few can, so little is saved in vain."""
        running = self._running[-1:]  # Another thread may replace the list.
        if not running or self._has_seen_growth:  # The input of the step that blew the IR up is saved already.
            return False
        started = running[0].step.started
        return time.monotonic() - started > max(_LEAST_SECONDS_FOR_A_STALL, (started - self._began) / 2)

    def save_running_step(self) -> None:
        """Any thread may call this."""
        if (running := list(self._running)) and os.getpid() == self._pid:
            self._save_input(running[-1], running)

    def finish(self, uncaught: BaseException | None) -> None:
        if os.getpid() != self._pid:
            return
        with self._saving_in_background:
            self._has_finished = True
        if failed := self._failed:
            was_caught = failed.error not in map(error_text, causes(uncaught))
            has_gone_on = was_caught and failed.latest_number != self._latest_number
            if not has_gone_on:
                saved = self.save(failed.history) if failed.history else None
                self.journal.write(FailedStep(failed.step, saved, failed.error, was_caught))
        for save in self.when_nothing_was_saved if next(self._files) == 0 else ():
            save()
        self._save_gpu_builds()
        reached = frozenset(self._reached)
        self.journal.write(
            evidence.ExitRecord(
                error_text(uncaught), place_of(uncaught), tvm_function_of(uncaught), self.dropped, reached
            )
        )

    def _save_gpu_builds(self) -> None:
        """Whether they were called or not, since there may be no GPU."""
        for saved in filter(None, map(self.save, self._gpu_builds[:_MOST_GPU_BUILDS])):
            self.journal.write(evidence.GpuBuild(saved))
        if len(self._gpu_builds) > _MOST_GPU_BUILDS:
            self.journal.write(f"the GPU kernels of the compiles after the first {_MOST_GPU_BUILDS}")

    def at_node(self, node: str) -> None:
        if steps := self.open_steps():
            steps[-1].step.node = node
            self._mark()

    def stop(self) -> None:
        self.finish(None)
        os._exit(0)

    def _if_watching(self) -> "Collector | None":
        return None if self._thread.is_paused or dispatch.thread.muted or os.getpid() != self._pid else self

    def _note_failure(self, error: Exception) -> None:
        """The steps around the innermost one fail with it, and are ignored."""
        if not (self._failed and self._failed.latest_number == self._latest_number):
            steps = self.open_steps()
            history = self._history_up_to(steps[-1], steps) if steps[-1].before else None
            self._failed = _Raised(steps[-1].step, error_text(error), history, self._latest_number)

    def _history(self, step: StepRecord, running: Sequence[StepRecord]) -> LiveHistory:
        """Of the module that this step was given."""
        assert step.before
        finished = [*self._records, *(inner for record in running for inner in record.inner)]
        compile_ = dispatch.innermost(events.Compile)
        links = lineage(step.before, finished, compile_.build.attachments.get(SplitGraph) if compile_ else None)
        history = LiveHistory(links, self.target, context_text(step.context), idle_passes(links, finished))
        if step.tilelang:
            history.target, history.tilelang = str(step.tilelang.target), step.tilelang.settings
        return history

    def _history_up_to(self, record: StepRecord, running: Sequence[StepRecord]) -> LiveHistory:
        """Its last link is the step itself, with the module that it was given."""
        history = self._history(record, running)
        history.links.append(LineageLink(record, history.links[-1].version))
        return history

    def _save_input(self, record: StepRecord, running: Sequence[StepRecord]) -> None:
        if record.before and record.step.number not in self._saved_inputs:
            with self._noting_errors():
                self.journal.write(StepInput(record.step, self._write(self._history_up_to(record, running))))
            self._saved_inputs.add(record.step.number)

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.journal.write(f"the IR could not be saved: {error_text(error)}")

    def _write(self, history: LiveHistory) -> SavedHistory:
        file = f"history-{next(self._files)}.json"
        node_values = history.links[0].record.node_values or {}
        with self.paused():
            text = save_json([*(link.version.module for link in history.links), node_values])
            steps = [_with_source(link.record) for link in history.links]
            idle = {at: list(map(_with_source, passes)) for at, passes in history.idle_passes.items()}
        (self.journal.folder / file).write_text(text)
        return SavedHistory(file, steps, history.target, history.context, idle, history.built_by, history.tilelang)

    def _mark(self) -> None:
        steps = self._running = self.open_steps()
        self.journal.mark(steps[-1].step if steps else None)

    def _look_for_growth(self, record: StepRecord) -> None:
        before, after = record.before, record.after
        is_quick = time.monotonic() - record.step.started < _NOTICEABLE_SECONDS
        if self._has_seen_growth or is_quick or record.inner or not (before and after):
            return
        for body, name in after.bodies.items():
            if body not in before.bodies and name in before.functions:
                size = _size_of(after.functions[name])
                if size > _BLOWN_UP_SIZE and size > _BLOWN_UP_FACTOR * (earlier := _size_of(before.functions[name])):
                    self._has_seen_growth = True
                    self.journal.write(Growth(record.step, name, earlier, size))
                    self._save_input(record, self.open_steps())
                    return


def _size_of(function: Any) -> int:
    """Its loads, stores and bindings, up to `LARGEST_COUNT`."""
    counter = itertools.count(1)
    kinds = tvm.tirx.BufferStore, ir.TensorLoad, tvm.relax.VarBinding
    walk(function, [(kinds, lambda _: STOP if next(counter) >= LARGEST_COUNT else None)])
    return next(counter) - 1


def _with_source(record: StepRecord) -> Step:
    source = record.make_source and record.make_source()
    return dataclasses.replace(record.step, source=source, context=context_text(record.context))
