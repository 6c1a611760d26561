"""The comparison of the two runs that a request names, and the links from its differences to their causes."""

import functools
from collections.abc import Hashable, Iterator
from typing import Any

from tracer.api.comparing import settings_between
from tracer.compare.results import Comparison, CompileTimeChange, FunctionTimeChange, PassEffect, ValueDifference
from tracer.compare.rules import Focus, Tolerance
from tracer.compare.runs import compare_runs
from tracer.compare.values.differences import MOST_MEASURED
from tracer.store.read.passes import PassTree
from tracer.text.words import element
from tracer.viewer.links import Link, change_link, input_link, link, node_links, pass_named
from tracer.viewer.request import ApiRequest, ResultCache, edition_of

_MOST_QUOTED = 20

_comparisons: ResultCache[Comparison] = ResultCache(3)


def compared(request: ApiRequest, only: str | None = None) -> tuple[Hashable, Comparison]:
    """With its key. A live run is compared as it was at the page's `moment`, so that the steps keep their numbers."""
    (a, b), given = (request.reader("with"), request.reader()), _given(request)
    moment = request.optional("moment", str)
    key = *((each.info.key, moment) if each.info.is_live else edition_of(each) for each in (a, b)), *given.items(), only

    def compare() -> Comparison:
        focus = Focus(only, everything=True, caps_values=True)
        result = compare_runs(a, b, settings_between(a.info, b.info, given), focus)
        if len(result.tensors) >= MOST_MEASURED or "unmeasured calls" in result.differing:
            rest = f"the tensors after the first {len(result.tensors):,} that differ; tracer diff --all measures them"
            result.not_compared.append(rest)
        return result

    return key, _comparisons.get(key, compare)


def tolerance_of(request: ApiRequest) -> Tolerance:
    """What the address leaves out is as `tracer diff` would have it."""
    settings = settings_between(request.reader("with").info, request.reader().info, _given(request))
    return Tolerance(settings.diff_atol, settings.diff_rtol)


def _given(request: ApiRequest) -> dict[str, Any]:
    return {f"diff_{name}": value for name in ("atol", "rtol") if (value := request.optional(name, str))}


class Causes:
    def __init__(self, request: ApiRequest, result: Comparison) -> None:
        self._result = result
        self._readers = {"b": request.reader(), "a": request.reader("with")}
        self._other, self._own = request.get("with", str), request.get("run", str)
        self._passes = functools.cache(lambda side: PassTree(self._readers[side]))

    def all(self) -> list[Link]:
        """Those of the first difference of each kind. Links to one place come once."""
        result = self._result
        first = (each for each in result.passes if result.ir and each.reference == result.ir.reference)
        found = [*self.of(next(first, None)), *self.of(result.value), *self.of_times()]
        return list({each["label"]: each for each in found}.values())

    def of_times(self) -> Iterator[Link]:
        for change in [*self._result.times[:1], self._result.compile_time]:
            yield from self.of(change)

    def of(self, difference: object) -> list[Link]:
        if isinstance(difference, PassEffect):
            return self._of_pass(difference)
        if isinstance(difference, ValueDifference):
            return self._of_value(difference)
        if isinstance(difference, FunctionTimeChange):
            kernels = difference.kernels
            passes = [each for kernel in kernels for each in self._to_change(kernel.reference, kernel.kernel)]
            found = [*passes, *(each for kernel in kernels for each in node_links(kernel.nodes))]
            return list({each["label"]: each for each in found}.values())
        if isinstance(difference, CompileTimeChange):
            found = self._to_change(difference.grown_by or difference.step, None)
            return [each | {"label": f"Compile time: {each['label']}"} for each in found]
        return []

    def _of_pass(self, effect: PassEffect) -> list[Link]:
        first = next((each for each in effect.functions if not each.is_renaming), None)
        name = first.names[-1] if first else None
        changed = [each for each in first.stretches if not each.same] if first else []
        quoted = [line for each in changed for line in (each.a if effect.only_in == "a" else each.b)][:_MOST_QUOTED]
        if not effect.is_input:
            return self._to_change(effect.reference, name, quoted, effect.only_in)
        node = pass_named(self._passes("b"), effect.reference) if effect.only_in != "a" else None
        return [input_link(self._readers["b"], node, name, quoted)] if node else []

    def _to_change(
        self, reference: str | None, function: str | None, quoted: list[str] | None = None, only_in: str | None = None
    ) -> list[Link]:
        """In the later run, unless the pass changed something only in the earlier."""
        nodes = [(side, node) for side in only_in or "ba" if (node := pass_named(self._passes(side), reference))]
        for side, node in sorted(nodes, key=lambda each: each[1].is_idle)[:1]:
            where = {"run": self._other, "with": self._own} if side == "a" else {}
            found = change_link(self._readers[side], node, function, quoted or (), **where)
            return [found | {"label": f"{found['label']} in run {self._other}"} if where else found]
        return []

    def _of_value(self, value: ValueDifference) -> list[Link]:
        is_whole_result = value.role == "output" and not value.caller
        in_model = [] if is_whole_result else node_links(value.nodes)
        if not value.tensors:
            return in_model
        against, tensor = value.tensors
        # With no element to show, the shapes differ or the values were not kept.
        at = value.index is not None and {"against": against, "at": ",".join(map(str, value.index)), "cell": True}
        label = f"{element(value.buffer, value.index)} in Values"
        return [link(label, "values", tensor=tensor, **(at or {})), *in_model]
