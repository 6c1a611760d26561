"""Walking back from one element, through the stores and kernels that produced it."""

import functools
import heapq
import itertools
import math
from typing import Any

import msgspec
import numpy as np

from tracer.errors import TracerError, unknown
from tracer.store import records
from tracer.store.reader import Row, RunReader
from tracer.store.stores import Selection, Store, StoreLog
from tracer.store.tensors import Tensor

_MOST_ELEMENTS = 60
_LONGEST_WHOLE_CHAIN = 8
_CHAIN_END = 3


class Step(msgspec.Struct):
    """A store, and where each element that it read came from."""

    store: Store
    operands: list["Cause"] = []


class Cause(msgspec.Struct):
    """An element as a call saw it. `steps` are the stores that made it; `omitted` counts those left out.

    With no steps, `origin` says why the walk ends here: `input` (of the program, named in `source`),
    `argument` (a constant, or anything else that no logged call wrote), `uninitialised`, `not logged`,
    or `limit` (of depth or size).
    """

    kernel: str
    call: int
    buffer: str
    index: tuple[int, ...]
    value: Any
    steps: list[Step] = []
    omitted: int = 0
    origin: str | None = None
    source: str | None = None


class _Walk:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self._log = StoreLog(reader)
        self.calls = {row.id: row for row in reader.of_kind("call")}
        self.logged = reader.calls_with_stores()
        self.tensors = [each for each in reader.tensors() if each.entry in self.calls]
        self.history = functools.cache(self._history)
        run = reader.info
        self._is_complete = run.setting("routine_log_when") == "always" and not run.setting("routine_buffers")
        self._has_fault = any(note.values().get("gap") == "record" for note in reader.of_kind("note"))
        self._incomplete_calls = {note.parent for note in reader.of_kind("note") if "gap" in note.values()}

    def buffers(self, call: Row) -> dict[str, int]:
        """The rank of each buffer that the call has stores to."""
        return {site.target.buffer: len(site.target.index or ()) for site in self._log.sites(call.id) if not site.fault}

    def explain(self, root: Cause, depth: int) -> None:
        """Breadth first, so that the size limit cuts evenly; but values that are not finite go first."""
        order = itertools.count()
        waiting = [(False, 1, next(order), root, math.inf)]
        for _ in range(_MOST_ELEMENTS):
            if not waiting:
                break
            _, level, _, cause, before = heapq.heappop(waiting)
            self._find_steps(cause, before)
            if level > depth and cause.steps:
                cause.steps, cause.omitted, cause.origin = [], 0, "limit"
            shown = {(step.store.buffer, step.store.index) for step in cause.steps}
            for step in cause.steps:
                store = step.store
                for operand in dict.fromkeys(store.operands):
                    if (operand.buffer, operand.index) not in shown or (step is cause.steps[0] and not cause.omitted):
                        child = Cause(
                            store.kernel, store.call, operand.buffer, operand.index or (), operand.value, origin="limit"
                        )
                        step.operands.append(child)
                        heapq.heappush(waiting, (_is_finite(child.value), level + 1, next(order), child, store.number))

    def _history(self, call: int, buffer: str, index: tuple[int, ...]) -> list[Store]:
        return [each for each in self._log.stores(self.calls[call], Selection(buffer, index)) if not each.fault]

    def _find_steps(self, cause: Cause, before: float) -> None:
        stores = [each for each in self.history(cause.call, cause.buffer, cause.index) if each.number < before]
        tensor = next((each for each in self.tensors if (each.entry, each.name) == (cause.call, cause.buffer)), None)
        if not stores and tensor and (found := self._producer(tensor)):
            shape, produced_shape = (msgspec.json.decode(each.shape) for each in (tensor, found))
            if all(0 <= at < size for at, size in zip(cause.index, shape, strict=False)) and len(shape) == len(
                cause.index
            ):
                index = tuple(map(int, np.unravel_index(np.ravel_multi_index(cause.index, shape), produced_shape)))
                if found.role == "input":
                    cause.origin, cause.source = "input", f"{found.name}{list(index)} of {self.calls[found.entry].text}"
                    return
                if not (stores := self.history(found.entry, found.name, index)):
                    cause.origin, cause.source = (
                        "not logged",
                        f"{found.name}{list(index)} of {self.calls[found.entry].text}",
                    )
                    return
        if stores and (cause.value is None or repr(stores[-1].new) == repr(cause.value)):
            cause.value, cause.origin = stores[-1].new, None
            chain = _accumulation(stores)
            kept = _worth_showing(chain)
            cause.steps, cause.omitted = [Step(store) for store in kept], len(chain) - len(kept)
        elif self._has_fault:
            cause.origin = "not logged"
        elif tensor and not stores and (tensor.role == "input" or self._is_whole(cause.call)):
            cause.origin = "argument" if self.calls[cause.call].parent in self.calls else "input"
        else:
            cause.origin = "uninitialised" if not stores and self._is_whole(cause.call) else "not logged"

    def _is_whole(self, call: int) -> bool:
        return bool(self._is_complete and call not in self._incomplete_calls)

    def _producer(self, tensor: records.Tensor) -> records.Tensor | None:
        """The kernel output or program input that a call's tensor is, if one is on record."""
        call = self.calls[tensor.entry]
        enclosing = {row.id for row in self._reader.ancestors(call)}
        has_inner_calls = {row.parent for row in self.calls.values()}

        # A Relax function's output comes from a kernel inside it; a kernel's input, from one before it.
        deadline = (call.ended or 0) if call.id in has_inner_calls and tensor.role == "output" else call.started

        def rank(other: records.Tensor) -> tuple[int, int] | None:
            row = self.calls[other.entry]
            same_memory = other.address == tensor.address
            if other.hash != tensor.hash or other.dtype != tensor.dtype or row.id == call.id:
                return None
            if other.role == "input":
                return (1, -row.started) if row.id in enclosing and same_memory else None
            if row.id in has_inner_calls or row.ended is None or row.ended > deadline:
                return None
            # Inside one graph, equal values in other memory are a coincidence. Between calls they may be a copy.
            return (2, row.started) if same_memory else None if enclosing & self.calls.keys() else (0, row.started)

        ranked = [(order, position) for position, other in enumerate(self.tensors) if (order := rank(other))]
        return self.tensors[max(ranked)[1]] if ranked else None


