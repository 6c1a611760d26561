"""Calls of Relax functions, and of the kernels that the virtual machine calls for them.

The hooks stand on the functions of the machine's runtime module. So it makes no difference whether the program
uses those itself, or through the class `VirtualMachine`, or over RPC.
"""

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi

from tracer.adapter import dispatch
from tracer.adapter.dispatch import during, emit, is_watched
from tracer.adapter.events import Call, ExternalCall, Gap, InnerCall, KernelLookup
from tracer.adapter.kernels import Build, numbered_names
from tracer.adapter.native.kernel_clock import BUILTIN_PREFIX, KernelClock, new_clock
from tracer.adapter.repeats import Repeater, run_logged
from tracer.adapter.tensors import is_local_device
from tracer.intercept import Hook, hide_own_frames

_ATTRIBUTE = "_tracer_machine"
_SKIP_RUN = 1
_QUERIES = ("get_output", "get_output_arity", "get_function_arity", "get_function_param_name")
_STATEFUL = ("set_input", "invoke_stateful", "invoke_closure", "save_function")


class _SavedFunction(NamedTuple):
    function: str
    arguments: Sequence[Any]
    has_result: bool


class _Instrument:
    """Called before and after each instruction. A machine has room for one, so it calls the user's too."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self.users: Callable[..., Any] | None = None
        self.wants_externals: Call | None = None  # The running call, if it names some.
        self.is_on_device = False

    def __call__(self, function: Any, name: str, before: bool, result: Any, *args: Any) -> Any:
        if self.users is None and self.wants_externals is None and name.startswith(BUILTIN_PREFIX):
            return 0
        try:
            return self._handle(function, name, before, result, args)
        except BaseException as error:
            hide_own_frames(error)
            raise

    def _handle(self, function: Any, name: str, before: bool, result: Any, args: tuple[Any, ...]) -> Any:
        now, open_events = time.monotonic_ns(), dispatch.thread.open_events
        if not before and open_events and isinstance(external := open_events[-1], ExternalCall):
            external.result = result
            dispatch.end(external)
        is_reported = not name.startswith(BUILTIN_PREFIX) and bool(open_events) and isinstance(open_events[-1], Call)
        if is_reported and not before and isinstance(call := open_events[-1], InnerCall):
            call.result, call.ended = result, now
            dispatch.end(call)
        verdict = self.users(function, name, before, result, *args) if self.users else 0
        if is_reported and before and verdict != _SKIP_RUN:
            # Anything but a Function is another Relax function, whose kernels are seen in their turn.
            # A shape function works on the machine's own scratch memory, which starts uninitialised.
            is_kernel = isinstance(function, tvm_ffi.Function) and not name.startswith("shape_func")
            call = inner_call(self._build, str(name), args, is_graph=not is_kernel)
            call.is_on_device = self.is_on_device
            dispatch.begin(call)
            call.started = time.monotonic_ns()
        if before and verdict != _SKIP_RUN and (caller := self.wants_externals) and name in caller.externals:
            arguments = [each for each in args if not isinstance(each, ctypes.c_void_p)]  # That is the machine itself.
            dispatch.begin(ExternalCall(str(name), arguments, caller))
        return verdict


class Machine:
    """Our side of one virtual machine. It holds no Python object of the machine's, so it forms no cycle.

    With `hides_kernels`, it can take no instrument of ours, for that reason.
    """

    def __init__(self, module: Any, build: Build, hides_kernels: str) -> None:
        self._build, self._hides_kernels = build, hides_kernels
        self._instrument = _Instrument(build)
        self._installed: Any = None  # Our instrument that the machine has now.
        self._unwatched = {
            name: tvm_ffi._ffi_api.ModuleGetFunction(module, name, False) for name in (*_QUERIES, "set_instrument")
        }
        self._clock: KernelClock | None = None
        self._idle_clock: KernelClock | None = None  # Set while that is the instrument, and no call is running.
        self._repeaters: dict[str, Repeater] = {}
        self._inputs: dict[str, Sequence[Any]] = {}
        self._saved: dict[str, _SavedFunction] = {}
        self._parameters: dict[str, list[str] | None] = {}

    def hook_for(self, name: str, *, is_timed: bool) -> Hook | None:
        match name:
            case "vm_initialization":
                return self._initialise
            case "set_instrument":
                return self._set_instrument
            case "set_input" | "set_input_with_param_module":
                return self._set_input
            case "save_function":
                return self._save_function
            case "invoke_stateful":
                return functools.partial(self._invoke_stateful, is_timed)
            case "invoke_closure":
                return functools.partial(self._invoke_closure, is_timed)
        return None if name in _QUERIES else functools.partial(self._invoke, is_timed, name)

    def remove_instrument(self) -> None:
        """Until the next watched call, so that the machine runs at full speed."""
        if self._installed is not None:
            # An instrument can only be replaced, never removed.
            nothing = tvm.get_global_func("testing.nop", allow_missing=True) or (lambda *_: 0)
            self._unwatched["set_instrument"](self._instrument.users or nothing)
            self._installed = self._idle_clock = None

    def _can_log_kernels(self) -> bool:
        if self._hides_kernels or self._instrument.users is not None:
            return bool(self._hides_kernels)
        self._clock = self._clock or new_clock()
        return self._clock is not None

    def _install(self, instrument: Any) -> None:
        if self._installed is not instrument:
            self._unwatched["set_instrument"](instrument)
            self._installed, self._idle_clock = instrument, None

    def _initialise(self, initialise: Callable[..., None], /, *args: Any) -> None:
        """It takes the type, the number and the allocator of each device."""
        with during(KernelLookup(self._build)):
            initialise(*args)
        self._instrument.is_on_device = any(map(is_local_device, args[::3]))

    def _set_instrument(self, set_it: Callable[..., Any], /, *args: Any) -> Any:
        if self._hides_kernels or not args:
            return set_it(*args)
        if isinstance(args[0], str) and (factory := tvm.get_global_func(args[0], allow_missing=True)):
            args = (factory(*args[1:]),)
        result = set_it(*args)
        self._instrument.users, self._installed, self._idle_clock = args[0], None, None
        return result

    def _set_input(self, set_it: Callable[..., Any], /, *args: Any) -> Any:
        result = set_it(*args)
        self._inputs[args[0]] = args[1:]
        return result

    def _save_function(self, save: Callable[..., Any], /, *args: Any) -> Any:
        result = save(*args)
        function, name, has_result, *arguments = args
        self._repeaters.pop(name, None)
        self._saved[name] = _SavedFunction(function, arguments, bool(has_result))
        return result

    def _invoke(self, is_timed: bool, name: str, invoke: Callable[..., Any], /, *args: Any) -> Any:
        clock = self._idle_clock
        if clock and not is_timed and (repeater := self._repeaters.get(name)) and (log := repeater(args)):
            try:
                self._idle_clock = None
                clock.write_to(log)
                return run_logged(log, invoke, args)
            finally:
                clock.write_to(None)
                self._idle_clock = clock if self._installed is clock.instrument else None
        if not is_watched(Call):
            return invoke(*args)
        function, bound, has_result = self._saved.get(name) or (name, (), True)
        event = self._event(name, function, (*args, *bound), is_timed)
        event.has_result = has_result and not is_timed
        with during(event):
            if self._parameters_of(function) is None:
                emit(Gap("values", f"the arguments of {name} were saved before the first run, and are not recorded"))
            if event.repeater and name not in self._saved:
                self._repeaters[name] = event.repeater
            return self._run(event, invoke, args)

    def _invoke_closure(self, is_timed: bool, invoke: Callable[..., Any], /, *args: Any) -> Any:
        if not is_watched(Call):
            return invoke(*args)
        event = self._event("closure", None, args[1:], is_timed)
        event.has_result, event.closure = not is_timed, args[0] if args else None
        with during(event):
            return self._run(event, invoke, args)

    def _invoke_stateful(self, is_timed: bool, invoke: Callable[..., Any], /, *args: Any) -> Any:
        if not (is_watched(Call) and args and isinstance(name := args[0], str)):
            return invoke(*args)
        with during(self._event(name, name, self._inputs.get(name, ()), is_timed)) as event:
            returned = self._run(event, invoke, args)
            if name not in self._inputs:
                emit(Gap("values", f"the inputs of {name} were set before the first run, and are not recorded"))
            try:
                event.result = self._outputs(name)
            except (RuntimeError, ValueError, TypeError):
                event.result, event.has_result = None, False
                emit(Gap("values", f"the virtual machine does not hand out the result of {name}"))
        return returned

    def _event(self, name: str, function: str | None, arguments: Sequence[Any], is_timed: bool) -> Call:
        parameters = (function and self._parameters_of(function)) or []
        parameters = parameters if len(arguments) <= len(parameters) else numbered_names(len(arguments))
        event = Call(name, function, arguments, self._build, True, parameters, is_timed=is_timed)
        event.is_on_device, event.can_log_kernels = self._instrument.is_on_device, self._can_log_kernels
        return event

    def _run(self, event: Call, invoke: Callable[..., Any], args: Sequence[Any]) -> Any:
        if event.is_timed:
            self.remove_instrument()
            returned = event.run(invoke, args)
        elif self._hides_kernels:
            emit(Gap("inner_calls", f"{self._hides_kernels}, so its kernel calls are not recorded"))
            returned = event.run(invoke, args)
        else:
            returned = self._run_instrumented(event, invoke, args)
        event.result = returned if event.has_result else None
        return returned

    def _run_instrumented(self, event: Call, invoke: Callable[..., Any], args: Sequence[Any]) -> Any:
        """A kernel may call back into Python, and that into this machine, so all is left as it was found."""
        outer_instrument, outer_log = self._installed, self._clock.log if self._clock else None
        clock, was_running = self._clock if event.kernel_log else None, bool(outer_log or event.parent)
        try:
            if clock:
                self._install(clock.instrument)
                self._idle_clock = None
                clock.write_to(event.kernel_log)
            elif event.externals or is_watched(InnerCall):
                self._install(self._instrument)
            self._instrument.wants_externals = event if event.externals else None
            return event.run(invoke, args)
        finally:
            self._instrument.wants_externals = None
            if clock:
                clock.write_to(outer_log)
            if was_running and outer_instrument is not None:
                self._install(outer_instrument)
            if clock and not outer_log and self._installed is clock.instrument:
                self._idle_clock = clock

    def _parameters_of(self, function: str) -> list[str] | None:
        """None for a name that is no function of the module, such as a saved one."""
        if function not in self._parameters:
            try:
                positions = range(self._unwatched["get_function_arity"](function))
                names = [str(self._unwatched["get_function_param_name"](function, each)) for each in positions]
            except (ValueError, RuntimeError):
                names = None
            self._parameters[function] = names
        return self._parameters[function]

    def _outputs(self, function: str, *path: int) -> Any:
        """Part by part, since only tensors cross an RPC connection."""
        if (count := self._unwatched["get_output_arity"](function, *path)) < 0:
            return self._unwatched["get_output"](function, *path)
        return tuple(self._outputs(function, *path, position) for position in range(count))


def inner_call(build: Build, name: str, arguments: Sequence[Any], *, is_graph: bool = False) -> InnerCall:
    return InnerCall(name, name, arguments, build, is_graph, kernel=build.kernels.get(name))


def create(build: Build, load: Callable[..., Any], /, *args: Any) -> Any:
    """The hook of an executable's function that makes a machine."""
    module = load(*args)
    hides_kernels = 'this virtual machine has exec_mode="compiled"' if build.hides_calls else ""
    hides_kernels = "this virtual machine runs on an RPC server" if module.kind == "rpc" else hides_kernels
    vars(module)[_ATTRIBUTE] = Machine(module, build, hides_kernels)
    return module


def machine_of(module: Any, wanted_function: str = "") -> Machine | None:
    """None if the module is no virtual machine. Over RPC, only the name of a function gives an older one away."""
    if _ATTRIBUTE not in vars(module):
        kind = module.kind
        if kind != "relax.VirtualMachine" and not (kind == "rpc" and wanted_function in _STATEFUL):
            return None
        # It may have an instrument of the user's, which cannot be read back and must not be replaced.
        vars(module)[_ATTRIBUTE] = Machine(module, Build(), "this virtual machine was made before the first run")
    machine: Machine = vars(module)[_ATTRIBUTE]
    return machine
