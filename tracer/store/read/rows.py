"""An entry as it is read, and a set of entries."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tracer.store.format.fields import decode_fields
from tracer.store.format.records import CPU_SECONDS, LAUNCH_ONLY, MEASURED

_KINDS_WITH_CPU_TIME = ("pass", "codegen", "call")


class Row(NamedTuple):
    """An entry as it is stored."""

    id: int
    parent: int
    kind: str
    started: int
    ended: int | None
    thread: int
    place: int
    text: str
    fields: str
    level: str
    logger: str
    status: str

    @property
    def seconds(self) -> float | None:
        return None if self.ended is None else (self.ended - self.started) / 1e9

    @property
    def is_launch(self) -> bool:
        """Whether it is a call whose time is only that of launching work on a device."""
        return self.kind == "call" and LAUNCH_ONLY in self.fields

    @property
    def cpu_seconds(self) -> float | None:
        """None if it was not recorded, as for logged calls and the kernels inside a call."""
        is_there = self.kind in _KINDS_WITH_CPU_TIME and CPU_SECONDS in self.fields
        found = decode_fields(self.fields).get(CPU_SECONDS) if is_there else None
        return found if isinstance(found, float) else None

    @property
    def times(self) -> list[float]:
        """Of a call that has ended: its time, or each of the time evaluator's results."""
        found = self.values().get(MEASURED) if MEASURED in self.fields else None
        is_measured = isinstance(found, list) and found and all(isinstance(each, float) for each in found)
        return list(found or ()) if is_measured else [] if self.seconds is None else [self.seconds]

    def order(self) -> tuple[int, int]:
        """Siblings are in the order of this."""
        return self.started, self.id

    def values(self) -> dict[str, Any]:
        """Its fields. The processor time is stored among them, but belongs with the entry's other times."""
        values = decode_fields(self.fields)
        if self.kind in _KINDS_WITH_CPU_TIME:
            values.pop(CPU_SECONDS, None)
        return values


class IdSet:
    """Ids lie close together, so each takes one bit of a page."""

    def __init__(self) -> None:
        self._pages: defaultdict[int, int] = defaultdict(int)

    def add(self, entry: int) -> None:
        self._pages[entry >> 10] |= 1 << (entry & 1023)

    def __contains__(self, entry: int) -> bool:
        return bool(self._pages.get(entry >> 10, 0) >> (entry & 1023) & 1)

    def between(self, first: int, last: int) -> Iterator[int]:
        for page in (page for page in range(first >> 10, (last >> 10) + 1) if page in self._pages):
            yield from filter(self.__contains__, range(max(page << 10, first), min((page + 1) << 10, last + 1)))

    def __len__(self) -> int:
        return sum(page.bit_count() for page in self._pages.values())

    def __bool__(self) -> bool:
        return bool(self._pages)
