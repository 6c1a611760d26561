"""The first value that differs: in each call, its inputs, then its kernels, then its outputs."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from tracer.compare.pair import Pair, split_by_thread
from tracer.compare.results import ValueDifference
from tracer.compare.sequences import paired_in_any_order, paired_in_order
from tracer.compare.stores import StoreComparer
from tracer.compare.tensors import tensor_difference
from tracer.store import records
from tracer.store.reader import Row, RunReader
from tracer.store.tensors import Tensor


class _Call(NamedTuple):
    row: Row
    tensors: list[records.Tensor]
    inner: list["_Call"]

    def name(self) -> str:
        return self.row.text

    def content(self, *roles: str) -> Hashable:
        return self.row.text, *((each.hash, each.shape, each.dtype) for each in self.tensors if each.role in roles)


class _ValueComparer:
    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._stores = StoreComparer(pair)
        self._unpaired: Counter[tuple[RunReader, str]] = Counter()

    def first_difference(self) -> ValueDifference | None:
        pair = self._pair
        (main_a, others_a), (main_b, others_b) = (
            split_by_thread(run, _top_calls(run), lambda call: call.row) for run in (pair.a, pair.b)
        )
        keys = ((lambda call: call.content("input", "output")), (lambda call: call.content("input")), _Call.name)
        pairs = [*paired_in_order(main_a, main_b, _Call.name), *paired_in_any_order(others_a, others_b, *keys)]
        both = self._both_sides(pairs)
        difference = next((found for a, b in both for found in self._differences(a, b)), None)
        for (run, name), count in self._unpaired.items():
            pair.not_compared(f"{count} more {'call' if count == 1 else 'calls'} of {name} in {pair.name(run)}")
        return difference

    def _both_sides(self, aligned: Iterable[tuple[_Call | None, _Call | None]]) -> list[tuple[_Call, _Call]]:
        pairs = list(aligned)
        for a, b in pairs:
            if (alone := a or b) and not (a and b):
                self._unpaired[self._pair.a if a else self._pair.b, alone.name()] += 1
        return [(a, b) for a, b in pairs if a and b]

    def _differences(self, a: _Call, b: _Call) -> Iterator[ValueDifference]:
        pair = self._pair
        pair.findings.count("call", 1)
        # By position, not role: where the roles were inferred, an output that stayed as it was reads as an input.
        is_kernel = not (a.inner or b.inner) and len({each.position for each in a.tensors}) == len(a.tensors)
        tensors = paired_in_any_order(
            a.tensors,
            b.tensors,
            lambda each: (each.role, each.position),
            lambda each: each.position if is_kernel else id(each),
        )
        yield from self._tensors(a, b, [each for each in tensors if _is_input(*each)])
        if pair.level >= 2:
            inner = paired_in_order(a.inner, b.inner, _Call.name)
            for inner_a, inner_b in self._both_sides(inner):
                yield from self._differences(inner_a, inner_b)
        yield from self._tensors(a, b, [each for each in tensors if not _is_input(*each)])
        if store := self._stores.difference(a.row, b.row):
            yield store

    def _tensors(
        self, a: _Call, b: _Call, pairs: list[tuple[records.Tensor | None, records.Tensor | None]]
    ) -> Iterator[ValueDifference]:
        pair = self._pair
        for old, new in pairs:
            if old and new:
                pair.findings.count("tensor", 1)
                if (old.hash, old.dtype, old.shape) != (new.hash, new.dtype, new.shape) and (
                    found := tensor_difference(Tensor(pair.a, a.row, old), Tensor(pair.b, b.row, new))
                ):
                    yield msgspec.structs.replace(found, logged_call=b.row.id if self._stores.has_stores() else None)
            elif alone := old or new:
                pair.not_compared(f"{alone.name} of {b.name()}, which only {pair.name(pair.a if old else pair.b)} has")


def compare_values(pair: Pair) -> ValueDifference | None:
    return _ValueComparer(pair).first_difference()


def _is_input(a: records.Tensor | None, b: records.Tensor | None) -> bool:
    return all(each.role == "input" for each in (a, b) if each)


def _top_calls(run: RunReader) -> list[_Call]:
    tensors = defaultdict(list)
    for tensor in run.tensors():
        tensors[tensor.entry].append(tensor)
    calls = {row.id: _Call(row, tensors[row.id], []) for row in run.of_kind("call")}
    top: list[_Call] = []
    for call in calls.values():
        (calls[call.row.parent].inner if call.row.parent in calls else top).append(call)
    return top
