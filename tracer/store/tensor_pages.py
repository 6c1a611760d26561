"""A run's tensors, a page at a time."""

import msgspec

from tracer.errors import TracerError
from tracer.store.reader import RunReader
from tracer.store.tensors import Tensor, tensors_of

_QUERY = """
    SELECT t.entry FROM tensors t CROSS JOIN entries e ON (e.run, e.id) = (t.run, t.entry)
    WHERE t.run = ?1 AND t.entry {0} ?2 AND instr(lower(e.text || ' ' || t.name || ' ' || t.label), lower(?3))
      AND (NOT ?4 OR json_extract(summary, '$.nan') OR json_extract(summary, '$.inf'))
    GROUP BY t.entry ORDER BY t.entry {1} LIMIT ?5
"""


class TensorFilter(msgspec.Struct, frozen=True):
    """`words` must be in the name of the kernel, the buffer or the graph value."""

    words: str = ""
    nonfinite: bool = False


def entries_with_tensors(reader: RunReader, chosen: TensorFilter, start: int, count: int) -> list[int]:
    """So many from `start` on; or with a negative count, before it."""
    query = _QUERY.format(*((">=", "ASC") if count > 0 else ("<", "DESC")))
    rows = reader.connection.rows(query, [reader.info.id, start, chosen.words, chosen.nonfinite, abs(count)])
    return sorted(entry for (entry,) in rows)


def tensor_at(reader: RunReader, key: str) -> Tensor:
    """The tensor with this `key`."""
    entry = key.partition(":")[0]
    row = reader.entry(int(entry)) if entry.isdecimal() and len(entry) < 19 else None
    if found := next((each for each in (tensors_of(reader, row) if row else ()) if each.key == key), None):
        return found
    raise TracerError(f"run {reader.info.id} has no tensor {key[:80]}. Choose one from its list.")
