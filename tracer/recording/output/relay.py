"""The relay: a small process that passes a program's output on unchanged, and records it.

Being a process of its own, it keeps going while the program holds the GIL, and after the program or
`tracer run` has died. Under `tracer run` it loads the store only when there is something to record.
"""

import contextlib
import errno
import os
import select
import signal
import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tracer.log.output.frames import COPY, ECHO, SCOPE, SYNC, TEXT, FrameReader, OutputFrame
from tracer.recording.output.progress import Progress
from tracer.recording.output.routes import FORWARDED_SIGNALS, RelayOptions, Route, copy_window_size, is_file
from tracer.recording.output.transcript import OutputRecorder, Transcript

if TYPE_CHECKING:
    from tracer.recording.ingesting import Ingester

_READ_BYTES = 1 << 16
# A write that has to wake this process costs the program many times one that does not. So let them gather.
_FEW_BYTES = 2048
_PAUSE_SECONDS = 0.001
_LINGER_SECONDS = 3.0  # The helpers of multiprocessing end after the program, and slowly on a busy machine.
_MOST_FINAL_READS = 64  # More than a channel holds; a process that was left running may never stop writing.


class _Stream:
    def __init__(self, route: Route, magic: bytes, output: OutputRecorder) -> None:
        self.route = route
        self.frames = FrameReader(magic)
        self.transcript: Transcript | None = Transcript(output, route.descriptor)
        self.is_terminal = os.isatty(route.destination)
        self.is_file = is_file(route.destination)


class Relay:
    def __init__(self, options: RelayOptions) -> None:
        self._options = options
        self._output = OutputRecorder(options.spool)
        self._streams = {route.source: _Stream(route, options.magic, self._output) for route in options.routes}
        shows_progress = options.shows_progress and os.isatty(2) and os.environ.get("TERM") != "dumb"
        self._progress = Progress(2) if shows_progress else None
        self._ingester = _ingester(options, options.database) if options.database else None
        self._recording = True
        self._lost_output = False

    def run(self) -> None:
        control = [self._options.control]
        while self._streams or control:
            waiting = any(stream.frames.held for stream in self._streams.values())
            timeout = 0.1 if waiting or (self._progress and self._progress.busy) else None
            ready = _readable([*self._streams, *control], timeout)
            for source, stream in list(self._streams.items()):
                if source in ready:
                    self._read(stream)
                elif not ready:
                    self._deliver(stream, stream.frames.release())
            if control and control[0] in ready and os.read(control.pop(), 1):
                self._stop_recording()
            if self._progress:
                self._progress.draw()
        self._stop_recording()

    def resize(self) -> None:
        for stream in self._streams.values():
            if stream.is_terminal:
                copy_window_size(stream.route.destination, stream.route.source)

    def _read(self, stream: _Stream) -> None:
        try:
            data = os.read(stream.route.source, _READ_BYTES)
        except OSError:  # How a pseudo-terminal says that its last writer has gone.
            data = b""
        self._deliver(stream, stream.frames.feed(data) if data else stream.frames.release())
        if not data:
            self._drop(stream)
        elif len(data) < _FEW_BYTES:
            time.sleep(_PAUSE_SECONDS)

    def _deliver(self, stream: _Stream, arrived: Iterable[OutputFrame]) -> None:
        frames = list(arrived)
        if output := b"".join(frame.payload for frame in frames if frame.type not in (SCOPE, COPY, SYNC)):
            if self._progress and stream.is_terminal:
                self._progress.before_output(output)
            delivered = _write_all(stream.route.destination, output)
        else:
            delivered = True
        for frame in frames:
            if frame.type == SCOPE and self._progress:
                self._progress.set(frame.payload.decode(errors="ignore"))
            if frame.type == SYNC:
                delivered = delivered and self._sync(stream, frame)
            elif stream.transcript and frame.type != ECHO:
                with contextlib.suppress(OSError):  # With no spool to record in, the output still matters.
                    stream.transcript.add(frame)
        if not delivered:
            self._lost_output |= stream.is_file and any(frame.type == TEXT for frame in frames)
            self._drop(stream)  # Now the program's next write fails, as it would have without us.

    def _sync(self, stream: _Stream, request: OutputFrame) -> bool:
        try:
            os.fsync(stream.route.destination)
        except OSError as error:
            if error.errno != errno.EINVAL:  # A device has nothing to flush.
                return False
        with contextlib.suppress(FileNotFoundError):
            os.remove(os.path.join(self._options.spool, f"{request.payload.hex()}.sync"))
        return True

    def _drop(self, stream: _Stream) -> None:
        _finish_transcript(stream)
        if self._streams.pop(stream.route.source, None):
            os.close(stream.route.source)

    def _stop_recording(self) -> None:
        if not self._recording:
            return
        self._recording = False
        if self._options.is_launched:
            self._wait_for_last_writers()
        for source, stream in list(self._streams.items()):
            for _ in range(_MOST_FINAL_READS):
                if source not in self._streams or not _readable([source], 0):
                    break
                self._read(stream)
            self._deliver(stream, stream.frames.release())
            _finish_transcript(stream)
        if self._progress:
            self._progress.erase()
            self._progress = None
        self._output.finish()
        if self._ingester:
            self._ingester.stop()
        os.close(self._options.hold)
        with contextlib.suppress(BrokenPipeError):  # The owner has been killed.
            os.write(self._options.done, b"!" if self._lost_output else b"")
        os.close(self._options.done)

    def _wait_for_last_writers(self) -> None:
        deadline = time.monotonic() + _LINGER_SECONDS
        while self._streams and (seconds := deadline - time.monotonic()) > 0:
            for source in _readable(list(self._streams), seconds):
                self._read(self._streams[source])
        if any(not _has_no_writer(source) for source in self._streams):
            self._output.gap("what is printed by processes that the program left running is not recorded")


def _ingester(options: RelayOptions, database: str) -> "Ingester":
    from pathlib import Path

    from tracer.recording.ingesting import Ingester
    from tracer.recording.unjoined import ProcessTree
    from tracer.store.files.spool import Spool

    return Ingester(Path(database), Spool(Path(options.spool)), ProcessTree(*options.processes))


def _has_no_writer(source: int) -> bool:
    poll = select.poll()
    poll.register(source, select.POLLHUP)
    return bool(poll.poll(0))


def _finish_transcript(stream: _Stream) -> None:
    if stream.transcript:
        with contextlib.suppress(OSError):
            stream.transcript.finish()
    stream.transcript = None


def _readable(descriptors: list[int], seconds: float | None) -> list[int]:
    poll = select.poll()  # select() cannot take the high numbers of a program with many open files.
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(None if seconds is None else 1000 * seconds)]


def _write_all(descriptor: int, data: bytes) -> bool:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except OSError as error:
            if not isinstance(error, BrokenPipeError):  # The program's own write has succeeded, so only we can tell.
                with contextlib.suppress(OSError):
                    os.write(2, f"tracer: the program's output could not be written: {error.strerror}\n".encode())
            return False
    return True


def main() -> None:
    options = RelayOptions.decoded(sys.argv[1])
    relay = Relay(options)
    os.set_blocking(options.signals, False)
    signal.set_wakeup_fd(options.signals, warn_on_full_buffer=False)
    for number in FORWARDED_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGWINCH, lambda *_: relay.resize())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, FORWARDED_SIGNALS)
    relay.run()
    os._exit(0)  # The owner is waiting, and there is nothing to tidy.
