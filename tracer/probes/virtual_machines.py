"""Calls of Relax functions, and of the kernels that the virtual machine calls for them."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi

from tracer.log import state
from tracer.log.intercept import Hook, hide_own_frames, intercept
from tracer.log.recorder import Recorder, Span
from tracer.probes import kernels
from tracer.probes.call_entries import KernelCall, keep_values, numbered_names
from tracer.probes.labels import Invocation
from tracer.probes.watching import active_recorder

_ATTRIBUTE = "_tracer_machine"
_SKIP_RUN = 1
_CONTROL_FUNCTIONS = frozenset(
    {
        "vm_initialization",
        "save_function",
        "invoke_closure",
        "set_instrument",
        "set_input",
        "set_input_with_param_module",
        "invoke_stateful",
        "get_output",
        "get_output_arity",
        "get_function_arity",
        "get_function_param_name",
    }
)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[KernelCall | Span | None] = []  # None stands for a call that began unrecorded.


_thread = _Thread()


class _Instrument:
    """Called before and after each instruction. A machine has room for one, so it calls the user's too."""

    def __init__(self, build: kernels.Build) -> None:
        self.build = build
        self.users: Callable[..., Any] | None = None

    def __call__(self, function: Any, name: str, before: bool, result: Any, *args: Any) -> Any:
        if self.users is None and name.startswith("vm.builtin."):
            return 0
        try:
            return self._handle(function, name, before, result, args)
        except BaseException as error:
            hide_own_frames(error)
            raise

    def _handle(self, function: Any, name: str, before: bool, result: Any, args: tuple[Any, ...]) -> Any:
        is_kernel = not name.startswith("vm.builtin.")
        if is_kernel and not before and _thread.calls and (call := _thread.calls.pop()):
            call.end()
            if result is not None and isinstance(call, KernelCall):
                call.keep_result(result)
        verdict = self.users(function, name, before, result, *args) if self.users else 0
        if is_kernel and before and verdict != _SKIP_RUN:
            _thread.calls.append(self._begin(function, str(name), args))
        return verdict

    def begin_function(self, recorder: Recorder, name: str) -> Span:
        span = recorder.begin("call", name, {}, f"running {name}")
        span.owner = Invocation(self.build.labels, name) if recorder.settings.log_level >= 2 else None
        return span

    def _begin(self, function: Any, name: str, args: tuple[Any, ...]) -> KernelCall | Span | None:
        if not (recorder := active_recorder()):
            return None
        # Anything but a Function is another Relax function, whose kernels are seen in their turn.
        # A shape function works on the machine's own scratch memory, which starts uninitialised.
        is_kernel = isinstance(function, tvm_ffi.Function) and not name.startswith("shape_func")
        if recorder.settings.log_level < 2 or not is_kernel:
            return self.begin_function(recorder, name)
        labels = invocation.next_labels(name) if (invocation := self._invocation()) else []
        return KernelCall(recorder, name, self.build.kernels.get(name), args, labels)

    def _invocation(self) -> Invocation | None:
        span = state.span.get()
        return span.owner if isinstance(span, Span) and isinstance(span.owner, Invocation) else None


class _Machine:
    """Our side of one virtual machine. It holds no Python object of the machine's, so it forms no cycle."""

    def __init__(self, module: Any, build: kernels.Build) -> None:
        self.instrument = _Instrument(build)
        self.installed = False
        self.inputs: dict[str, Sequence[Any]] = {}
        self.set_instrument = module["set_instrument"]
        self._parameter_name = module["get_function_param_name"]
        self._names: dict[tuple[str, int], list[str]] = {}

    def parameter_names(self, function: str, count: int) -> list[str]:
        if (function, count) not in self._names:
            try:
                names = [str(self._parameter_name(function, number)) for number in range(count)]
            except (ValueError, RuntimeError):  # A saved function, or a call with too many arguments.
                names = numbered_names(count)
            self._names[function, count] = names
        return self._names[function, count]


def install() -> None:
    machine = tvm.runtime.vm.VirtualMachine
    intercept(machine, "__init__", _create)
    intercept(machine, "set_instrument", _set_instrument)
    intercept(machine, "set_input", _set_input)
    intercept(machine, "invoke_stateful", _invoke_stateful)
    intercept(machine, "invoke_closure", _invoke_closure)


