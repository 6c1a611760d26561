"""Knowing a library's kernels after it has been exported and loaded again, by any process.

The library itself stays as TVM wrote it. Its kernels' TVMScript goes into `build_dir`, under its hash.
"""

import functools
import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec
import tvm

from tracer.adapter.events import LibraryExport, LibraryLoad
from tracer.adapter.graphs import GraphLabels
from tracer.adapter.kernels import Build, Kernel
from tracer.log.recorder import Recorder
from tracer.probes.subscribers import recording
from tracer.store.format.model_nodes import ModuleNodes

_FOLDER = "kernels"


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
    nodes: ModuleNodes | None = None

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
        return cls(sources, build.labels, build.hides_calls, build.nodes)

    def restore(self, build: Build) -> Build:
        build.kernels = {name: _SavedKernel(name, each) for name, each in self.kernels.items()}
        build.labels, build.hides_calls, build.nodes = self.labels, self.hides_calls, self.nodes
        return build


class _SavedKernel(Kernel):
    def __init__(self, name: str, source: _Source) -> None:
        self.name, self.target, self.span, self._source = name, source.target, None, source
        self.parameters, self.written, self.updated = source.parameters, source.written, source.updated

    @functools.cached_property
    def function(self) -> Any:
        """Parsed only for an instrumented kernel."""
        return tvm.script.from_source(self._source.script)

    @functools.cached_property
    def portable(self) -> Any:
        return tvm.script.from_source(self._source.portable_script or self._source.script)


@recording.on(LibraryExport)
def _save_kernels(recorder: Recorder, event: LibraryExport) -> None:
    if event.build.kernels:
        with recorder.guard:
            path = path_for_library(recorder.settings.build_dir, event.path)
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(msgspec.json.encode(SavedBuild.of(event.build)))
            partial.replace(path)


@recording.on(LibraryLoad)
def _restore_kernels(recorder: Recorder, event: LibraryLoad) -> None:
    if Path(recorder.settings.build_dir, _FOLDER).is_dir() and not event.build.kernels:
        with recorder.guard:
            if (found := path_for_library(recorder.settings.build_dir, event.path)).exists():
                msgspec.json.decode(found.read_bytes(), type=SavedBuild).restore(event.build)


def path_for_library(build_dir: Any, library: Any) -> Path:
    with open(library, "rb") as file:
        return Path(build_dir, _FOLDER, f"{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}.json")
