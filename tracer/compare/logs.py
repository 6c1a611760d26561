"""The first line of logs or output that differs."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from tracer.compare.noise import without_noise
from tracer.compare.pair import Pair, is_cut_short
from tracer.compare.results import LogDifference, ValueDifference
from tracer.compare.sequences import blocks, paired_in_any_order
from tracer.compare.tensors import tensor_difference
from tracer.store.field_text import fields_text
from tracer.store.fields import was_cut
from tracer.store.reader import Row, RunReader
from tracer.store.tensors import tensors_of

_UNORDERED = "other threads"
_Stretch = tuple[list["_Line"], list["_Line"]]


class _Line(NamedTuple):
    row: Row
    key: str
    depth: int
    line_before: str


class LogFindings(NamedTuple):
    log: LogDifference | None
    value: ValueDifference | None


def compare_logs(pair: Pair) -> LogFindings:
    runs = pair.a, pair.b
    rows = [list(_comparable_rows(pair, run)) for run in runs]
    together = any(_stream(row) == "either" for side in rows for row in side if not row.thread)
    lanes_a, lanes_b = (_lanes(run, side, together) for run, side in zip(runs, rows, strict=True))
    stretches: list[_Stretch] = []
    for lane in sorted({*lanes_a, *lanes_b}):
        stretches += _differing_stretches(pair, lanes_a[lane], lanes_b[lane], ordered=lane != _UNORDERED)
    if not stretches:
        return LogFindings(None, None)
    removed, added = min(stretches, key=lambda stretch: _order(pair, stretch))
    a, b = (lines[0] if lines else None for lines in (removed, added))
    texts = [line and _text(line.row, with_level=bool(a and b and a.row.level != b.row.level)) for line in (a, b)]
    count = sum(max(map(len, stretch)) for stretch in stretches)
    value = None
    if a and b:
        fields = zip(tensors_of(pair.a, a.row), tensors_of(pair.b, b.row), strict=False)
        value = next(filter(None, itertools.starmap(tensor_difference, fields)), None)
    return LogFindings(LogDifference(texts[0], texts[1], count), value)


def _order(pair: Pair, stretch: _Stretch) -> float:
    """When a stretch began, as a share of its run, so that either side's clock serves."""
    shares = [
        lines[0].row.started / (run.info.seconds or 1)
        for run, lines in zip((pair.a, pair.b), stretch, strict=True)
        if lines
    ]
    return sum(shares) / len(shares)


def _comparable_rows(pair: Pair, run: RunReader) -> Iterator[Row]:
    """The lines that the settings of both runs would have kept."""
    other = pair.other(run).info.recorded_with()
    kinds = ["error", "scope", "log", "output"] if pair.level else ["error"]
    for row in sorted(itertools.chain(*map(run.of_kind, kinds)), key=lambda row: (row.started, row.id)):
        if other.never_capture_stdout and (row.kind == "output" or (row.logger == "tvm" and not row.thread)):
            pair.not_compared(f"the program's output, which {pair.name(pair.other(run))} did not capture")
        elif row.kind == "log" and not other.keeps(row.logger, row.level):
            pair.not_compared(f"log events of level {row.level}, which {pair.name(pair.other(run))} dropped")
        else:
            if was_cut(row.text, row.fields):
                pair.not_compared(f"the ends of logged values that {pair.name(run)} cut at the size limit")
            yield row


def _stream(row: Row) -> str:
    return str(row.values().get("stream")) if row.kind == "output" else ""


def _lanes(run: RunReader, rows: list[Row], together: bool) -> defaultdict[str, list[_Line]]:
    """Lines in groups within which their order is the program's doing."""
    lanes: defaultdict[str, list[_Line]] = defaultdict(list)
    depths = {0: 0}
    for row in rows:
        depth = depths.get(row.parent, 0) + 1 if row.kind in ("scope", "log") and row.thread else 0
        if row.kind == "scope":
            depths[row.id] = depth
        if row.thread:
            lane = "main" if row.thread in run.main_threads else _UNORDERED
        else:  # Native output is dated only roughly, and which stream it took is known only if they lead apart.
            lane = "native" if together and row.kind == "output" else f"native {_stream(row)}"
        fields = "" if row.kind in ("output", "error") or row.fields == "{}" else row.fields
        if not row.thread or '"exception":' in fields:  # Line numbers in TVM and in tracebacks are no behaviour.
            kept = {
                name: value
                for name, value in msgspec.json.decode(fields or "{}").items()
                if name != ("exception" if row.thread else "source")
            }
            fields = f"{kept}{_last_line(row)}"
        key = f"{row.kind} {row.level} {row.logger} {row.status} {row.text} {fields}"
        lanes[lane].append(_Line(row, key, depth, lanes[lane][-1].row.text if lanes[lane] else ""))
    return lanes


def _last_line(row: Row) -> str:
    return str(row.values().get("exception", "")).rpartition("\n")[2] if row.kind == "log" else ""


def _differing_stretches(pair: Pair, a: list[_Line], b: list[_Line], *, ordered: bool) -> list[_Stretch]:
    pair.findings.count("log line", min(len(a), len(b)))
    if [line[1:3] for line in a] == [line[1:3] for line in b]:
        return []

    def exact(line: _Line) -> tuple[str, int]:
        return line.key, line.depth

    def masked(line: _Line) -> tuple[str, int]:
        return without_noise(line.key, pair.temporary_names, line.line_before), line.depth

    if ordered:
        found = blocks(list(map(masked, a)), list(map(masked, b)))
        alike = [
            (a[left], b[right]) for block in found if block.same for left, right in zip(block.a, block.b, strict=True)
        ]
        stretches = [([a[at] for at in block.a], [b[at] for at in block.b]) for block in found if not block.same]
        ends_apart = not found[-1].same
    else:
        pairs = paired_in_any_order(a, b, exact, masked)
        alike = [(left, right) for left, right in pairs if left and right]
        stretches = [
            (
                [left for left, right in pairs if left and not right],
                [right for left, right in pairs if right and not left],
            )
        ]
        stretches, ends_apart = [each for each in stretches if any(each)], True
    if noisy := sum(left.key != right.key for left, right in alike):
        lines = "1 line differs" if noisy == 1 else f"{noisy:,} lines differ"
        pair.findings.notes.append(f"{lines} only in times, addresses or temporary paths")
    if stretches and ends_apart:
        only_a, only_b = stretches[-1]
        if (not only_a and is_cut_short(pair.a)) or (not only_b and is_cut_short(pair.b)):
            stretches.pop()
    return stretches


def _text(row: Row, *, with_level: bool) -> str:
    fields = row.values() if row.kind == "scope" or (row.kind == "log" and row.thread) else {}
    if "exception" in fields:
        fields["exception"] = str(fields["exception"]).rpartition("\n")[2]
    level = f"[{row.level or row.kind}] " if with_level else ""
    status = f" ({row.status})" if row.status not in ("", "ok") else ""
    return f"{level}{row.text}{status}" + (f" {fields_text(fields)}" if fields else "")
