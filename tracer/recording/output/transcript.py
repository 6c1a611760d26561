"""Turning a channel's frames into lines."""

import contextlib
import functools
from typing import TYPE_CHECKING

from tracer.log.output.frames import BARE, SCOPE, OutputFrame

if TYPE_CHECKING:
    from tracer.recording.output.lines import LineRecorder

_LONGEST_LINE = 16_000  # A longer one becomes several entries.
_MOST_BYTES = 256 << 20


class OutputRecorder:
    """Writes the entries. It loads the recorder at the first line, which a silent program never sends."""

    def __init__(self, spool: str) -> None:
        self._spool = spool
        self._bytes = 0

    @functools.cached_property
    def _lines(self) -> "LineRecorder":
        from tracer.recording.output.lines import LineRecorder

        return LineRecorder(self._spool)

    def finish(self) -> None:
        if (dropped := self._bytes - _MOST_BYTES) > 0:
            self.gap(f"{dropped:,} bytes of output past the first 256 MiB were not recorded")

    def gap(self, text: str) -> None:
        with contextlib.suppress(OSError):  # The spool may be gone.
            self._lines.recorder.note(text, gap="logs")

    def line(self, where: OutputFrame, content: bytes, *, unended: bool = False) -> None:
        """It is `unended` if no newline followed it."""
        self._bytes += len(content) + 1
        if self._bytes > _MOST_BYTES:
            return
        self._lines.add(where, content, unended=unended)


class Transcript:
    """The lines of one channel. `descriptor` is 0 if it carries standard output and error together."""

    def __init__(self, output: OutputRecorder, descriptor: int) -> None:
        self._output = output
        self._bare = OutputFrame(BARE, b"", descriptor)
        # Each thread's unfinished line, so that threads that print at once do not mix.
        self._unfinished: dict[tuple[int, int], tuple[OutputFrame, bytes]] = {}

    def add(self, frame: OutputFrame) -> None:
        if frame.type == SCOPE and frame.parent != self._bare.parent:
            self._finish((0, self._bare.descriptor))
        if frame.type != BARE and frame.time:
            # Bare bytes carry no time; all that is known is that they came after this frame.
            parent = frame.parent if frame.type == SCOPE else self._bare.parent
            self._bare = self._bare._replace(parent=parent, time=max(self._bare.time, frame.time + 1))
        if frame.type != SCOPE:
            self._add_text(self._bare if frame.type == BARE else frame, frame.payload)

    def finish(self) -> None:
        for writer in list(self._unfinished):
            self._finish(writer)

    def _add_text(self, where: OutputFrame, text: bytes) -> None:
        writer = where.thread, where.descriptor
        began, start = self._unfinished.pop(writer, (where, b""))
        *lines, rest = (start + text).split(b"\n")
        for line in lines:
            self._write(began, line)
            began = where
        while len(rest) > _LONGEST_LINE:
            self._output.line(began, rest[:_LONGEST_LINE])
            rest = rest[_LONGEST_LINE:]
        if rest:
            self._unfinished[writer] = began, rest

    def _finish(self, writer: tuple[int, int]) -> None:
        if writer in self._unfinished:
            self._output.line(*self._unfinished.pop(writer), unended=True)

    def _write(self, where: OutputFrame, line: bytes) -> None:
        for start in range(0, len(line) or 1, _LONGEST_LINE):
            self._output.line(where, line[start : start + _LONGEST_LINE])
