"""The values that differ, in order: in each call its inputs, then its kernels, then its outputs, then its stores."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import msgspec

from tracer.compare.pair import Pair
from tracer.compare.results import Caller, ValueDifference
from tracer.compare.sequences import paired_in_any_order
from tracer.compare.values.call_alignment import paired_calls, unforced
from tracer.compare.values.calls import CallGraph, Graphs, RecordedCall, call_at, top_calls, with_inner
from tracer.compare.values.graph_matching import matching_values
from tracer.compare.values.long_loops import LoopPairing, is_long
from tracer.compare.values.stores import StoreComparer
from tracer.compare.values.tensors import have_equal_bytes, tensor_difference
from tracer.errors import unknown
from tracer.store.format.records import TensorRecord
from tracer.store.read.call_digests import has_fingerprints
from tracer.store.read.model_nodes import NodeFilter
from tracer.store.read.reader import RunReader
from tracer.store.read.steps import Steps
from tracer.store.read.tensors import Tensor
from tracer.text.words import counted, counted_with

MOST_MEASURED = 2000  # Past this many differing tensors, the rest are only counted, unless all are asked for.
_MOST_MEASURED_IN_A_LOOP = 500
_MOST_MET = 100_000

_Tensors = list[tuple[TensorRecord | None, TensorRecord | None]]


class _Calls(NamedTuple):
    """Two calls that stand in each other's place. `caller` is the one around `b`."""

    a: RecordedCall
    b: RecordedCall
    caller: Caller | None = None


def compare_values(pair: Pair) -> ValueDifference | None:
    return _ValueComparer(pair).first_difference()


