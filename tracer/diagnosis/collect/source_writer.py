"""Values as Python source. A function or class of the user's own brings along all that it uses."""

import argparse
import ast
import contextlib
import copy
import functools
import inspect
import io
import json
import linecache
import math
import re
import symtable
import sys
import sysconfig
import types
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from tracer.adapter.versions import ir
from tracer.adapter.versions.saving import IRPickler, save_json

_LIBRARIES = frozenset(["tvm", "tvm_ffi", "numpy", "ml_dtypes"])
_MOST_LISTED = 64
_SHARED = re.compile(r"^( +)(?:global|nonlocal) (?=[\w, ]+$)", re.MULTILINE)


def is_library(value: Any) -> bool:
    """Whether a reproducer can import it."""
    package = _package_of(value)
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    # A module of the user's may have the name of a standard one.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or _is_standard(file)


def _is_library_or_tracers(value: Any) -> bool:
    """Tracer's own passes hold its settings, which msgspec rebuilds."""
    is_local = "<" in getattr(value, "__qualname__", "")
    return is_library(value) or (_package_of(value) in ("tracer", "msgspec") and not is_local)


def _package_of(value: Any) -> str:
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or "builtins"
    return home.partition(".")[0]


@functools.cache
def _is_standard(file: str) -> bool:
    return Path(file).resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


class _LibraryPickler(IRPickler):
    """Loading an object of the user's would import its module, and so run that module's top-level code."""

    def __init__(self, file: io.BytesIO, can_import: Callable[[Any], bool]) -> None:
        super().__init__(file)
        self._can_import = can_import

    def reducer_override(self, value: Any) -> Any:
        if not self._can_import(value if inspect.isclass(value) or inspect.isfunction(value) else type(value)):
            raise TypeError(f"an object of the type {type(value).__name__}")
        return super().reducer_override(value)


