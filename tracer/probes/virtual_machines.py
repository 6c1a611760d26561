"""Calls of Relax functions, and of the kernels that the virtual machine calls for them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi

from tracer.log.intercept import Hook, hide_own_frames, intercept
from tracer.probes import kernels
from tracer.probes.call_entries import numbered_names
from tracer.probes.graph_calls import GraphCalls
from tracer.probes.watching import active_recorder, traced_settings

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


class _Instrument:
    """Called before and after each instruction. A machine has room for one, so it calls the user's too."""

    def __init__(self, build: kernels.Build) -> None:
        self.graph = GraphCalls(build, 'this virtual machine has exec_mode="compiled"' if build.hides_calls else "")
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
        is_watched = not name.startswith("vm.builtin.")
        if is_watched and not before:
            self.graph.end(result)
        verdict = self.users(function, name, before, result, *args) if self.users else 0
        if is_watched and before and verdict != _SKIP_RUN:
            # Anything but a Function is another Relax function, whose kernels are seen in their turn.
            # A shape function works on the machine's own scratch memory, which starts uninitialised.
            is_kernel = isinstance(function, tvm_ffi.Function) and not name.startswith("shape_func")
            self.graph.begin(str(name), args, is_kernel=is_kernel)
        return verdict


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
    if not (active_recorder() or traced_settings()):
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
    if not (active_recorder() or traced_settings()):
        return call(*args)
    if machine is None:
        # It may have an instrument of the user's, which cannot be read back and must not be replaced.
        hidden = "this virtual machine was made before the first run"
        return GraphCalls(kernels.Build(), hidden).call(name, numbered_names(len(args)), call, args)
    if not machine.installed and not machine.instrument.graph.hidden:
        machine.set_instrument(machine.instrument)
        machine.installed = True
    return machine.instrument.graph.call(name, machine.parameter_names(name, len(args)), call, args)
