"""Compiling a kept module again by the program's own steps, and calling it with the kept inputs."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax
from tvm.relax import vm_build
from tvm.tirx.build import split_host_device_mods, tir_to_runtime

from tracer.adapter.builds import compiling
from tracer.adapter.events import Compile
from tracer.adapter.kernels import remember
from tracer.adapter.pass_names import LEGALIZES, SELECTS_FUNCTIONS
from tracer.diagnosis.evidence import KeptCall, Step, StepSource
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.kept_values import ShapeArgument
from tracer.diagnosis.modules import changed_functions, symbol_of
from tracer.pipeline.nodes import functions_of, has_graph


class _Action(NamedTuple):
    """A step to make again. It was given the module of the revision `before`, and led to that of `after`."""

    step: Step
    before: int
    after: int


def start_for(history: LoadedHistory, skip: frozenset[str]) -> int:
    """The latest revision on which none of these steps has had an effect yet."""
    affected = (at for at, step in enumerate(history.steps) if skip & {step.name, *step.enclosing.values()})
    first = next(affected, len(history))
    return max((each.before for each in _actions_of(history) if each.before < first <= each.after), default=first - 1)


def end_of_whole_module(history: LoadedHistory) -> int:
    """The first revision that has only the host's functions or only the device's; else the length of the history."""
    return next((at for at, step in enumerate(history.steps) if step.name == SELECTS_FUNCTIONS), len(history))


class Replay:
    """From the revision `start` to the end. `obstacle` is a step that is needed, and has no source.

    With no `call`, the program ended while it compiled. TVM's default pipelines then do what it had not come to.
    """

    def __init__(self, history: LoadedHistory, call: KeptCall | None, start: int, skip: frozenset[str]) -> None:
        end = len(history) if call else end_of_whole_module(history)
        self._history, self._call, self._start = history, call, min(start, end - 1)
        self._target, self._has_graph = tvm.target.Target(history.target), history.last_graph >= 0
        self._has_ended_in_a_step = call is None and history[end - 1].step.kind != "codegen"
        self._has_ended_with_graph = history.last_graph == len(history) - 1  # No kernel had been lowered yet.
        self.graph = history[history.last_graph].module if self._has_graph else None
        self._all = [each for each in _actions_of(history) if each.after < end]
        # Steps that are part of a larger one, such as a schedule, are left out by the collector as they come.
        self._actions = [each for each in self._all if each.before >= self._start and not _is_left_out(each.step, skip)]
        self.obstacle = next((each.step for each in self._actions if each.step.source is None), None)

    def run(self) -> None:
        with compiling(Compile("replay", self._target)) as event:
            executable = self._executable()
        remember(executable.mod, event.build)
        if self._call is None and "gpu" in self._target.keys:  # There may be no device to load it on.
            return
        if self._has_graph:
            self._call_function(relax.VirtualMachine(executable, tvm.cpu()))
        else:
            self._call_function(executable, self._history[-1].module)

    def _executable(self) -> Any:
        if not self._has_graph:
            return tvm.runtime.Executable(self._library(self._history[self._start].module))
        bytecode, graph = relax.ExecBuilder(), self._lowered_graph()
        kernels = vm_build._filter_tir(vm_build._vmcodegen(bytecode, graph, "bytecode"))
        if self._start > self._history.last_graph:
            kernels = self._history[self._start].module
        if kernels is None:
            return vm_build._vmlink(bytecode, self._target)
        # TVM's own linking would lower the kernels again.
        return relax.VMExecutable(relax._ffi_api.VMLink(bytecode, self._target, self._library(kernels), [], {}))

    def _lowered_graph(self) -> Any:
        module = self._apply(self._history[min(self._start, self._history.last_graph)].module, to_graph=True)
        if self._has_ended_in_a_step and self._has_ended_with_graph:
            with self._without_passes_done(to_graph=True):
                return relax.get_pipeline("default")(module)
        return module

    def _library(self, kernels: Any) -> Any:
        kernels = self._apply(kernels, to_graph=False)
        if self._has_ended_in_a_step or self._has_ended_with_graph:
            with self._without_passes_done(to_graph=False):
                return tvm.tirx.build(kernels, self._target)
        with self._history.as_in_the_program():
            return tir_to_runtime(*split_host_device_mods(kernels), self._target)

    def _apply(self, module: Any, *, to_graph: bool) -> Any:
        for action in self._part(self._actions, to_graph):
            module = self._history.replay([self._source_for(action)], module, action.step.context)
        return module

    def _part(self, actions: Sequence[_Action], to_graph: bool) -> list[_Action]:
        return [each for each in actions if has_graph(self._history[each.after].module) == to_graph]

    def _source_for(self, action: _Action) -> StepSource:
        step, before, after = action.step, self._history[action.before].module, self._history[action.after].module
        assert step.source
        changed = changed_functions(before, after) if step.kind == "schedule" else []
        return step.source.for_kernel(changed[0]) if len(changed) == 1 else step.source

    @contextlib.contextmanager
    def _without_passes_done(self, *, to_graph: bool) -> Iterator[None]:
        done = collections.Counter(each.step.name for each in self._part(self._all, to_graph))
        del done[LEGALIZES]  # Later passes may have made operators again.
        with self._history.as_in_the_program():
            context = tvm.transform.PassContext.current()
            context.override_instruments([*context.instruments, _SkipFirstUses(done)])
            yield

    def _call_function(self, functions: Any, kernels: Any = None) -> None:
        if self._call:
            tensors: dict[int, Any] = {}
            functions[self._call.step.name](*(_argument(each, tensors) for each in self._call.arguments))
        elif kernels is not None:  # LLVM makes machine code only when a kernel is first asked for.
            for name in filter(None, map(symbol_of, functions_of(kernels).values())):
                functions[name]


class _SkipFirstUses(tvm.instrument.PassInstrument):
    """Skips each pass as often as `counts` says."""

    __slots__ = ("counts",)

    def __init__(self, counts: collections.Counter[str]) -> None:
        super().__init__()
        self.counts = counts

    def should_run(self, module: Any, info: Any) -> bool:
        self.counts[str(info.name)] -= 1
        return self.counts[str(info.name)] < 0


def _actions_of(history: LoadedHistory) -> list[_Action]:
    """In order, with the passes that changed nothing: without an earlier step, they may."""
    actions: dict[int, _Action] = {}
    for at, own_step in enumerate(history.steps):
        found = [_Action(own_step, at - 1, at)] if at and own_step.kind != "codegen" else []
        found += [_Action(each, at, at) for each in history.idle_passes.get(at, []) if each.source]
        for step, before, after in found:
            # The source of a pass covers the passes inside it, and that of a schedule step the steps before it.
            own_number = step.owner if step.source else step.number or -at
            number = next((each for each in step.enclosing if each in actions), own_number)
            first = actions.get(number, _Action(step, before, after))
            actions[number] = _Action(step if step.kind == "schedule" else first.step, first.before, after)
    return list(actions.values())


def _is_left_out(step: Step, skip: frozenset[str]) -> bool:
    is_inside_a_skipped_step = not skip.isdisjoint(step.enclosing.values())
    covers_other_steps = step.source is not None and (step.kind == "schedule" or step.owner != step.number)
    return is_inside_a_skipped_step or (step.name in skip and not covers_other_steps)


def _argument(value: Any, tensors: dict[int, Any]) -> Any:
    """An array that is passed twice becomes one tensor."""
    if isinstance(value, ShapeArgument):
        return tvm.runtime.ShapeTuple(list(value))
    if isinstance(value, tuple):
        return [_argument(each, tensors) for each in value]
    return tensors.setdefault(id(value), tvm.runtime.tensor(value)) if isinstance(value, np.ndarray) else value
