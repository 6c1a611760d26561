"""The entries that a live run has gained since the last look."""

from collections.abc import Iterator

from tracer.store.reader import Row, RunReader

_LARGEST_ID = 2**63 - 1


class Arrivals:
    """Processes take ids in blocks, so new ones turn up between old ones. Those seen are kept as stretches."""

    def __init__(self) -> None:
        self._last_of: dict[int, int] = {}
        self._first_of: dict[int, int] = {}

    def since_last_time(self, reader: RunReader) -> Iterator[Row]:
        """In the order in which they began."""
        stretches = sorted(self._last_of.items())
        lows = [-_LARGEST_ID, *(last + 1 for _, last in stretches)]
        highs = [*(first - 1 for first, _ in stretches), _LARGEST_ID]
        for row in reader.with_ids_in(list(zip(lows, highs, strict=True))):
            first, last = self._first_of.pop(row.id - 1, row.id), self._last_of.pop(row.id + 1, row.id)
            self._last_of[first], self._first_of[last] = last, first
            yield row
