"""Putting the probes in place, once the program has imported TVM."""

import functools
import importlib

import tvm

from tracer.adapter import earlier_functions, passes
from tracer.adapter import install as adapter
from tracer.adapter.tensors import as_array
from tracer.log.recorder import Recorder
from tracer.probes import crash_flush
from tracer.store.format import records
from tracer.store.write import blob_writer

# Each subscribes its handlers as it is imported.
_PROBES = (
    *("passes.entries", "passes.model_nodes"),
    *("calls.entries", "calls.caches", "calls.exported_kernels", "calls.exported_histories"),
    *("console.builds", "console.calls", "console.passes"),
)


def watch_tvm(recorder: Recorder) -> None:
    install()
    passes.watch_current_context()
    crash_flush.install()
    earlier_functions.report()
    recorder.writer.write(records.Facts({"tvm": tvm.__version__}))


@functools.cache
def install() -> None:
    """They do nothing until a run is open or something is traced."""
    blob_writer.array_views.append(as_array)
    adapter.install()
    for name in _PROBES:
        importlib.import_module(f"{__package__}.{name}")
