"""The tensors of repeated calls. Each gets a fingerprint, and keeps its values while the run's budget lasts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from tracer.adapter.native.tensor_hasher import OnChange, TensorHasher
from tracer.adapter.tensors import host_view
from tracer.log.recorder import Recorder
from tracer.probes.calls.fingerprints import LARGE_BYTES, fingerprint_of
from tracer.probes.calls.values import is_nested, leaves_of
from tracer.store.files.call_segments import ALLOWANCE, SegmentWriter
from tracer.store.format import arrays
from tracer.store.format.arrays import Array
from tracer.store.format.call_log import EXTRA_SHIFT, NUMBER_SHIFT, TENSOR, Slot
from tracer.store.write.blob_writer import Description

_SAMPLED_CALLS = 100  # So many calls of each function keep a summary and a sample, even past the budget.
_SMALL_BYTES = 4096  # Native code keeps such a tensor without asking whether the run has it already.
_ALLOWANCE_BYTES = 256 << 10


class _Argument:
    """An argument or a result, with the fingerprint and the head of the record that Python gave it last."""

    def __init__(self, role: str, position: int, name: str, array: Array) -> None:
        self.form = position, name, array.dtype, array.shape
        self.slot = Slot(role, position, name, arrays.name_of(array.dtype), array.shape, array.nbytes)
        self.fingerprint, self.head, self.on_change = b"", 0, OnChange.LEAVE


class KeptValues:
    """Those of one segment. A tensor that the last two segments had too becomes a blob, which all can share."""

    def __init__(self, recorder: Recorder, segment: SegmentWriter, previous: "KeptValues | None") -> None:
        self._blob_writer, self.segment = recorder.blob_writer, segment
        self._largest = recorder.settings.max_tensor_bytes
        self._kept: dict[bytes, int] = {}
        self._kept_before = previous._kept if previous else {}
        self._lasting: set[bytes] = previous._kept.keys() & previous._kept_before.keys() if previous else set()
        segment.cursor[ALLOWANCE] = previous.segment.cursor[ALLOWANCE] if previous else 0

    def keep(self, argument: _Argument, array: Array, fingerprint: bytes, call: int) -> int:
        """Returns the head of its record. `call` counts the calls of the function."""
        segment, blob_writer, size = self.segment, self._blob_writer, argument.slot.size
        if extra := self._kept.get(fingerprint):
            return self.head(argument.slot) | extra << EXTRA_SHIFT
        if described := blob_writer.known_description(array, fingerprint):
            return self.head(argument.slot, described)
        is_shared = size > _SMALL_BYTES and fingerprint in self._lasting
        belongs_here = size <= self._largest and not is_shared and segment.has_room_for(size)
        if belongs_here and self._take_from_budget(size):
            argument.on_change = OnChange.KEEP if size <= _SMALL_BYTES else OnChange.LEAVE
            extra = self._kept[fingerprint] = segment.add_values(arrays.raw_bytes(array))
            return self.head(argument.slot) | extra << EXTRA_SHIFT
        if call <= _SAMPLED_CALLS or (not belongs_here and blob_writer.take_sample_from_budget(array)):
            return self.head(argument.slot, blob_writer.description(array, fingerprint))
        argument.on_change = OnChange.HASH
        return self.head(argument.slot)

    def head(self, slot: Slot, described: Description | None = None) -> int:
        slot = msgspec.structs.replace(slot, **described._asdict()) if described else slot
        return TENSOR | self.segment.number_of(slot) << NUMBER_SHIFT

    def _take_from_budget(self, size: int) -> bool:
        """Native code spends an allowance, which is taken from the budget in advance."""
        cursor = self.segment.cursor
        if cursor[ALLOWANCE] < size <= _SMALL_BYTES and self._blob_writer.take_from_budget(_ALLOWANCE_BYTES):
            cursor[ALLOWANCE] += _ALLOWANCE_BYTES
        if cursor[ALLOWANCE] < size:
            return self._blob_writer.take_from_budget(size)
        cursor[ALLOWANCE] -= size
        return True


class LoggedValues:
    """What one function takes, or gives, in one segment. Native code adds the tensors that are as it expects.

    `read` gives the array of any other named value, if that is to be recorded.
    """

    def __init__(
        self, kept: KeptValues, role: str, places: Sequence[tuple[int, str]], read: Callable[[str, Any], Array | None]
    ) -> None:
        """`places` has the position and the name of each value."""
        self._kept, self._role, self._places, self._read = kept, role, places, read
        self._are_nested = False
        self._expect(places)

    def add(self, values: Sequence[Any], call: int) -> None:
        if self._are_nested:
            leaves = list(self._leaves(values, 0))
            if (places := [place for place, _ in leaves]) != self._leaf_places:
                self._expect(places)
            values = [value for _, value in leaves]
        for at in self._hasher.add(values):
            if not self._are_nested and is_nested(values[at]):
                self._are_nested = True
                for place, value in self._leaves(values, at):
                    self._add_one(place, value, call)
                return
            argument = self._add_one(self._leaf_places[at], values[at], call)
            if argument and 0 < (size := argument.slot.size) < LARGE_BYTES and hasattr(values[at], "__dlpack__"):
                slot_head = self._kept.head(argument.slot) if argument.on_change else 0
                last = argument.fingerprint, argument.head
                self._hasher.expect(at, values[at], size, argument.on_change, slot_head, last)

    def _expect(self, places: Sequence[tuple[int, str]]) -> None:
        self._leaf_places, self._arguments = places, dict[int, _Argument]()
        self._hasher = TensorHasher(self._kept.segment.cursor_address, len(places))

    def _leaves(self, values: Sequence[Any], start: int) -> Iterator[tuple[tuple[int, str], Any]]:
        following = 0
        for (first, name), value in zip(self._places[start:], values[start:], strict=False):
            for position, (leaf_name, leaf) in enumerate(leaves_of([(name, value)]), max(first, following)):
                yield (position, leaf_name), leaf
                following = position + 1

    def _add_one(self, place: tuple[int, str], value: Any, call: int) -> _Argument | None:
        position, name = place
        if (array := host_view(value)) is None and (array := self._read(name, value)) is None:
            return None
        argument = self._arguments.get(position)
        if argument is None or argument.form != (position, name, array.dtype, array.shape):
            argument = self._arguments[position] = _Argument(self._role, position, name, array)
        if (fingerprint := fingerprint_of(array)) != argument.fingerprint:
            argument.head, argument.fingerprint = self._kept.keep(argument, array, fingerprint, call), fingerprint
        self._kept.segment.add_tensor(fingerprint, argument.head)
        return argument
