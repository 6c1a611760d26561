"""Recorded tensors, as they are read back."""

import functools
import math
from typing import Any

import msgspec
import numpy as np

from tracer.errors import TracerError
from tracer.store.format import arrays, records
from tracer.store.format.call_blocks import LoggedTensor
from tracer.store.format.model_nodes import ModelNode
from tracer.store.format.records import decoded
from tracer.store.read.reader import Row, RunReader
from tracer.store.read.steps import Steps


class Summary(msgspec.Struct):
    min: bool | int | float | None
    max: bool | int | float | None
    mean: float | None
    nan: int | None
    inf: int | None


def recorded_fingerprint(summary: str) -> bytes | None:
    """A run of format 1 has none. This is far quicker than decoding the JSON."""
    _, found, rest = summary.rpartition('"xxh3":"')
    try:
        return bytes.fromhex(rest[:32]) if found else None
    except ValueError as error:
        raise records.damaged_record(str(error)) from None


class Tensor:
    """A tensor that a call read or wrote, or that a log event held. `np.asarray` gives its values.

    `min`, `max` and `mean` cover the finite elements; `nan` and `inf` count the others. `makes_nonfinite` marks
    an output with NaN or inf, of a call whose inputs have none; or with NaN, of a call whose inputs have only inf.
    One that `is_hashed` has neither values nor figures, and its `hash` is its `fingerprint`.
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
        self.is_hashed = record.sample == b""
        self.makes_nonfinite = False
        if not (self.is_hashed or isinstance(record, LoggedTensor)):
            self._summary = decoded(record.summary, Summary)

    @property
    def min(self) -> bool | int | float | None:
        return self._summary.min

    @property
    def max(self) -> bool | int | float | None:
        return self._summary.max

    @property
    def mean(self) -> float | None:
        return self._summary.mean

    @property
    def nan(self) -> int | None:
        return self._summary.nan

    @property
    def inf(self) -> int | None:
        return self._summary.inf

    @functools.cached_property
    def fingerprint(self) -> str | None:
        """The XXH3-128 of its bytes. None only if a run of format 1 did not keep them all."""
        if recorded := recorded_fingerprint(self._record.summary):
            return recorded.hex()
        values = self.values if math.prod(self.shape) > arrays.SAMPLE_SIZE else self.sample
        return None if values is None else records.fingerprint_of(arrays.raw_bytes(values)).hex()

    @functools.cached_property
    def _summary(self) -> Summary:
        """For a logged tensor, the program has left this to the reader."""
        return (
            Summary(None, None, None, None, None) if self.is_hashed else Summary(**arrays.summarise(np.asarray(self)))
        )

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
        record = self._record
        data = record.data if isinstance(record, LoggedTensor) else self._reader.blobs.read(record.hash)
        return arrays.from_bytes(data, self.dtype, self.shape)

    @property
    def sample(self) -> arrays.Array:
        """Up to 1,024 evenly spaced elements, which are kept of every tensor that is not only hashed."""
        if self.is_hashed:
            return arrays.from_bytes(b"", self.dtype, [0])
        if self._record.sample is not None:
            return arrays.from_bytes(self._reader.blobs.read(self._record.sample), self.dtype, [-1])
        flat = np.asarray(self).reshape(-1)
        return flat[arrays.sample_positions(flat.size)]

    def why_hashed(self) -> str:
        call = Steps(self._reader).to_record_in_full(self.call)
        how = f"`--record-in-full={call}`" if call else "a greater `max_run_tensor_bytes`"
        return f"{self.buffer} of {self.kernel} was hashed and not kept. Record again with {how}."

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> arrays.Array:
        if self.is_hashed:
            raise TracerError(self.why_hashed())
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


def tensor_at(reader: RunReader, key: str) -> Tensor:
    """The tensor with this `key`."""
    entry = key.partition(":")[0]
    row = reader.entry(int(entry)) if entry.isdecimal() and len(entry) < 19 else None
    if found := next((each for each in (tensors_of(reader, row) if row else ()) if each.key == key), None):
        return found
    raise TracerError(f"run {reader.info.id} has no tensor {key[:80]}. Choose one from its list.")
