"""What took time in a stretch of a run, in no more detail than can be seen."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from tracer.store.format.call_totals import BlockHead
from tracer.store.read.reader import Row, RunReader

_MOST_GRAINS = 32  # A block of short calls that is no wider than this is drawn as one span.
_KINDS = "kind != 'log' AND kind IN ('scope', 'compile', 'pass', 'codegen', 'call', 'transfer')"
_SPANS = f"""
    SELECT id, thread, kind, text, status, min(started), max(coalesce(ended, ?4)), count(*)
    FROM entries INDEXED BY entries_by_kind
    WHERE run = ?1 AND {_KINDS} AND (ended OR status = 'unfinished') AND started <= ?3 AND coalesce(ended, ?4) >= ?2
    GROUP BY thread, iif(coalesce(ended, ?4) - started >= ?5, -id, started / ?5)
"""
_EXTENT = f"""
    SELECT min(started), max(coalesce(ended, ?2)) FROM entries INDEXED BY entries_by_kind
    WHERE run = ?1 AND {_KINDS} AND (ended OR status = 'unfinished')
"""


class TimeSpan(NamedTuple):
    """Times are nanoseconds since the run began. With `merged` above 1, it stands for that many short spans."""

    id: int
    thread: int
    kind: str
    text: str
    status: str
    started: int
    ended: int
    merged: int


def last_moment(reader: RunReader) -> int:
    """When the run ended; or if that is not known, when its latest entry began."""
    if reader.info.seconds is not None:
        return int(reader.info.seconds * 1e9)
    query = "SELECT max(started, coalesce(ended, 0)) FROM entries WHERE run = ? ORDER BY id DESC LIMIT 1000"
    moments = [moment for (moment,) in reader.connection.rows(query, [reader.info.id])]
    return int(max([0, *moments, *(head.ended for head in reader.logged.heads)]))


def extent(reader: RunReader) -> tuple[int, int] | None:
    """From the start of the first span to the end of the last."""
    own = reader.connection.row(_EXTENT, [reader.info.id, last_moment(reader)])
    logged = [(head.started, last_moment(reader) if head.eventful else head.ended) for head in reader.logged.heads]
    ends = logged if own[0] is None else [own, *logged]
    return (min(each[0] for each in ends), max(each[1] for each in ends)) if ends else None


def in_time_order(reader: RunReader) -> Iterator[Row]:
    """Of entries that begin together, the outer one first."""
    query = (
        f"SELECT {', '.join(Row._fields)} FROM entries WHERE run = ? ORDER BY started, coalesce(ended, 1e19) DESC, id"
    )
    return iter(heapq.merge(reader.rows(query), reader.logged.in_time_order(), key=lambda row: row.started))


def spans_between(reader: RunReader, start: int, end: int, grain: int) -> Iterator[TimeSpan]:
    """Those of one thread that begin within one `grain`, and are shorter than that, come as one."""
    parameters = [reader.info.id, start, end, last_moment(reader), max(grain, 1)]
    yield from map(TimeSpan._make, reader.connection.rows(_SPANS, parameters))
    for head in reader.logged.heads:
        if head.started <= end and (head.ended >= start or head.eventful):
            yield from _logged_spans(reader, head, start, end, max(grain, 1))


def _logged_spans(reader: RunReader, head: BlockHead, start: int, end: int, grain: int) -> Iterator[TimeSpan]:
    patterns = reader.logged.patterns.get(head.id, [])
    is_busy = 2 * sum(each.nanoseconds[0] for each in patterns) > head.ended - head.started - grain
    if patterns and is_busy and not head.eventful and head.ended - head.started < grain * min(head.calls, _MOST_GRAINS):
        yield TimeSpan(
            head.first_id, head.thread, "call", patterns[0].name, "ok", head.started, head.ended, head.entries
        )
    elif block := reader.logged.block(head.id):
        import numpy as np

        from tracer.store.read.block_rows import row_of_span

        spans = block.spans
        ended = np.where(spans.ended, spans.ended, last_moment(reader))
        seen = np.flatnonzero((spans.started <= end) & (ended >= start))
        keys = np.where(ended[seen] - spans.started[seen] >= grain, -spans.ids[seen], spans.started[seen] // grain)
        _, firsts, groups, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        np.maximum.at(ends := np.zeros(len(firsts), np.int64), groups, ended[seen])
        for span, last, count in zip(seen[firsts].tolist(), ends.tolist(), counts.tolist(), strict=True):
            row = row_of_span(block, span)
            yield TimeSpan(row.id, row.thread, "call", row.text, row.status, row.started, last, count)
