"""The calls that a program made, each as a few numbers, so that millions can be compared without reading them."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import xxhash

from tracer.store.format.arrays import Array, mixed
from tracer.store.format.call_blocks import CallBlock, tensor_record
from tracer.store.format.call_totals import BlockHead
from tracer.store.read.reader import RunReader
from tracer.store.read.tensors import recorded_fingerprint

# Equal `inputs` mean the same name and inputs, and equal `content` the same outputs too. `calls` and `tensors` count
# what went into that.
DIGEST = np.dtype(
    [("id", "i8"), ("started", "i8"), ("name", "u8"), ("inputs", "u8"), ("content", "u8"), ("calls", "i4"),
     ("tensors", "i4"), ("is_main", "?")]
)  # fmt: skip
_MASK = (1 << 64) - 1
_CHUNK = 8192
_ROWS = """
    SELECT e.id, e.parent, e.started, e.thread, e.text, t.role, t.position, t.dtype, t.shape, t.hash, t.summary
    FROM entries e INDEXED BY entries_by_kind LEFT JOIN tensors t ON (t.run, t.entry) = (e.run, e.id)
    WHERE e.run = ? AND e.kind = 'call' AND e.kind != 'log' ORDER BY e.started, e.id
"""
_CALLS_BETWEEN = "SELECT id FROM entries WHERE run = ? AND id BETWEEN ? AND ? AND +kind = 'call'"


def has_fingerprints(reader: RunReader) -> bool:
    """Runs of format 1 have only SHA-256."""
    row = reader.connection.row("SELECT summary FROM tensors WHERE run = ? LIMIT 1", [reader.info.id])
    return row is None or recorded_fingerprint(row[0]) is not None


class CallDigests:
    """With `by_fingerprint`, tensors count by that, and else by their hash. With `inner`, so do those of kernels."""

    def __init__(self, reader: RunReader, *, by_fingerprint: bool, inner: bool) -> None:
        self._reader, self._by_fingerprint, self._inner = reader, by_fingerprint, inner

    def __iter__(self) -> Iterator[Array]:
        """In the order in which they began, a few thousand at a time."""
        rows, waiting = np.fromiter(self._of_rows(), DIGEST), np.empty(0, DIGEST)
        rows, heads = rows[rows["started"].argsort()], self._reader.logged.heads
        for head, following in itertools.pairwise([None, *heads, None]):
            limit = following.started if following else np.iinfo(np.int64).max
            due, rows = np.split(rows, [rows["started"].searchsorted(limit)])
            waiting = np.concatenate([waiting, due, *([self._of_block(head)] if head else [])])
            waiting = waiting[waiting["started"].argsort(kind="stable")]
            ready, waiting = np.split(waiting, [waiting["started"].searchsorted(limit)])
            if hidden := self._reader.hidden:
                ready = ready[np.array([entry not in hidden for entry in ready["id"].tolist()], bool)]
            yield from (ready[at : at + _CHUNK] for at in range(0, len(ready), _CHUNK))

    def _of_rows(self) -> Iterator[tuple[int, ...]]:
        reader = self._reader
        found: dict[int, list[int]] = {}  # By thread: the digest of its latest outermost call.
        inside: dict[int, set[int]] = {}  # The ids of that call, and of all in it.
        rows = reader.connection.rows(_ROWS, [reader.info.id])
        for (entry, parent, started, thread, name), tensors in itertools.groupby(rows, lambda row: row[:5]):
            is_inner = parent in inside.get(thread, ())
            if not is_inner:
                yield from [tuple(found.pop(thread))] if thread in found else []
                inside[thread], key = set(), _key(name)
                found[thread] = [entry, started, key, key, key, 1, 0, thread in reader.main_threads]
            digest = found[thread]
            inside[thread].add(entry)
            if is_inner and (not self._inner or entry in reader.hidden):
                continue
            if is_inner:
                digest[4], digest[5] = _mixed(digest[4] + _key(name)), digest[5] + 1
            for *_, role, position, dtype, shape, tensor_hash, summary in tensors:
                if role is not None:
                    content = (self._by_fingerprint and recorded_fingerprint(summary)) or tensor_hash
                    key = _mixed(_key(role, position, dtype, shape) + int.from_bytes(content[:8], "little"))
                    digest[3] = (digest[3] + key * (role == "input" and not is_inner)) & _MASK
                    digest[4], digest[6] = (digest[4] + key) & _MASK, digest[6] + 1
        yield from map(tuple, found.values())

    def _of_block(self, head: BlockHead) -> Array:
        reader = self._reader
        if (block := reader.logged.block(head.id)) is None:
            return np.empty(0, DIGEST)
        tensors, slots, digests = block.tensors, block.declarations.slots, np.zeros(len(block), DIGEST)
        forms = np.array([_key(each.role, each.position, each.dtype, str(list(each.shape))) for each in slots], "u8")
        keys = mixed(forms[tensors.slots] + self._contents(head, block))
        is_input = np.array([each.role == "input" for each in slots], bool)[tensors.slots]
        names = np.array([_key(each.name) for each in block.declarations.functions], np.uint64)
        digests["name"] = digests["inputs"] = digests["content"] = names[block.call_functions]
        np.add.at(digests["inputs"], tensors.calls[is_input], keys[is_input])
        np.add.at(digests["content"], tensors.calls, keys)
        digests["id"], digests["started"], digests["calls"] = block.call_ids, block.call_started, 1
        digests["tensors"] = np.bincount(tensors.calls, minlength=len(block))
        digests["is_main"] = np.isin(block.spans.threads, list(reader.main_threads))
        callers = reader.connection.rows(_CALLS_BETWEEN, [reader.info.id, head.least_parent, head.greatest_parent])
        return digests[~np.isin(block.call_parents, [entry for (entry,) in callers])]

    def _contents(self, head: BlockHead, block: CallBlock) -> Array:
        """The first word of each tensor's fingerprint, or of its hash."""
        tensors = block.tensors
        if self._by_fingerprint:
            return tensors.fingerprints[:, 0].view(np.uint64)
        values, slots, hashes = self._reader.logged.values(head.id), block.declarations.slots, []
        for number, fingerprint, at in zip(tensors.slots.tolist(), tensors.fingerprints, tensors.starts, strict=True):
            slot = slots[number]
            data = values[at : at + slot.size] if at >= 0 else None
            hashes.append((slot.hash or tensor_record(0, slot, fingerprint.tobytes(), data).hash)[:8])
        return np.frombuffer(b"".join(hashes), "<u8")


@functools.lru_cache(maxsize=4096)
def _key(*parts: object) -> int:
    return xxhash.xxh3_64_intdigest(repr(parts).encode(errors="replace"))


def _mixed(key: int) -> int:
    """As `arrays.mixed`, for one number."""
    key &= _MASK
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    key = (key ^ key >> 27) * 0x94D049BB133111EB & _MASK
    return key ^ key >> 31
