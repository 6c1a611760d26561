"""Keeping the arguments and results of the program's calls, each with the history of the code that it ran."""

import collections
import contextlib
import functools
import hashlib
import itertools
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from tracer.log import state
from tracer.log.intercept import intercept
from tracer.pipeline.backends.base import runtime_modules
from tracer.pipeline.blaming.evidence import Call, Repeated, Returned, Shape, Step
from tracer.pipeline.blaming.witness.keeping import History, Witness
from tracer.probes.calls import _WatchedFunction
from tracer.probes.tensors import argument_array

_MOST_CALLS, _MOST_BYTES, _MOST_LIBRARIES, _MOST_LOOKS = 256, 1 << 30, 256, 1024
_TVMS_OWN = "__", "_get_", "vm_", "get_symbol", "get_const_vars", "get_func_names", "set_instrument"


class Calls:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        # With the module itself, so that no other gets its address.
        self._histories: collections.OrderedDict[int, tuple[Any, History]] = collections.OrderedDict()
        self._exported: dict[str, History | None] = {}
        self._inputs: dict[tuple[int, str], tuple[Any, ...]] = {}
        self._seen: dict[bytes, dict[bytes, int]] = {}
        self._kept = self._bytes = self._looks = 0

    def install(self) -> None:
        machine = tvm.runtime.vm.VirtualMachine
        intercept(tvm_ffi.Module, "get_function", self._get_function)
        intercept(tvm.runtime.Module, "export_library", self._export)
        for home in (tvm.runtime, tvm.runtime.module):
            intercept(home, "load_module", self._load)
        intercept(tvm.runtime.Executable, "jit", self._jit)
        intercept(machine, "__init__", self._create_machine)
        intercept(machine, "set_input", self._set_input)
        intercept(machine, "invoke_stateful", self._invoke_stateful)

    def remember(self, module: Any, history: History | None) -> None:
        if history is not None:
            self._histories[module.__chandle__()] = module, history
            if len(self._histories) > _MOST_LIBRARIES:
                self._histories.popitem(last=False)

    def history_of(self, module: Any) -> History | None:
        found = (self._histories.get(each.__chandle__()) for each in runtime_modules(module))
        return next((each[1] for each in found if each), None)

    def _export(self, export: Callable[..., Any], module: Any, /, file_name: Any, **kwargs: Any) -> Any:
        self._exported[os.path.realpath(file_name)] = self.history_of(module)
        return export(module, file_name, **kwargs)

    def _load(self, load: Callable[..., Any], /, path: Any, *args: Any, **kwargs: Any) -> Any:
        module = load(path, *args, **kwargs)
        self.remember(module, self._exported.get(os.path.realpath(path)))
        return module

    def _jit(self, jit: Callable[..., Any], executable: Any, /, **kwargs: Any) -> Any:
        module = jit(executable, **kwargs)
        self.remember(module, self.history_of(executable.mod))
        return module

    def _create_machine(self, create: Callable[..., None], vm: Any, /, rt_mod: Any, *args: Any, **kwargs: Any) -> None:
        history = self.history_of(rt_mod.mod if isinstance(rt_mod, tvm.runtime.Executable) else rt_mod)
        with self._loading(history):
            create(vm, rt_mod, *args, **kwargs)
        self.remember(vm.module, history)

    @contextlib.contextmanager
    def _loading(self, history: History | None) -> Iterator[None]:
        """LLVM makes machine code only when a kernel is first asked for."""
        witness = self._witness
        if history is None or history.is_loaded or not witness.is_watching or witness.thread.open:
            yield
            return
        witness.begin("codegen", "just-in-time", history.links[-1].version.module)
        try:
            yield
        finally:  # An exception here is about a name or a device, and not about the code.
            witness.end()
        history.is_loaded = True

    def _set_input(self, set_it: Callable[..., None], vm: Any, /, func_name: str, *args: Any, **kwargs: Any) -> None:
        set_it(vm, func_name, *args, **kwargs)
        in_order = vm._convert_func_named_args(func_name, args, **kwargs) if kwargs else args
        self._inputs[vm.module.__chandle__(), func_name] = tuple(in_order)

    def _invoke_stateful(self, invoke: Callable[..., None], vm: Any, /, func_name: str) -> None:
        def call(*_: Any) -> Any:
            invoke(vm, func_name)
            return vm.get_outputs(func_name)

        history, inputs = self.history_of(vm.module), self._inputs.get((vm.module.__chandle__(), func_name))
        if history is None or inputs is None:
            return invoke(vm, func_name)
        self._call(history, func_name, True, call, *inputs)
        return None

    def _get_function(self, get: Callable[..., Any], module: Any, /, name: str, *args: Any, **kwargs: Any) -> Any:
        history = None if name.startswith(_TVMS_OWN) else self.history_of(module)
        with self._loading(history if module.kind == "llvm" else None):
            function = get(module, name, *args, **kwargs)
        if not isinstance(function, _WatchedFunction) or name.startswith(_TVMS_OWN):
            return function
        if history:
            is_graph, recorded = module.kind == "relax.VirtualMachine", function.hook
            function.hook = lambda call, *arguments: self._call(
                history, name, is_graph, functools.partial(recorded, call), *arguments
            )
        elif self._witness.is_watching and not state.thread.muted:
            self._witness.journal.write(f"{name}, since the program did not compile its library")
        return function

    def _call(self, history: History, name: str, is_graph: bool, call: Callable[..., Any], /, *args: Any) -> Any:
        witness = self._witness
        if not witness.is_watching or witness.thread.open:
            return call(*args)
        os.environ.update(witness.orders.environment)  # Only now, since the program may set the same variables.
        with witness.catching():
            step = witness.begin("call", name, None).step
            is_last = step.key == witness.orders.stop_at
            kept, earlier = self._keep(step, history, args, is_graph, is_last)
            if kept and not earlier:  # Before it runs, since it may crash.
                self._write(kept)
            if is_last:
                witness.stop()
            result = call(*args)
        if kept:
            results = _copied(result if is_graph else _tensors(args), {})
            if (digest := _digest(results)) in earlier:
                witness.journal.write(Repeated(step, earlier[digest]))
            else:
                if earlier:  # The same arguments have given another result, as in a race.
                    self._write(kept)
                witness.journal.write(Returned(step.number, results))
                earlier[digest] = step.number
        witness.end()
        return result

    def _keep(
        self, step: Step, history: History, args: tuple[Any, ...], is_graph: bool, is_needed: bool
    ) -> tuple[Call | None, dict[bytes, int]]:
        """A copy of the call, within the limits; and the numbers of those with the same arguments, by their results."""
        self._looks += 1
        is_full = self._kept >= _MOST_CALLS or self._bytes > _MOST_BYTES or self._looks > _MOST_LOOKS
        if (is_full and not is_needed) or (build := self._witness.try_to_save(history)) is None:
            self._witness.dropped += 1
            return None, {}
        copies: dict[Any, Any] = {}
        call = Call(step, build, _copied(args, copies))
        if not is_graph and any(np.may_share_memory(a[1], b[1]) for a, b in itertools.combinations(copies.values(), 2)):
            self._witness.journal.write(f"the calls of {step.name} whose arguments overlap in part")
            self._witness.dropped += 1
            return None, {}
        return call, {} if is_needed else self._seen.setdefault(_digest((build.file, step.name, call.arguments)), {})

    def _write(self, call: Call) -> None:
        self._kept += 1
        self._bytes += self._witness.journal.write(call)


def _digest(value: Any) -> bytes:
    return hashlib.sha1(pickle.dumps(value)).digest()


def _tensors(arguments: tuple[Any, ...]) -> list[Any]:
    return [each for each in arguments if hasattr(each, "__dlpack__")]


def _copied(value: Any, copies: dict[Any, Any]) -> Any:
    """As NumPy has it. A tensor that is passed twice is copied once. What is not numbers becomes its type's name."""
    if isinstance(value, tvm_ffi.Shape):
        return Shape(value)
    if isinstance(value, list | tuple | tvm_ffi.Array):
        return tuple(_copied(each, copies) for each in value)
    if value is None or isinstance(value, bool | int | float):
        return value
    if (array := argument_array(value)) is None:
        return type(value).__name__
    return copies.setdefault((array.ctypes.data, array.shape, array.dtype), (np.array(array, order="C"), array))[0]
