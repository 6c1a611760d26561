"""The way around events for a call that is like the last. An event costs more than a small kernel takes.

A subscriber that is the only one to watch a call may leave a `Repeater` in its event. The later calls of that
function are offered to the repeater first, and are events only if it declines.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tracer.intercept import hide_own_frames


class LoggedCall(Protocol):
    """Where one call goes, with its kernels."""

    cursor_address: int

    def prepare(self) -> bool:
        """Declare any new names of kernels, and make room for a record. False if the log has failed."""

    def end_call(
        self, arguments: Sequence[Any], result: Any, error: BaseException | None, started: int, ended: int
    ) -> None: ...


Repeater = Callable[[Sequence[Any]], LoggedCall | None]


def run_logged(log: LoggedCall, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    started = time.monotonic_ns()
    try:
        result = function(*arguments)
    except BaseException as error:
        ended = time.monotonic_ns()
        hide_own_frames(error)
        log.end_call(arguments, None, error, started, ended)
        raise
    log.end_call(arguments, result, None, started, time.monotonic_ns())
    return result
