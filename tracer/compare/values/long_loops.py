"""Pairing the calls of runs that made many. Calls that agree are counted as they stream past, and are never read."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tracer.compare.pair import Pair
from tracer.store.format.arrays import Array, mixed
from tracer.store.read.call_digests import DIGEST, CallDigests
from tracer.text.words import counted

_MOST_CALLS_IN_MEMORY = 5000


def is_long(pair: Pair) -> bool:
    return max(run.count("call") for run in pair.runs) > _MOST_CALLS_IN_MEMORY and not pair.forced("call")


class _Unpaired:
    """The digests of some calls by column, and the `place` of each among those of the main thread."""

    def __init__(self) -> None:
        self._types = {name: DIGEST[name] for name in DIGEST.names or ()} | {"place": np.dtype(np.int64)}
        self._columns = {name: bytearray() for name in self._types}  # These grow in place, unlike arrays.

    def __getitem__(self, name: str) -> Array:
        return np.frombuffer(self._columns[name], self._types[name])

    def __len__(self) -> int:
        return len(self["id"])

    def add(self, digests: Array, places: Array) -> None:
        for name, column in self._columns.items():
            column += (places if name == "place" else digests[name]).tobytes()

    def remove(self, positions: Array) -> None:
        for name in self._columns if len(positions) else ():
            self._columns[name] = bytearray(np.delete(self[name], positions).data)


class LoopPairing:
    """`pairs` has the ids of the calls that need a closer look, in the earlier run's order.

    The rules are those for short runs: by content, then by inputs, then by name and place. With `keeps_equal`,
    the calls that agree are among the pairs too.
    """

    def __init__(self, pair: Pair, *, keeps_equal: bool, by_fingerprint: bool) -> None:
        self._pair, self._keeps_equal = pair, keeps_equal
        self._found = [np.empty((0, 3), np.int64)]
        self._are_in_step = True
        streams = (CallDigests(run, by_fingerprint=by_fingerprint, inner=pair.level >= 2) for run in pair.runs)
        elsewhere = _Unpaired(), _Unpaired()
        self._pair_main_thread(*self._unequal_in_place(*map(_main_thread, streams, elsewhere)))
        for key in ("content", "inputs", "name"):
            self._pair_by(*elsewhere, operator.itemgetter(key))
        self._count_unpaired(*elsewhere)
        pairs = np.concatenate(self._found)
        self.pairs: Array = pairs[pairs[:, 2].argsort(), :2]

    def _unequal_in_place(self, in_a: Iterator[Array], in_b: Iterator[Array]) -> tuple[_Unpaired, _Unpaired]:
        left_a, left_b, done = _Unpaired(), _Unpaired(), 0
        a = b = np.empty(0, DIGEST)
        while True:
            a, b = (each if len(each) else next(filter(len, rest), each) for each, rest in [(a, in_a), (b, in_b)])
            if not (size := min(len(a), len(b))):
                break
            (x, a), (y, b) = np.split(a, [size]), np.split(b, [size])
            self._are_in_step &= bool((x["name"] == y["name"]).all())
            is_equal = x["content"] == y["content"]
            self._keep(x, y, *[np.flatnonzero(is_equal)] * 2)
            places, done = done + np.flatnonzero(~is_equal), done + size
            left_a.add(x[~is_equal], places)
            left_b.add(y[~is_equal], places)
        for left, chunks in [(left_a, itertools.chain([a], in_a)), (left_b, itertools.chain([b], in_b))]:
            for chunk in chunks:
                left.add(chunk, done + np.arange(len(chunk)))
                done += len(chunk)
        return left_a, left_b

    def _pair_main_thread(self, a: _Unpaired, b: _Unpaired) -> None:
        pair = self._pair
        if pair.cache_notes and self._are_in_step:
            # A step also depends on the steps before it, so equal arguments do not make it another's counterpart.
            self._pair_by(a, b, operator.itemgetter("place"))
            return self._count_unpaired(a, b)
        has_moved = self._pair_by(a, b, operator.itemgetter("content"))
        if has_moved and not (len(a) or len(b)):
            pair.note("the calls came in another order, with the same inputs and outputs")
        elif self._pair_by(a, b, operator.itemgetter("inputs")) or has_moved:
            pair.note("some calls came at another point, with the same inputs")
        # Calls lie in the same gap if as many paired calls come before them.
        self._pair_by(a, b, lambda left: mixed((left["place"] - np.arange(len(left))).view(np.uint64)) + left["name"])
        self._pair_by(a, b, operator.itemgetter("name"))
        return self._count_unpaired(a, b)

    def _pair_by(self, a: _Unpaired, b: _Unpaired, key: Callable[[_Unpaired], Array]) -> bool:
        """The first of each key with the first, and so on. Returns whether any of those pairs cross."""
        if not (len(a) and len(b)):
            return False
        keys_a, keys_b = _numbered(key(a)), _numbered(key(b))
        order = keys_b.argsort()
        nearest = order[keys_b.searchsorted(keys_a, sorter=order).clip(max=len(b) - 1)]
        in_a = np.flatnonzero(keys_b[nearest] == keys_a)
        in_b = nearest[in_a]
        self._keep(a, b, in_a, in_b)
        a.remove(in_a)
        b.remove(in_b)
        return bool((np.diff(in_b) < 0).any())

    def _keep(self, a: "Array | _Unpaired", b: "Array | _Unpaired", in_a: Array, in_b: Array) -> None:
        is_settled = (a["content"][in_a] == b["content"][in_b]) & (not self._keeps_equal)
        compared = self._pair.result.compared
        compared["call"] += int(a["calls"][in_a[is_settled]].sum())
        compared["tensor"] += int(a["tensors"][in_a[is_settled]].sum())
        in_a, in_b = in_a[~is_settled], in_b[~is_settled]
        moments = b["started"][in_b] if self._pair.is_backward else a["started"][in_a]
        self._found.append(np.column_stack([a["id"][in_a], b["id"][in_b], moments]))

    def _count_unpaired(self, a: _Unpaired, b: _Unpaired) -> None:
        pair = self._pair
        for run, calls in zip(pair.runs, (a, b), strict=True):
            _, firsts, counts = np.unique(calls["name"], return_index=True, return_counts=True)
            for entry, count in sorted(zip(calls["id"][firsts].tolist(), counts.tolist(), strict=True)):
                row = run.entry(entry)
                inside = (each for _, each in run.walk(entry))
                if row and pair.focus.kernel in (None, *(each.text for each in itertools.chain([row], inside))):
                    pair.not_compared(f"{counted(count, 'more call')} of {row.text} in {pair.name(run)}")


def _main_thread(chunks: Iterable[Array], elsewhere: _Unpaired) -> Iterator[Array]:
    for chunk in chunks:
        others = chunk[~chunk["is_main"]]
        elsewhere.add(others, np.zeros(len(others), np.int64))
        yield chunk[chunk["is_main"]]


def _numbered(keys: Array) -> Array:
    """Each key together with how often it has come before."""
    order = keys.argsort(kind="stable")
    in_order, turns = keys[order], np.empty(len(keys), np.int64)
    turns[order] = np.arange(len(keys)) - in_order.searchsorted(in_order)
    return mixed(keys.view(np.uint64)) + turns.view(np.uint64)
