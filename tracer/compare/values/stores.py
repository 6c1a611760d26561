"""Comparing the routine logs of two calls: store by store while they line up, and else by buffer and index."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tracer.compare.numbers import beyond, errors_between
from tracer.compare.pair import Pair
from tracer.compare.results import ValueDifference
from tracer.compare.values.tensors import with_errors
from tracer.store.format import arrays
from tracer.store.format.arrays import Array, dtype_named, mixed
from tracer.store.format.chunks import Columns
from tracer.store.read.reader import Row
from tracer.store.read.stores import Selection, Store, StoreLog, stores_in

_MOST_ELEMENTS = 1 << 25
_CHOICE = (
    "debug_log_from_routines",
    "routine_kernels",
    "routine_buffers",
    "routine_log_when",
    "debug_log_to_stream_files",
)
_LONGEST_HISTORY = 100_000


class _BufferImage:
    """What the stores of a call leave in one buffer, whatever their order.

    `values` is flat, and None for a buffer that is too large, or is written outside its bounds or in two forms.
    `digest` covers every store with its indices and its value, and not their order.
    """

    def __init__(self, buffer: str, shape: tuple[int, ...] | None, dtype: str) -> None:
        self.shape = shape or ()
        size = math.prod(self.shape)
        fits = shape is not None and size <= _MOST_ELEMENTS
        self.values: Array | None = np.zeros(size, arrays.dtype_named(dtype)) if fits else None
        self._latest = np.full(size if fits else 0, -1)
        self.count, self.digest = 0, hash((buffer, dtype))

    @property
    def is_written(self) -> Array:
        return np.asarray(self._latest >= 0)

    def add(self, columns: Columns) -> None:
        target = columns.site.target
        digests = np.zeros(len(columns.numbers), np.uint64)
        for word in columns.site.index_words():
            digests = mixed(digests + columns.words[word] + np.uint64(1))
        if target.value:
            values = columns.read(target.value)
            bits = values.view(f"u{values.itemsize}").astype(np.uint64)
            digests += np.where(values != values, ~np.uint64(0), bits)  # Every NaN is the same.
            self._write(columns, values)
        self.count += len(digests)
        self.digest = (self.digest + int(mixed(digests).sum())) % 2**64

    def _write(self, columns: Columns, values: Array) -> None:
        if self.values is None:
            return
        places = np.zeros(len(values), np.int64)
        for cell, size in zip(columns.site.target.index or (), self.shape, strict=True):
            places = places * size + columns.read(cell)
        np.maximum.at(self._latest, places, columns.numbers)
        is_latest = self._latest[places] == columns.numbers
        self.values[places[is_latest]] = values[is_latest]


def _images_of(log: StoreLog, call: int) -> dict[str, _BufferImage]:
    images = {buffer: _BufferImage(buffer, *form) for buffer, form in log.extents(call).items()}
    for chunk in log.chunks(call, Selection()):
        for columns in chunk:
            images[columns.site.target.buffer].add(columns)
    return images


class StoreComparer:
    """Old values are left out: that of a buffer's first store is whatever the memory held."""

    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._logs = StoreLog(pair.a), StoreLog(pair.b)
        self._logged = [{row.id for row in run.calls_with_stores()} for run in pair.runs]
        self._comparable = pair.level >= 2 and pair.agree_on(*_CHOICE)
        self._capped = [
            {note.parent for note in run.of_kind("note") if note.values().get("gap") == "stores"} for run in pair.runs
        ]
        if any(self._logged) and not self._comparable:
            pair.not_compared("routine logs, since the runs' settings chose different stores")

    def has_stores(self) -> bool:
        return bool(self._logged[1])

    def difference(self, a: Row, b: Row) -> ValueDifference | None:
        if not self._comparable or not (a.id in self._logged[0] or b.id in self._logged[1]):
            return None
        count = 0
        for old, new in itertools.zip_longest(*self._chunks(a, b), fillvalue=[]):
            aligned_until = _lined_up_until(old, new)
            if found := self._first_differing(a, old, b, new, aligned_until):
                return found
            if aligned_until < math.inf:
                return self._by_element(a, b)
            count += sum(len(columns.numbers) for columns in old)
        self._pair.result.compared["store"] += count
        return None

    def behind(
        self, a: Row, buffer_a: str, b: Row, buffer_b: str, index: tuple[int, ...]
    ) -> tuple[Store, Store] | None:
        """The first stores to an element that differ, if both runs made it in as many steps; else the last."""
        if a.id not in self._logged[0] or b.id not in self._logged[1]:
            return None
        old, new = _history(self._logs[0], a, buffer_a, index), _history(self._logs[1], b, buffer_b, index)
        if not (old and new):
            return None
        if len(old) == len(new):
            x, y = (np.array([each.new for each in side], dtype_named(side[0].dtype or "")) for side in (old, new))
            if (differs := beyond(x, y, self._pair.tolerance)).any():
                return old[differs.argmax()], new[differs.argmax()]
        is_whole = max(len(old), len(new)) < _LONGEST_HISTORY and self._are_whole(a, b)
        return (old[-1], new[-1]) if is_whole and len(old) != len(new) else None

    def _are_whole(self, a: Row, b: Row) -> bool:
        is_capped = a.id in self._capped[0] or b.id in self._capped[1]
        return not is_capped and not any(map(self._pair.lost_entries, self._pair.runs))

    def _chunks(self, a: Row, b: Row) -> list[Iterator[list[Columns]]]:
        return [log.chunks(call.id, Selection()) for log, call in zip(self._logs, (a, b), strict=True)]

    def _first_differing(
        self, a: Row, left: list[Columns], b: Row, right: list[Columns], aligned_until: float
    ) -> ValueDifference | None:
        candidates = []
        for old, new in zip(left, right, strict=False):
            cells, count = (
                (old.site.target.value, new.site.target.value),
                int(np.searchsorted(old.numbers, aligned_until)),
            )
            if not (count and cells[0] and cells[1]):
                continue
            x, y = old.read(cells[0])[:count], new.read(cells[1])[:count]
            is_equal = x.dtype == y.dtype and x.tobytes() == y.tobytes()
            if not is_equal and (differs := beyond(x, y, self._pair.tolerance)).any():
                row = np.flatnonzero(differs)[:1]
                candidates.append((_store(a, old.where(row)), _store(b, new.where(row))))
        if not candidates:
            return None
        first, second = stores = min(candidates, key=lambda both: both[0].number)
        return ValueDifference(b.text, second.buffer, second.index, first.new, second.new, "store", stores=stores)

    def _by_element(self, a: Row, b: Row) -> ValueDifference | None:
        """Under another schedule, or another order of threads, only what each element ends up as must agree."""
        pair = self._pair
        if not self._are_whole(a, b):
            pair.not_compared(f"the later stores of {b.text}, which do not line up and were not all kept")
            return None
        old, new = (_images_of(log, call.id) for log, call in zip(self._logs, (a, b), strict=True))
        if Counter(each.digest for each in old.values()) == Counter(each.digest for each in new.values()):
            pair.result.compared["store"] += sum(each.count for each in new.values())
            return None
        arguments = {each.name for each in pair.a.tensors(a.id)} & {each.name for each in pair.b.tensors(b.id)}
        for buffer in (name for name in (old if pair.is_backward else new) if name in old and name in new):
            # A scratch buffer of the same name may hold a tile in one schedule, and something else in another.
            is_alike = buffer in arguments or old[buffer].count == new[buffer].count
            if is_alike and (found := self._last_values(a, b, buffer, old[buffer], new[buffer])):
                return found
        pair.not_compared(f"the stores of {b.text} before the last to each element, since they do not line up")
        return None

    def _last_values(self, a: Row, b: Row, buffer: str, old: _BufferImage, new: _BufferImage) -> ValueDifference | None:
        if old.values is None or new.values is None or old.shape != new.shape:
            return None
        places = np.flatnonzero(old.is_written & new.is_written)
        self._pair.result.compared["store"] += len(places)
        x, y = old.values[places], new.values[places]
        if (errors := errors_between(x, y, self._pair.tolerance)).first is None:
            return None
        index = tuple(map(int, np.unravel_index(places[errors.first], new.shape)))
        values, stores = (x[errors.first].item(), y[errors.first].item()), self.behind(a, buffer, b, buffer, index)
        return with_errors(ValueDifference(b.text, buffer, index, *values, "store", stores=stores), errors, len(places))


