"""The changes that this process is to make, and what becomes of one that cannot be made."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

from tracer.adapter import passes
from tracer.adapter.dispatch import Subscriber, thread
from tracer.adapter.parsing import ParseError
from tracer.log import state
from tracer.log.recorder import Recorder
from tracer.store.files.spool import Ending
from tracer.store.format.experiments import APPLIED, Change


def _experimenting() -> Recorder | None:
    """The builds with which a pass folds constants are left as they are."""
    recorder = state.recorder
    is_programs_own = not (thread.muted or passes.thread.folding_into)
    return recorder if recorder and recorder.manifest.changes and is_programs_own else None


# It comes after the subscriber that records, so that one sees the result of a change.
experimenting = Subscriber(_experimenting)


def changes_of(recorder: Recorder, kind: str) -> Iterator[Change]:
    return (each for each in recorder.manifest.changes if each.kind == kind)


def mark_applied(recorder: Recorder, change: Change, what: str) -> None:
    recorder.spool.append(APPLIED, f"{recorder.manifest.changes.index(change)}\n".encode())
    recorder.note(f"the experiment {what}")


def refuse(recorder: Recorder, message: str) -> NoReturn:
    """An exception might be caught, and the program would then go on as if it had been changed."""
    recorder.spool.set_ending(Ending("failed", 2, refusal=message))
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(2)


def refuse_edit(recorder: Recorder, change: Change, error: ParseError) -> NoReturn:
    place = f"{change.file}:{error.line}" if error.line else change.file
    refuse(recorder, f"{place}: {error}. Correct the edit, and run it again.")
