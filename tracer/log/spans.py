"""An entry that has begun, and has yet to end."""

from types import TracebackType
from typing import TYPE_CHECKING, Any

from tracer.log import state

if TYPE_CHECKING:
    from tracer.log.recorder import Recorder


class Span:
    """Entries made meanwhile in this context go under it.

    As a context manager it ends as `failed` if the block raises.
    """

    __slots__ = (
        "_process",
        "activity",
        "added",
        "buried",
        "ended",
        "id",
        "outer",
        "owner",
        "recorder",
        "run_key",
        "started",
    )

    def __init__(self, recorder: "Recorder", entry: int, activity: str) -> None:
        self.recorder = recorder
        self.run_key = recorder.run_key
        self.id = entry
        self.activity = activity
        self.added: dict[str, Any] = {}  # Fields that are known only when the span ends.
        self.outer = state.span.get()
        self.owner: object = None
        self._process = recorder.process
        self.started: int | None = None
        self.ended = False
        self.buried = False  # It ended while a span that began later was still open.

    def restart_clock(self) -> None:
        """Leave tracer's own work so far out of this span's time."""
        self.started = self.recorder.now()

    def end(self, error: BaseException | None = None) -> None:
        if self.ended:
            return
        self.ended = True
        failed = error is not None and not _is_clean_exit(error)
        if error is not None and failed:
            self.recorder.error(error, self.id)
        if state.span.get() is self:
            outer = self.outer
            # Generators may end their spans in any order. One that the task or thread inherited stays.
            while isinstance(outer, Span) and outer.ended and outer.buried:
                outer = outer.outer
            state.span.set(outer)
        else:
            self.buried = True
        # A forked child leaves its parent's spans to the parent.
        if self._process == self.recorder.process and self.id:
            self.recorder.end(self, "failed" if failed else "ok")

    def __enter__(self) -> "Span":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self.end(error)


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code)