class SourceWriter:
    """Raises if a value cannot be written. What is large goes into a file, for the reproducer's `load`."""

    def __init__(self, folder: Path, imports_tracer: bool) -> None:
        self._can_import = _is_library_or_tracers if imports_tracer else is_library
        self.statements: list[str] = []
        self._folder = folder
        self._names: dict[str, Any] = {}

    def call(self, callee: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        named = (f"{name}={self.value(value)}" for name, value in kwargs.items())
        return f"{callee}({', '.join([*map(self.value, args), *named])})"

    def value(self, value: Any) -> str:
        if isinstance(value, np.generic):
            return f"np.{value.dtype.name}({self.value(value.item())})"
        if isinstance(value, float):
            return repr(value) if math.isfinite(value) else f'float("{value}")'
        if value is None or isinstance(value, int | bytes | range) or type(value) is str:
            return repr(value)
        if isinstance(value, str):
            return repr(str.__str__(value))
        if type(value) is dict:
            return "{" + ", ".join(f"{self.value(key)}: {self.value(item)}" for key, item in value.items()) + "}"
        if type(value) in (list, tuple, set, frozenset):
            items = ", ".join(map(self.value, value))
            return f"[{items}]" if type(value) is list else f"{type(value).__name__}([{items}])"
        if isinstance(value, tvm.target.Target):
            # A target remembers its text, even after it is given a host.
            return f"tvm.target.Target({json.loads(str(tvm.target.Target(value.export())))})"
        if isinstance(value, np.ndarray):
            if 0 < value.size <= _MOST_LISTED:
                return f"np.array({self.value(value.tolist())}, {value.dtype.name!r})"
            return self._saved(".npy", lambda path: np.save(path, value, allow_pickle=False))
        if isinstance(value, functools.partial):
            return self.call("__import__('functools').partial", (value.func, *value.args), value.keywords)
        if callable(value) and not isinstance(value, ir.Expr):
            return self.definition(value)
        if isinstance(value, tvm_ffi.Object | tvm_ffi.Tensor | tvm_ffi.Array | tvm_ffi.Map):
            return self._saved(".json", lambda path: path.write_text(save_json(value)))
        # These are spelled out, so that secrets and the home folder can be found in them.
        if isinstance(value, PurePath):
            return f"__import__('pathlib').Path({str(value)!r})"
        if type(value) in (argparse.Namespace, types.SimpleNamespace):
            return f"__import__('argparse').Namespace(**{self.value(vars(value))})"
        _LibraryPickler(pickled := io.BytesIO(), self._can_import).dump(value)
        return f"__import__('pickle').loads({pickled.getvalue()!r})"

    def definition(self, value: Any, *, is_bare: bool = False) -> str:
        """The name of a function or class, or the text of a lambda. With `is_bare`, its decorators are left off."""
        name = value.__name__
        if self._can_import(value):
            home = value.__module__ or "builtins"
            assert getattr(sys.modules[home], name) is not None
            self._add(f"import {home}")
            return f"{home}.{name}"
        if name != "<lambda>" and not self._is_new(name, value):
            return str(name)
        node, scope = _source_of(inspect.unwrap(value))
        if is_bare and not isinstance(node, ast.Lambda):
            node.decorator_list = []
        text = ast.unparse(node)
        for each in dict.fromkeys(_outer_names(symtable.symtable(_SHARED.sub(r"\1global ", text), name, "exec"))):
            if each in scope and each != name:
                self._bind(each, scope[each])
        if isinstance(node, ast.Lambda):
            return f"({text})"
        self._add("\n" + _SHARED.sub(r"\1nonlocal ", text) + "\n")  # The definitions end up inside a function.
        return str(name)

    def _bind(self, name: str, value: Any) -> None:
        if inspect.ismodule(value):
            if not self._can_import(value):
                raise TypeError(f"the module {value.__name__}")
            if self._is_new(name, value):
                self._add(f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else ""))
        elif getattr(value, "__name__", None) == name and not self._can_import(value):
            self.definition(value)
        elif self._is_new(name, value):
            self._add(f"{name} = {self.value(value)}")

    def _is_new(self, name: str, value: Any) -> bool:
        if name not in self._names:
            self._names[name] = value
            return True
        if self._names[name] is not value:
            raise ValueError(f"two things are called {name}")
        return False

    def _add(self, statement: str) -> None:
        if statement not in self.statements and statement != "import tvm":
            self.statements.append(statement)

    def _saved(self, suffix: str, write: Any) -> str:
        name = f"value-{uuid.uuid4().hex[:8]}{suffix}"
        write(self._folder / name)
        return f'load("{name}")'


def _outer_names(table: symtable.SymbolTable) -> Iterator[str]:
    """Those that the code in this scope, or in one inside it, does not bind itself."""
    yield from (each.get_name() for each in table.get_symbols() if each.is_global())
    for inner in table.get_children():
        yield from _outer_names(inner)


def _code_of(value: Any) -> list[Any]:
    """A function, or the methods of a class. TVM's decorators keep the class that was written as `_cls`."""
    members = vars(getattr(value, "_cls", value)).values() if inspect.isclass(value) else [value]
    return [each for each in members if inspect.isfunction(each) and not is_library(each)]


def _source_of(value: Any) -> tuple[Any, dict[str, Any]]:
    """Its syntax tree, and the variables that it can see."""
    parts = _code_of(value)
    scope = dict(parts[0].__globals__ if parts else vars(sys.modules[value.__module__]))
    for part in parts:
        for name, cell in zip(part.__code__.co_freevars, part.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It is not assigned yet.
                scope[name] = cell.cell_contents
    line = parts[0].__code__.co_firstlineno if parts else None
    found = [
        node
        for node in ast.walk(_parsed(parts[0].__code__.co_filename if parts else scope["__file__"]))
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == value.__name__
        and (line is None or _first_line(node) <= line <= (node.end_lineno or 0))
    ]
    (node,) = [each for each in found if _first_line(each) == line] or found
    return copy.deepcopy(node), scope


def _first_line(node: Any) -> int:
    return int(min(each.lineno for each in [node, *getattr(node, "decorator_list", [])]))


@functools.cache
def _parsed(file: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(file)))
