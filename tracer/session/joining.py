"""Making this process record into a run."""

import atexit
import functools
import importlib
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from tracer.intercept import when_imported
from tracer.log import spawning, state, temporary_names
from tracer.log.output.framing import OutputFraming
from tracer.log.recorder import Recorder
from tracer.store.files.spool import Counter, Spool
from tracer.store.format.records import TOP

_awaits_tvm = False


def join(folder: str) -> None:
    """Join a run for the rest of this process's life. Called as Python starts."""
    spool = Spool(Path(folder))
    with spool.start_lock():
        spool.hold()
    manifest = spool.manifest()
    if manifest.launched and not spool.is_registered():
        os._exit(128 + signal.SIGKILL)  # Tracer was killed before the program began. Nothing would keep its record.
    first_process = manifest.launched and manifest.owner == os.getppid()
    recorder = Recorder(spool, first_process=first_process, base=spawning.inherited_parent(spool.folder.name))
    enter(recorder)
    if manifest.keeps_sources:
        from tracer.recording.source_files import follow_imports

        follow_imports()
    atexit.register(_at_exit, recorder)  # The first to be registered, so the last to run.


def enter(recorder: Recorder) -> Callable[[], None]:
    """Make a recorder this process's own. Returns the function that undoes it."""
    global _awaits_tvm
    outer = state.recorder
    recorder.framing = OutputFraming(
        recorder.spool, recorder.output_position, functools.partial(recorder.note, gap="logs")
    )
    spawning.follow()
    temporary_names.follow()
    if recorder.manifest.launched:
        _follow_loggers()
    state.activate(recorder)
    if not _awaits_tvm:
        _awaits_tvm = True
        when_imported("tvm", _watch_tvm)

    def leave() -> None:
        recorder.finish()
        state.activate(outer)
        if recorder.framing:
            recorder.framing.scope(TOP, recorder.now(), "")
            recorder.framing.close()
        recorder.close()

    return leave


@functools.cache
def _follow_loggers() -> None:
    """Each bridge is loaded with its library, which takes longer than all else that a process needs to join."""

    def follow(module: ModuleType) -> None:
        if hasattr(module, "Logger") or hasattr(module, "BoundLoggerBase"):  # Not a file of the program's by that name.
            importlib.import_module(f"tracer.log.{module.__name__}_bridge").follow(module)

    when_imported("logging", follow)
    when_imported("structlog", follow)


def _watch_tvm(_: ModuleType) -> None:
    global _awaits_tvm
    _awaits_tvm = False
    if recorder := state.recorder:
        with recorder.guard:
            from tracer.probes.install import watch_tvm

            watch_tvm(recorder)


def _at_exit(recorder: Recorder) -> None:
    if (error := getattr(sys, "last_value", None)) is not None:
        recorder.error(error, recorder.base)
    recorder.finish()
    if recorder.first_process:
        with recorder.guard:
            recorder.writer.add(Counter.EXITING, 1)
