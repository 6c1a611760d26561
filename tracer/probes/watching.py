"""Whether the probes are on."""

from tracer.log import state
from tracer.log.recorder import Recorder


def active_recorder() -> Recorder | None:
    """The open run's recorder, if TVM's doings on this thread are to be recorded."""
    recorder = state.recorder
    return recorder if recorder and recorder.settings.log_level and not state.thread.muted else None


class Muted:
    """A context in which the probes record nothing on this thread."""

    def __enter__(self) -> None:
        self._before, state.thread.muted = state.thread.muted, True

    def __exit__(self, *_: object) -> None:
        state.thread.muted = self._before
