"""Which calls of a function do the same work in two runs. A prefill among decode steps is no slow decode step."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tracer.compare.time.noise import LEAST_COUNT
from tracer.store.read.call_times import TimedCall
from tracer.text.words import listed


class Workload(NamedTuple):
    """`title` tells it from the function's others, and is empty if there are none. One side may have no calls."""

    title: str
    a: list[TimedCall]
    b: list[TimedCall]

    @property
    def has_one_shape(self) -> bool:
        return all(len({call.types for call in side}) == 1 for side in (self.a, self.b))

    @property
    def seconds(self) -> float:
        return max(_seconds(self.a), _seconds(self.b))


def workloads_of(a: list[TimedCall], b: list[TimedCall], least_share: float) -> list[Workload]:
    """By the types of the arguments. Those with too few calls, or too little of the time, are taken together."""
    sides: defaultdict[tuple[str, ...], tuple[list[TimedCall], list[TimedCall]]] = defaultdict(lambda: ([], []))
    for side, calls in enumerate((a, b)):
        for call in calls:
            sides[call.types][side].append(call)
    least = least_share * min(_seconds(a), _seconds(b))
    common = {
        types: both
        for types, both in sides.items()
        if all(map(_are_enough, both)) and max(map(_undisturbed_seconds, both)) >= least
    }
    found = [each for types, both in common.items() for each in _by_evaluator(f"on {listed(list(types), 60)}", *both)]
    rest = [[call for call in calls if call.types not in common] for calls in (a, b)]
    found += [Workload("on other shapes", *rest)] if any(rest) else []
    return found if len(found) > 1 else [found[0]._replace(title="")]


def _seconds(calls: list[TimedCall]) -> float:
    return sum(sum(call.row.times) for call in calls)


def _are_enough(calls: list[TimedCall]) -> bool:
    return sum(len(call.row.times) for call in calls) >= LEAST_COUNT


def _undisturbed_seconds(calls: list[TimedCall]) -> float:
    """As if each took as long as the quickest."""
    times = [seconds for call in calls for seconds in call.row.times]
    return len(times) * min(times)


def _by_evaluator(title: str, a: list[TimedCall], b: list[TimedCall]) -> Iterator[Workload]:
    """Each use of `time_evaluator` may be of another build, such as the next schedule that a program tries."""
    timed_a, timed_b = ([call for call in calls if call.is_measured] for calls in (a, b))
    if 1 < len(timed_a) == len(timed_b) and all(_are_enough([call]) for call in (*timed_a, *timed_b)):
        for number, (x, y) in enumerate(zip(timed_a, timed_b, strict=True), 1):
            yield Workload(f"{title}, timing {number} of {len(timed_a)}", [x], [y])
    else:
        yield Workload(title, a, b)
