"""The modules from which an exported library was built, so that blame can judge it when another program loads it.

They go into `build_dir`, beside the library's kernels. The file holds IR and names, and no Python.
"""

import collections
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
import tvm
import tvm_ffi
import zstandard

from tracer.adapter import events
from tracer.adapter.dispatch import innermost, thread
from tracer.adapter.tensors import size_in_bytes
from tracer.adapter.versions import ir
from tracer.adapter.versions.saving import save_json
from tracer.adapter.versions.traversal import SKIP, walk
from tracer.log.recorder import Recorder
from tracer.probes.calls.exported_kernels import path_for_library
from tracer.probes.passes.listings import ModuleState
from tracer.probes.subscribers import recording

_SUFFIX = ".history"
_MOST_STEPS, _MOST_FILES = 4096, 16
_KEPT_KIND = Literal["import", "schedule", "pass"]


class SavedStep(msgspec.Struct):
    """`before` and `after` are positions among the history's modules."""

    kind: _KEPT_KIND
    name: str
    place: str
    before: int | None
    after: int
    inner: list["SavedStep"]


class BuildHistory(msgspec.Struct):
    """`modules` is a list in TVM's JSON. The last is the one from which code was generated.

    If there is an `obstacle`, it completes "since", and nothing else is known.
    """

    run: str
    obstacle: str = ""
    target: str = ""
    steps: list[SavedStep] = []
    modules: str = ""
    graph: tuple[int, int] | None = None  # The module whose kernels were split off, and the count of steps by then.

    @classmethod
    def of_library(cls, build_dir: Any, library: str) -> "BuildHistory | None":
        path = path_for_library(build_dir, library).with_suffix(_SUFFIX)
        return msgspec.json.decode(zstandard.decompress(path.read_bytes()), type=cls) if path.exists() else None


@dataclasses.dataclass
class _Step:
    kind: _KEPT_KIND
    name: str
    place: str
    before: ModuleState | None
    after: ModuleState | None = None
    inner: list["_Step"] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class _Built:
    steps: list[_Step] | None  # None if their constants were too large.
    module: ModuleState | None
    target: str
    graph: tuple[ModuleState, int] | None = None


class _Steps:
    """Those that the script itself made. The steps of a compile stay only with its build."""

    def __init__(self, recorder: Recorder) -> None:
        self._most_bytes = recorder.settings.max_history_constant_bytes
        self.finished: collections.deque[_Step] = collections.deque(maxlen=_MOST_STEPS)
        self._constants: dict[int, int] = {}
        self.is_too_large = not self._most_bytes

    def count_constants(self, module: ModuleState) -> None:
        def count(constant: Any) -> Any:
            if isinstance(value := ir.value_of(constant), tvm_ffi.Tensor):
                self._constants[value.__chandle__()] = size_in_bytes(value)
            return SKIP

        for function in () if self.is_too_large else module.functions.values():
            if isinstance(function, tvm.relax.Function):
                walk(function.body, [(ir.GenericConst, count)], parents_first=True)
                weights = function.attrs.get("params", ())
                self._constants |= {each.__chandle__(): size_in_bytes(each) for each in weights}
        if sum(self._constants.values()) > self._most_bytes:
            self.is_too_large = True
            self.finished.clear()
            self._constants.clear()


def _follow(recorder: Recorder, event: events.Event, step: _Step, result: Any) -> Iterator[None]:
    """`result` gives the module that the step has made."""
    steps, compile_ = recorder.extra(_Steps), innermost(events.Compile)
    if not recorder.first_process or steps.is_too_large or (compile_ and compile_.is_in_pass):
        return
    outer = next((each.attachments[_Step] for each in reversed(thread.open_events) if _Step in each.attachments), None)
    if outer and step.kind != "pass":
        return
    event.attachments[_Step] = step
    yield
    with recorder.guard:
        if event.error is not None or not isinstance(module := result(), tvm.IRModule):
            return
        step.after = ModuleState.of(module)
        if outer:
            outer.inner.append(step)
            return
        if step.kind != "schedule":
            for each in filter(None, (step.before, step.after)):
                steps.count_constants(each)
        if not steps.is_too_large:
            (compile_.attachments.setdefault(_Steps, []) if compile_ else steps.finished).append(step)


