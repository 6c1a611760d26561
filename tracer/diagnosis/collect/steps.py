"""Subscribing the collector to each import, schedule step, pass and code generation."""

import _thread
import functools
import time
from collections.abc import Iterator
from pathlib import Path

import tvm

from tracer.adapter import events, passes
from tracer.adapter import install as adapter
from tracer.adapter.tilelang.spans import place_in
from tracer.diagnosis.collect.calls import Calls
from tracer.diagnosis.collect.collector import Collector, RerunOptions
from tracer.diagnosis.collect.imports import Imports
from tracer.diagnosis.collect.lineage import SplitGraph
from tracer.diagnosis.collect.step_sources import StepSources, schedule_source
from tracer.diagnosis.collect.tensor_expressions import TensorExpressions
from tracer.diagnosis.evidence import NATIVE_COMPILER
from tracer.probes import install as probes
from tracer.probes.crash_flush import before_dying

_SECONDS_BETWEEN_LOOKS = 0.2
_MOST_SECONDS_FOR_SAVING = 60


def install(folder: Path, options: RerunOptions) -> Collector:
    probes.install()
    adapter.install_for_blame()
    collector = Collector(folder, options)
    _Steps(collector)
    Calls(collector)
    TensorExpressions(collector)
    if options.skip:
        passes.allow_skipping()
    passes.watch_current_context()
    before_dying(lambda _: collector.save_running_step(), _MOST_SECONDS_FOR_SAVING)
    _thread.start_new_thread(_look_for_stalls, (collector,))  # A program may join all threads that `threading` lists.
    return collector


class _Steps:
    def __init__(self, collector: Collector) -> None:
        self._sources = StepSources(collector.journal.folder)
        subscribe = collector.subscriber.on
        Imports(collector, self._sources)
        subscribe(events.ScheduleStep)(self._schedule)
        subscribe(events.PassCreation)(lambda _, event: self._sources.note_creation(event))
        subscribe(events.PassRequest)(self._decide_on_pass)
        subscribe(events.PassRun)(self._pass)
        subscribe(events.RuleChoice)(self._choose_rule)
        subscribe(events.Compile)(self._compile)
        subscribe(events.BytecodeGeneration)(self._generate_bytecode)
        subscribe(events.CodeGeneration)(self._generate_code)
        subscribe(events.NativeCompile)(self._compile_natively)
        subscribe(events.CacheHit)(self._compile_again)

    def _schedule(self, collector: Collector, event: events.ScheduleStep) -> Iterator[None]:
        if collector.open_steps():
            return
        event.is_skipped = collector.leaves_out("schedule", event.name)
        if event.is_skipped:
            return
        schedule, trace = event.schedule, event.schedule.trace
        length = 0 if trace is None else len(trace.insts)
        record = collector.begin(event, "schedule", event.name, schedule.mod, event.script_line)
        record.step.owner = self._sources.first_step_of(schedule, record.step.number)
        # A step that fails is not in the trace.
        record.make_source = lambda: schedule_source(
            trace, length, self._sources.call(event.name, event.args, event.kwargs)
        )
        yield
        if event.error is None:
            record.make_source = functools.partial(schedule_source, trace, 0 if trace is None else len(trace.insts))
        collector.end(event, schedule.mod)

    def _decide_on_pass(self, collector: Collector, event: events.PassRequest) -> None:
        event.is_skipped = collector.leaves_out("pass", event.name)

    def _pass(self, collector: Collector, event: events.PassRun) -> Iterator[None]:
        maker = self._sources.maker_for(event.info)
        record = collector.begin(event, "pass", event.name, event.before, event.script_line, maker)
        yield
        if event.error and record.tilelang:
            record.step.place = record.step.place or place_in(event.error)
        collector.end(event, event.after)

    def _choose_rule(self, collector: Collector, event: events.RuleChoice) -> None:
        for record in collector.open_steps()[-1:]:
            if record.before and (name := record.before.bodies.get(event.function.body.__chandle__())):
                record.step.rules[name] = event.rule

    def _compile(self, collector: Collector, event: events.Compile) -> Iterator[None]:
        event.pass_configs.update(collector.options.pass_configs)
        if event.is_in_pass:  # A pass's own builds are part of that pass.
            with collector.paused():
                yield

    def _generate_bytecode(self, collector: Collector, event: events.BytecodeGeneration) -> Iterator[None]:
        if collector.open_steps():
            return
        record = collector.begin(event, "codegen", "VM", event.module)
        yield
        collector.end(event)
        assert record.before
        event.build.attachments[SplitGraph] = SplitGraph(record.before, record.step.number)
        has_kernels = any(isinstance(each, tvm.tirx.PrimFunc) for each in event.module.functions.values())
        if event.error is None and not has_kernels:  # Otherwise their code generation follows.
            collector.attach_history(event.build, record)

    def _generate_code(self, collector: Collector, event: events.CodeGeneration) -> Iterator[None]:
        if collector.open_steps():
            return
        if collector.options.target:
            event.target = tvm.target.Target(dict(event.target.export()) | dict(collector.options.target))
        collector.target = str(event.target)
        record = collector.begin(event, "codegen", str(event.target.kind.name), event.module)
        yield
        collector.end(event)
        is_tilelangs_host = record.tilelang and collector in event.build.attachments  # The kernel's code came first.
        if event.error is None and not is_tilelangs_host:
            collector.attach_history(event.build, record, is_for_gpu="gpu" in event.target.keys)

    def _compile_natively(self, collector: Collector, event: events.NativeCompile) -> Iterator[None]:
        if history := event.build.attachments.get(collector):
            collector.begin(event, "codegen", NATIVE_COMPILER, history.links[-1].version.module)
            yield
            collector.end(event)

    def _compile_again(self, _: Collector, event: events.CacheHit) -> None:
        event.compiles_again = event.is_from_disk  # No pass has run, so there would be nothing to judge.


def _look_for_stalls(collector: Collector) -> None:
    while True:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        collector.save_if_stalled()
