"""Putting the probes in place, once the program has imported TVM."""

import functools

import tvm

from tracer.log import keeper
from tracer.log.recorder import Recorder
from tracer.probes import (
    builds,
    calls,
    exports,
    last_words,
    older_functions,
    passes,
    printing,
    virtual_machines,
    worker,
)
from tracer.probes.tensors import as_array
from tracer.store import records


def watch_tvm(recorder: Recorder) -> None:
    _install()
    passes.watch_current_context()
    older_functions.check_variables(recorder)
    recorder.writer.write(records.Facts({"tvm": tvm.__version__}))


@functools.cache
def _install() -> None:
    keeper.array_views.append(as_array)
    passes.install()
    printing.install()
    worker.install()
    builds.install()
    calls.install()
    exports.install()
    virtual_machines.install()
    last_words.install()
