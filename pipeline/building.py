"""From a source to a routine."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tvm

from tracer.adapter.builds import compiling
from tracer.adapter.dispatch import Muted
from tracer.adapter.events import Compile
from tracer.adapter.kernels import Build
from tracer.pipeline import products
from tracer.pipeline.backends import Backend, backend_for
from tracer.pipeline.backends.targets import check_runs_here
from tracer.pipeline.caching import cache_for
from tracer.pipeline.calling.locations import DeviceLocation
from tracer.pipeline.calling.runners import runner_for
from tracer.pipeline.lowering import Lowering
from tracer.pipeline.options import Options
from tracer.pipeline.passes.intermediates import Intermediates
from tracer.pipeline.passes.precision import DTYPES
from tracer.pipeline.refusals import explained
from tracer.pipeline.routines import Routine
from tracer.pipeline.sources import ModuleSource, Shapes, Source, read_source
from tracer.pipeline.stage_lists import STAGES, Stages, default_stages
from tracer.probes.console.builds import TracedBuild, device_text
from tracer.probes.console.messages import say
from tracer.probes.passes.model_nodes import rename_cached
from tracer.probes.subscribers import Traced, recording
from tracer.settings.schema import DEFAULTS, Settings
from tracer.settings.values import shown


def compile(source: Any, *, shapes: Shapes | None = None, stages: Stages | None = None, **settings: Any) -> Routine:
    """Compile an IRModule, a PrimFunc, TE tensors, a TVMScript file, or an ONNX or PyTorch model or its path.

    `shapes` fixes the sizes of a model's inputs, by name. `stages` is what `pipeline.stages()` returned,
    with your changes. `settings`, such as `backend="cuda"`, hold for this routine only.
    """
    job = _Job(source, shapes, stages, settings)
    if not job.settings.remote:
        check_runs_here(job.backend.host)
    location = DeviceLocation(job.settings, job.backend.device_kind)
    if job.settings.show_device_info:
        say(device_text(job.backend.target, location.device, job.settings.remote))
    cache = cache_for(job.settings, job.backend, job.source, has_own_stages=stages is not None)
    with tempfile.TemporaryDirectory(prefix="tracer-") as scratch:
        with job.compiling("pipeline.compile") as event:
            entry = event.attachments.get(recording)
            hit = cache and cache.load(event.build, entry, Path(scratch))
            if hit and isinstance(job.source, ModuleSource):
                rename_cached(event.build, job.source.module())
            product = hit or job.build(event.build, Path(scratch), for_cache=cache is not None)
        if cache and not hit:
            cache.store(product, entry)
        runner = runner_for(product, job.source.signature, job.backend, location)
    modules = _LoweredAgain(job) if hit else job.lowering.modules
    kept = Intermediates.of(None if hit else modules["kernels"], job.source.signature)
    return Routine(job.source.signature, runner, job.options, product.code, modules, job.lowering.stages, kept)


def lower(
    source: Any, *, stop_after: str, shapes: Shapes | None = None, stages: Stages | None = None, **settings: Any
) -> Any:
    """The IRModule after one stage. The other arguments are those of `compile`."""
    job = _Job(source, shapes, stages, settings)
    with job.compiling("pipeline.lower"), job.traced() as traced:
        return job.lowering.run(job.source.module(), traced, stop_after)


def stages(**settings: Any) -> Stages:
    """The TVM passes of each stage, as new lists. Change them, and give them to `compile` with the same settings."""
    chosen = Options(settings).now()
    return default_stages(chosen, backend_for(chosen))


class _Job:
    def __init__(self, source: Any, shapes: Shapes | None, stages: Stages | None, given: dict[str, Any]) -> None:
        self.options = Options(given)
        self.settings: Settings = self.options.now()
        self.backend: Backend = backend_for(self.settings)
        self.lowering = Lowering(self.settings, self.backend, stages)
        self.source: Source = read_source(source, shapes, DTYPES[self.settings.default_prec])

    @contextlib.contextmanager
    def compiling(self, name: str) -> Iterator[Compile]:
        # The run's own settings do not show those that were given here.
        given = {name: shown(name, getattr(self.settings, name)) for name in self.options.given}
        with Traced(self.settings), compiling(Compile(name, self.backend.target, settings=given)) as event:
            yield event

    @contextlib.contextmanager
    def traced(self) -> Iterator[TracedBuild]:
        # In this order, the build's files stay and show how far it got.
        with (
            explained(self.settings.backend, self.lowering.left_out),
            TracedBuild(self.settings, self.source.name, self.backend.target, has_stages=True) as traced,
        ):
            yield traced

    def build(self, build: Build, scratch: Path, *, for_cache: bool) -> products.Product:
        settings, backend = self.settings, self.backend
        with self.traced() as traced:
            # A server is sent the library alone.
            self.lowering.run(self.source.module(), traced, weights_apart=for_cache and not settings.remote)
            product = products.generate(build, self.lowering, backend, self.source.signature.is_graph)
            if not backend.generates_code:
                return product
            folder = traced.folder
            if folder and settings.output_debug_files_in_build_directory:
                for name, text in backend.assembly(product.code, scratch).items():
                    folder.write(name, text)
            debug = settings.output_debug_files_in_build_directory and settings.log_level >= 2
            is_kept = debug or settings.output_dlls_in_build_directory
            runs_from_library = debug or backend.needs_library  # gdb finds no symbols in the JIT's memory.
            if is_kept or runs_from_library or for_cache or settings.remote:
                product.library = folder.place("library.so") if folder and is_kept else scratch / "library.so"
                products.export(product.module, backend, product.library, debug=debug)
            if runs_from_library:
                product.module = None
        return product


class _LoweredAgain(Mapping[str, Any]):
    """The stages of a build that came from the cache, made when they are first asked for."""

    def __init__(self, job: _Job) -> None:
        self._job, self._context = job, tvm.transform.PassContext.current()

    @functools.cached_property
    def _modules(self) -> dict[str, Any]:
        with Muted(), self._context:
            self._job.lowering.run(self._job.source.module(), TracedBuild(DEFAULTS, "", None, has_stages=True))
        return self._job.lowering.modules

    def __getitem__(self, stage: str) -> Any:
        return self._modules[stage]

    def __iter__(self) -> Iterator[str]:
        return iter(STAGES)

    def __len__(self) -> int:
        return len(STAGES)