class _ValueComparer:
    def __init__(self, pair: Pair) -> None:
        self._pair, self._result = pair, pair.result
        self._nodes = NodeFilter.checked(pair.focus.node, *pair.runs)
        self._stores = StoreComparer(pair)
        self._steps = Steps(pair.b)
        self._by_fingerprint = all(map(has_fingerprints, pair.runs))
        self._graphs = Graphs(pair, pair.a), Graphs(pair, pair.b)
        self._matching = functools.cache(matching_values)
        self._unmatched: Counter[tuple[RunReader, str]] = Counter()
        self._met: set[Hashable] = set()
        self._first: ValueDifference | None = None
        self._unjudged: tuple[int, str | None] | None = None  # How many hashed tensors, and the call of the first.

    def first_difference(self) -> ValueDifference | None:
        pair = self._pair
        _check_kernel(pair)
        for a, b in self._pairs_of_long_runs() if is_long(pair) else self._pairs_of_short_runs():
            self._compare(_Calls(a, b))
        for (run, why), count in (+self._unmatched).items():
            outputs, other = f"{counted(count, 'kernel output')} of {pair.name(run)}", pair.name(pair.other(run))
            pair.not_compared(f"{outputs} with no counterpart in {other}, which {why}")
        if tolerated := self._result.differing.pop("tolerated", 0):
            pair.note(f"{counted_with(tolerated, 'tensor', 'differs', 'differ')} only within the tolerance")
        if self._unjudged:
            (count, call), noun = self._unjudged, "hashed tensor"
            how = f": --record-in-full={call} keeps the first" if call else ""
            pair.not_compared(f"the values of {counted(count, noun)}, which were not kept{how}")
        return self._first

    def _pairs_of_short_runs(self) -> list[tuple[RecordedCall, RecordedCall]]:
        in_a, in_b = (top_calls(run, by_fingerprint=self._by_fingerprint) for run in self._pair.runs)
        return paired_calls(self._pair, in_a, in_b)

    def _pairs_of_long_runs(self) -> Iterator[tuple[RecordedCall, RecordedCall]]:
        pair, focus = self._pair, self._pair.focus
        is_narrowed = bool(focus.kernel or focus.node)
        keeps_equal = is_narrowed or self._stores.has_stores()
        pairs = LoopPairing(pair, keeps_equal=keeps_equal, by_fingerprint=self._by_fingerprint).pairs
        for done, entries in enumerate(pairs):
            has_enough = self._first and len(self._result.tensors) >= _MOST_MEASURED_IN_A_LOOP
            if has_enough and not (focus.measures_all or is_narrowed or self._stores.has_stores()):
                self._result.differing["unmeasured calls"] = len(pairs) - done
                return
            a, b = (
                call_at(run, int(entry), has_inner_tensors=pair.level >= 2, by_fingerprint=self._by_fingerprint)
                for run, entry in zip(pair.runs, entries, strict=True)
            )
            if len(self._met) > _MOST_MET:
                self._met.clear()
            if a and b:
                yield a, b

    def _compare(self, calls: _Calls) -> None:
        a, b, _ = calls
        # By position, not role: where the roles were inferred, an output that stayed as it was reads as an input.
        is_kernel = not (a.inner or b.inner) and len({each.position for each in a.tensors}) == len(a.tensors)
        is_chosen = self._is_chosen(calls)
        keys = lambda each: (each.role, each.position), lambda each: each.position if is_kernel else id(each)
        tensors = paired_in_any_order(a.tensors, b.tensors, *keys) if is_chosen else []
        if self._nodes and not (is_chosen or self._pair.focus.kernel or calls.caller):
            tensors = self._chosen_arguments(calls, paired_in_any_order(a.tensors, b.tensors, *keys), self._nodes)
        self._result.compared["call"] += is_chosen
        before = self._result.differing["tensors"]
        for old, new in tensors:
            if _is_input(old, new):
                self._compare_tensors(calls, old, new)
        if self._pair.level >= 2 and (a.inner or b.inner):
            self._compare_kernels(a, b)
        for old, new in tensors:
            if not _is_input(old, new):
                self._compare_tensors(calls, old, new)
        # Stores are many, so they are searched only where the tensors have shown nothing.
        tensors_agree = before == self._result.differing["tensors"]
        is_wanted = self._first is None or (self._pair.focus.everything and tensors_agree)
        if is_chosen and is_wanted and (store := self._stores.difference(a.row, b.row)):
            store = msgspec.structs.replace(store, nodes=self._pair.b.nodes.of_call(b.row))
            self._keep(calls, store, "kernels' stores")

    def _is_chosen(self, calls: _Calls) -> bool:
        return self._is_in_focus(self._pair.a, calls.a) or self._is_in_focus(self._pair.b, calls.b)

    def _is_in_focus(self, run: RunReader, call: RecordedCall) -> bool:
        is_of_the_node = not self._nodes or self._nodes.finds(run.nodes.of_call(call.row))
        return is_of_the_node and self._pair.focus.kernel in (None, call.name())

    def _chosen_arguments(self, calls: _Calls, tensors: _Tensors, chosen: NodeFilter) -> _Tensors:
        """Those of a Relax function that are weights or results of the chosen nodes."""

        def is_chosen(run: RunReader, call: RecordedCall, tensor: TensorRecord | None) -> bool:
            return tensor is not None and chosen.finds(run.nodes.of_tensor(call.row, tensor))

        pair = self._pair
        return [
            (old, new) for old, new in tensors if is_chosen(pair.a, calls.a, old) or is_chosen(pair.b, calls.b, new)
        ]

    def _compare_kernels(self, a: RecordedCall, b: RecordedCall) -> None:
        """Kernels are numbered as they are met, so equal names alone do not prove that two do the same job."""
        in_a, in_b = unforced(self._pair, a.inner, b.inner)

        def agree_in(key: Callable[[RecordedCall], Hashable]) -> bool:
            return list(map(key, in_a)) == list(map(key, in_b))

        is_in_step = agree_in(RecordedCall.name)
        if not (is_in_step and agree_in(RecordedCall.everything)):
            old, new = self._graphs[0].behind(a), self._graphs[1].behind(b)
            if old and new and not (is_in_step and old.graph.wiring == new.graph.wiring):
                return self._compare_graph_values(a, b, old, new)
            is_in_step = is_in_step and agree_in(RecordedCall.shapes)
        pairs = paired_in_any_order(in_a, in_b, RecordedCall.name if is_in_step else RecordedCall.inputs)
        for x, y in pairs:
            if x and y:
                self._compare(_Calls(x, y, Caller(b.name(), b.row.id)))
        alone = [x for x, y in pairs if x and not y], [y for x, y in pairs if y and not x]
        return self._count_unmatched(_Calls(a, b), alone, set())

    def _compare_graph_values(self, a: RecordedCall, b: RecordedCall, old: CallGraph, new: CallGraph) -> None:
        held = [
            (old.holders[x], new.holders[y], x.name if self._pair.is_backward else y.name)
            for x, y in self._matching(old.graph, new.graph)
            if x in old.holders and y in new.holders and old.holders[x].tensor.shape == new.holders[y].tensor.shape
        ]
        for x, y, name in sorted(held, key=lambda each: (each[0] if self._pair.is_backward else each[1]).position):
            calls = _Calls(x.call, y.call, Caller(b.name(), b.row.id))
            if self._is_chosen(calls):
                self._result.compared["call"] += 1
                self._compare_tensors(calls, x.tensor, y.tensor, name)
        if self._stores.has_stores():
            self._pair.not_compared(f"the stores inside the kernels of {b.name()}, which are other kernels in each run")
        matched = {id(holder.tensor) for each in held for holder in each[:2]}
        self._count_unmatched(_Calls(a, b), (a.inner, b.inner), matched)

    def _count_unmatched(
        self, outer: _Calls, kernels: tuple[list[RecordedCall], list[RecordedCall]], matched: set[int]
    ) -> None:
        for run, calls, other in zip(self._pair.runs, kernels, (outer.b, outer.a), strict=True):
            why = "fused or computed that part differently" if other.row.status == "ok" else "did not finish the call"
            chosen = (call for call in with_inner(calls) if self._is_in_focus(run, call))
            outputs = (each for call in chosen for each in call.tensors if each.role == "output")
            self._unmatched[run, why] += sum(id(each) not in matched for each in outputs)

    def _compare_tensors(
        self, calls: _Calls, old: TensorRecord | None, new: TensorRecord | None, graph_value: str | None = None
    ) -> None:
        pair, (a, b, caller) = self._pair, calls
        if not (old and new):
            alone, run = (old, pair.a) if old else (new, pair.b)
            return pair.not_compared(f"{alone and alone.name} of {b.name()}, which only {pair.name(run)} has")
        self._result.compared["tensor"] += 1
        if (old.hash, old.dtype, old.shape) == (new.hash, new.dtype, new.shape):
            return None
        tensors = Tensor(pair.a, a.row, old), Tensor(pair.b, b.row, new)
        is_hashed = any(each.is_hashed for each in tensors) and (old.dtype, old.shape) == (new.dtype, new.shape)
        if is_hashed and (are_equal := have_equal_bytes(*tensors)):
            return None
        if is_hashed and (are_equal is None or pair.tolerance):
            count, call = self._unjudged or (0, self._to_record_in_full(calls))
            self._unjudged = count + 1, call
            return None
        is_repeat = (old.hash, new.hash) in self._met
        self._met.add((old.hash, new.hash))
        if is_repeat and caller and new.role == "input":  # What an earlier kernel wrote, or the program gave.
            return None
        if self._first and len(self._result.tensors) >= MOST_MEASURED and not pair.focus.measures_all:
            self._result.differing["unmeasured tensors" if pair.tolerance else "tensors"] += 1
            return None
        if (found := tensor_difference(pair, *tensors, types_count=graph_value is None)) is None:
            return None
        is_constant = caller and new.role == "input" and not new.label and any(each.label for each in b.tensors)
        stores = None
        if self._first is None and found.index is not None and new.role == "output":
            stores = self._stores.behind(a.row, old.name, b.row, new.name, found.index)
        found = msgspec.structs.replace(
            found,
            role="constant" if is_constant else found.role,
            graph_value=graph_value or new.label or None,
            stores=stores,
            nodes=tensors[1].nodes or tensors[0].nodes,
            tensors=(tensors[0].key, tensors[1].key),
            is_hashed=is_hashed,
            record_in_full=self._to_record_in_full(calls) if is_hashed and self._first is None else None,
        )
        return self._keep(calls, found, "tolerated" if found.is_tolerated else "tensors")

    def _to_record_in_full(self, calls: _Calls) -> str | None:
        named = Steps(self._pair.a).to_record_in_full(calls.a.row.id), self._steps.to_record_in_full(calls.b.row.id)
        return ",".join(dict.fromkeys(filter(None, named))) or None

    def _keep(self, calls: _Calls, found: ValueDifference, counted_as: str) -> None:
        a, b, caller = calls
        logged_call = b.row.id if self._stores.has_stores() else None
        in_a = None if a.name() == b.name() else a.name()
        step = self._steps.around(b.row.id)
        found = msgspec.structs.replace(
            found, logged_call=logged_call, call=b.row.id, caller=caller, step=step, kernel_in_a=in_a
        )
        self._result.differing[counted_as] += 1
        if len(self._result.tensors) < MOST_MEASURED or self._pair.focus.measures_all or not found.is_tolerated:
            self._result.tensors.append(found)
        if not found.is_tolerated:
            self._first = self._first or found
            self._result.entries.add(b.row.id)


def _is_input(a: TensorRecord | None, b: TensorRecord | None) -> bool:
    return all(each.role == "input" for each in (a, b) if each)


def _check_kernel(pair: Pair) -> None:
    if (kernel := pair.focus.kernel) is None:
        return
    if kernel not in (names := [each.name for run in pair.runs for each in run.call_totals()]):
        raise unknown("kernel", kernel, names, "either run")
