"""The steps of a loop, such as a decoder's: the program's calls of a function that it calls more than once."""

import bisect
import functools
from collections import defaultdict

import msgspec

from tracer.store.read.reader import Row, RunReader


class Step(msgspec.Struct, frozen=True):
    """The call of `function` with this `number`, counted from 1. `call` is its id."""

    function: str
    number: int
    call: int

    def __str__(self) -> str:
        return f"step {self.number} of {self.function}"


class Steps:
    """Once calls may have been pruned, the rest cannot be counted."""

    def __init__(self, reader: RunReader) -> None:
        self._reader = reader

    def around(self, call: int) -> Step | None:
        """The step that a call is, or lies in."""
        if (row := self._outermost(call)) is None or row.text not in self._looping:
            return None
        return Step(row.text, self._number(row, set(self._reader.threads)), row.id)

    def to_record_in_full(self, call: int) -> str | None:
        """The value of `record_in_full` that names a call, or the one around it."""
        threads = self._reader.threads
        if (row := self._outermost(call)) is None or row.thread not in threads:
            return None
        own = {number for number, each in threads.items() if each.process == threads[row.thread].process}
        return f"{row.text}:{self._number(row, own)}"

    def _outermost(self, call: int) -> Row | None:
        reader = self._reader
        if reader.hidden or self._was_cut or (row := reader.entry(call)) is None or row.kind != "call":
            return None
        for above in reader.ancestors(row):
            if above.kind != "call":
                break
            row = above
        return row

    def _number(self, call: Row, threads: set[int]) -> int:
        """Among the calls of that name on these threads."""
        starts = (each for thread, each in self._starts_of_rows[call.text].items() if thread in threads)
        count, logged = sum(bisect.bisect(each, call.started) for each in starts), self._reader.logged
        for head in (head for head in logged.heads if head.thread in threads and head.started <= call.started):
            if head.last_started <= call.started:
                count += sum(each.count for each in logged.patterns.get(head.id, ()) if each.name == call.text)
            elif block := logged.block(head.id):
                earlier = block.call_functions[block.call_started <= call.started]
                named = (at for at, each in enumerate(block.declarations.functions) if each.name == call.text)
                count += sum(int((earlier == function).sum()) for function in named)
        return count

    @functools.cached_property
    def _was_cut(self) -> bool:
        return bool(self._reader.count("truncated"))

    @functools.cached_property
    def _starts_of_rows(self) -> defaultdict[str, defaultdict[int, list[int]]]:
        """Of the outermost calls, by name and thread."""
        starts: defaultdict[str, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row in self._reader.outermost_call_rows():
            starts[row.text][row.thread].append(row.started)
        return starts

    @functools.cached_property
    def _looping(self) -> set[str]:
        logged = [each for patterns in self._reader.logged.patterns.values() for each in patterns]
        counts = defaultdict(int, {name: sum(map(len, each.values())) for name, each in self._starts_of_rows.items()})
        for pattern in logged:
            counts[pattern.name] += pattern.count
        return {name for name, count in counts.items() if count > 1}
