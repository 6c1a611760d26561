"""Follows a program's compiles and calls, and has each kernel checked."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tvm
import tvm_ffi
import xxhash

from tracer.adapter import dispatch, events, install, passes
from tracer.adapter.callers import line_outside_tvm
from tracer.adapter.pass_names import ADDS_BARRIERS, PACKS_ARGUMENTS, WRAPPERS
from tracer.adapter.tensors import argument_array
from tracer.diagnosis.evidence import Step, StepKind
from tracer.diagnosis.modules import symbol_of
from tracer.diagnosis.sanitizer import histories
from tracer.diagnosis.sanitizer.arguments import Signature
from tracer.diagnosis.sanitizer.histories import ChangeLog, Functions, KernelHistory, body_of, kernels_of
from tracer.diagnosis.sanitizer.kernels import KernelCheck
from tracer.diagnosis.sanitizer.report import NotChecked, Options, Report
from tracer.pipeline.interpreter import Unsupported

_MOST_CALLS = 32  # Of one kernel, with different shapes or indices.
_NO_SYNC = "tl.disable_thread_storage_sync"


@dataclasses.dataclass(eq=False)
class _Kernel:
    """`forms` has its checked calls without their floats, and whether other floats are safe there, once known."""

    number: int
    check: KernelCheck
    process: int = dataclasses.field(default_factory=os.getpid)
    calls: set[bytes] = dataclasses.field(default_factory=set)
    forms: dict[bytes, bool | None] = dataclasses.field(default_factory=dict)
    was_checked_early: bool = False

    @property
    def awaits_seeded_arguments(self) -> bool:
        return bool(self.check.signature.given) if self.calls else not self.was_checked_early


@dataclasses.dataclass
class _Build:
    """`syncs` has the last pass that could have added barriers to each body. `lowering` are those past packing."""

    place: str = ""
    has_packed: bool = False
    kernels: dict[str, _Kernel] = dataclasses.field(default_factory=dict)
    passes: set[str] = dataclasses.field(default_factory=set)
    syncs: dict[int, Step] = dataclasses.field(default_factory=dict)
    lowering: list[KernelHistory] = dataclasses.field(default_factory=list)


class Sanitizer:
    def __init__(self) -> None:
        self._is_watching = False
        self._forget()
        self._lock = threading.RLock()
        self._subscriber = dispatch.Subscriber(self._if_watching, outermost=True)
        handlers: dict[type[events.Event], Any] = {
            events.ScheduleStep: Sanitizer._schedule,
            events.PassRun: Sanitizer._pass,
            events.RuleChoice: Sanitizer._choose_rule,
            events.Compile: Sanitizer._compile,
            events.CacheHit: Sanitizer._compile_again,
            events.Call: Sanitizer._call,
            events.InnerCall: Sanitizer._call,
        }
        for kind, handler in handlers.items():
            self._subscriber.on(kind)(handler)

    def _forget(self) -> None:
        self._log, self._kernels = ChangeLog(), list[_Kernel]()
        self._uses: collections.Counter[str] = collections.Counter()
        self._numbers = itertools.count(1)
        self._unknown: set[str] = set()

    def start(self, options: Options, deliver: Callable[[int, Report], None]) -> None:
        """`deliver` takes the number of a kernel and all that is known of it so far, whenever that changes."""
        self.options, self._deliver = options, deliver
        install.install()
        self._is_watching = True
        passes.watch_current_context()

    def finish(self) -> None:
        """Check the kernels that were never called or were given sizes; each once, however often it was compiled."""
        self._is_watching = False
        own = [each for each in self._kernels if each.process == os.getpid()]
        waiting = [each for each in own if each.awaits_seeded_arguments]
        done = {_identity(each.check.kernel) for each in own if each not in waiting}
        with dispatch.Muted():
            for kernel in waiting:
                if (identity := _identity(kernel.check.kernel)) not in done:
                    done.add(identity)
                    with _noting_failure(kernel.check.leave_out):
                        kernel.check.with_seeded()
                self._deliver(kernel.number, kernel.check.report)
        if own:
            self._note_unused_shapes([each.check.signature for each in own])
        self.stop()

    def _note_unused_shapes(self, signatures: list[Signature]) -> None:
        for name, shape in self.options.shapes.items():
            if not any(name in each.fitting for each in signatures):
                is_known = any(name in (*each.names, *each.symbols) for each in signatures)
                why = (
                    f"no kernel's {name} can be that"
                    if is_known
                    else "no kernel has a parameter or a size of that name"
                )
                self._leave_out(None, f"--shape {name}={','.join(map(str, shape))}, since {why}")

    def stop(self) -> None:
        self._is_watching = False
        self._forget()

    def _if_watching(self) -> "Sanitizer | None":
        return self if self._is_watching and not dispatch.thread.muted else None

    def _leave_out(self, kernel: str | None, reason: str) -> None:
        self._deliver(next(self._numbers), Report(not_checked=[NotChecked(kernel, reason)]))

    def _build(self) -> _Build | None:
        event = dispatch.innermost(events.Compile)
        build: _Build | None = event.build.attachments.get(self) if event else None
        return build

    def _step(self, kind: StepKind, name: str, place: str) -> Step:
        self._uses[name] += 1
        return Step(kind, name, next(self._numbers), self._uses[name], place=place)

    def _schedule(self, event: events.ScheduleStep) -> Iterator[None]:
        if event.parent is None:
            step, before = self._step("schedule", event.name, event.script_line), kernels_of(event.schedule.mod)
            yield
            self._log.add(step, before, kernels_of(event.schedule.mod))

    def _choose_rule(self, event: events.RuleChoice) -> None:
        self._log.rules[body_of(event.function)] = event.rule

    def _compile(self, event: events.Compile) -> Iterator[None]:
        if event.is_in_pass:
            return
        build = event.build.attachments[self] = _Build(line_outside_tvm())
        yield
        build.lowering.clear()
        if event.error is not None and not build.has_packed:
            self._leave_out(None, f"a compile that failed with {type(event.error).__name__} before it had any kernel")
        if multiprocessing.parent_process():
            for kernel in build.kernels.values():
                self._check_early(kernel)

    def _check_early(self, kernel: _Kernel) -> None:
        """A worker of a pool ends with no time for that. If the kernel is called after all, that check counts."""
        check = KernelCheck(kernel.check.kernel, self.options)
        with self._lock, dispatch.Muted(), _noting_failure(check.leave_out):
            check.with_seeded()
        kernel.was_checked_early = True
        self._deliver(kernel.number, check.report)

    def _compile_again(self, event: events.CacheHit) -> None:
        event.compiles_again = event.is_from_disk

    def _pass(self, event: events.PassRun) -> Iterator[None]:
        step, before, build = self._step("pass", event.name, event.script_line), kernels_of(event.before), self._build()
        # An enclosing pass may have changed the module itself before it called this one.
        for outer_step, outer_before in self._subscriber.attached_to_open_events()[-1:]:
            if outer_step.name not in WRAPPERS:
                self._log.add(outer_step, outer_before, before)
        self._subscriber.attach(event, (step, before))
        if build:
            build.passes.add(event.name)
            if event.name.endswith(PACKS_ARGUMENTS):
                with _noting_failure(functools.partial(self._leave_out, None)):
                    self._register(build, before)
        yield
        if event.error is not None:
            return
        self._log.add(step, before, after := kernels_of(event.after))
        if build and event.name in ADDS_BARRIERS and not tvm.transform.PassContext.current().config.get(_NO_SYNC):
            build.syncs.update(dict.fromkeys(map(body_of, after.values()), step))
        for kernel in build.lowering if build and event.name not in WRAPPERS else ():
            kernel.extend(step, after)

    def _register(self, build: _Build, functions: Functions) -> None:
        build.has_packed = True
        for entry in histories.entries(functions):
            stages = self._log.stages(histories.with_callees(functions, entry), entry)
            history = KernelHistory(symbol_of(functions[entry]), stages, build.place)
            syncs = (build.syncs.get(body_of(each)) for stage in stages for each in stage.functions.values())
            history.settle_barriers(max(filter(None, syncs), key=lambda step: step.number, default=None), build.passes)
            kernel = build.kernels[history.name] = _Kernel(next(self._numbers), KernelCheck(history, self.options))
            build.lowering.append(history)
            self._kernels.append(kernel)
            waiting = NotChecked(history.name, "its process ended before the check")
            self._deliver(kernel.number, Report(not_checked=[waiting]))

    def _call(self, event: events.Call) -> None:
        """Before the call, which a faulty kernel may not survive."""
        if event.is_graph:
            return
        kernels = event.build.attachments.get(self, _Build()).kernels
        name = event.kernel.name if event.kernel else event.name
        if kernel := kernels.get(name) or (next(iter(kernels.values())) if len(kernels) == 1 else None):
            with self._lock, dispatch.Muted(), _noting_failure(kernel.check.leave_out):
                self._check_call(kernel, event.arguments)
        elif not kernels and name not in {*self._unknown, *(each.check.kernel.name for each in self._kernels)}:
            self._unknown.add(name)
            self._leave_out(name, "it was called, but not compiled while the sanitizer watched")

    def _check_call(self, kernel: _Kernel, given: Any) -> None:
        check, values = kernel.check, _values_of(given)
        if values is None or len(values) != len(check.signature.names):
            return
        if _digest(values, check, with_floats=check.depends_on_floats) in kernel.calls:
            return
        form = _digest(values, check, with_floats=False)
        has_room = len(kernel.calls if form in kernel.forms else kernel.forms) < _MOST_CALLS
        if not has_room and kernel.forms.get(form, False) is None:
            kernel.forms[form] = check.is_safe_on_other_floats(values)
        if has_room:
            check.with_real(values)
            kernel.forms.setdefault(_digest(values, check, with_floats=False), None)
            kernel.calls.add(_digest(values, check, with_floats=check.depends_on_floats))
        elif kernel.forms.get(form) and check.report.checked:
            check.report.checked[-1].later_calls += 1
        else:
            check.leave_out(
                f"its calls after the first {_MOST_CALLS} that differed in their shapes or in data that steers it"
            )
        self._deliver(kernel.number, check.report)


class Checking:
    """Checks the kernels that this process compiles from now on, until `finish`. Only one can be open at a time."""

    _sanitizer = staticmethod(functools.cache(Sanitizer))  # A subscriber stays for good, so all share one.

    def __init__(self, options: Options | None = None) -> None:
        self._parts: dict[int, Report] = {}
        self._sanitizer().start(options or Options(), self._parts.__setitem__)

    def finish(self) -> Report:
        self._sanitizer().finish()
        return Report.joined(self._parts.values())

    def abandon(self) -> None:
        self._sanitizer().stop()


@contextlib.contextmanager
def _noting_failure(leave_out: Callable[[str], None]) -> Iterator[None]:
    """A fault of the sanitizer's must not reach the program, nor pass for a clean kernel."""
    try:
        yield
    except Unsupported as error:
        leave_out(f"tracer cannot make up {error.construct.removesuffix(',')}")
    except Exception as error:
        leave_out(f"tracer failed on it with {type(error).__name__}: {error}")


def _identity(kernel: KernelHistory) -> tuple[Any, ...]:
    return kernel.name, *(tvm_ffi.structural_hash(each, True) for each in kernel.stages[-1].functions.values())


def _values_of(arguments: Any) -> list[Any] | None:
    """None if they are not all tensors and numbers. A tensor that is passed twice gives one array."""
    arrays: dict[Any, Any] = {}
    values = []
    for each in arguments:
        if each is None or isinstance(each, bool | int | float | np.generic):
            values.append(each)
        elif (array := argument_array(each)) is None:
            return None
        else:
            values.append(arrays.setdefault((array.ctypes.data, array.shape, array.dtype), array))
    return values


def _digest(values: list[Any], check: KernelCheck, *, with_floats: bool) -> bytes:
    """Of what can change which elements a call touches."""
    digest = xxhash.xxh3_128()
    for each in values:
        is_array = isinstance(each, np.ndarray)
        twin = next(at for at, other in enumerate(values) if other is each)
        is_mere_data = isinstance(each, float) and not with_floats
        digest.update(repr((each.shape, twin) if is_array else None if is_mere_data else each).encode())
        if is_array and (check.depends_on_data if each.dtype.kind in "iub" else with_floats):
            digest.update(each.tobytes())
    return digest.digest()