@recording.on(events.Import)
def _follow_import(recorder: Recorder, event: events.Import) -> Iterator[None]:
    return _follow(recorder, event, _Step("import", event.importer, event.script_line, None), lambda: event.after)


@recording.on(events.ScheduleStep)
def _follow_schedule(recorder: Recorder, event: events.ScheduleStep) -> Iterator[None] | None:
    if innermost(events.PassRun):
        return None
    step = _Step("schedule", event.name, event.script_line, ModuleState.of(event.schedule.mod))
    return _follow(recorder, event, step, lambda: event.schedule.mod)


@recording.on(events.PassRun)
def _follow_pass(recorder: Recorder, event: events.PassRun) -> Iterator[None]:
    step = _Step("pass", event.name, event.script_line, ModuleState.of(event.before))
    return _follow(recorder, event, step, lambda: event.after)


@recording.on(events.BytecodeGeneration)
def _note_bytecode(recorder: Recorder, event: events.BytecodeGeneration) -> None:
    """The code of its kernels follows, if it has any."""
    _note_build(recorder, event, "")


@recording.on(events.CodeGeneration)
def _note_code(recorder: Recorder, event: events.CodeGeneration) -> None:
    _note_build(recorder, event, str(event.target))


def _note_build(recorder: Recorder, event: events.BytecodeGeneration | events.CodeGeneration, target: str) -> None:
    steps, compile_ = recorder.extra(_Steps), innermost(events.Compile)
    if not recorder.first_process or innermost(events.PassRun):
        return
    if steps.is_too_large:
        event.build.attachments[_Built] = _Built(None, None, "")
    else:
        finished = [*steps.finished, *(compile_.attachments.get(_Steps, ()) if compile_ else ())]
        module, earlier = ModuleState.of(event.module), event.build.attachments.get(_Built)
        graph = (module, len(finished)) if isinstance(event, events.BytecodeGeneration) else earlier and earlier.graph
        event.build.attachments[_Built] = _Built(finished, module, target, graph)


@recording.on(events.LibraryExport)
def _save_history(recorder: Recorder, event: events.LibraryExport) -> None:
    if (built := event.build.attachments.get(_Built)) is None or not recorder.settings.max_history_constant_bytes:
        return
    with recorder.guard:
        # Blame would put an edit down to the pass that it followed.
        is_edited = bool(recorder.manifest.changes)
        history = (
            BuildHistory(recorder.run_key, "an experiment built it")
            if is_edited
            else _history_of(built, recorder.run_key)
        )
        data = zstandard.compress(msgspec.json.encode(history))
        path = path_for_library(recorder.settings.build_dir, event.path).with_suffix(_SUFFIX)
        path.parent.mkdir(parents=True, exist_ok=True)
        (partial := path.with_suffix(f".{recorder.run_key}")).touch()
        shutil.copymode(event.path, partial)  # It holds the library's constants.
        partial.chmod(partial.stat().st_mode & 0o666)
        partial.write_bytes(data)
        partial.replace(path)
        _remove_oldest(path.parent)


def _history_of(built: _Built, run: str) -> BuildHistory:
    if built.steps is None or built.module is None:
        return BuildHistory(run, "the constants of the program that built it exceed max_history_constant_bytes")
    states: list[ModuleState] = []

    def position(state: ModuleState) -> int:
        if not (states and states[-1].same_as(state)):
            states.append(state)
        return len(states) - 1

    def saved(step: _Step) -> SavedStep:
        assert step.after
        before, inner = step.before and position(step.before), list(map(saved, step.inner))
        return SavedStep(step.kind, step.name, step.place, before, position(step.after), inner)

    steps = list(map(saved, built.steps))
    graph = built.graph and (position(built.graph[0]), built.graph[1])
    position(built.module)
    try:
        modules = save_json([tvm.IRModule(*each) for each in states])
    except Exception:
        return BuildHistory(run, "TVM could not save the IR that it was built from")
    return BuildHistory(run, "", built.target, steps, modules, graph)


def _remove_oldest(folder: Path) -> None:
    own = folder.glob("[0-9a-f]" * 32 + _SUFFIX)
    for path in sorted(own, key=lambda each: each.stat().st_mtime)[:-_MOST_FILES]:
        path.unlink(missing_ok=True)
