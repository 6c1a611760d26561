"""The first store in which the routine logs of two calls differ."""

import hashlib
import itertools
from collections.abc import Iterator

import numpy as np

from tracer.compare.pair import Pair
from tracer.compare.results import ValueDifference
from tracer.store import arrays
from tracer.store.chunks import Columns
from tracer.store.reader import Row
from tracer.store.stores import Selection, Store, StoreLog, stores_in

_CHOICE = (
    "debug_log_from_routines",
    "routine_kernels",
    "routine_buffers",
    "routine_log_when",
    "debug_log_to_stream_files",
)


class StoreComparer:
    """Old values are left out: that of a buffer's first store is whatever the memory held."""

    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._logs = StoreLog(pair.a), StoreLog(pair.b)
        self._logged = [{row.id for row in run.calls_with_stores()} for run in (pair.a, pair.b)]
        self._comparable = pair.level >= 2 and pair.agree_on(*_CHOICE)
        if any(self._logged) and not self._comparable:
            pair.not_compared("routine logs, since the runs' settings chose different stores")

    def has_stores(self) -> bool:
        return bool(self._logged[1])

    def difference(self, a: Row, b: Row) -> ValueDifference | None:
        if not self._comparable or not (a.id in self._logged[0] or b.id in self._logged[1]):
            return None
        chunks = itertools.zip_longest(
            *(log.chunks(call.id, Selection()) for log, call in zip(self._logs, (a, b), strict=True))
        )
        for left, right in chunks:
            if left is None or right is None or _digest(left) != _digest(right):
                return self._first_differing(a, left or [], b, right or [])
            self._pair.findings.count("store", sum(len(columns.numbers) for columns in left))
        return None

    def _first_differing(self, a: Row, left: list[Columns], b: Row, right: list[Columns]) -> ValueDifference | None:
        for old, new in itertools.zip_longest(_in_order(a, left), _in_order(b, right)):
            if old is None or new is None or (old.buffer, old.index) != (new.buffer, new.index):
                self._pair.not_compared(
                    f"the stores of {b.text} from number {(old or new).number:,} on, which do not line up"
                )
                return None
            if repr(old.new) != repr(new.new):
                return ValueDifference(b.text, new.buffer, new.index, old.new, new.new, "store", logged_call=b.id)
        self._pair.not_compared(f"the later stores of {b.text}, which two different kernels made")
        return None


def _in_order(call: Row, chunk: list[Columns]) -> Iterator[Store]:
    return iter(
        sorted(
            (store for columns in chunk for store in stores_in(call.text, call.id, columns)),
            key=lambda store: store.number,
        )
    )


def _digest(chunk: list[Columns]) -> bytes:
    digest = hashlib.sha256()
    for columns in chunk:
        target = columns.site.target
        digest.update(target.buffer.encode())
        for cell in [*(target.index or ()), *filter(None, [target.value])]:
            values = columns.read(cell)
            if arrays.is_float(values.dtype):
                values = np.where(np.isnan(values), np.array(np.nan, values.dtype), values)
            digest.update(arrays.raw_bytes(values))
        digest.update(arrays.raw_bytes(columns.numbers))
    return digest.digest()
