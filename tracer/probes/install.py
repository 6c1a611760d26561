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
from tracer.probes.tracing import copies
from tracer.store import records

_install_last_words = functools.cache(last_words.install)


def watch_tvm(recorder: Recorder) -> None:
    install()
    passes.watch_current_context()
    _install_last_words()
    older_functions.check_variables(recorder)
    recorder.writer.write(records.Facts({"tvm": tvm.__version__}))


@functools.cache
def install() -> None:
    """They do nothing until a run is open or something is traced."""
    keeper.array_views.append(as_array)
    passes.install()
    printing.install()
    copies.install()
    worker.install()
    builds.install()
    calls.install()
    exports.install()
    virtual_machines.install()