def _history(log: StoreLog, call: Row, buffer: str, index: tuple[int, ...]) -> list[Store]:
    stores = (store for store in log.stores(call, Selection(buffer, index)) if not store.fault)
    return list(itertools.islice(stores, _LONGEST_HISTORY))


def _store(call: Row, columns: Columns) -> Store:
    return next(stores_in(call.text, call.id, columns))


def _lined_up_until(a: list[Columns], b: list[Columns]) -> float:
    """The number of the first store in two chunks that does not write and read the same places in both."""
    aligned_until = math.inf
    for old, new in itertools.zip_longest(a, b):
        count = _lined_up_rows(old, new) if old and new else 0
        next_numbers = (int(each.numbers[count]) for each in (old, new) if each and len(each.numbers) > count)
        aligned_until = min([aligned_until, *next_numbers])
    return aligned_until


def _lined_up_rows(a: Columns, b: Columns) -> int:
    targets = a.site.target, b.site.target
    if len({(each.buffer, len(each.index or ()), each.value is None) for each in targets}) > 1:
        return 0
    words = a.site.index_words(), b.site.index_words()
    if len(words[0]) != len(words[1]):  # Another expression, of which only the target can be held against this one.
        words = [cell.word for cell in targets[0].index or ()], [cell.word for cell in targets[1].index or ()]
    count = min(len(a.numbers), len(b.numbers))
    apart: Array = a.numbers[:count] != b.numbers[:count]
    for x, y in zip(*words, strict=True):
        apart |= a.words[x, :count] != b.words[y, :count]
    return int(apart.argmax()) if apart.any() else count
