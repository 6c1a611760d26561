"""Whether the probes are on."""

from tracer.log import state
from tracer.log.recorder import Recorder
from tracer.settings.schema import Settings


def active_recorder() -> Recorder | None:
    """The open run's recorder, if TVM's doings on this thread are to be recorded."""
    recorder = state.recorder
    return recorder if recorder and recorder.settings.log_level and not state.thread.muted else None


def traced_settings() -> Settings | None:
    """The settings in force on this thread, if they ask for any tracing. No run need be open."""
    settings = state.thread.traced
    if settings is None and state.recorder and not state.thread.muted:
        settings = state.recorder.settings
    return settings if settings and settings.traces else None


class Muted:
    """A context in which the probes record and trace nothing on this thread."""

    def __enter__(self) -> None:
        thread = state.thread
        self._before, thread.muted, thread.traced = (thread.muted, thread.traced), True, None

    def __exit__(self, *_: object) -> None:
        state.thread.muted, state.thread.traced = self._before


class Traced:
    """A context in which these settings, and not the run's, say what is traced on this thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        self._before, state.thread.traced = state.thread.traced, self._settings

    def __exit__(self, *_: object) -> None:
        state.thread.traced = self._before
