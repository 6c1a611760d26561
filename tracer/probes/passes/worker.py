"""The thread that prints and stores IR, while the program goes on compiling."""

import _thread
import os
import queue
import threading
import time
from collections.abc import Callable

from tracer.adapter import dispatch
from tracer.log import state
from tracer.log.recorder import Recorder
from tracer.probes.passes.listings import ModuleState, Printer
from tracer.store.format import graphs, records

# Each waiting job keeps a version of the IR alive, so a compile that runs far ahead has to wait.
_MOST_WAITING = 256
_IDLE_SECONDS = 1.0


class Worker:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._printer = Printer(recorder)
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._running = False
        self._unfinished = 0
        self.identity: int | None = None
        recorder.before_close.append(self.catch_up)

    def attach_ir(self, entry: int, role: str, module: ModuleState) -> None:
        def job() -> None:
            try:
                listing = self._printer.graph(module) if role == graphs.ROLE else self._printer.listing(module)
            except Exception as error:
                what = "read the graph before" if role == graphs.ROLE else f"print the IR {role}"
                text = f"TVM could not {what} this pass: {str(error).strip()}"
                return self._recorder.note(text, gap="ir", parent=entry)
            return self._recorder.writer.write(records.Attachment(entry, role, listing))

        self.submit(job)

    def forget(self) -> None:
        self.submit(self._printer.forget)

    def forget_constants(self) -> None:
        self.submit(self._printer.forget_constants)

    def stop(self) -> None:
        """Catch up, and wait until the thread has gone."""
        while self._running:
            self._jobs.put(None)
            time.sleep(0.002)
        time.sleep(0.002)

    def submit(self, job: Callable[[], object]) -> None:
        self._put(job)
        while self._jobs.qsize() > _MOST_WAITING:
            time.sleep(0.002)

    def catch_up(self, seconds: float | None = None) -> None:
        """Wait until the jobs so far are done."""
        if self._running and self._unfinished:
            done = threading.Event()
            self._put(done.set)
            done.wait(seconds)

    def _put(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._jobs.put(job)
            self._unfinished += 1
            if not self._running:
                # A bare thread: the program does not see it among its own, and does not wait for it.
                _thread.start_new_thread(self._run, ())
                self._running = True

    def _run(self) -> None:
        dispatch.thread.muted = True
        self.identity = threading.get_ident()
        while self._do_next_job():
            pass

    def _do_next_job(self) -> bool:
        try:
            job = self._jobs.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            job = None
        if job is not None:
            with self._recorder.guard:
                job()
            with self._lock:
                self._unfinished -= 1
            return True
        with self._lock:
            if self._jobs.empty():
                self._printer.forget()
                self._running = False
            return self._running


def worker_of(recorder: Recorder) -> Worker:
    worker: Worker = recorder.extra(Worker)
    return worker


def running_worker() -> Worker | None:
    return state.recorder.extras.get(Worker) if state.recorder else None


def _before_fork() -> None:
    # A child must not inherit a lock of TVM's that the worker holds, and Python warns of any other thread.
    if worker := running_worker():
        worker.stop()


os.register_at_fork(before=_before_fork)
