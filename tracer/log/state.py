"""The run that this process is recording into."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A process needs it only once it joins a run.
    from tracer.log.recorder import Recorder

RUN_VARIABLE = "_TRACER_RUN"  # The spool folder, in the environment of the processes of a run.

recorder: "Recorder | None" = None
_watchers: list[Callable[[], None]] = []


def activate(new: "Recorder | None") -> None:
    global recorder
    recorder = new
    for watcher in _watchers:
        watcher()


def on_activation(watcher: Callable[[], None]) -> None:
    _watchers.append(watcher)


def _after_fork() -> None:
    if recorder is not None:
        recorder.forked()


os.register_at_fork(after_in_child=_after_fork)
