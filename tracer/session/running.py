"""`tracer.run()`: the Python equivalent of `tracer run`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tracer.api.runs import Run
from tracer.recording.opening import OpenRun
from tracer.session.experiments import changes_from
from tracer.session.launching import record_program
from tracer.session.programs import model_options, program_of
from tracer.settings import process

PathLike = str | os.PathLike[str]


def run(
    program: PathLike,
    *arguments: str,
    python: PathLike | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, PathLike] | None = None,
    skip: Sequence[str] = (),
    replace: Mapping[str, PathLike] | None = None,
    label: str | None = None,
    db: PathLike | None = None,
    **settings: Any,
) -> Run:
    """Record a script, `"-m", MODULE` or a model as a child process, and return the run however the program ended.

    `python` is another environment's interpreter to run it with. `shapes` and `inputs`, which are .npy files, are a
    model's. `skip` names passes to leave out, and `replace` has an edited file for a pass, or for `"code"`.
    """
    launched = program_of((os.fspath(program), *map(str, arguments)), *model_options(shapes, inputs), python)
    database = None if db is None else Path(db).expanduser()
    replacements = (f"{target}={os.fspath(file)}" for target, file in (replace or {}).items())
    changes = changes_from([skip] if isinstance(skip, str) else skip, replacements)
    opened = OpenRun(process.current().with_arguments(settings), database, label, launched=True, changes=changes)
    record_program(opened, launched)
    return Run(opened.database, opened.id)
