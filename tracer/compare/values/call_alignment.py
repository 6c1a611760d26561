"""Which call of one run is which of the other."""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from tracer.compare.pair import Pair, split_by_thread
from tracer.compare.sequences import paired_in_any_order
from tracer.compare.values.calls import RecordedCall, with_inner
from tracer.text.words import counted

_CallPair = tuple[RecordedCall | None, RecordedCall | None]


def paired_calls(
    pair: Pair, in_a: list[RecordedCall], in_b: list[RecordedCall]
) -> list[tuple[RecordedCall, RecordedCall]]:
    """By their inputs, wherever they are; what is left, by name and place. They come in the earlier run's order."""
    forced, by_id = pair.forced("call"), {call.row.id: call for call in with_inner(in_b)}
    pairs = [(call, by_id[forced[call.row.id]]) for call in with_inner(in_a) if call.row.id in forced]
    in_a, in_b = unforced(pair, in_a, in_b)
    main_a, others_a = split_by_thread(pair.a, in_a, lambda call: call.row)
    main_b, others_b = split_by_thread(pair.b, in_b, lambda call: call.row)
    elsewhere = paired_in_any_order(others_a, others_b, RecordedCall.everything, RecordedCall.inputs, RecordedCall.name)
    unpaired: Counter[tuple[str, str]] = Counter()
    for a, b in [*_in_order(pair, main_a, main_b), *elsewhere]:
        if a and b:
            pairs.append((a, b))
        elif (alone := a or b) and pair.focus.kernel in (None, *map(RecordedCall.name, with_inner([alone]))):
            unpaired[alone.name(), pair.name(pair.a if a else pair.b)] += 1
    for (name, run), count in unpaired.items():
        pair.not_compared(f"{counted(count, 'more call')} of {name} in {run}")
    return sorted(pairs, key=lambda both: both[pair.is_backward].row.started)


def unforced(pair: Pair, a: list[RecordedCall], b: list[RecordedCall]) -> tuple[list[RecordedCall], list[RecordedCall]]:
    """Without the calls that `debug_scope_id_pairs` has paired."""
    forced = pair.forced("call")
    return [call for call in a if call.row.id not in forced], [call for call in b if call.row.id not in forced.values()]


def _in_order(pair: Pair, a: list[RecordedCall], b: list[RecordedCall]) -> Iterator[_CallPair]:
    old, new = list(map(RecordedCall.everything, a)), list(map(RecordedCall.everything, b))
    if old != new and Counter(old) == Counter(new):
        pair.note("the calls came in another order, with the same inputs and outputs")
        yield from paired_in_any_order(a, b, RecordedCall.everything)
        return
    if pair.cache_notes and all(x.name() == y.name() for x, y in zip(a, b, strict=False)):
        # A step also depends on the steps before it, so equal arguments do not make it another's counterpart.
        yield from itertools.zip_longest(a, b)
        return
    pairs, gaps = _aligned(pair, a, b, RecordedCall.inputs)
    yield from pairs
    left_a, left_b = ([call for gap in gaps for call in gap[side]] for side in (0, 1))
    if moved := [(x, y) for x, y in paired_in_any_order(left_a, left_b, RecordedCall.inputs) if x and y]:
        pair.note(f"{len(moved):,} of the calls came at another point, with the same inputs")
    yield from moved
    taken = {id(call) for both in moved for call in both}
    left_a, left_b = [], []
    for gap in gaps:
        in_a, in_b = ([call for call in calls if id(call) not in taken] for calls in gap)
        pairs, rest = _aligned(pair, in_a, in_b, RecordedCall.name)
        yield from pairs
        left_a += (call for calls, _ in rest for call in calls)
        left_b += (call for _, calls in rest for call in calls)
    yield from paired_in_any_order(left_a, left_b, RecordedCall.name)


def _aligned(
    pair: Pair, a: list[RecordedCall], b: list[RecordedCall], key: Callable[[RecordedCall], Hashable]
) -> tuple[list[_CallPair], list[tuple[list[RecordedCall], list[RecordedCall]]]]:
    """The calls with equal keys, and the gaps between them."""
    blocks = pair.aligner.split(a, b, key)
    pairs: list[_CallPair] = [both for same, old, new in blocks if same for both in zip(old, new, strict=True)]
    return pairs, [(old, new) for same, old, new in blocks if not same]
