"""What the relay and its owner share. It loads little, since the relay starts along with the program."""

import contextlib
import marshal
import os
import signal
import stat
import termios
from typing import NamedTuple

FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class Route(NamedTuple):
    """Bytes read from `source` go on to `destination`. `descriptor` is 0 for output and error together."""

    source: int
    destination: int
    descriptor: int


class RelayOptions(NamedTuple):
    """A byte on `control` ends the recording, and closing `done` answers it. Signals are told on `signals`.

    A byte on `done` says that output of Python's was lost, because its file could not be written.

    With a `database`, the relay also moves the spool into it from time to time, and watches the `processes`.
    """

    spool: str
    routes: list[Route]
    control: int
    done: int
    signals: int
    hold: int
    database: str | None
    processes: tuple[int, dict[int, int]]
    magic: bytes
    is_launched: bool
    shows_progress: bool

    def encoded(self) -> str:
        return marshal.dumps((self.spool, list(map(tuple, self.routes)), *self[2:])).hex()

    @classmethod
    def decoded(cls, text: str) -> "RelayOptions":
        spool, routes, *rest = marshal.loads(bytes.fromhex(text))
        return cls(spool, list(map(Route._make, routes)), *rest)


def copy_window_size(terminal: int, pseudo_terminal: int) -> None:
    with contextlib.suppress(termios.error):
        termios.tcsetwinsize(pseudo_terminal, termios.tcgetwinsize(terminal))


def is_file(descriptor: int) -> bool:
    """Whether it leads to something that can fill up."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISREG(mode) or (stat.S_ISCHR(mode) and not os.isatty(descriptor))
