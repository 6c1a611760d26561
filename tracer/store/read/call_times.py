"""The times of a run's calls, one by one. Of a long run, they are those of a sample."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec

from tracer.store.format.model_nodes import ModelNode
from tracer.store.format.records import CPU_SECONDS, MEASURED
from tracer.store.read.reader import RunReader
from tracer.store.read.rows import Row

if TYPE_CHECKING:
    from tracer.store.format.call_blocks import CallBlock

_MOST_CALLS = 300  # For each function.
_MOST_ROWS, _MOST_BLOCKS, _CALLS_FROM_A_BLOCK = 5000, 5, 60
_KERNELS_FROM_A_BLOCK = 8000
_MOST_SHAPES_IN_A_BLOCK = 6

_Item = TypeVar("_Item")


class TimedCall(NamedTuple):
    """`types` has the type and shape of each argument, and `inner` reads the calls inside it."""

    row: Row
    types: tuple[str, ...]
    inner: Callable[[], list[Row]]

    @property
    def is_measured(self) -> bool:
        """Whether it is a run of `time_evaluator`."""
        return MEASURED in self.row.fields


class FunctionTimes(msgspec.Struct):
    """The calls that the program made of one function. `kernels` has each kernel's seconds in each of the calls.

    `first` is the first call, and `kernel_calls` counts the kernels that it called. `cpu_share` is the greatest part
    of a call that the calling thread spent on a processor.
    """

    first: Row
    seconds: list[float] = []
    kernels: list[dict[str, float]] = []
    kernel_calls: Counter[str] = msgspec.field(default_factory=Counter)
    nodes: dict[str, list[ModelNode]] = {}
    cpu_share: float = 0.0

    def of_kernels(self, names: frozenset[str]) -> list[float]:
        return [sum(call.get(name, 0.0) for name in names) for call in self.kernels]


def timed_calls(reader: RunReader) -> dict[str, list[TimedCall]]:
    """The finished calls of each function, in order."""
    found = defaultdict(list)
    for call in sorted([*_calls_in_rows(reader), *_logged_calls(reader)], key=lambda each: each.row.started):
        if call.row.status == "ok" and not call.row.is_launch:
            found[call.row.text].append(call)
    return found


def times_of(reader: RunReader, calls: Sequence[TimedCall]) -> FunctionTimes:
    """Where the function was timed, the evaluator's results stand for it."""
    times = FunctionTimes(calls[0].row)
    for call in _spread([each for each in calls if not each.is_measured], _MOST_CALLS):
        _add(reader, times, call.row, call.inner())
    measured = [seconds for each in calls if each.is_measured for seconds in each.row.times]
    if measured and len(measured) >= min(len(times.seconds), 3):
        times.seconds = measured
    shares = (row.cpu_seconds / row.seconds for row, _, _ in calls if row.cpu_seconds and row.seconds)
    times.cpu_share = min(max(shares, default=0.0), 1.0)
    return times


def cpu_shares(reader: RunReader) -> dict[str, float]:
    """By function: how much of its calls' wall time the calling thread spent on a processor."""
    totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for row in itertools.islice(reader.calls_with(CPU_SECONDS), _MOST_ROWS):
        totals[row.text][0] += row.cpu_seconds or 0.0
        totals[row.text][1] += row.seconds or 0.0
    return {name: min(cpu / wall, 1.0) for name, (cpu, wall) in totals.items() if wall}


def _add(reader: RunReader, times: FunctionTimes, call: Row, inner: list[Row]) -> None:
    callers = {row.parent for row in inner}
    kernels = [row for row in inner if row.id not in callers and not row.is_launch]
    times.seconds += call.times
    if kernels and not times.kernels:
        times.kernel_calls.update(row.text for row in kernels)
        for row in kernels:
            times.nodes.setdefault(row.text, []).extend(reader.nodes.of_call(row))
    if kernels:
        seconds: defaultdict[str, float] = defaultdict(float)
        for row in kernels:
            seconds[row.text] += row.seconds or 0.0
        times.kernels.append(seconds)


def _calls_in_rows(reader: RunReader) -> Iterator[TimedCall]:
    def inner(call: Row) -> list[Row]:
        return [row for _, row in reader.walk(call.id) if row.kind == "call"]

    for call in itertools.islice(reader.outermost_call_rows(), _MOST_ROWS):
        types = _types((each.role, each.position, f"{each.dtype}{each.shape}") for each in reader.tensors(call.id))
        yield TimedCall(call, types, functools.partial(inner, call))


def _logged_calls(reader: RunReader) -> Iterator[TimedCall]:
    """From blocks that are spread over the run. A rare shape may take most of the time, so each has a share."""
    for head in _spread(reader.logged.heads, _MOST_BLOCKS):
        if block := reader.logged.block(head.id):
            wanted = max(5, min(_CALLS_FROM_A_BLOCK, _KERNELS_FROM_A_BLOCK * len(block) // max(head.entries, 1)))
            for alike in block.calls_by_shapes(_MOST_SHAPES_IN_A_BLOCK):
                calls = (_logged_call(block, number) for number in _spread(alike, wanted))
                yield from (each for each in calls if each.row.id not in reader.hidden)


def _logged_call(block: "CallBlock", number: int) -> TimedCall:
    from tracer.store.read.block_rows import row_of_span, rows_of_call

    slots = (slot for slot, _, _ in block.tensors_of(number))
    types = _types((each.role, each.position, f"{each.dtype}{list(each.shape)}") for each in slots)
    return TimedCall(row_of_span(block, block.spans_of(number).start), types, lambda: rows_of_call(block, number)[1:])


def _types(tensors: Iterable[tuple[str, int, str]]) -> tuple[str, ...]:
    """By position, since a kernel's output that stays as it was reads as an input."""
    by_position = {position: text for _, position, text in sorted(tensors, key=lambda each: each[0] == "input")}
    return tuple(by_position[position] for position in sorted(by_position))


def _spread(items: Sequence[_Item], most: int) -> list[_Item]:
    return [items[at] for at in sorted({at * len(items) // most for at in range(most)})] if items else []
