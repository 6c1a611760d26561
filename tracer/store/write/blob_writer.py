"""Putting texts and tensors into the record, each once, within the run's size limits."""

import itertools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from tracer.settings.schema import Settings
from tracer.store.files.spool import Counter, SpoolWriter
from tracer.store.format import records

if TYPE_CHECKING:
    from tracer.store.format.arrays import Array

_MOST_REMEMBERED = 100_000
_SHARES_OF_THE_BUDGET = 1024

# Turn other libraries' tensors into NumPy arrays, or give None. The probes add TVM's.
array_views: list[Callable[[Any], "Array | None"]] = []


class Description(NamedTuple):
    """Of a tensor's content, as in its record."""

    hash: bytes
    sample: bytes | None
    summary: str


class BlobWriter:
    def __init__(self, writer: SpoolWriter, settings: Settings) -> None:
        self._writer = writer
        self._settings = settings
        self._blobs: set[bytes] = set()
        self._tensors: dict[tuple[bytes, Any], Description] = {}  # By fingerprint and type.
        self._reserved, self._unreserved = 0, settings.max_run_tensor_bytes
        self._field_positions = itertools.count()

    def blob(self, data: bytes | memoryview, *, is_text: bool = True, known_hash: bytes | None = None) -> bytes:
        blob_hash = known_hash or records.content_hash(data)
        if blob_hash not in self._blobs:
            self._writer.write_blob(blob_hash, data, is_text=is_text)
            if len(self._blobs) >= _MOST_REMEMBERED:
                self._blobs.clear()
            self._blobs.add(blob_hash)
        return blob_hash

    def json(self, value: Any) -> bytes:
        return self.blob(msgspec.json.encode(value))

    def tensor(
        self, entry: int, role: str, position: int, name: str, array: "Array", label: str = "", *, in_full: bool = False
    ) -> bytes:
        """With `in_full`, the run's budget does not apply."""
        from tracer.store.format import arrays  # A program that has arrays has imported NumPy; others need not.

        fingerprint = records.fingerprint_of(arrays.raw_bytes(array))
        known = self.known_description(array, fingerprint)
        if known is None or (in_full and known.sample):
            known = self.description(array, fingerprint, in_full=in_full)
        dtype, shape, address = arrays.name_of(array.dtype), str(list(array.shape)), array.ctypes.data
        self._writer.write(records.TensorRecord(entry, role, position, name, label, dtype, shape, *known, address))
        return known.hash

    def known_description(self, array: "Array", fingerprint: bytes) -> Description | None:
        return self._tensors.get((fingerprint, array.dtype))

    def description(self, array: "Array", fingerprint: bytes, *, in_full: bool = False) -> Description:
        """Keep a tensor's values, or else a sample."""
        from tracer.store.format import arrays

        data = arrays.raw_bytes(array)
        tensor_hash, sample = records.content_hash(data), None
        may_be_whole = len(data) <= self._settings.max_tensor_bytes
        if tensor_hash in self._blobs or (may_be_whole and (in_full or self.take_from_budget(len(data)))):
            self.blob(data, is_text=False, known_hash=tensor_hash)
        else:
            sample = self.blob(arrays.raw_bytes(array.flat[arrays.sample_positions(array.size)]), is_text=False)
        if len(self._tensors) >= _MOST_REMEMBERED:
            self._tensors.clear()
        known = Description(tensor_hash, sample, arrays.summary_text(array, fingerprint))
        self._tensors[fingerprint, array.dtype] = known
        return known

    def field_tensor(self, entry: int, name: str, value: Any) -> dict[str, Any] | None:
        """Keep a field's value if it is a tensor of numbers, and describe it."""
        numpy = sys.modules.get("numpy")
        if numpy is None:
            return None
        from tracer.store.format import arrays

        views = (view(value) for view in array_views)
        array = value if isinstance(value, numpy.ndarray) else next((each for each in views if each is not None), None)
        if array is None or not arrays.is_number_type(array.dtype):
            return None
        name = name.encode(errors="backslashreplace").decode()
        tensor_hash = self.tensor(entry, "field", next(self._field_positions), name, numpy.asarray(array))
        return {"dtype": array.dtype.name, "shape": array.shape, "hash": tensor_hash.hex()}

    def take_from_budget(self, size: int) -> bool:
        """Whether so many more bytes of tensors may be kept. The processes of a run reserve them a share at a time."""
        if self._reserved < size <= self._reserved + self._unreserved:
            budget = self._settings.max_run_tensor_bytes
            wanted = max(size - self._reserved, min(budget // _SHARES_OF_THE_BUDGET, self._unreserved))
            left = max(budget - self._writer.add(Counter.TENSOR_BYTES, wanted), 0)
            self._reserved, self._unreserved = self._reserved + min(wanted, left), max(left - wanted, 0)
        if size > self._reserved:
            return False
        self._reserved -= size
        return True

    def take_sample_from_budget(self, array: "Array") -> bool:
        from tracer.store.format import arrays

        return self.take_from_budget(min(array.size, arrays.SAMPLE_SIZE) * array.itemsize)
