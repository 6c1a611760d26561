"""The first line of logs or output that differs."""

import itertools
from collections.abc import Callable, Hashable
from typing import NamedTuple

from tracer.compare.lanes import UNORDERED, Line, lanes_of
from tracer.compare.noise import without_noise
from tracer.compare.pair import Pair, is_cut_short
from tracer.compare.results import LogDifference, ValueDifference
from tracer.compare.sequences import blocks, paired_in_any_order
from tracer.compare.tensors import tensor_difference
from tracer.store.tensors import tensors_of


class _Stretch(NamedTuple):
    """Lines that stand in each other's place. With `is_last`, nothing that agrees comes after them."""

    a: list[Line]
    b: list[Line]
    is_last: bool


_Alignment = tuple[list[tuple[Line, Line]], list[_Stretch]]


def compare_logs(pair: Pair) -> tuple[LogDifference | None, ValueDifference | None]:
    """The first line that differs; and the first element, if it is a logged tensor that does."""
    in_a, in_b = lanes_of(pair)
    stretches = [each for lane in sorted({*in_a, *in_b}) for each in _differing(pair, lane, in_a[lane], in_b[lane])]
    if not stretches:
        return None, None
    first = min(stretches, key=lambda stretch: _when(pair, stretch))
    a, b = (lines[0] if lines else None for lines in (first.a, first.b))
    with_level = bool(a and b and a.row.level != b.row.level)
    old, new = (line.text(with_level=with_level) if line else None for line in (a, b))
    tensors = zip(tensors_of(pair.a, a.row), tensors_of(pair.b, b.row), strict=False) if a and b else ()
    value = next(filter(None, itertools.starmap(tensor_difference, tensors)), None)
    return LogDifference(old, new, sum(max(len(each.a), len(each.b)) for each in stretches)), value


def _differing(pair: Pair, lane: str, a: list[Line], b: list[Line]) -> list[_Stretch]:
    def masked(line: Line) -> Hashable:
        return without_noise(line.key, pair.temporary_names, line.line_before), line.depth

    def is_unreached(stretch: _Stretch) -> bool:
        return stretch.is_last and (
            (not stretch.a and is_cut_short(pair.a)) or (not stretch.b and is_cut_short(pair.b))
        )

    pair.findings.count("log line", min(len(a), len(b)))
    if list(map(_exact, a)) == list(map(_exact, b)):
        return []
    alike, stretches = (_in_any_order if lane == UNORDERED else _in_order)(a, b, masked)
    if noisy := sum(old.key != new.key for old, new in alike):
        lines = "1 line differs" if noisy == 1 else f"{noisy:,} lines differ"
        pair.findings.notes.append(f"{lines} only in times, addresses or temporary paths")
    return [stretch for stretch in stretches if not is_unreached(stretch)]


def _exact(line: Line) -> Hashable:
    return line.key, line.depth


def _in_order(a: list[Line], b: list[Line], key: Callable[[Line], Hashable]) -> _Alignment:
    alike: list[tuple[Line, Line]] = []
    stretches = []
    for same, in_a, in_b in blocks(list(map(key, a)), list(map(key, b))):
        old, new = a[in_a.start : in_a.stop], b[in_b.start : in_b.stop]
        if same:
            alike += zip(old, new, strict=True)
        else:
            stretches.append(_Stretch(old, new, (in_a.stop, in_b.stop) == (len(a), len(b))))
    return alike, stretches


def _in_any_order(a: list[Line], b: list[Line], key: Callable[[Line], Hashable]) -> _Alignment:
    pairs = paired_in_any_order(a, b, _exact, key)
    only_a, only_b = [old for old, new in pairs if old and not new], [new for old, new in pairs if new and not old]
    alike = [(old, new) for old, new in pairs if old and new]
    return alike, [_Stretch(only_a, only_b, True)] if only_a or only_b else []


def _when(pair: Pair, stretch: _Stretch) -> float:
    """How far into its run a stretch began, as a share, so that either side's clock serves."""
    sides = [(run, lines) for run, lines in [(pair.a, stretch.a), (pair.b, stretch.b)] if lines]
    return sum(lines[0].row.started / (run.info.seconds or 1) for run, lines in sides) / len(sides)
