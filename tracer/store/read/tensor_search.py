"""Finding the tensors of a run, in its rows and in its blocks of calls."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from tracer.store.format import arrays
from tracer.store.format.call_blocks import CallBlock
from tracer.store.format.call_log import Slot
from tracer.store.format.call_totals import BlockHead
from tracer.store.format.records import decoded
from tracer.store.read.reader import Row, RunReader
from tracer.store.read.tensors import Summary, Tensor, tensors_of

_MOST_NONFINITE_CALLS = 500


def hashed_count(reader: RunReader) -> int:
    """How many of a run's tensors were only hashed."""
    (rows,) = reader.connection.row("SELECT count(*) FROM tensors WHERE run = ? AND sample = x''", [reader.info.id])
    return int(rows) + sum(head.hashed for head in reader.logged.heads)


def all_tensors(reader: RunReader, *, nonfinite: bool = False) -> list[Tensor]:
    """In the order in which they came to be: a call's outputs after those of the calls inside it.

    With `nonfinite`, only those that are known to hold a NaN or an inf.
    """
    groups = itertools.groupby(reader.tensors(), lambda record: record.entry)
    entries = {
        row: [Tensor(reader, row, record) for record in group]
        for entry, group in groups
        if (row := reader.entry(entry))
    }
    for entry in _logged_calls(reader, TensorFilter(nonfinite=nonfinite), 0, backward=False):
        if row := reader.entry(entry):
            entries[row] = tensors_of(reader, row)
    return _in_order(entries, {row.parent for row in entries}, nonfinite=nonfinite)


class NonfiniteTensors(NamedTuple):
    """In order. Unless it `is_whole`, later calls have more. `hashed` counts the tensors that cannot be checked."""

    tensors: list[Tensor]
    is_whole: bool
    hashed: int


def first_nonfinite_tensors(reader: RunReader) -> NonfiniteTensors:
    """Those of the first calls with a NaN, and of the first with an inf, which a mask may put in every call."""

    def first(chosen: TensorFilter) -> list[int]:
        return entries_with_tensors(reader, chosen, 0, _MOST_NONFINITE_CALLS + 1)

    found = first(TensorFilter(nonfinite=True))
    is_whole = len(found) <= _MOST_NONFINITE_CALLS
    ids = {*found, *([] if is_whole else first(TensorFilter(nonfinite=True, nan=True)))}
    entries = {row: tensors_of(reader, row) for row in filter(None, map(reader.entry, sorted(ids)))}
    with_rows = (row for row in entries if reader.logged.entry(row.id) is None)  # Logged kernels have no tensors.
    outer = {row.id for row in with_rows if any(reader.tensors(child.id) for child in reader.children(row.id))}
    return NonfiniteTensors(_in_order(entries, outer, nonfinite=True), is_whole, hashed_count(reader))


def first_made(tensors: list[Tensor]) -> Tensor | None:
    """The first NaN that a call made; else the first inf, which may be meant, as in a mask."""
    made = [each for each in tensors if each.makes_nonfinite]
    return next((each for each in made if each.nan), made[0] if made else None)


def _in_order(entries: dict[Row, list[Tensor]], outer: set[int], *, nonfinite: bool) -> list[Tensor]:
    """`outer` are the entries that hold others with tensors."""
    timed = []
    for row, tensors in entries.items():
        inputs = [each for each in tensors if each.role == "input"]
        takes_nan, takes_inf = any(each.nan for each in inputs), any(each.inf for each in inputs)
        takes_unknown = any(each.is_hashed for each in inputs)
        # What is read from a cache has inputs that are not among these.
        is_kernel = row.kind == "call" and row.id not in outer and not row.text.startswith("vm.builtin.")
        for each in tensors:
            is_output = each.role == "output"
            is_new = not (takes_nan or takes_unknown) and bool(each.nan or (each.inf and not takes_inf))
            each.makes_nonfinite = is_output and is_kernel and is_new
            if not nonfinite or each.nan or each.inf:
                timed.append(((row.ended or row.started) if is_output else row.started, each))
    return [tensor for _, tensor in sorted(timed, key=lambda each: each[0])]


_QUERY = """
    SELECT t.entry, max({2}) FROM tensors t CROSS JOIN entries e ON (e.run, e.id) = (t.run, t.entry)
    WHERE t.run = ?1 AND t.entry {0} ?2 AND (?6 OR {2})
      AND (NOT ?4 OR json_extract(summary, '$.nan') OR (json_extract(summary, '$.inf') AND NOT ?7))
    GROUP BY t.entry ORDER BY t.entry {1} LIMIT ?5
"""
_HAS_WORDS = "instr(lower(e.text || ' ' || t.name || ' ' || t.label), lower(?3))"


class TensorFilter(msgspec.Struct, frozen=True):
    """`words` must be in the name of the kernel, the buffer or the graph value, or of a node or its module."""

    words: str = ""
    nonfinite: bool = False
    nan: bool = False  # Of the `nonfinite`, only those with a NaN.


