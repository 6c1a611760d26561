"""Pairing the calls of runs that made many. Calls that agree are counted as they stream past, and are never read."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from tracer.compare.pair import Pair
from tracer.store.format.arrays import Array, mixed
from tracer.store.read.call_digests import DIGEST, CallDigests, has_fingerprints
from tracer.text.words import counted

_MOST_CALLS_IN_MEMORY = 5000
# `place` counts the calls of the main thread before it.
_LEFT = np.dtype([*DIGEST.descr, ("place", "i8")])


def is_long(pair: Pair) -> bool:
    return max(run.count("call") for run in pair.runs) > _MOST_CALLS_IN_MEMORY and not pair.forced("call")


class LoopPairing:
    """`pairs` has the ids of the calls that need a closer look, in the earlier run's order.

    The rules are those for short runs: by content, then by inputs, then by name and place. With `keeps_equal`,
    the calls that agree are among the pairs too.
    """

    def __init__(self, pair: Pair, *, keeps_equal: bool) -> None:
        self._pair, self._keeps_equal = pair, keeps_equal
        self._found = [np.empty((0, 3), np.int64)]
        self._are_in_step = True
        by_fingerprint = all(map(has_fingerprints, pair.runs))
        streams = (CallDigests(run, by_fingerprint=by_fingerprint, inner=pair.level >= 2) for run in pair.runs)
        self._elsewhere: tuple[list[Array], list[Array]] = [], []
        a, b = self._unequal_in_place(*map(self._main_thread, streams, self._elsewhere))
        self._count_unpaired(*self._pair_main_thread(a, b))
        a, b = map(_joined, self._elsewhere)
        for key in ("content", "inputs", "name"):
            a, b, _ = self._pair_by(a, b, a[key], b[key])
        self._count_unpaired(a, b)
        pairs = np.concatenate(self._found)
        self.pairs: Array = pairs[pairs[:, 2].argsort(), :2]

    def _main_thread(self, chunks: Iterable[Array], elsewhere: list[Array]) -> Iterator[Array]:
        done = 0
        for chunk in chunks:
            left, is_main = np.empty(len(chunk), _LEFT), chunk["is_main"]
            left[list(DIGEST.names or ())], left["place"] = chunk, done + is_main.cumsum() - 1
            done += int(is_main.sum())
            elsewhere.append(left[~is_main])
            yield left[is_main]

    def _unequal_in_place(self, in_a: Iterator[Array], in_b: Iterator[Array]) -> tuple[Array, Array]:
        a = b = _joined([])
        left_a, left_b = [a], [b]
        while True:
            a, b = (each if len(each) else next(filter(len, rest), each) for each, rest in [(a, in_a), (b, in_b)])
            if not (size := min(len(a), len(b))):
                return _joined([*left_a, a, *in_a]), _joined([*left_b, b, *in_b])
            (x, a), (y, b) = np.split(a, [size]), np.split(b, [size])
            self._are_in_step &= bool((x["name"] == y["name"]).all())
            is_equal = x["content"] == y["content"]
            self._keep(x[is_equal], y[is_equal])
            left_a.append(x[~is_equal])
            left_b.append(y[~is_equal])

    def _pair_main_thread(self, a: Array, b: Array) -> tuple[Array, Array]:
        pair = self._pair
        if pair.cache_notes and self._are_in_step:
            # A step also depends on the steps before it, so equal arguments do not make it another's counterpart.
            return self._pair_by(a, b, a["place"], b["place"])[:2]
        a, b, moved = self._pair_by(a, b, a["content"], b["content"])
        if moved and not (len(a) or len(b)):
            pair.note("the calls came in another order, with the same inputs and outputs")
        a, b, moved_too = self._pair_by(a, b, a["inputs"], b["inputs"])
        if moved_too or (moved and len(a) + len(b)):
            pair.note("some calls came at another point, with the same inputs")
        # Calls lie in the same gap if as many paired calls come before them.
        gaps = (mixed((each["place"] - np.arange(len(each))).view(np.uint64)) + each["name"] for each in (a, b))
        a, b, _ = self._pair_by(a, b, *gaps)
        return self._pair_by(a, b, a["name"], b["name"])[:2]

    def _pair_by(self, a: Array, b: Array, keys_a: Array, keys_b: Array) -> tuple[Array, Array, bool]:
        """The first of each key with the first, and so on. Returns the rest, and whether any pairs cross."""
        _, in_a, in_b = np.intersect1d(_numbered(keys_a), _numbered(keys_b), assume_unique=True, return_indices=True)
        order = in_a.argsort()
        in_a, in_b = in_a[order], in_b[order]
        self._keep(a[in_a], b[in_b])
        return (np.delete(a, in_a), np.delete(b, in_b), bool((np.diff(in_b) < 0).any())) if len(in_a) else (a, b, False)

    def _keep(self, a: Array, b: Array) -> None:
        is_settled = (a["content"] == b["content"]) & (not self._keeps_equal)
        compared = self._pair.result.compared
        compared["call"] += int(a["calls"][is_settled].sum())
        compared["tensor"] += int(a["tensors"][is_settled].sum())
        if not is_settled.all():
            moments = (b if self._pair.is_backward else a)["started"]
            self._found.append(np.column_stack([a["id"], b["id"], moments])[~is_settled])

    def _count_unpaired(self, a: Array, b: Array) -> None:
        pair = self._pair
        for run, calls in zip(pair.runs, (a, b), strict=True):
            _, firsts, counts = np.unique(calls["name"], return_index=True, return_counts=True)
            for entry, count in sorted(zip(calls["id"][firsts].tolist(), counts.tolist(), strict=True)):
                row = run.entry(entry)
                inside = (each for _, each in run.walk(entry))
                if row and pair.focus.kernel in (None, *(each.text for each in itertools.chain([row], inside))):
                    pair.not_compared(f"{counted(count, 'more call')} of {row.text} in {pair.name(run)}")


def _numbered(keys: Array) -> Array:
    """Each key together with how often it has come before."""
    order = keys.argsort(kind="stable")
    in_order, turns = keys[order], np.empty(len(keys), np.int64)
    turns[order] = np.arange(len(keys)) - in_order.searchsorted(in_order)
    return mixed(keys.view(np.uint64)) + turns.view(np.uint64)


def _joined(chunks: list[Array]) -> Array:
    return np.concatenate([np.empty(0, _LEFT), *chunks])
