"""tilelang's lowered `T.cumsum` and `T.cummax`. Each warp scans one line at a time, in segments of 32 elements."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.pipeline.interpreter.device import barriers
from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame, Poison, merged
from tracer.pipeline.interpreter.device.pointers import operand
from tracer.pipeline.interpreter.faults import Unsupported
from tracer.pipeline.interpreter.frames import nothing
from tracer.pipeline.interpreter.hazards import WARP
from tracer.pipeline.interpreter.sites import SiteStatements
from tracer.store.format.arrays import Array

SCAN = re.compile(
    r"tl::Cum(?P<operation>Sum|Max)(?P<axes>[12])D<(?P<threads>\d+)(?:, (?P<axis>[01]))?, (?P<reverse>true|false)"
    r"(?:, (?P<first>\d+))?>::run"
)
_Value = tuple[Any, Poison]


class Scan:
    """The arguments are the source, the target, the extents, and for two axes the strides of the rows."""

    def __init__(self, convert: SiteStatements, match: re.Match[str], arguments: Sequence[Any]) -> None:
        if len(arguments) != (3 if match["axes"] == "1" else 6) or int(match["first"] or 0) % WARP:
            raise Unsupported(f"the scan {match[0]} with {len(arguments)} arguments")
        self._source, self._target = (operand(convert, each) for each in arguments[:2])
        self._sizes = [convert.expression(each) for each in arguments[2:]]
        self._combine = np.add if match["operation"] == "Sum" else np.fmax
        self._warps, self._first_thread = int(match["threads"]) // WARP, int(match["first"] or 0)
        self._is_along_rows, self._is_reversed = match["axis"] == "1", match["reverse"] == "true"

    def __call__(self, frame: DeviceFrame) -> None:
        if frame.lanes.grid.threads[0] != frame.lanes.per_block or frame.lanes.per_block % WARP:
            raise Unsupported(f"a scan in a block of {frame.lanes.grid.threads} threads")
        sizes = [each(frame) for each in self._sizes]
        if any(map(np.ndim, sizes)):
            raise Unsupported("a scan whose extent differs between threads")
        barriers.check_whole_warps(frame, "and all threads of a warp must take part in a scan")
        length, count, *strides = (*sizes, 1, 0, 0) if len(sizes) == 1 else sizes
        if len(sizes) == 1:
            between, along = strides, [1, 1]
        elif self._is_along_rows:
            count, length, between, along = length, count, strides, [1, 1]
        else:
            between, along = [1, 1], strides
        warp = (frame.lanes.in_block - self._first_thread) // WARP
        for first in range(0, count, self._warps):
            line = first + warp
            self._scan_lines(frame, (warp >= 0) & (line < count), int(length), [line * each for each in between], along)

    def _scan_lines(
        self, frame: DeviceFrame, has_line: Array, length: int, starts: list[Any], steps: list[Any]
    ) -> None:
        lanes, segments = frame.lanes, range(0, length, WARP)
        carry: _Value | None = None
        for segment in reversed(segments) if self._is_reversed else segments:
            index = segment + lanes.in_warp
            read_at, write_at = (start + index * step for start, step in zip(starts, steps, strict=True))
            if not frame.active(is_inside := has_line & (index < length)).any():
                return
            value = self._within_warps(frame, self._read(frame, is_inside, read_at), min(WARP, length - segment))
            value = value if carry is None else self._joined(value, carry, np.True_)
            frame.branch(self, is_inside, self._writer(write_at, value), nothing)
            carry = _from(frame, value, lanes.in_block - lanes.in_warp + (0 if self._is_reversed else WARP - 1))

    def _read(self, frame: DeviceFrame, where: Array, elements: Array) -> _Value:
        def load(frame: DeviceFrame) -> Any:
            return self._source.at(frame, elements).load(frame)

        return frame.traced(lambda frame: frame.branch(self, where, load, lambda _: self._source.dtype.type(0)))

    def _writer(self, elements: Array, value: _Value) -> DeviceCode:
        return lambda frame: self._target.at(frame, elements).write(frame, *value)

    def _within_warps(self, frame: DeviceFrame, value: _Value, count: int) -> _Value:
        """Of the first `count` threads in each."""
        lanes = frame.lanes
        for distance in (1 << power for power in range(WARP.bit_length() - 1)):
            step = distance if self._is_reversed else -distance
            has_partner = (lanes.in_warp + step >= 0) & (lanes.in_warp + step < count)
            value = self._joined(value, _from(frame, value, lanes.in_block + step * has_partner), has_partner)
        return value

    def _joined(self, own: _Value, other: _Value, where: Any) -> _Value:
        poison = merged(own[1], None if other[1] is None else other[1] * where)
        return np.where(where, self._combine(own[0], other[0]), own[0]), poison


def _from(frame: DeviceFrame, value: _Value, threads: Array) -> _Value:
    numbers, poison = value
    moved = frame.lanes.from_threads
    return moved(numbers, threads), None if poison is None else moved(poison, threads)
