"""Compiled functions that the program fetched before the patches were in place."""

import gc
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import tvm
import tvm_ffi

from tracer.adapter.caches import reads_a_cache
from tracer.adapter.dispatch import emit
from tracer.adapter.events import Gap
from tracer.log.origins import users_frame

_METHOD_DEPTH = 5  # From a class to the function of TVM's that one of its methods holds.
_MARK = "_tracer_marker"
_OWN_ATTRIBUTES = ("_stats", "_as_text", "_as_python")  # Of an executable.


class _Marker:
    """It lives as long as its function, which takes no weak reference itself."""


_markers: weakref.WeakSet[_Marker] = weakref.WeakSet()


def refetch() -> None:
    """Have modules and virtual machines fetch their functions again, and mark those that the program holds itself."""
    if getattr(tvm.__spec__, "_initializing", False):  # The program has yet to get past its `import tvm`.
        return
    objects = gc.get_objects()
    for module in _instances(objects, tvm_ffi.Module):
        for name in _functions_in(module):  # It keeps those that were fetched as attributes.
            del vars(module)[name]
    for machine in _instances(objects, tvm.runtime.vm.VirtualMachine):
        for name in _functions_in(machine):
            if machine.module.implements_function(name.removeprefix("_")):
                setattr(machine, name, machine.module[name.removeprefix("_")])
    for function in _held_by_the_program(objects):
        _markers.add(vars(function).setdefault(_MARK, _Marker()))


def report() -> None:
    """Emit a gap if the program still holds such a function, since nothing can tell when it calls that."""
    if _markers:
        gc.collect()
    if _markers:
        variables = {**frame.f_globals, **frame.f_locals} if (frame := users_frame()) else {}
        names = (name for name, each in variables.items() if type(each) is tvm_ffi.Function and _MARK in vars(each))
        what = next(names, "a compiled function")
        emit(Gap("calls", f"{what} was fetched before the first run, so its calls are not recorded"))


def _instances(objects: list[Any], kind: type) -> list[Any]:
    """Not by `isinstance`, which runs the code of proxies, and searches all subclasses of an abstract class."""
    return [each for each in objects if type.__subclasscheck__(kind, type(each))]


def _functions_in(holder: Any) -> list[str]:
    return [name for name, value in vars(holder).items() if type(value) is tvm_ffi.Function]


def _held_by_the_program(objects: list[Any]) -> list[Any]:
    """The functions that are not TVM's own: neither global, nor behind a method of one of its classes."""
    # What the program reads from a cache must be recorded, so those functions count as its own.
    names = [name for name in tvm_ffi.registry.list_global_func_names() if not reads_a_cache(name)]
    executables = _instances(objects, tvm.runtime.Executable)
    classes = [each for each in _instances(objects, type) if type.__subclasscheck__(tvm_ffi.Object, each)]
    contributed = [each for name, each in list(sys.modules.items()) if each and name.startswith("tvm.contrib.")]
    tvms_own = [
        *map(tvm.get_global_func, names),
        *(vars(each).get(name) for each in executables for name in _OWN_ATTRIBUTES),
        # tilelang registers others in place of some that these modules hold.
        *(value for each in contributed for value in vars(each).values()),
        *_reachable(value for each in classes for value in vars(each).values()),
    ]
    addresses = {each.__chandle__() for each in _instances(tvms_own, tvm_ffi.Function)}
    return [each for each in objects if type(each) is tvm_ffi.Function and each.__chandle__() not in addresses]


def _reachable(start: Iterable[Any]) -> list[Any]:
    """Not through dictionaries and classes, which lead to everything."""
    found = {id(each): each for each in start}
    level = list(found.values())
    for _ in range(_METHOD_DEPTH):
        inner = gc.get_referents(*(each for each in level if not issubclass(type(each), dict | type)))
        level = [found.setdefault(id(each), each) for each in inner if id(each) not in found]
    return list(found.values())
