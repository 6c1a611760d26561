"""A run's logs and output as *lanes*: groups of lines within which the order is the program's own doing."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tracer.compare.pair import Pair
from tracer.store.field_text import fields_text
from tracer.store.fields import was_cut
from tracer.store.reader import Row, RunReader

UNORDERED = "other threads"


class Line(NamedTuple):
    """`key` and `depth` are what is compared."""

    row: Row
    key: str
    depth: int
    line_before: str

    def text(self, *, with_level: bool) -> str:
        row, fields = self.row, _compared_fields(self.row)
        level = f"[{row.level or row.kind}] " * with_level
        status = " (failed)" * (row.status == "failed")
        return f"{level}{row.text}{status}" + f" {fields_text(fields)}" * bool(fields)


Lanes = defaultdict[str, list[Line]]


def lanes_of(pair: Pair) -> tuple[Lanes, Lanes]:
    in_a, in_b = (list(_comparable_rows(pair, run)) for run in (pair.a, pair.b))
    # Which stream native output took is known only where the two lead to different places.
    by_stream = all(_stream(row) != "either" for row in itertools.chain(in_a, in_b) if not row.thread)
    return _lanes(pair.a, in_a, by_stream), _lanes(pair.b, in_b, by_stream)


def _comparable_rows(pair: Pair, run: RunReader) -> Iterator[Row]:
    """The lines that the settings of both runs would have kept."""
    other, settings = pair.name(pair.other(run)), pair.other(run).info.recorded_with()
    kinds = ["error", "scope", "log", "output"] if pair.level else ["error"]
    for row in sorted(itertools.chain(*map(run.of_kind, kinds)), key=lambda row: (row.started, row.id)):
        if settings.never_capture_stdout and (row.kind == "output" or not row.thread):
            pair.not_compared(f"the program's output, which {other} did not capture")
        elif row.kind == "log" and not settings.keeps(row.logger, row.level):
            pair.not_compared(f"log events of level {row.level}, which {other} dropped")
        else:
            if was_cut(row.text, row.fields):
                pair.not_compared(f"the ends of logged values that {pair.name(run)} cut at the size limit")
            yield row


def _lanes(run: RunReader, rows: list[Row], by_stream: bool) -> Lanes:
    lanes: Lanes = defaultdict(list)
    depths: dict[int, int] = {}
    for row in rows:
        depth = depths.get(row.parent, 0) + 1 if row.kind in ("scope", "log") and row.thread else 0
        if row.kind == "scope":
            depths[row.id] = depth
        if row.thread:
            lane = lanes["main" if row.thread in run.main_threads else UNORDERED]
        else:  # Native output is dated only roughly, so it has lanes of its own.
            lane = lanes[f"native {row.kind} {_stream(row) * by_stream}"]
        is_plain = row.kind in ("scope", "log") and row.thread and '"exception":' not in row.fields
        fields = row.fields if is_plain else _compared_fields(row)
        key = f"{row.kind} {row.level} {row.logger} {row.status == 'failed'} {row.text} {fields}"
        lane.append(Line(row, key, depth, lane[-1].row.text if lane else ""))
    return lanes


def _compared_fields(row: Row) -> dict[str, Any]:
    """Without the line numbers of tracebacks and of TVM's own source, which are no behaviour."""
    fields = row.values() if row.kind in ("scope", "log") and row.thread else {}
    if isinstance(fields.get("exception"), str) and fields["exception"].startswith("Traceback"):
        fields["exception"] = fields["exception"].rpartition("\n")[2]
    return fields


def _stream(row: Row) -> str:
    return str(row.values().get("stream")) if row.kind == "output" else ""
