"""The functions and kernels whose calls take another time."""

import statistics
from collections.abc import Iterator

import msgspec

from tracer.compare.ir.code import changed_code, functions_in_code
from tracer.compare.ir.passes import lasting_difference
from tracer.compare.pair import Pair
from tracer.compare.results import FunctionTimeChange, KernelTimeChange
from tracer.compare.time.causes import Explanation
from tracer.compare.time.groups import KernelGroup, groups_of
from tracer.compare.time.noise import LEAST_COUNT, Measurement, measure
from tracer.compare.time.workloads import Workload, workloads_of
from tracer.store.read.call_times import timed_calls, times_of
from tracer.store.read.model_nodes import distinct
from tracer.store.read.reader import RunReader
from tracer.text.words import counted, duration

_LEAST_SHARE = 0.05  # Of the time in calls, or of a call, for a function or a kernel to matter.
_LEAST_SECONDS = 5e-6  # Recording itself moves a call by about this much.
_LEAST_CONTROL_SECONDS = 20e-6
_LEAST_PART_OF_CHANGE = 0.2
_TIME_SLICE = 5e-3  # Some of the calls that are shorter than this run without a wait, even on a busy machine.
_MOST_KERNELS = 4
_MORE = "Call it five times or more, or give time_evaluator repeat=5"
_AGAIN = "Record both runs again on a quiet machine"


def compare_calls(pair: Pair) -> list[FunctionTimeChange]:
    """The greatest change first."""
    in_a, in_b = map(timed_calls, pair.runs)
    weighty = _weighty(pair.a) | _weighty(pair.b)
    found = [
        change
        for name in sorted(in_a.keys() & in_b.keys())
        for change in _changes_of(
            pair, name, workloads_of(in_a[name], in_b[name], _LEAST_SHARE), is_weighty=name in weighty
        )
    ]
    for name in sorted(weighty - (in_a.keys() & in_b.keys())):
        is_launch = any(each.name == name and each.is_launch for run in pair.runs for each in run.call_totals())
        reason = (
            "only its launches were timed. Use time_evaluator" if is_launch else "one run has no finished call of it"
        )
        _undecided(pair, f"the time of {name}: {reason}")
    return sorted(found, key=lambda each: (bool(each.machine), -abs(each.b - each.a), each.function))


def _changes_of(pair: Pair, name: str, workloads: list[Workload], *, is_weighty: bool) -> Iterator[FunctionTimeChange]:
    whole, compared = sum(each.seconds for each in workloads), pair.result.compared
    counted_before = compared["timed function"]
    for workload in workloads:
        matters = is_weighty and workload.seconds >= _LEAST_SHARE * whole
        if workload.a and workload.b:
            if change := _Function(pair, name, workload, matters=matters).change():
                yield msgspec.structs.replace(change, workload=workload.title or None)
        elif matters:
            _undecided(pair, f"the time of {name} {workload.title}: only one run has such calls")
    if compared["timed function"] > counted_before:
        compared["timed function"] = counted_before + 1


def _weighty(run: RunReader) -> set[str]:
    """The functions that the program calls, but for those that take next to none of its time."""
    called = {row.text for row in run.outermost_call_rows()}
    totals = [each for each in run.call_totals() if each.name in called]
    whole = sum(each.nanoseconds for each in totals)
    return {each.name for each in totals if each.nanoseconds >= _LEAST_SHARE * whole}


def _undecided(pair: Pair, reason: str) -> None:
    """Time counts toward the verdict only where it alone is asked for."""
    if pair.focus.only == "time":
        pair.not_compared(reason)


