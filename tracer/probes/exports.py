"""Knowing a library's kernels after it has been exported and loaded again, by any process.

The library itself stays as TVM wrote it. Its kernels' TVMScript goes into `build_dir`, under its hash.
"""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import tvm
import tvm_ffi

from tracer.log.intercept import intercept
from tracer.log.recorder import Recorder
from tracer.probes.kernels import Build, Kernel, build_of, remember
from tracer.probes.labels import GraphLabels
from tracer.probes.watching import Muted, active_recorder


class _Source(msgspec.Struct):
    parameters: list[str]
    written: list[bool] | None
    updated: list[bool]
    target: str | None
    script: str
    portable_script: str | None = None


class SavedBuild(msgspec.Struct):
    kernels: dict[str, _Source]
    labels: GraphLabels
    hides_calls: bool

    @classmethod
    def of(cls, build: Build) -> "SavedBuild":
        sources = {
            name: _Source(
                each.parameters,
                each.written,
                each.updated,
                each.target and str(tvm.target.Target(each.target)),
                str(each.function.script()),
                None if each.portable is each.function else str(each.portable.script()),
            )
            for name, each in build.kernels.items()
        }
        return cls(sources, build.labels, build.hides_calls)

    def restored(self) -> Build:
        kernels: dict[str, Kernel] = {name: _SavedKernel(name, each) for name, each in self.kernels.items()}
        return Build(kernels, self.labels, self.hides_calls)


class _SavedKernel(Kernel):
    def __init__(self, name: str, source: _Source) -> None:
        self.name, self.target, self.span, self._source = name, source.target, None, source
        self.parameters, self.written, self.updated = source.parameters, source.written, source.updated

    @functools.cached_property
    def function(self) -> Any:
        """Parsed only for a twin."""
        return tvm.script.from_source(self._source.script)

    @functools.cached_property
    def portable(self) -> Any:
        return tvm.script.from_source(self._source.portable_script or self._source.script)


def install() -> None:
    intercept(tvm.runtime.Module, "export_library", _export)
    intercept(tvm_ffi._ffi_api, "ModuleLoadFromFile", _load)
    intercept(tvm.runtime, "load_module", _load)  # It also takes archives, which it links into another file.


def _export(export: Callable[..., Any], module: Any, /, file_name: Any, **kwargs: Any) -> Any:
    with Muted():  # TVM calls functions of the module to learn how to link it.
        result = export(module, file_name, **kwargs)
    if (recorder := active_recorder()) and (build := build_of(module)).kernels and os.path.isfile(file_name):
        with recorder.guard:
            path = _path(recorder, file_name)
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(msgspec.json.encode(SavedBuild.of(build)))
            partial.replace(path)
    return result


def _load(load: Callable[..., Any], /, path: Any) -> Any:
    module = load(path)
    if (recorder := active_recorder()) and _folder(recorder).is_dir() and not build_of(module).kernels:
        with recorder.guard:
            if os.path.isfile(path) and (found := _path(recorder, path)).exists():
                remember(module, msgspec.json.decode(found.read_bytes(), type=SavedBuild).restored())
    return module


def _folder(recorder: Recorder) -> Path:
    return Path(recorder.settings.build_dir, "kernels")


def _path(recorder: Recorder, library: Any) -> Path:
    with open(library, "rb") as file:
        return _folder(recorder) / f"{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}.json"