def entries_with_tensors(reader: RunReader, chosen: TensorFilter, start: int, count: int) -> list[int]:
    """So many from `start` on; or with a negative count, before it."""
    query, words = _QUERY.format(*((">=", "ASC") if count > 0 else ("<", "DESC")), _HAS_WORDS), chosen.words.lower()
    named = reader.nodes.all_nodes() if words else []
    nodes = {node for node in named if any(words in name.lower() for name in (node.name, node.module) if name)}

    def has_a_node(entry: int) -> bool:
        row = reader.entry(entry)
        return any(not nodes.isdisjoint(each.nodes) for each in (tensors_of(reader, row) if row else ()))

    most = -1 if nodes else abs(count)
    parameters = [reader.info.id, start, chosen.words, chosen.nonfinite, most, bool(nodes), chosen.nan]
    rows = reader.connection.rows(query, parameters)
    found = (entry for entry, has_words in rows if has_words or has_a_node(entry))
    logged = _logged_calls(reader, chosen, start, backward=count < 0, has_a_node=has_a_node if nodes else None)
    return sorted(itertools.islice(heapq.merge(found, logged, reverse=count < 0), abs(count)))


def _logged_calls(
    reader: RunReader,
    chosen: TensorFilter,
    start: int,
    *,
    backward: bool,
    has_a_node: Callable[[int], bool] | None = None,
) -> Iterator[int]:
    """The ids of those with a chosen tensor, in order from `start` on; or in reverse, before it."""
    heads = [head for head in reader.logged.heads if (head.first_id < start if backward else head.last_id >= start)]
    heads.sort(key=lambda head: -head.last_id if backward else head.first_id)
    sign, waiting = -1 if backward else 1, np.empty(0, np.int64)
    for head, following in itertools.pairwise([*heads, None]):
        is_wanted = head and (not chosen.nonfinite or _may_hold_nonfinite(reader, head))
        if head and is_wanted and (block := reader.logged.block(head.id)):
            ids = _chosen_calls(reader, head, block, chosen, has_a_node)
            waiting = np.sort(np.concatenate([waiting, sign * ids[(ids < start) == backward]]))
        limit = (-following.last_id if backward else following.first_id) if following else math.inf
        ready, waiting = np.split(waiting, [waiting.searchsorted(limit)])
        yield from (sign * ready).tolist()


def _may_hold_nonfinite(reader: RunReader, head: BlockHead) -> bool:
    """Most blocks of a long loop have only hashes."""
    if reader.logged.values(head.id):
        return True
    summaries = (decoded(slot.summary, Summary) for slot in reader.logged.slots(head.id) if slot.hash)
    return any(each.nan or each.inf for each in summaries)


def _chosen_calls(
    reader: RunReader, head: BlockHead, block: CallBlock, chosen: TensorFilter, has_a_node: Callable[[int], bool] | None
) -> arrays.Array:
    tensors, slots, words = block.tensors, block.declarations.slots, chosen.words.lower()
    functions = block.call_functions[tensors.calls]
    is_chosen = np.zeros(len(functions), bool)
    # The words and the nodes are the same wherever the function and the slot are.
    _, firsts, groups = np.unique(functions << 32 | tensors.slots, return_index=True, return_inverse=True)
    for group, first in enumerate(firsts.tolist()):
        slot, call, members = slots[tensors.slots[first]], int(tensors.calls[first]), np.flatnonzero(groups == group)
        has_words = words in f"{block.function(call).name} {slot.name} ".lower()
        if has_words or (has_a_node and has_a_node(int(block.call_ids[call]))):
            values = reader.logged.values(head.id) if chosen.nonfinite else None
            starts = tensors.starts[members]
            is_chosen[members] = True if values is None else _are_nonfinite(slot, values, starts, chosen.nan)
    return np.unique(block.call_ids[tensors.calls[is_chosen]])


def _are_nonfinite(slot: Slot, values: bytes, starts: arrays.Array, only_nan: bool) -> arrays.Array | bool:
    if slot.hash:
        summary = decoded(slot.summary, Summary)
        return bool(summary.nan or (summary.inf and not only_nan))
    found, dtype = np.zeros(len(starts), bool), arrays.dtype_named(slot.dtype)
    if (arrays.is_float(dtype) or dtype.kind == "c") and slot.size and len(values) >= slot.size:
        is_kept = (starts >= 0) & (starts + slot.size <= len(values))
        distinct, places = np.unique(starts[is_kept], return_inverse=True)
        windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(values, np.uint8), slot.size)
        kept = arrays.widened(windows[distinct].view(dtype))
        found[is_kept] = np.asarray((np.isnan(kept) if only_nan else ~np.isfinite(kept)).any(axis=1))[places]
    return found
