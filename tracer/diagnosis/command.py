"""`tracer blame`: record a program with a collector in it, have the evidence analysed, and keep the verdict."""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tracer.diagnosis.analyser_process import start_analyser
from tracer.diagnosis.evidence import Request
from tracer.diagnosis.launching import WatchedRun, launch_watched, output_to_stderr
from tracer.diagnosis.model_nodes import nodes_of
from tracer.diagnosis.redaction import Redactor
from tracer.diagnosis.verdict import Verdict
from tracer.errors import TracerError
from tracer.recording.endings import ending_of
from tracer.recording.opening import OpenRun
from tracer.session.launching import say
from tracer.session.maintenance import Maintenance
from tracer.session.programs import check_tvm, model_options, program_of
from tracer.settings import process
from tracer.settings.resolve import Configuration
from tracer.store.database import catalog
from tracer.store.database.connection import Connection
from tracer.store.read.gaps import gaps_in
from tracer.store.read.reader import RunReader
from tracer.store.write import writer

DEFAULT_TIMEOUT = 120.0
_LONGEST_TIMEOUT = 1e6

PathLike = str | os.PathLike[str]


def blame(
    program: PathLike,
    *arguments: str,
    timeout: float = DEFAULT_TIMEOUT,
    expect: PathLike | None = None,
    rerun: bool = False,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, PathLike] | None = None,
    python: PathLike | None = None,
    label: str | None = None,
    db: PathLike | None = None,
    **settings: Any,
) -> Verdict:
    """Find what broke a script, which is run with these `arguments`, or a .onnx or .pt2 model.

    `timeout` limits each run of it, in seconds. `expect` is a .npy file of the right result. `shapes` and `inputs`,
    which are .npy files, are a model's. `python` is another environment's interpreter to run it with.

    The program runs once, unless `rerun` lets blame run it again to try workarounds. Its output goes to standard error.
    """
    request = Request(
        (os.fspath(program), *map(str, arguments)),
        timeout,
        None if expect is None else os.fspath(expect),
        rerun,
        *model_options(shapes, inputs),
        None if python is None else os.fspath(python),
    )
    database = None if db is None else Path(db).expanduser()
    return find_culprit(request, process.current().with_arguments(settings), database, label)


def find_culprit(request: Request, configuration: Configuration, database: Path | None, label: str | None) -> Verdict:
    target, timeout = request.target, request.timeout
    if not target or target[0].startswith("-"):
        raise TracerError("name a script, or a model that ends in .onnx or .pt2.")
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise TracerError(f"the timeout cannot be {timeout:g}. It takes seconds, above 0 and up to a million.")
    program = program_of(target, request.shapes, request.inputs, request.python)
    check_tvm("tracer blame", program.python)
    _check_expected(request.expect)
    if configuration.settings.use_cache:  # A build from the cache runs no pass.
        configuration = configuration.with_arguments({"use_cache": False})
    with (
        tempfile.TemporaryDirectory(prefix="tracer-blame-") as folder,
        start_analyser(folder, configuration, program.python) as ask,
    ):
        with output_to_stderr():
            run = WatchedRun(configuration, database, label, {"_TRACER_EVIDENCE": folder})
            maintenance = Maintenance(run)
            status = launch_watched(run, program, maintenance, timeout)
        ending = ending_of(-signal.SIGKILL if status is None else status, run.seconds())
        stopped, refusal = time.monotonic(), (run.spool.ending() or ending).refusal
        try:
            run.spool.set_ending(ending)
            request = request._replace(status=status, stopped=stopped, redactor=Redactor.of(target[1:]))
            verdict = _analyse(ask, request, run)
            verdict.python = program.python.path if program.python else None
            if refusal is None or verdict.outcome == "culprit":  # A model that TVM cannot import is not bad input.
                refusal, verdict.run = None, None if run.is_temporary else run.id
                with contextlib.closing(Connection(run.database)) as connection:
                    writer.add_note(connection, run.key, str(verdict), blame=request.redactor.values(verdict.as_json()))
        finally:
            with output_to_stderr():
                remarks, closing = maintenance.finish(msgspec.structs.replace(ending, refusal=refusal))
    if refusal is not None:
        raise TracerError(refusal)
    for message in [*remarks, *closing.trouble, *closing.verdict]:
        say(message)
    return verdict


def _analyse(ask: Callable[[Request], Verdict], request: Request, run: OpenRun) -> Verdict:
    kernel, unseen = _read_record(run)
    reproducer = Path(run.settings.build_dir, "reproducers", f"{Path(request.target[0]).stem}-{run.id}")
    verdict = ask(request._replace(kernel=kernel, reproducer=reproducer, database=run.database))
    verdict.add_unjudged(map(request.redactor.text, unseen))
    if verdict.outcome == "culprit" and verdict.stage != "importer" and not verdict.nodes:
        with contextlib.closing(Connection(run.database)) as connection:
            if info := catalog.run_with_key(connection, run.key):
                verdict.nodes = nodes_of(verdict, RunReader(connection, info))
    return verdict


def _read_record(run: OpenRun) -> tuple[str, list[str]]:
    """The innermost call that did not end well; and what other processes did, which blame does not follow."""
    with contextlib.closing(Connection(run.database)) as connection:
        writer.ingest(connection, run.key, run.spool)
        if (info := catalog.run_with_key(connection, run.key)) is None:
            return "", []
        reader = RunReader(connection, info)
        first_processes = {thread.process for thread in reader.threads.values() if thread.main}
        elsewhere = {number for number, thread in reader.threads.items() if thread.process not in first_processes}
        last_kernel, has_calls_elsewhere = "", False
        for row in reader.of_kind("call"):
            last_kernel = last_kernel if row.status == "ok" else row.text
            has_calls_elsewhere |= row.thread in elsewhere
        unseen = [*gaps_in(reader, ["record"]), *run.spool.unrecorded_processes()]
    return last_kernel, [*unseen, *(["the calls that child processes made"] if has_calls_elsewhere else [])]


def _check_expected(path: str | None) -> None:
    if path is not None:
        import numpy as np

        try:
            with open(path, "rb") as file:
                is_numbers = np.lib.format.read_array(file, allow_pickle=False).dtype.kind in "biuf"
        except OSError as error:
            raise TracerError(f"--expect: cannot read {path}: {error.strerror}.") from None
        except (ValueError, MemoryError):
            is_numbers = False
        if not is_numbers:
            raise TracerError(f"--expect: {path} is not a whole .npy file of numbers. Write it with numpy.save.")
