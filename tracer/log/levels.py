"""Which log events the open run keeps."""

from typing import Any

from tracer.log import state
from tracer.log.origins import users_frame
from tracer.settings.schema import SEVERITIES
from tracer.store.format.fields import clean_text

# The severity that each of structlog's method names stands for.
LEVEL_OF_METHOD = {name: name for name in SEVERITIES} | {
    "msg": "info",
    "warn": "warning",
    "exception": "error",
    "fatal": "critical",
}
_NEVER = 100


def threshold(name: str) -> int:
    """The least severity that the open run keeps of a logger."""
    recorder = state.recorder
    return recorder.settings.least_severity(name) if recorder and recorder.settings.log_level else _NEVER


def level_named(number: int) -> str:
    """The name for one of `logging`'s level numbers."""
    return next((name for name, least in reversed(SEVERITIES.items()) if number >= least), "debug")


def is_launched() -> bool:
    return state.recorder is not None and state.recorder.manifest.launched


def record_event(level: str, name: str, event: dict[str, Any]) -> None:
    if (recorder := state.recorder) and SEVERITIES[level] >= threshold(name):
        recorder.log(level, clean_text(name), event, users_frame())
