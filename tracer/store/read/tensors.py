"""Recorded tensors, as they are read back."""

import itertools
from typing import Any

import msgspec
import numpy as np

from tracer.errors import TracerError
from tracer.store.format import arrays, records
from tracer.store.format.model_nodes import ModelNode
from tracer.store.format.records import decoded
from tracer.store.read.reader import Row, RunReader


class _Summary(msgspec.Struct):
    min: bool | int | float | None
    max: bool | int | float | None
    mean: float | None
    nan: int
    inf: int


class Tensor:
    """A tensor that a call read or wrote, or that a log event held. `np.asarray` gives its values.

    `min`, `max` and `mean` cover the finite elements; `nan` and `inf` count the others. `makes_nonfinite` marks
    an output with NaN or inf, of a call whose inputs have none; or with NaN, of a call whose inputs have only inf.
    """

    def __init__(self, reader: RunReader, entry: Row, record: records.TensorRecord) -> None:
        self._reader = reader
        self._entry = entry
        self._record = record
        self._address = record.address
        self.kernel = entry.text
        self.call = entry.id
        self.role = record.role
        self.key = f"{entry.id}:{record.role}:{record.position}"
        self.buffer = record.name
        self.label = record.label or None
        self.dtype = record.dtype
        self.shape: tuple[int, ...] = decoded(record.shape, tuple[int, ...])
        self.hash = record.hash.hex()
        self.whole = record.sample is None
        summary = decoded(record.summary, _Summary)
        self.min, self.max, self.mean = summary.min, summary.max, summary.mean
        self.nan, self.inf = summary.nan, summary.inf
        self.makes_nonfinite = False

    @property
    def nodes(self) -> list[ModelNode]:
        """The nodes of the model that made it, or the weight or input that it is. Empty if they are unknown."""
        return self._reader.nodes.of_tensor(self._entry, self._record)

    @property
    def call_nodes(self) -> list[ModelNode]:
        """Those behind the call that read or wrote it."""
        return self._reader.nodes.of_call(self._entry)

    @property
    def values(self) -> arrays.Array | None:
        """The whole tensor, or None if it was past a size limit."""
        if not self.whole:
            return None
        return arrays.from_bytes(self._reader.blobs.read(self._record.hash), self.dtype, self.shape)

    @property
    def sample(self) -> arrays.Array:
        """Up to 1,024 evenly spaced elements, which are kept of every tensor."""
        if self._record.sample is not None:
            return arrays.from_bytes(self._reader.blobs.read(self._record.sample), self.dtype, [-1])
        flat = np.asarray(self).reshape(-1)
        return flat[arrays.sample_positions(flat.size)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> arrays.Array:
        if (values := self.values) is None:
            raise TracerError(
                f"{self.buffer} of {self.kernel} was too large to keep whole. Use its .sample, or record "
                "again with a greater max_tensor_bytes and max_run_tensor_bytes."
            )
        return np.array(values, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<Tensor {self.role} {self.buffer} of {self.kernel}: {self.dtype}{list(self.shape)}>"


def tensors_of(reader: RunReader, entry: Row) -> list[Tensor]:
    return [Tensor(reader, entry, record) for record in reader.tensors(entry.id)]


def all_tensors(reader: RunReader) -> list[Tensor]:
    """In the order in which they came to be: a call's outputs after those of the calls inside it."""
    groups = itertools.groupby(reader.tensors(), lambda record: record.entry)
    entries = {
        row: [Tensor(reader, row, record) for record in group]
        for entry, group in groups
        if (row := reader.entry(entry))
    }
    outer = {row.parent for row in entries}
    timed = []
    for row, tensors in entries.items():
        inputs = [each for each in tensors if each.role == "input"]
        takes_nan, takes_inf = any(each.nan for each in inputs), any(each.inf for each in inputs)
        # What is read from a cache has inputs that are not among these.
        is_kernel = row.kind == "call" and row.id not in outer and not row.text.startswith("vm.builtin.")
        for each in tensors:
            is_output = each.role == "output"
            is_new = not takes_nan and bool(each.nan or (each.inf and not takes_inf))
            each.makes_nonfinite = is_output and is_kernel and is_new
            timed.append(((row.ended or row.started) if is_output else row.started, each))
    return [tensor for _, tensor in sorted(timed, key=lambda each: each[0])]


_QUERY = """
    SELECT t.entry, max({2}) FROM tensors t CROSS JOIN entries e ON (e.run, e.id) = (t.run, t.entry)
    WHERE t.run = ?1 AND t.entry {0} ?2 AND (?6 OR {2})
      AND (NOT ?4 OR json_extract(summary, '$.nan') OR json_extract(summary, '$.inf'))
    GROUP BY t.entry ORDER BY t.entry {1} LIMIT ?5
"""
_HAS_WORDS = "instr(lower(e.text || ' ' || t.name || ' ' || t.label), lower(?3))"


class TensorFilter(msgspec.Struct, frozen=True):
    """`words` must be in the name of the kernel, the buffer or the graph value, or of a node or its module."""

    words: str = ""
    nonfinite: bool = False


def entries_with_tensors(reader: RunReader, chosen: TensorFilter, start: int, count: int) -> list[int]:
    """So many from `start` on; or with a negative count, before it."""
    query, words = _QUERY.format(*((">=", "ASC") if count > 0 else ("<", "DESC")), _HAS_WORDS), chosen.words.lower()
    named = reader.nodes.all_nodes() if words else []
    nodes = {node for node in named if any(words in name.lower() for name in (node.name, node.module) if name)}

    def has_a_node(entry: int) -> bool:
        row = reader.entry(entry)
        return any(not nodes.isdisjoint(each.nodes) for each in (tensors_of(reader, row) if row else ()))

    most = -1 if nodes else abs(count)
    rows = reader.connection.rows(query, [reader.info.id, start, chosen.words, chosen.nonfinite, most, bool(nodes)])
    found = (entry for entry, has_words in rows if has_words or has_a_node(entry))
    return sorted(itertools.islice(found, abs(count)))


def tensor_at(reader: RunReader, key: str) -> Tensor:
    """The tensor with this `key`."""
    entry = key.partition(":")[0]
    row = reader.entry(int(entry)) if entry.isdecimal() and len(entry) < 19 else None
    if found := next((each for each in (tensors_of(reader, row) if row else ()) if each.key == key), None):
        return found
    raise TracerError(f"run {reader.info.id} has no tensor {key[:80]}. Choose one from its list.")