def hook_for(module: Any, kind: str, name: str) -> Hook | None:
    machine = vars(module).get(_ATTRIBUTE)
    if machine and name == "set_instrument":
        return functools.partial(_set_users_instrument, machine)
    if kind != "relax.VirtualMachine" or name in _CONTROL_FUNCTIONS:
        return None
    return functools.partial(_call, machine, name)


def unwatch(module: Any) -> None:
    """Take our instrument off a machine until its next recorded call, so that it runs at full speed."""
    machine = vars(module).get(_ATTRIBUTE)
    if machine is not None and machine.installed:
        # An instrument can only be replaced, never removed.
        nothing = tvm.get_global_func("testing.nop", allow_missing=True) or (lambda *_: 0)
        machine.set_instrument(machine.instrument.users or nothing)
        machine.installed = False


def _create(create: Callable[..., None], vm: Any, /, rt_mod: Any, *args: Any, **kwargs: Any) -> None:
    create(vm, rt_mod, *args, **kwargs)
    module = rt_mod.mod if isinstance(rt_mod, tvm.runtime.Executable) else rt_mod
    vars(vm.module)[_ATTRIBUTE] = _Machine(vm.module, kernels.build_of(module))


def _set_instrument(set_it: Callable[..., None], vm: Any, /, instrument: Any) -> None:
    _set_users_instrument(vars(vm.module).get(_ATTRIBUTE), functools.partial(set_it, vm), instrument)


def _set_users_instrument(machine: _Machine | None, set_it: Callable[..., None], instrument: Any, *args: Any) -> None:
    if isinstance(instrument, str) and (factory := tvm.get_global_func(instrument, allow_missing=True)):
        instrument, args = factory(*args), ()
    set_it(instrument, *args)
    if machine:
        machine.instrument.users, machine.installed = instrument, False


def _set_input(set_it: Callable[..., None], vm: Any, /, func_name: str, *args: Any, **kwargs: Any) -> None:
    set_it(vm, func_name, *args, **kwargs)
    if machine := vars(vm.module).get(_ATTRIBUTE):
        names = machine.parameter_names(func_name, len(args) + len(kwargs))
        positional = iter(args)
        machine.inputs[func_name] = [kwargs[name] if name in kwargs else next(positional, None) for name in names]


def _invoke_stateful(invoke: Callable[..., None], vm: Any, /, func_name: str) -> None:
    if not active_recorder():
        return invoke(vm, func_name)
    machine = vars(vm.module).get(_ATTRIBUTE)

    def call(*_: Any) -> Any:
        invoke(vm, func_name)
        return vm.get_outputs(func_name)

    _call(machine, func_name, call, *(machine.inputs.get(func_name, ()) if machine else ()))
    return None


def _invoke_closure(invoke: Callable[..., Any], vm: Any, /, closure: Any, *args: Any) -> Any:
    return _call(vars(vm.module).get(_ATTRIBUTE), "closure", functools.partial(invoke, vm, closure), *args)


def _call(machine: _Machine | None, name: str, call: Callable[..., Any], /, *args: Any) -> Any:
    if not (recorder := active_recorder()):
        return call(*args)
    depth = len(_thread.calls)
    instrument = machine.instrument if machine else _Instrument(kernels.Build())
    with instrument.begin_function(recorder, name) as span:
        with recorder.guard:
            _watch_kernels(recorder, machine)
            names = machine.parameter_names(name, len(args)) if machine else numbered_names(len(args))
            keep_values(recorder, span.id, "input", list(zip(names, args, strict=True)))
        span.restart_clock()
        try:
            result = call(*args)
        except BaseException as error:
            hide_own_frames(error)
            while len(_thread.calls) > depth:  # The machine tells no instrument that a kernel has raised.
                if unfinished := _thread.calls.pop():
                    unfinished.end(error)
            raise
    keep_values(recorder, span.id, "output", [("output", result)])
    return result


def _watch_kernels(recorder: Recorder, machine: _Machine | None) -> None:
    if machine is None or machine.instrument.build.hides_calls:
        # An older machine may have an instrument of the user's, which cannot be read back and must not be replaced.
        reason = "was made before the first run" if machine is None else 'has exec_mode="compiled"'
        gap = "values" if recorder.settings.log_level >= 2 else ""
        recorder.note(f"this virtual machine {reason}, so its kernel calls are not recorded", gap=gap)
    elif not machine.installed:
        machine.set_instrument(machine.instrument)
        machine.installed = True
