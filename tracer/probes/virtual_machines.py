"""Calls of Relax functions, and of the kernels that the virtual machine calls for them."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi

from tracer.log.intercept import Hook, hide_own_frames, intercept
from tracer.log.recorder import Recorder, Span
from tracer.probes import kernels
from tracer.probes.call_entries import KernelCall, keep_values, numbered_names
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

    def __init__(self, known: dict[str, kernels.Kernel]) -> None:
        self._kernels = known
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

    def _begin(self, function: Any, name: str, args: tuple[Any, ...]) -> KernelCall | Span | None:
        if not (recorder := active_recorder()):
            return None
        # Anything but a Function is another Relax function, whose kernels are seen in their turn.
        if recorder.settings.log_level < 2 or not isinstance(function, tvm_ffi.Function):
            return recorder.begin("call", name, {}, f"running {name}")
        return KernelCall(recorder, name, self._kernels.get(name), args)


class _Machine:
    """Our side of one virtual machine. It holds no Python object of the machine's, so it forms no cycle."""

    def __init__(self, module: Any, known: dict[str, kernels.Kernel]) -> None:
        self.instrument = _Instrument(known)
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
    if kind != "relax.VirtualMachine" or name in _CONTROL_FUNCTIONS:
        return None
    return functools.partial(_call, vars(module).get(_ATTRIBUTE), name)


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
    vars(vm.module)[_ATTRIBUTE] = _Machine(vm.module, kernels.kernels_of(module))


def _set_instrument(set_it: Callable[..., None], vm: Any, /, instrument: Any) -> None:
    set_it(vm, instrument)
    if machine := vars(vm.module).get(_ATTRIBUTE):
        # A string names a function that makes the instrument.
        machine.instrument.users = tvm.get_global_func(instrument)() if isinstance(instrument, str) else instrument
        machine.installed = False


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
    with recorder.begin("call", name, {}, f"running {name}") as span:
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
    if machine is None:
        # It may have an instrument of the user's, which cannot be read back, and which ours would replace.
        text = "this virtual machine is older than the first run, so its kernel calls are not recorded"
        recorder.note(text, gap="values" if recorder.settings.log_level >= 2 else "")
    elif not machine.installed:
        machine.set_instrument(machine.instrument)
        machine.installed = True
