"""Running a program as a child, and outliving it, so that every way of ending is recorded."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, NoReturn

from tracer.private_imports import PATH_VARIABLE
from tracer.recording.ingesting import Ingester
from tracer.recording.interpreters import Interpreter, dependency_path
from tracer.recording.opening import OpenRun
from tracer.recording.output.routes import FORWARDED_SIGNALS
from tracer.recording.unjoined import ProcessTree
from tracer.settings.resolve import Configuration

_LINGER_SECONDS = 0.5


class Program(NamedTuple):
    """`name` tells which runs are of the same program, and `command` is how it reads in a list of runs."""

    name: str
    command: str
    arguments: Sequence[str]
    python: Interpreter | None = None


Child = subprocess.Popen[bytes]


def launch(
    run: OpenRun,
    program: Program,
    prepare: Callable[[], None] = lambda: None,
    supervise: Callable[[Child], None] | None = None,
) -> int:
    """Run the program to its end. Returns its return code, which is negative for a signal.

    `prepare` is called once the run is registered, before the program begins. If `supervise` returns while the
    program still runs, the program is killed, with the processes that it started.
    """
    environment = os.environ | run.configuration.for_children() | run.environment()
    if program.python:
        environment[PATH_VARIABLE] = dependency_path()
    ends = run.capture.ends
    run.capture.share_files()

    def forward(number: int, _: object) -> None:
        # Ctrl-C reaches the whole process group. Sent twice, it would interrupt the program's own clean-up.
        if not run.capture.reached_the_group(number):
            child.send_signal(number)

    def end_if_supervised() -> None:
        if supervise and child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)

    with contextlib.ExitStack() as supervision:
        # Python starts up while the database is made ready, and runs none of the program until this lock is free.
        with run.spool.start_lock(exclusive=True):
            child = subprocess.Popen(
                program.arguments,
                stdout=ends.get(1),
                stderr=ends.get(2),
                env=environment,
                close_fds=False,
                start_new_session=supervise is not None,
            )
            try:
                # sqlite-utils loads these for features that tracer does not use, at more cost than all the rest.
                with _hidden("numpy", "pandas"):
                    run.register(program.name, program.command, program.python)
                prepare()
                supervision.callback(end_if_supervised)
                supervision.enter_context(contextlib.nullcontext() if supervise else _handling(forward))
                # Last, so that no signal ends tracer and leaves the program to run on.
                run.spool.set_registered()
            except BaseException:
                child.kill()
                child.wait()
                run.abandon()
                raise
        ingester = Ingester(run.database, run.spool, ProcessTree(child.pid))
        if not program.python:
            run.add_installed_tvm()
        (supervise or subprocess.Popen.wait)(child)
        end_if_supervised()
        ingester.stop()
    return child.wait()


def run_unrecorded(program: Program, configuration: Configuration) -> NoReturn:
    """Become the program."""
    os.execve(program.arguments[0], list(program.arguments), os.environ | configuration.for_children())


def has_processes_left(run: OpenRun) -> bool:
    """Whether the program has left Python processes running. Those of `multiprocessing` go in a moment."""
    run.release()
    deadline = time.monotonic() + _LINGER_SECONDS
    while run.spool.is_held():
        if time.monotonic() > deadline:
            return True
        time.sleep(0.01)
    return False


@contextlib.contextmanager
def _hidden(*modules: str) -> Iterator[None]:
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


@contextlib.contextmanager
def _handling(handler: "signal._HANDLER") -> Iterator[None]:
    # One that is ignored, as under nohup, stays so.
    numbers = [number for number in FORWARDED_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, each in earlier.items():
            signal.signal(number, each)
