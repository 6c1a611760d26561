"""`tracer sanitize`: record a program with the sanitizer in it, and keep the findings with the run."""

import contextlib
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tracer.diagnosis.launching import WatchedRun, launch_watched, output_to_stderr
from tracer.diagnosis.sanitizer import FOLDER_VARIABLE
from tracer.diagnosis.sanitizer.journal import Journal
from tracer.diagnosis.sanitizer.report import DEFAULT_TIMEOUT, NotChecked, Options, Report, Shapes, as_lists
from tracer.errors import TracerError
from tracer.recording.endings import ending_of
from tracer.recording.opening import OpenRun
from tracer.session.launching import say
from tracer.session.maintenance import Maintenance
from tracer.session.programs import check_tvm, is_model, model_options, program_of
from tracer.settings import process
from tracer.settings.resolve import Configuration
from tracer.store.database import catalog
from tracer.store.database.connection import Connection
from tracer.store.read.reader import RunReader
from tracer.store.write import writer

PathLike = str | os.PathLike[str]
_LONGEST_TIMEOUT = 1e6
_SHAPE = re.compile(r"\s*([^=\s]+)\s*=\s*[\[(]?(\d{1,9}(?:\s*[,xX ]\s*\d{1,9})*),?[\])]?\s*")


class Request(msgspec.Struct):
    """As the command takes it."""

    target: tuple[str, ...]
    shapes: Sequence[str] = ()
    inputs: Sequence[str] = ()
    python: str | None = None
    all_blocks: bool = False
    timeout: float = DEFAULT_TIMEOUT


def sanitize(
    program: PathLike,
    *arguments: str,
    shapes: Shapes | None = None,
    inputs: Mapping[str, PathLike] | None = None,
    all_blocks: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    python: PathLike | None = None,
    label: str | None = None,
    db: PathLike | None = None,
    **settings: Any,
) -> Report:
    """Check every kernel that a script compiles, when run with these `arguments`, or those of a .onnx or .pt2 model.

    `shapes` gives symbolic sizes, by their own names or by those of buffers or inputs. `all_blocks` runs the whole of
    a large grid. `timeout` limits each evaluation of a kernel, in seconds. The program's output goes to standard error.
    """
    request = Request(
        (os.fspath(program), *map(str, arguments)),
        *model_options(as_lists(shapes), inputs),
        None if python is None else os.fspath(python),
        all_blocks,
        timeout,
    )
    database = None if db is None else Path(db).expanduser()
    return check_program(request, process.current().with_arguments(settings), database, label)


def check_program(request: Request, configuration: Configuration, database: Path | None, label: str | None) -> Report:
    if not 0 < request.timeout <= _LONGEST_TIMEOUT:
        raise TracerError(f"the timeout cannot be {request.timeout:g}. It takes seconds, above 0 and up to a million.")
    has_model = bool(request.target) and is_model(request.target[0])
    program = program_of(request.target, request.shapes if has_model else (), request.inputs, request.python)
    check_tvm("tracer sanitize", program.python)
    shapes = dict(map(_parsed, () if has_model else request.shapes))
    if configuration.settings.use_cache:  # A build from the cache runs no pass.
        configuration = configuration.with_arguments({"use_cache": False})
    with tempfile.TemporaryDirectory(prefix="tracer-sanitize-") as folder:
        journal = Journal(folder)
        journal.set_options(
            Options(shapes, request.all_blocks, request.timeout, configuration.settings.fixed_state_for_init)
        )
        with output_to_stderr():
            run = WatchedRun(configuration, database, label, {FOLDER_VARIABLE: folder})
            maintenance = Maintenance(run)
            status = launch_watched(run, program, maintenance, None) or 0
        ending = ending_of(status, run.seconds())
        refusal = (run.spool.ending() or ending).refusal
        try:
            run.spool.set_ending(ending)
            report = journal.read()
            has_kernels = bool(report.findings or report.checked or any(each.kernel for each in report.not_checked))
            if refusal and has_kernels:  # Such as a model's want of a GPU. Its kernels are checked all the same.
                say(refusal)
                refusal = None
            report.not_checked += [NotChecked(None, each) for each in _unseen(run, status, has_kernels)]
            _keep(report, run)
        finally:
            with output_to_stderr():
                remarks, closing = maintenance.finish(msgspec.structs.replace(ending, refusal=refusal))
    if refusal is not None:
        raise TracerError(refusal)
    for message in [*remarks, *closing.trouble]:
        say(message)
    if status and not has_kernels:
        raise TracerError(f"{request.target[0]} failed before it had compiled a kernel, so nothing was checked.")
    return report


def _parsed(option: str) -> tuple[str, list[int]]:
    if not (match := _SHAPE.fullmatch(option)):
        raise TracerError(f"--shape {option}: write a name and whole numbers, such as n=100 or A=16,128.")
    return match[1], list(map(int, re.findall(r"\d+", match[2])))


def _unseen(run: OpenRun, status: int, has_kernels: bool) -> list[str]:
    unseen = list(run.spool.unrecorded_processes())
    if status:
        how = f"was ended by signal {-status}" if status < 0 else f"stopped with exit status {status}"
        return [*unseen, f"any kernel that the program would have compiled after it {how}"]
    return unseen if has_kernels else [*unseen, "the program compiled no kernel"]


def _keep(report: Report, run: OpenRun) -> None:
    """Name the model's nodes from the record, and add a note to that for each finding."""
    report.run = None if run.is_temporary else run.id
    with contextlib.closing(Connection(run.database)) as connection:
        writer.ingest(connection, run.key, run.spool)
        info = catalog.run_with_key(connection, run.key)
        builds = RunReader(connection, info).nodes.builds() if info and report.findings else []
        for finding in report.findings:
            # Two modules may each have a kernel of this name, and then there is no telling which is meant.
            answers = {tuple(each.of_kernel(finding.kernel)) for each in builds} - {()}
            finding.nodes = list(answers.pop()) if len(answers) == 1 else []
        whole = report.as_json()
        for finding, fields in zip(report.findings, whole.pop("findings"), strict=True):
            writer.add_note(connection, run.key, str(finding), finding=fields)
        writer.add_note(connection, run.key, f"sanitize: {report.summary}", sanitize=whole)
