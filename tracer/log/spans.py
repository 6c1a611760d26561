"""An entry that has begun and has yet to end, and the one that the running code is inside."""

import contextvars
from collections.abc import Callable
from types import TracebackType
from typing import Any

open_span: contextvars.ContextVar["Span | None"] = contextvars.ContextVar("tracer_span", default=None)


class Span:
    """Entries made meanwhile in this context go under it. `activity` is what the progress line shows.

    As a context manager it ends as `failed` if the block raises.
    """

    def __init__(self, run_key: str, activity: str, record_end: Callable[["Span", BaseException | None], None]) -> None:
        self.id = 0
        self.run_key = run_key
        self.outer = open_span.get()
        self.activity: str = activity or (self.outer.activity if self.outer else "")
        self.added: dict[str, Any] = {}  # Fields that are known only when the span ends.
        self.owner: object = None
        # Set to leave tracer's own work out of its time.
        self.started: int | None = None
        self.stopped: int | None = None
        self.ended = False
        self._ended_out_of_order = False
        self._record_end = record_end

    def end(self, error: BaseException | None = None) -> None:
        if self.ended:
            return
        self.ended = True
        if open_span.get() is self:
            outer = self.outer
            # Generators may end their spans in any order. One that the task or thread inherited stays.
            while outer and outer._ended_out_of_order:
                outer = outer.outer
            open_span.set(outer)
        else:
            self._ended_out_of_order = True
        self._record_end(self, None if _is_clean_exit(error) else error)

    def __enter__(self) -> "Span":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self.end(error)


def _is_clean_exit(error: BaseException | None) -> bool:
    return isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code)
