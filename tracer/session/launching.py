"""`tracer run`: a program as a child process, recorded from outside."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from tracer.recording.endings import ending_of
from tracer.recording.launcher import Child, Program, launch
from tracer.recording.opening import OpenRun
from tracer.store.files.spool import Ending
from tracer.text.lines import line_text
from tracer.text.remarks import warnings_for

if TYPE_CHECKING:
    from tracer.session.maintenance import Maintenance


def record_program(
    run: OpenRun,
    program: Program,
    supervise: Callable[[Child], None] | None = None,
    *,
    sparing: str | None = None,
    is_brief: bool = False,
) -> Ending:
    """`sparing` is the key of an earlier run that retention must leave for now. With `is_brief`, a diff follows."""
    for warning in warnings_for(run.configuration):
        say(warning)
    if run.changes:
        from tracer.session.experiments import keep_edits

        keep_edits(run)

    @functools.cache
    def maintenance() -> "Maintenance":
        from tracer.session.maintenance import Maintenance  # It loads while the program's Python starts.

        return Maintenance(run, sparing)

    ending = ending_of(launch(run, program, lambda: maintenance().start(), supervise), run.seconds())
    from tracer.session.ending import end_program

    ending, remarks = end_program(run, maintenance(), ending, is_brief=is_brief or supervise is not None)
    for message in remarks:
        say(message)
    return ending


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # With nowhere to say it, the program's status still counts.
        os.write(2, line_text([f"tracer: {message}"]).encode() + b"\n")
