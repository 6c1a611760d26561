"""The changes that this process is to make, and what becomes of one that cannot be made."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from tracer.adapter import passes
from tracer.adapter.dispatch import Subscriber, thread
from tracer.adapter.events import Compile
from tracer.adapter.parsing import ParseError
from tracer.log import state
from tracer.log.recorder import Recorder
from tracer.store.files.spool import Ending
from tracer.store.format.experiments import APPLIED, Change

_PROGRESS = "experiment"  # A file in the spool.


class Progress(msgspec.Struct):
    """What all processes of a run have done so far. Changes go by their positions, and builds by a hash of their code.

    `uses` counts each pass, also where it was left out. `builds` has each different one once, as `tracer code` prints
    them. `edited_builds` has the one that each section of an edit stands for, and `last_edit` the change that
    has last edited the IR since a compile ended.
    """

    uses: dict[str, int] = {}
    builds: list[str] = []
    edited_builds: dict[str, str] = {}
    last_edit: int | None = None


def _experimenting() -> Recorder | None:
    """The builds with which a pass folds constants are left as they are."""
    recorder = state.recorder
    is_programs_own = not (thread.muted or passes.thread.folding_into)
    return recorder if recorder and recorder.manifest.changes and is_programs_own else None


# It comes after the subscriber that records, so that one sees the result of a change.
experimenting = Subscriber(_experimenting)


def changes_of(recorder: Recorder, kind: str) -> Iterator[Change]:
    return (each for each in recorder.manifest.changes if each.kind == kind)


@contextlib.contextmanager
def shared_progress(recorder: Recorder) -> Iterator[Progress]:
    """A run numbers its passes and builds across all its processes and threads, so they take turns at this."""
    with open(recorder.spool.open(_PROGRESS, os.O_RDWR), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        progress = msgspec.json.decode(file.read() or b"{}", type=Progress)
        yield progress
        file.seek(0)
        file.write(msgspec.json.encode(progress))
        file.truncate()


@experimenting.on(Compile)
def _forget_last_edit(recorder: Recorder, event: Compile) -> Iterator[None]:
    yield
    if not event.is_in_pass:
        with shared_progress(recorder) as progress:
            progress.last_edit = None


def refuse_to_overwrite(recorder: Recorder, change: Change) -> None:
    """For the text of a whole module or build. What it has from a plain run would undo an earlier edit."""
    with shared_progress(recorder) as progress:
        earlier = progress.last_edit
    if earlier is not None and not change.builds_on_earlier:
        refuse(
            recorder,
            f"{change} may undo {recorder.manifest.changes[earlier]}. Give each function that you have changed a file "
            "of its own, as --function prints it, or make that edit with `tracer edit` on the first experiment.",
        )


def progress_file(recorder: Recorder) -> Path:
    return recorder.spool.folder / _PROGRESS


def is_applied(recorder: Recorder, change: Change) -> bool:
    file = recorder.spool.folder / APPLIED
    return file.exists() and str(recorder.manifest.changes.index(change)) in file.read_text().split()


def mark_applied(recorder: Recorder, change: Change, what: str, **fields: Any) -> None:
    recorder.spool.append(APPLIED, f"{recorder.manifest.changes.index(change)}\n".encode())
    recorder.note(f"the experiment {what}", **fields)


def refuse(recorder: Recorder, message: str) -> NoReturn:
    """An exception might be caught, and the program would then go on as if it had been changed."""
    recorder.spool.set_ending(Ending("failed", 2, refusal=message))
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(2)


def refuse_edit(recorder: Recorder, change: Change, error: ParseError) -> NoReturn:
    place = f"{change.file}:{error.line}" if error.line else change.file
    sentence = str(error) if str(error).endswith("?") else f"{error}."
    refuse(recorder, f"{place}: {sentence} Correct the edit, and run it again.")