class _Function:
    def __init__(self, pair: Pair, name: str, workload: Workload, *, matters: bool) -> None:
        a, b = times_of(pair.a, workload.a), times_of(pair.b, workload.b)
        self._title = f"{name} {workload.title}".rstrip()
        self._pair, self._name, self._a, self._b, self._matters = pair, name, a, b, matters
        self._itself = KernelGroup(frozenset([name]), frozenset([name]))
        self._has_kernels = bool(a.kernels and b.kernels)
        # From log_level 2 on, a function's own time includes the recording of its kernels' tensors.
        is_slowed = self._has_kernels and any(run.info.setting("log_level") >= 2 for run in pair.runs)
        seconds = ([sum(call.values()) for call in x.kernels] if is_slowed else x.seconds for x in (a, b))
        self._whole = measure(*seconds, are_alike=workload.has_one_shape)

    def change(self) -> FunctionTimeChange | None:
        pair, whole = self._pair, self._whole
        groups = {each: self._measure(each) for each in groups_of(self._a, self._b)} if self._has_kernels else {}
        moved = {group: each for group, each in groups.items() if each.is_change() and self._is_notable(each)}
        if not (moved or (whole.is_change() and self._is_notable(whole))):
            self._report_no_change()
            return None
        pair.result.compared["timed function"] += 1
        drift = self._drift(groups)
        ranked = sorted(moved, key=lambda group: -abs(moved[group].b - moved[group].a))
        beyond = [group for group in ranked if moved[group].is_change(drift)]
        shown = beyond if pair.focus.everything else beyond[:_MOST_KERNELS]
        if kernels := list(self._kernel_changes({group: moved[group] for group in shown})):
            more = len(beyond) - len(shown)
            return FunctionTimeChange(self._name, whole.a, whole.b, whole.samples, kernels, more_kernels=more)
        return self._change_of_the_whole(ranked, drift)

    def _measure(self, group: KernelGroup) -> Measurement:
        return measure(self._a.of_kernels(group.a), self._b.of_kernels(group.b))

    def _is_notable(self, part: Measurement) -> bool:
        return abs(part.b - part.a) >= max(_LEAST_SECONDS, _LEAST_SHARE * min(self._whole.a, self._whole.b))

    def _report_no_change(self) -> None:
        whole, name = self._whole, self._title
        if whole.is_precise:
            self._pair.result.compared["timed function"] += 1
            return
        figures = f"{duration(whole.a)} -> {duration(whole.b)} a call"
        if whole.samples < LEAST_COUNT:
            reason = (
                f"the time of {name}, {figures}: {counted(whole.samples, 'measurement')} cannot show noise. {_MORE}"
            )
        elif not whole.have_like_means:
            reason = (
                f"the time of {name}, {figures}: its quick calls agree, but on average one run's take "
                f"{whole.ratio_of_means:.1f} times as long. {_AGAIN}, or time each kind of call with time_evaluator"
            )
        else:
            reason = (
                f"the time of {name}, {figures}: its calls vary so much that a ratio under {whole.threshold:.1f} would "
                "not show. Record on a quieter machine, or with more calls"
            )
        result = self._pair.result
        if self._matters and self._pair.focus.only == "time":
            self._pair.not_compared(reason)
        elif (result.ir or result.code) and abs(whole.b - whole.a) > max(1e-3, min(whole.a, whole.b)):
            self._pair.note(f"not judged is {reason}")

    def _drift(self, groups: dict[KernelGroup, Measurement]) -> float:
        """How far the machine has moved the time, going by the unchanged kernels or by waits for a processor."""
        changed = changed_code(self._pair)
        same = (each for group, each in groups.items() if group.a == group.b and changed.isdisjoint(group.a))
        ratios = [each.b / each.a for each in same if min(each.a, each.b) > _LEAST_CONTROL_SECONDS]
        by_controls = statistics.median(ratios) if ratios and not self._input_change() else 1.0
        return (max if self._whole.b > self._whole.a else min)(by_controls, self._ratio_from_waiting())

    def _kernel_changes(self, moved: dict[KernelGroup, Measurement]) -> Iterator[KernelTimeChange]:
        """Those that something in the record explains."""
        for group, times in moved.items():
            explanation = Explanation(self._pair, group, self._name, self._calls_of(group))
            if repeats := self._change_of_repeats(group):
                caller = explanation if explanation.differs else Explanation(self._pair, self._itself, self._name)
                yield self._described(group, times, caller, [repeats])
            elif explanation.differs:
                one_sided = self._measure(KernelGroup(group.a - group.b, group.b - group.a))
                is_minor = abs(one_sided.b - one_sided.a) < _LEAST_PART_OF_CHANGE * abs(times.b - times.a)
                yield self._described(group, times, explanation, explanation.causes(in_shared_kernels=is_minor))

    def _calls_of(self, group: KernelGroup) -> tuple[int, ...]:
        return tuple(
            sum(x.kernel_calls[name] for name in names) for x, names in zip((self._a, self._b), group, strict=True)
        )

    def _change_of_repeats(self, group: KernelGroup) -> str | None:
        old, new = self._calls_of(group)
        return (
            f"called {counted(new, 'time')} in each call, and before {old}"
            if group.a == group.b and old != new
            else None
        )

    def _described(
        self, group: KernelGroup, times: Measurement, explanation: Explanation | None, causes: list[str]
    ) -> KernelTimeChange:
        own, names = (self._b, group.b) if group.b else (self._a, group.a)
        slowest_first = sorted(names, key=lambda name: (-sum(own.of_kernels(frozenset([name]))), name))
        nodes = distinct(node for name in slowest_first for node in own.nodes.get(name, ()))
        change = KernelTimeChange(slowest_first[0], times.a, times.b, causes, nodes, sorted(group.a), sorted(group.b))
        if explanation:
            change.pass_name, change.reference = explanation.pass_name, explanation.reference
            change.differs_from_the_start = explanation.differs_from_the_start
        return change

    def _change_of_the_whole(self, moved: list[KernelGroup], drift: float) -> FunctionTimeChange | None:
        """Where no kernel's own IR explains it, or the kernels were not seen."""
        pair, whole, itself = self._pair, self._whole, self._itself
        group, times = (moved[0], self._measure(moved[0])) if moved else (itself, whole)
        kernel = None
        if not self._has_kernels:
            kernel = None if self._was_kept_waiting() else self._unseen_kernel(itself)
        elif not moved and whole.is_change(drift) and (own := Explanation(pair, itself, self._name)).differs:
            kernel = self._described(itself, whole, own, ["the time is spent between its kernels"])
        is_same_code = not (changed_code(pair) & {self._name, *self._a.kernel_calls, *self._b.kernel_calls})
        if kernel is None and is_same_code and (causes := self._circumstances()):
            kernel = self._described(group, times, None, causes)
        if kernel:
            return FunctionTimeChange(self._name, whole.a, whole.b, whole.samples, [kernel])
        if not whole.is_change():
            _undecided(pair, f"the time of {self._title}, whose kernels moved for no cause in the record. {_AGAIN}")
            return None
        _undecided(pair, f"the time of {self._title}, since the machine may differ. {_AGAIN}")
        return FunctionTimeChange(self._name, whole.a, whole.b, whole.samples, [], self._machine(is_same_code))

    def _machine(self, is_same_code: bool) -> str:
        if self._was_kept_waiting():
            return "the slower run waited for a processor, so the machine was busy"
        if is_same_code:
            return "its code and the shapes of its inputs are the same, so the machine or the inputs' values differ"
        return "the kernels whose code differs do not account for that, so the machine or the inputs' values differ"

    def _unseen_kernel(self, itself: KernelGroup) -> KernelTimeChange | None:
        """The function is a kernel itself, or was timed as a whole. Then any kernel that differs may be the cause."""
        pair, changed = self._pair, changed_code(self._pair)
        if self._name in changed or not changed:
            own = Explanation(pair, itself, self._name)
            return self._described(itself, self._whole, own, own.causes()) if own.differs else None
        if self._name in functions_in_code(pair.b) or not lasting_difference(pair, None):
            return None
        group = KernelGroup(*(frozenset(changed & functions_in_code(run).keys()) for run in pair.runs))
        # `save_function` gives a function a name that the IR does not have.
        others = Explanation(pair, group, self._name if lasting_difference(pair, self._name) else None)
        return self._described(itself, self._whole, others, others.causes())

    def _circumstances(self) -> list[str]:
        """What differs though the IR and the code are the same."""
        versions = [each.name for each in self._pair.result.versions if each.name in ("tvm", "tilelang")]
        causes = [self._input_change(), *(f"another version of {name}" for name in versions)]
        return [f"the IR and the code are the same, but {each}" for each in causes if each][:1]

    def _input_change(self) -> str:
        """Other values alone seldom change a time, and random inputs must not turn noise into an alarm."""
        old, new = (
            [each for each in run.tensors(times.first.id) if each.role == "input"]
            for run, times in zip(self._pair.runs, (self._a, self._b), strict=True)
        )
        for x, y in zip(old, new, strict=False):
            if (x.dtype, x.shape) != (y.dtype, y.shape):
                return f"the inputs differ: {y.name} was {x.dtype}{x.shape}, and is {y.dtype}{y.shape}"
            if x.shape in ("[]", [], ()) and "int" in x.dtype and x.summary != y.summary:
                return f"the inputs differ: {y.name} has another value"
        return ""

    def _was_kept_waiting(self) -> bool:
        """Whether the slower run's thread lacked a processor for long enough to explain the change."""
        return self._whole.is_change() and not self._whole.is_change(self._ratio_from_waiting())

    def _ratio_from_waiting(self) -> float:
        old, new = self._a.cpu_share, self._b.cpu_share
        return old / new if old and new and max(self._whole.a, self._whole.b) >= _TIME_SLICE else 1.0
