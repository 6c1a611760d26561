"""Starting the analyser, and listening to it."""

import contextlib
import functools
import os
import pickle
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from tracer.diagnosis.evidence import Request, count_reruns
from tracer.diagnosis.verdict import Verdict
from tracer.errors import TracerError
from tracer.log.state import RUN_VARIABLE
from tracer.recording.interpreters import Interpreter, python_running
from tracer.recording.output.progress import Progress
from tracer.settings.resolve import Configuration

_LOG = "analyser.log"


@contextlib.contextmanager
def _progress(is_shown: bool) -> Iterator[Callable[[str], None]]:
    progress, done = Progress(2), threading.Event()

    def draw() -> None:
        while not done.wait(0.2) and is_shown:
            progress.draw()

    (drawing := threading.Thread(target=draw)).start()
    try:
        yield progress.set
    finally:
        done.set()
        drawing.join()
        progress.erase()


@contextlib.contextmanager
def start_analyser(
    folder: str, configuration: Configuration, python: Interpreter | None = None
) -> Iterator[Callable[[Request], Verdict]]:
    """It starts beside the program, so that both load TVM at once, and then answers one request."""
    # A trial must not replace the build files of the real run.
    own_settings = configuration.with_arguments({"build_dir": str(Path(folder, "build_files"))}).for_children()
    environment = {name: value for name, value in os.environ.items() if name != RUN_VARIABLE} | own_settings
    command, pipe = [*python_running("tracer.diagnosis.analyser_start", python), folder], subprocess.PIPE
    with Path(folder, _LOG).open("wb") as log:
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, env=environment, start_new_session=True
        )
    try:
        yield functools.partial(_ask, process, Path(folder), configuration.settings.progress and os.isatty(2))
    finally:
        with process, contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _ask(process: subprocess.Popen[bytes], folder: Path, shows_progress: bool, request: Request) -> Verdict:
    """Each verdict that it sends is more complete than the last. So if it dies, what it had found still counts."""
    assert process.stdin and process.stdout
    verdict = None
    with _progress(shows_progress) as show, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        with process.stdin:
            pickle.dump(request, process.stdin)
        while (message := pickle.load(process.stdout)) is not None:
            if isinstance(message, TracerError):
                raise message
            if isinstance(message, Verdict):
                verdict = message
            else:
                show(message)
    if verdict is None:
        last_line = (folder / _LOG).read_text(errors="replace").strip().rpartition("\n")[2][:300]
        reason = f"blame's analyser died before it had a verdict: {last_line or 'it left no message'}"
        verdict = Verdict("unknown", "could not tell", not_evaluated=[request.redactor.text(reason)])
    verdict.reruns = count_reruns(folder)
    return verdict
