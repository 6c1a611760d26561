"""A segment of the call log as the database keeps it: compressed by column, and with totals that spare most reading."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash
import zstandard

from tracer.store.format import arrays, call_log, records
from tracer.store.format.arrays import Array, mixed
from tracer.store.format.call_log import CALL, EXTRA_SHIFT, KERNEL, KIND_MASK, NUMBER_MASK, NUMBER_SHIFT, TENSOR
from tracer.store.format.call_totals import CallPattern


class Declarations(msgspec.Struct, array_like=True):
    names: dict[int, str]
    functions: list[call_log.Function]
    slots: list[call_log.Slot]


class Spans(NamedTuple):
    """The calls and kernels, each before those inside it. `calls` has the position among them of each call."""

    records: Array
    ids: Array
    parents: Array
    started: Array
    ended: Array
    heads: Array
    calls: Array
    threads: Array  # Of the calls.


class CallBlock:
    """A call is known by its *ordinal* in the block. Making one raises `ValueError` if it is damaged."""

    def __init__(self, words: Array, declarations: Declarations) -> None:
        self.words, self.declarations = words, declarations
        self._kinds = words[:, 2] & KIND_MASK
        try:
            self.spans = self._read_spans()
        except IndexError as error:
            raise ValueError(str(error)) from None
        self.call_ids, self.call_parents, self.call_started = (
            column[self.spans.calls] for column in (self.spans.ids, self.spans.parents, self.spans.started)
        )
        self.call_functions = _numbers(self.spans.heads[self.spans.calls])
        self._span_bounds = np.append(self.spans.calls, len(self.spans.ids))
        self._record_bounds = np.append(self.spans.records[self.spans.calls], len(words))

    @classmethod
    def unpacked(cls, data: bytes, declarations: bytes) -> "CallBlock":
        count = len(data) // call_log.RECORD_BYTES
        words = np.empty((count, 3), np.int64)
        heads = words[:, 2] = _from_planes(data[: 8 * count])
        is_tensor, is_span = heads & KIND_MASK == TENSOR, _is_span(heads & KIND_MASK)
        middle = 8 * count + 16 * int(np.count_nonzero(~is_tensor))
        words[~is_tensor, :2] = _from_planes(data[8 * count : middle]).reshape(2, -1).T
        words[is_tensor, :2] = np.frombuffer(data, "<i8", offset=middle).reshape(-1, 2)
        words[is_span, 0] = words[is_span, 0].cumsum()
        words[is_span, 1] = np.where(words[is_span, 1], words[is_span, 0] + words[is_span, 1] - 1, 0)
        return cls(words, msgspec.json.decode(declarations, type=Declarations))

    def packed(self) -> tuple[bytes, bytes]:
        """The records and the declarations, each as a zstd frame."""
        words, spans, is_tensor = self.words.copy(), _is_span(self._kinds), self._kinds == TENSOR
        started, ended = self.words[spans, 0], self.words[spans, 1]
        words[spans, 0], words[spans, 1] = np.diff(started, prepend=0), np.where(ended, ended - started + 1, 0)
        columns = _planes(words[:, 2]), _planes(words[~is_tensor, :2].T), words[is_tensor, :2].astype("<i8").tobytes()
        return compressed(b"".join(columns)), compressed(msgspec.json.encode(self.declarations))

    def __len__(self) -> int:
        return len(self.call_ids)

    def spans_of(self, call: int) -> slice:
        return slice(*self._span_bounds[call : call + 2].tolist())

    def span_with(self, entry: int) -> int | None:
        span = int(self.spans.ids.searchsorted(entry))
        return span if span < len(self.spans.ids) and self.spans.ids[span] == entry else None

    def call_around(self, span: int) -> int:
        return int(self.spans.calls.searchsorted(span, "right")) - 1

    def function(self, call: int) -> call_log.Function:
        return self.declarations.functions[int(self.call_functions[call])]

    def name(self, head: int) -> str:
        number, declared = head >> NUMBER_SHIFT & NUMBER_MASK, self.declarations
        return declared.functions[number].name if head & KIND_MASK == CALL else declared.names[number]

    def tensors_of(self, call: int) -> Iterator[tuple[call_log.Slot, bytes, int | None]]:
        """Each with its fingerprint, and where its values lie if the block has them."""
        start, stop = self._record_bounds[call], self._record_ends[call]
        words = self.words[start:stop][self._kinds[start:stop] == TENSOR]
        fingerprints = words[:, :2].tobytes()
        for at, head in enumerate(words[:, 2].tolist()):
            slot, extra = self.declarations.slots[head >> NUMBER_SHIFT & NUMBER_MASK], head >> EXTRA_SHIFT
            yield slot, fingerprints[16 * at : 16 * at + 16], extra - 1 if extra else None

    @functools.cached_property
    def _record_ends(self) -> Array:
        """Each call's records end where the next call's begin, also if that one has been moved out."""
        starts = np.append(np.flatnonzero(self._kinds == CALL), len(self.words))
        return np.asarray(starts[starts.searchsorted(self._record_bounds[:-1], "right")])

    @functools.cached_property
    def tensors(self) -> "BlockTensors":
        positions = np.flatnonzero(self._kinds == TENSOR)
        owners = np.flatnonzero(self._kinds == CALL).searchsorted(positions) - 1
        is_here = self.words[self._kinds == CALL, 2][owners] & call_log.MOVED == 0
        positions = positions[is_here]
        calls, heads = self._record_bounds.searchsorted(positions) - 1, self.words[positions, 2]
        return BlockTensors(calls, _numbers(heads), self.words[positions, :2], (heads >> EXTRA_SHIFT) - 1)

    def calls_by_shapes(self, most: int) -> list[list[int]]:
        """Its calls, grouped by function and shapes. All but the `most` groups that took longest are joined."""
        tensors, keys = self.tensors, self.call_functions.astype(np.uint64)
        shapes = _keys([repr((each.dtype, each.shape)) for each in self.declarations.slots])
        np.add.at(keys, tensors.calls, shapes[tensors.slots])
        groups = np.unique(keys, return_inverse=True)[1]
        spent = np.bincount(groups, np.maximum(self.spans.ended[self.spans.calls] - self.call_started, 0))
        ranks = np.minimum((-spent).argsort().argsort(), most)[groups]
        return [np.flatnonzero(ranks == rank).tolist() for rank in np.unique(ranks)]

    def value_bytes(self) -> int:
        """How far its values reach."""
        sizes, starts = np.array([slot.size for slot in self.declarations.slots], np.int64), self.tensors.starts
        return int((starts + sizes[self.tensors.slots])[starts >= 0].max(initial=0))

    def hashed_only_count(self) -> int:
        has_blob = np.array([slot.hash is not None for slot in self.declarations.slots], bool)
        return int(np.count_nonzero((self.tensors.starts < 0) & ~has_blob[self.tensors.slots]))

    def blobs(self) -> set[bytes]:
        """Those that its tensors need."""
        slots = (self.declarations.slots[each] for each in set(self.tensors.slots.tolist()))
        return {slot.sample or slot.hash for slot in slots if slot.hash}

    def eventful_calls(self) -> Array:
        """Those that failed or have not ended."""
        calls = self.spans.calls
        return np.flatnonzero((self.spans.ended[calls] == 0) | (self.spans.heads[calls] & call_log.FAILED != 0))

    def without(self, calls: Array) -> "CallBlock":
        words = self.words.copy()
        words[self._record_bounds[calls], 2] |= call_log.MOVED
        return CallBlock(words, self.declarations)

    def patterns(self) -> list[CallPattern]:
        spans, sizes = self.spans, np.diff(self._span_bounds)
        own_call = np.repeat(spans.calls, sizes)
        is_call = spans.heads & KIND_MASK == CALL
        declared, numbers = self.declarations, _numbers(spans.heads)
        keys = np.empty(len(numbers), np.uint64)
        keys[is_call] = _keys([repr((each.name, each.fields, each.nodes)) for each in declared.functions])[
            numbers[is_call]
        ]
        names = _keys([declared.names.get(number, "") for number in range(max(declared.names, default=-1) + 1)])
        keys[~is_call] = names[numbers[~is_call]]
        caller = np.where(is_call, 0, spans.ids.searchsorted(spans.parents) - own_call)
        form = (np.arange(len(keys)) - own_call) << 32 | caller << 2 | (spans.ended == 0)
        call_keys = np.add.reduceat(mixed(keys + mixed(form.view(np.uint64))), spans.calls)
        distinct, firsts, groups = np.unique(call_keys, return_index=True, return_inverse=True)
        durations, found = np.where(spans.ended, spans.ended - spans.started, 0), []
        for group in firsts.argsort().tolist():
            first, members = int(firsts[group]), spans.calls[groups == group]
            times = durations[members[:, None] + np.arange(sizes[first])].sum(axis=0).tolist()
            function, example = self.function(first), int(self.call_ids[first])
            found.append(
                CallPattern(int(distinct[group]), example, function.name, function.fields, len(members), times)
            )
        return found

    def _read_spans(self) -> Spans:
        words, kinds = self.words, self._kinds
        positions, is_call = np.flatnonzero(_is_span(kinds)), kinds == CALL
        calls, reserved, scopes = (np.flatnonzero(kinds == kind) for kind in (CALL, call_log.IDS, call_log.SCOPE))
        if not (len(words) and kinds[0] == call_log.IDS) or kinds.max() > call_log.END:
            raise ValueError("its records are of no known kind")
        if np.any(np.isin(kinds[: calls[0] if len(calls) else None], (KERNEL, TENSOR))):
            raise ValueError("it has a record that belongs to no call")
        since = reserved[(kinds == call_log.IDS).cumsum() - 1]
        ids = words[since, 0] + np.arange(len(words)) - since
        positions = positions[words[calls[is_call.cumsum()[positions] - 1], 2] & call_log.MOVED == 0]
        heads = words[positions, 2]
        is_top = heads & KIND_MASK == CALL
        scope = scopes[scopes.searchsorted(positions[is_top]) - 1]
        parents = ids[positions - (heads >> EXTRA_SHIFT)]
        if np.any(heads[~is_top] >> EXTRA_SHIFT <= 0):
            raise ValueError("a kernel has no caller")
        parents[is_top] = words[scope, 0]
        declared = self.declarations
        if (
            _numbers(heads[is_top]).max(initial=-1) >= len(declared.functions)
            or _numbers(words[kinds == TENSOR, 2]).max(initial=-1) >= len(declared.slots)
            or not declared.names.keys() >= kernel_numbers(words)
        ):
            raise ValueError("it refers to something that it does not declare")
        times = words[positions, 0], words[positions, 1]
        return Spans(positions, ids[positions], parents, *times, heads, np.flatnonzero(is_top), words[scope, 1])


class BlockTensors(NamedTuple):
    """All tensors of a block, in order. `starts` is -1 where their values are not in it."""

    calls: Array
    slots: Array
    fingerprints: Array
    starts: Array


class LoggedTensor(records.TensorRecord):
    """One whose `data` lies in a block, and not in a blob. Its `summary` has only the fingerprint."""

    data: bytes


def tensor_record(entry: int, slot: call_log.Slot, fingerprint: bytes, data: bytes | None) -> records.TensorRecord:
    about = entry, slot.role, slot.position, slot.name, "", slot.dtype, str(list(slot.shape))
    if slot.hash:
        return records.TensorRecord(*about, slot.hash, slot.sample, slot.summary, 0)
    summary = arrays.summary_text(None, fingerprint)
    if data is None or records.fingerprint_of(data) != fingerprint:  # Another thread may have written meanwhile.
        return records.TensorRecord(*about, fingerprint, b"", summary, 0)
    return LoggedTensor(*about, records.content_hash(data), None, summary, 0, data)


def kernel_numbers(words: Array) -> set[int]:
    return set(np.flatnonzero(np.bincount(_numbers(words[words[:, 2] & KIND_MASK == KERNEL, 2]))).tolist())


def status_of(head: int, ended: int) -> str:
    return "failed" if head & call_log.FAILED else "ok" if ended else "unfinished"


def compressed(data: bytes) -> bytes:
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(data)


def _keys(texts: list[str]) -> Array:
    return np.array([xxhash.xxh3_64_intdigest(text.encode(errors="replace")) for text in texts], np.uint64)


def _numbers(heads: Array) -> Array:
    return np.asarray(heads >> NUMBER_SHIFT & NUMBER_MASK)


def _is_span(kinds: Array) -> Array:
    return np.asarray((kinds == CALL) | (kinds == KERNEL))


def _planes(words: Array) -> bytes:
    """The first byte of each word, then the second, and so on. Most of those planes are nearly constant."""
    return np.ascontiguousarray(words, "<i8").reshape(-1).view(np.uint8).reshape(-1, 8).T.tobytes()


def _from_planes(data: bytes) -> Array:
    return np.ascontiguousarray(np.frombuffer(data, np.uint8).reshape(8, -1).T).view("<i8").reshape(-1)
