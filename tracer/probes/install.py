"""Putting the probes in place, once the program has imported TVM."""

import functools
import importlib
import sys

import tvm

from tracer.adapter import abilities
from tracer.adapter import install as adapter
from tracer.adapter.tensors import as_array
from tracer.log import state
from tracer.log.recorder import Recorder
from tracer.probes import crash_flush
from tracer.store.format import records
from tracer.store.write import blob_writer

# Each subscribes its handlers as it is imported. With each, what it records and the gap that is left without it.
_PROBES = (
    ("passes.entries", "passes", "ir"),
    ("passes.model_nodes", "the model's names", ""),
    ("passes.cache_hits", "hits in tilelang's cache", "ir"),
    ("passes.source_lines", "the lines of Python behind tilelang's IR", ""),
    ("calls.entries", "calls", "values"),
    ("calls.caches", "KV caches", "values"),
    ("calls.exported_kernels", "the kernels of exported libraries", ""),
    ("calls.exported_histories", "the history of exported libraries", ""),
    *((f"console.{name}", "traces on the console", "") for name in ("builds", "calls", "passes")),
)


def watch_tvm(recorder: Recorder) -> None:
    install()
    if recorder.manifest.changes:
        importlib.import_module(f"{__package__}.experiments.passes").install()
        importlib.import_module(f"{__package__}.experiments.code")
    crash_flush.install()
    recorder.writer.write(records.Facts({"tvm": tvm.__version__}))
    if version := getattr(sys.modules.get("tilelang"), "__version__", None):
        recorder.writer.write(records.Facts({"tilelang": version}))
    _note(recorder, abilities.losses)
    if passes := sys.modules.get("tracer.adapter.passes"):
        passes.watch_current_context()
    if earlier_functions := sys.modules.get("tracer.adapter.earlier_functions"):
        earlier_functions.report()


@functools.cache
def install() -> None:
    """They do nothing until a run is open or something is traced."""
    blob_writer.array_views.append(as_array)
    adapter.install()
    for name, feature, gap in _PROBES:
        with abilities.attempting(feature, gap):
            importlib.import_module(f"{__package__}.{name}")
    abilities.listeners.append(lambda loss: _note(state.recorder, [loss]))


def _note(recorder: Recorder | None, losses: list[abilities.Loss]) -> None:
    if recorder and losses:
        gaps = {each.gap for each in losses} - {""}
        gap = "record" if len(gaps) > 1 else "".join(gaps)
        recorder.note(abilities.sentence(tvm.__version__, losses), gap=gap, unknown_tvm=True)
