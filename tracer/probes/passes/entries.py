"""The entries for compiles, passes and code generation."""

import time
from collections.abc import Iterator

from tracer.adapter.builds import source_of
from tracer.adapter.dispatch import innermost
from tracer.adapter.events import CodeGeneration, Compile, Overwrite, PassRun
from tracer.adapter.kernels import Build
from tracer.adapter.pass_names import RESTRUCTURE_THE_GRAPH
from tracer.log.recorder import Recorder
from tracer.log.spans import Span
from tracer.probes.passes.generated_code import attach_code, symbols_of
from tracer.probes.passes.listings import ModuleState
from tracer.probes.passes.worker import running_worker, worker_of
from tracer.probes.subscribers import recording
from tracer.store.format import graphs
from tracer.store.format.records import CPU_SECONDS


def has_code_of(recorder: Recorder, build: Build) -> bool:
    """Whether this run has recorded the compile that made a build."""
    return bool(build.attachments.get(recording) == recorder.run_key)


@recording.on(Compile)
def _record_compile(recorder: Recorder, event: Compile) -> Iterator[None]:
    event.is_folded = event.is_in_pass and recorder.settings.log_level < 3
    if event.is_folded:
        return
    event.build.attachments[recording] = recorder.run_key
    if not event.is_in_pass:
        worker_of(recorder).forget_constants()
    fields = {**event.settings, **({"target": str(event.target)} if event.target else {})}
    span = recorder.begin("compile", event.name, fields, "compiling")
    recording.attach(event, span)
    yield
    span.end(event.error)
    if not event.is_in_pass:
        with recorder.guard:
            worker_of(recorder).forget()
            _catch_up_in_a_child(recorder)


@recording.on(PassRun)
def _record_pass(recorder: Recorder, event: PassRun) -> Iterator[None]:
    span = recorder.begin("pass", event.name, {}, f"running the pass {event.name}")
    is_outermost = not isinstance(event.parent, PassRun)
    with recorder.guard:
        if is_outermost and not innermost(Compile):
            worker_of(recorder).forget_constants()  # The program has had its turn, and may have overwritten one.
        worker_of(recorder).attach_ir(span.id, "before", ModuleState.of(event.before))
        if recorder.settings.log_level >= 2 and event.name.startswith(RESTRUCTURE_THE_GRAPH):  # For kernels' tensors.
            worker_of(recorder).attach_ir(span.id, graphs.ROLE, ModuleState.of(event.before))
    yield from _on_the_processor(span)
    span.added |= _folded_builds(event)
    span.end(event.error)
    if event.error is None:
        with recorder.guard:
            worker_of(recorder).attach_ir(span.id, "after", ModuleState.of(event.after))
            if is_outermost:
                _catch_up_in_a_child(recorder)


@recording.on(CodeGeneration)
def _record_code(recorder: Recorder, event: CodeGeneration) -> Iterator[None]:
    kind = str(event.target.kind.name)
    span = recorder.begin("codegen", kind, {"target": str(event.target)}, f"generating {kind} code")
    yield from _on_the_processor(span)
    span.end(event.error)
    if event.error is not None:
        return
    with recorder.guard:
        # Not on the worker: the first call of a kernel hands the LLVM module to the JIT, which changes it.
        try:
            source = event.edited_source or source_of(event.library, kind)
        except RuntimeError as error:
            recorder.note(f"TVM does not show its {kind} code: {error}", gap="code", parent=span.id)
        else:
            names = symbols_of(event.module)
            worker_of(recorder).submit(lambda: attach_code(recorder, span.id, kind, source, names))


@recording.on(Overwrite)
def _hash_constants_first(recorder: Recorder, event: Overwrite) -> None:
    if worker := running_worker():
        worker.catch_up()


def _on_the_processor(span: Span) -> Iterator[None]:
    """Wall time also counts the waits for the worker, and for a busy machine."""
    before = time.thread_time()
    yield
    span.added[CPU_SECONDS] = round(time.thread_time() - before, 6)


def _catch_up_in_a_child(recorder: Recorder) -> None:
    """Pools end their workers without warning, as soon as the results are in."""
    if not recorder.first_process:
        worker_of(recorder).catch_up()


def _folded_builds(event: PassRun) -> dict[str, float]:
    if not event.nested_builds:
        return {}
    return {
        "nested_builds": event.nested_builds,
        "nested_passes": event.nested_passes,
        "nested_seconds": round(event.nested_seconds, 6),
    }
