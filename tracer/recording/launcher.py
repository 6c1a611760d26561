"""Running a program as a child, and outliving it, so that every way of ending is recorded."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence

from tracer.recording.capture import FORWARDED_SIGNALS
from tracer.recording.closing import catch_up
from tracer.recording.opening import OpenRun
from tracer.store.spool import INGEST_EVERY_SECONDS

_STRAGGLER_SECONDS = 0.5


def launch(run: OpenRun, command: Sequence[str]) -> int:
    """Run the command to its end. Returns its return code, which is negative for a signal."""
    environment = os.environ | run.configuration.for_children() | run.environment()
    ends = run.capture.ends
    child = subprocess.Popen(command, stdout=ends.get(1), stderr=ends.get(2), env=environment, close_fds=False)
    ended = threading.Event()

    def ingest() -> None:
        while not ended.wait(INGEST_EVERY_SECONDS):
            catch_up(run.database, run.spool)

    def forward(number: int, _: object) -> None:
        # Ctrl-C reaches the whole process group. Sent twice, it would interrupt the program's own clean-up.
        if not ended.is_set() and not run.capture.reached_the_group(number):
            child.send_signal(number)

    ingester = threading.Thread(target=ingest, daemon=True)
    with _handling(forward):
        ingester.start()
        return_code = child.wait()
        ended.set()
        ingester.join()
    return return_code


def has_stragglers(run: OpenRun) -> bool:
    """Whether the program has left Python processes running. Those of `multiprocessing` go in a moment."""
    run.release()
    deadline = time.monotonic() + _STRAGGLER_SECONDS
    while run.spool.is_held():
        if time.monotonic() > deadline:
            return True
        time.sleep(0.01)
    return False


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
