"""Tracer's dependencies in a Python that it is not installed in.

They are loaded from tracer's own environment, and are in `sys.modules` only while they load. So the program imports
its own version of such a package, or none. NumPy, TVM and the model's framework are always the program's.
"""

import builtins
import contextlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

PATH_VARIABLE = "_TRACER_PATH"  # Where tracer's dependencies are, in the environment of the processes of a run.
DEPENDENCIES = frozenset(
    "click msgspec pygments rapidfuzz regex sqlite_utils starlette structlog uvicorn watchdog xxhash zstandard".split()
)
_NEVER_PRIVATE = sys.stdlib_module_names | {"numpy", "tracer"}

folders: list[str] = []  # Empty where tracer is installed.
_modules: dict[str, ModuleType] = {}
_is_private: dict[str, bool] = {}
_loading: set[str] = set()  # The packages whose private modules are in `sys.modules` now.
_lock = threading.RLock()


def install(path: str) -> None:
    """Call it before any other module of tracer is imported. `path` lists folders as `PYTHONPATH` does."""
    if not folders:
        folders.extend(path.split(os.pathsep))
        sys.meta_path.insert(0, _Finder())
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _import(
    name: str, globals: Mapping[str, Any] | None = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    """The `__import__` of tracer's modules and of the private ones."""
    within = (globals or {}).get("__package__") or ""
    full_name = importlib.util.resolve_name("." * level + name, within) if level else name
    package = _package_of(full_name)
    is_for_dependency = _is_private.get(_package_of(within), False)
    if not (package in DEPENDENCIES or (is_for_dependency and package not in _NEVER_PRIVATE)):
        return builtins.__import__(name, globals, locals, fromlist, level)
    if package == "pandas":  # sqlite-utils can do without it, and it would not fit the program's NumPy.
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    if package not in _is_private:
        _is_private[package] = not _is_shared(package)
    if not _is_private[package]:
        return builtins.__import__(name, globals, locals, fromlist, level)
    if (module := _modules.get(full_name)) and all(hasattr(module, each) for each in fromlist or ()):
        return module if fromlist else _modules[package]
    with _lock, _visible(package):
        if package not in sys.modules:
            _load(package)
        return builtins.__import__(name, globals, locals, fromlist, level)


_BUILTINS = vars(builtins) | {"__import__": _import}


def _package_of(name: str) -> str:
    return name.partition(".")[0]


def _is_shared(package: str) -> bool:
    """Whether the program would import the very same files. A native module cannot be loaded twice."""
    ours, programs = PathFinder.find_spec(package, folders), PathFinder.find_spec(package)
    return bool(ours and programs and ours.origin and programs.origin and _is_same(ours.origin, programs.origin))


def _is_same(path: str, other: str) -> bool:
    return os.path.realpath(path) == os.path.realpath(other)


@contextlib.contextmanager
def _visible(package: str) -> Iterator[None]:
    """Python's import system and native modules look for a package's parts in `sys.modules`."""
    if package in _loading:
        yield
        return
    programs = _take_out(package)
    sys.modules.update({name: module for name, module in _modules.items() if _package_of(name) == package})
    _loading.add(package)
    try:
        yield
    finally:
        _loading.remove(package)
        _modules.update(_take_out(package))
        sys.modules.update(programs)


def _take_out(package: str) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _package_of(name) == package}


def _load(package: str) -> None:
    spec = _with_private_imports(PathFinder.find_spec(package, folders))
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    module = sys.modules[package] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[package]
        raise


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        is_ours = _package_of(name) in _loading or name.startswith("tracer.")
        return _with_private_imports(PathFinder.find_spec(name, path)) if is_ours and path else None


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__builtins__"] = _BUILTINS
        return module


def _with_private_imports(spec: ModuleSpec | None) -> ModuleSpec | None:
    if spec is not None and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _Loader(spec.loader.name, spec.loader.path)
    return spec
