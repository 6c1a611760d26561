"""The owner's side of output capture: making the channels, and starting and stopping the relay."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import termios
import tty
from collections.abc import Iterator

from tracer.log.state import RUN_VARIABLE
from tracer.recording.interpreters import python_running
from tracer.recording.output.routes import FORWARDED_SIGNALS, RelayOptions, Route, copy_window_size, is_file
from tracer.recording.unjoined import ProcessTree
from tracer.store.files.spool import Channel, Manifest, Spool, out_of_the_way

_SIGNAL_SECONDS = 0.25
DETACHED = ["/bin/sh", "-c", '"$@" &', "sh"]  # Starts a command that is not our child.


class Capture:
    """`ends` are the descriptors that the program gets as its 1 and 2."""

    def __init__(self, enabled: bool) -> None:
        self.ends: dict[int, int] = {}
        self.lost_output = False
        self._routes: list[Route] = []
        wanted = [descriptor for descriptor in (1, 2) if enabled and _is_open(descriptor)]
        # One channel for one destination, or lines would overtake each other.
        together = len(wanted) == 2 and os.path.sameopenfile(1, 2)
        for group in [wanted] if together else [[descriptor] for descriptor in wanted]:
            source, end = _pseudo_terminal(group[0]) if os.isatty(group[0]) else os.pipe()
            self._routes.append(Route(source, group[0], 0 if together else group[0]))
            self.ends |= dict.fromkeys(group, end)
        self._files = {descriptor: out_of_the_way(os.dup(descriptor)) for descriptor in wanted if is_file(descriptor)}

    def channels(self) -> tuple[Channel, ...]:
        files = {descriptor: _channel(file, file) for descriptor, file in self._files.items()}
        return tuple(_channel(descriptor, end, files.get(descriptor)) for descriptor, end in self.ends.items())

    def share_files(self) -> None:
        """Let the next child inherit the files that the output leads to."""
        for file in self._files.values():
            os.set_inheritable(file, True)

    def discard(self) -> None:
        """In place of starting the relay."""
        for descriptor in {*self.ends.values(), *self._files.values(), *(route.source for route in self._routes)}:
            os.close(descriptor)

    def start_relay(self, spool: Spool, manifest: Manifest, database: str | None) -> None:
        """With a `database`, the caller is the program itself, and the relay is kept out of its children."""
        control, self._control = os.pipe()
        self._done, done = os.pipe()
        self._signals, signals = os.pipe()
        processes = ProcessTree.of_this_process() if database else ProcessTree(os.getpid())  # Or the launcher looks.
        options = RelayOptions(
            spool=str(spool.folder),
            routes=self._routes,
            control=control,
            done=done,
            signals=signals,
            hold=spool.hold(),
            database=database,
            processes=(processes.program, processes.earlier),
            magic=manifest.magic,
            is_launched=manifest.launched,
            shows_progress=manifest.configuration.settings.progress,
        )
        passed = [control, done, signals, options.hold, *(route.source for route in self._routes)]
        detach = DETACHED if database else []
        command = [*detach, *python_running("tracer.recording.output.relay"), options.encoded()]
        environment = {name: value for name, value in os.environ.items() if name != RUN_VARIABLE}
        # Blocked until the relay has its handlers, so that an early Ctrl-C does not cut off the output.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED_SIGNALS)
        try:
            self._relay = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, pass_fds=passed)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for descriptor in passed:
                os.close(descriptor)
        if detach:
            self._relay.wait()

    @contextlib.contextmanager
    def redirected(self) -> Iterator[None]:
        """Point this process's own output at the channels."""
        flush_streams()
        originals = {descriptor: os.dup(descriptor) for descriptor in self.ends}
        for descriptor, end in self.ends.items():
            os.dup2(end, descriptor)
        try:
            yield
        finally:
            for descriptor, original in originals.items():
                # One that the program has pointed elsewhere meanwhile stays as it chose.
                if _is_open(descriptor) and os.path.sameopenfile(descriptor, self.ends[descriptor]):
                    os.dup2(original, descriptor)
                os.close(original)

    def reached_the_group(self, signal_number: int) -> bool:
        """Whether the relay got this signal too. Then it went to the process group, and the program has it."""
        while select.select([self._signals], [], [], _SIGNAL_SECONDS)[0]:
            if not (seen := os.read(self._signals, 1)):
                break
            if seen[0] == signal_number:
                return True
        return False

    def finish(self) -> None:
        """Wait until all output so far is passed on and recorded."""
        for end in {*self.ends.values(), *self._files.values()}:
            os.close(end)
        with contextlib.suppress(OSError):
            os.write(self._control, b".")
        self.lost_output = bool(os.read(self._done, 1))
        for descriptor in (self._control, self._done, self._signals):
            os.close(descriptor)
        # It lives on only to serve processes that the program has left running.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._relay.wait(0.05)


def _pseudo_terminal(terminal: int) -> tuple[int, int]:
    source, end = os.openpty()
    modes = termios.tcgetattr(end)
    modes[tty.OFLAG] &= ~termios.OPOST  # The real terminal translates line ends; twice would be wrong.
    termios.tcsetattr(end, termios.TCSANOW, modes)
    copy_window_size(terminal, source)
    return source, end


def _channel(number: int, descriptor: int, file: Channel | None = None) -> Channel:
    status = os.fstat(descriptor)
    return Channel(number, status.st_dev, status.st_ino, file)


def _is_open(descriptor: int) -> bool:
    try:
        os.fstat(descriptor)
    except OSError:
        return False
    return True


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
