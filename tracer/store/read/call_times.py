"""The times of a run's calls, one by one. Of a long run, they are those of a sample."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec

from tracer.store.format.model_nodes import ModelNode
from tracer.store.format.records import CPU_SECONDS, MEASURED
from tracer.store.read.reader import RunReader
from tracer.store.read.rows import Row

_MOST_CALLS = 300  # For each function.
_MOST_ROWS, _MOST_BLOCKS, _CALLS_FROM_A_BLOCK = 5000, 5, 60
_KERNELS_FROM_A_BLOCK = 8000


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


def call_times(reader: RunReader) -> dict[str, FunctionTimes]:
    """Where a function was timed, the evaluator's results stand for it."""
    found: dict[str, FunctionTimes] = {}
    measured: defaultdict[str, list[float]] = defaultdict(list)
    for call, kernels in itertools.chain(_calls_in_rows(reader), _logged_calls(reader)):
        if call.status != "ok" or call.is_launch:
            continue
        times = found.setdefault(call.text, FunctionTimes(call))
        if call.cpu_seconds and call.seconds:
            times.cpu_share = max(times.cpu_share, min(call.cpu_seconds / call.seconds, 1.0))
        if MEASURED in call.fields:
            measured[call.text] += call.times
        elif len(times.seconds) < _MOST_CALLS:
            _add(reader, times, call, kernels)
    for name, seconds in measured.items():
        if len(seconds) >= min(len(found[name].seconds), 3):
            found[name].seconds = seconds
    return found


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


def _calls_in_rows(reader: RunReader) -> Iterator[tuple[Row, list[Row]]]:
    counts: Counter[str] = Counter()
    for call in itertools.islice(reader.outermost_call_rows(), _MOST_ROWS):
        counts[call.text] += 1
        if counts[call.text] <= _MOST_CALLS:
            yield call, [row for _, row in reader.walk(call.id) if row.kind == "call"]


def _logged_calls(reader: RunReader) -> Iterator[tuple[Row, list[Row]]]:
    """From blocks that are spread over the run."""
    heads = reader.logged.heads
    chosen = heads[:: max(1, -(-len(heads) // _MOST_BLOCKS))]
    for head in chosen:
        from tracer.store.read.block_rows import rows_of_call

        if block := reader.logged.block(head.id):
            wanted = max(5, min(_CALLS_FROM_A_BLOCK, _KERNELS_FROM_A_BLOCK * len(block) // max(head.entries, 1)))
            for number in sorted({at * len(block) // wanted for at in range(wanted)}):
                call, *inner = rows_of_call(block, number)
                if call.id not in reader.hidden:
                    yield call, inner
