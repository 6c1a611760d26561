"""The two runs of a comparison, and what they can be compared on."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from tracer.compare.results import Findings
from tracer.store.reader import Row, RunReader

Item = TypeVar("Item")


class Pair:
    def __init__(self, a: RunReader, b: RunReader) -> None:
        self.a, self.b = a, b
        self.findings = Findings()
        self.temporary_names = a.info.temporary_names | b.info.temporary_names
        self.level: int = min(run.info.setting("log_level") for run in (a, b))

    def name(self, run: RunReader) -> str:
        return f"run {run.info.id}" + (f" of {run.path.name}" if self.a.path != self.b.path else "")

    def other(self, run: RunReader) -> RunReader:
        return self.b if run is self.a else self.a

    def not_compared(self, reason: str) -> None:
        if reason not in self.findings.not_compared:
            self.findings.not_compared.append(reason)

    def agree_on(self, *settings: str) -> bool:
        return all(self.a.info.setting(name) == self.b.info.setting(name) for name in settings)


def is_cut_short(run: RunReader) -> bool:
    """Whether more might have come. What such a run lacks at its end is no difference."""
    return run.info.status in ("running", "killed")


def split_by_thread(run: RunReader, items: Iterable[Item], row: Callable[[Item], Row]) -> tuple[list[Item], list[Item]]:
    """Those of the program's main thread, whose order means something, and the others."""
    main: list[Item] = []
    others: list[Item] = []
    for item in items:
        (main if row(item).thread in run.main_threads else others).append(item)
    return main, others