def why(
    reader: RunReader, buffer: str, index: tuple[int, ...], kernel: str | None, call: int | None, depth: int
) -> Cause:
    walk, where = _Walk(reader), f"the routine logs of run {reader.info.id}"
    if not walk.logged:
        raise TracerError(f"run {reader.info.id} has no routine logs. Record it with TRACER=T.")
    if kernel is not None and kernel not in (names := [row.text for row in walk.calls.values()]):
        raise unknown("kernel", kernel, names, where)
    if call is not None and call not in walk.calls:
        raise unknown("call", str(call), map(str, walk.calls), where)

    def is_chosen(row: Row) -> bool:
        return kernel in (None, row.text) and call in (None, row.id)

    # The last call that stored to a buffer of that name; else one with such a tensor, or graph variable.
    writers = [row for row in walk.logged if is_chosen(row) and buffer in walk.buffers(row)]
    tensors = [each for each in walk.tensors if is_chosen(walk.calls[each.entry])]
    named = sorted(
        (each for each in tensors if buffer in (each.name, each.label)), key=lambda each: each.role == "output"
    )
    if writers:
        row = next((row for row in writers[::-1] if walk.history(row.id, buffer, index)), None)
        if row is None:
            rank = walk.buffers(writers[-1])[buffer]
            cause = f"{buffer} has {rank} axes" if rank != len(index) else "`tracer stores` lists those that are"
            raise TracerError(f"no store to {buffer}{list(index)} is in {where}; {cause}.")
        root = Cause(row.text, row.id, buffer, index, None)
    elif named:
        row, shape = walk.calls[named[-1].entry], msgspec.json.decode(named[-1].shape)
        if len(shape) != len(index) or not all(0 <= at < size for at, size in zip(index, shape, strict=True)):
            raise TracerError(f"{buffer} has the shape {shape}, so there is no element {list(index)}.")
        values = Tensor(reader, row, named[-1]).values
        root = Cause(row.text, row.id, named[-1].name, index, None if values is None else values[index].item())
    else:
        stored = (name for row in walk.logged if is_chosen(row) for name in walk.buffers(row))
        raise unknown("buffer", buffer, [*stored, *(each.name for each in tensors)], where)
    walk.explain(root, depth)
    return root


def _is_finite(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _accumulation(stores: list[Store]) -> list[Store]:
    """The last store, after those that it builds on by reading its own element, as in a reduction."""
    start = len(stores) - 1
    while start and any(
        (each.buffer, each.index) == (stores[start].buffer, stores[start].index) for each in stores[start].operands
    ):
        start -= 1
    return stores[start:]


def _worth_showing(chain: list[Store]) -> list[Store]:
    if not _is_finite(chain[-1].new):  # The store from which on it was never finite again.
        return [list(itertools.takewhile(lambda store: not _is_finite(store.new), reversed(chain)))[-1]]
    return chain if len(chain) <= _LONGEST_WHOLE_CHAIN else chain[-_CHAIN_END:]
