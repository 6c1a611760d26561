"""Checks one kernel, on real arguments or on seeded ones."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tvm import tirx

from tracer.adapter.pass_names import FLATTENS_BUFFERS, LOWERS_TILES
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.diagnosis.sanitizer import sensitivity
from tracer.diagnosis.sanitizer.arguments import OTHER_FILLINGS, Arguments, Signature
from tracer.diagnosis.sanitizer.findings import Source, statement_of
from tracer.diagnosis.sanitizer.histories import KernelHistory, Stage
from tracer.diagnosis.sanitizer.origins import Beginning, History
from tracer.diagnosis.sanitizer.report import Checked, NotChecked, Options, Report
from tracer.diagnosis.sanitizer.trials import Trial, run_trial
from tracer.pipeline.interpreter import Fault, Unsupported
from tracer.pipeline.interpreter.hazards import Checks, Hazard, Site
from tracer.text.words import counted, listed

_AWKWARD_SIZES = 37, 1, 130
_ROUND_SIZES = 128, 256, 1024  # For a kernel that refuses all of those.
_DIFFERENT_SIZES = 67, 19, 43, 5
_SMALL_SIZE, _MOST_ELEMENTS = 3, 1 << 23  # Beyond so many, only the sizes that are cut into tiles are large.


@dataclasses.dataclass
class _Seen:
    """A hazard, and the trial of the stage `at` that has it."""

    hazard: Hazard
    at: int
    trial: Trial


class KernelCheck:
    """`report` grows with each check. `beginnings` has where each of its findings began."""

    def __init__(self, kernel: KernelHistory, options: Options) -> None:
        self.kernel, self._options, self.report = kernel, options, Report()
        self.beginnings: list[Beginning] = []
        self.first_arguments: Arguments | None = None  # That it has taken.
        self.signature = Signature(kernel.stages[-1].host, kernel.stages[0].host, options.shapes, options.seed)
        self.depends_on_data = False
        self._known: set[tuple[Any, ...]] = set()
        self._doubted: set[tuple[Any, ...]] = set()
        self._finished: list[Checks] = []  # Of the last stage, from each trial that counts as a check.

    @property
    def depends_on_floats(self) -> bool:
        """Whether a call that differs only in those may run other statements, or compute an index from them."""
        has_branches = self._guards_loads or any(each.led_by_data for each in self._finished)
        by_branches = bool(self._unreached(by_data_alone=True)) or (has_branches and self._tests_floats)
        return self.depends_on_data and (self._makes_integers_of_floats or by_branches)

    @functools.cached_property
    def _makes_integers_of_floats(self) -> bool:
        return sensitivity.makes_integers_of_floats(self.kernel.stages[0].host)

    @functools.cached_property
    def _tests_floats(self) -> bool:
        return sensitivity.tests_floats(self.kernel.stages[0].host)

    @functools.cached_property
    def _guards_loads(self) -> bool:
        return sensitivity.guards_loads_by_data(self.kernel.stages[0].host)

    def leave_out(self, reason: str) -> None:
        if (entry := NotChecked(self.kernel.name, reason)) not in self.report.not_checked:
            self.report.not_checked.append(entry)

    def with_real(self, values: Sequence[Any]) -> None:
        arguments = self.signature.real(values)
        last, seen = self._examine(arguments)
        self._note(arguments, last, seen)
        self._with_distinct_values(arguments, last)
        self._with_notable_values(arguments, last)

    def is_safe_on_other_floats(self, values: Sequence[Any]) -> bool:
        """Whether nothing goes wrong with floats that lead all threads, or some of them, into each branch."""
        if self._makes_integers_of_floats:
            return False
        arguments, signature = self.signature.real(values), self.signature
        pools = sensitivity.notable_values(self.kernel.stages[0].host)
        fillings = (each for pool in pools for each in (pool, *([value] for value in pool[:4])))
        for varied in (signature.drawn_from(each, arguments, integers_too=False) for each in fillings):
            trial = run_trial(self.kernel.stages[-1], varied, self._options)
            if trial.obstacle or any(each.key not in self._known for each in trial.hazards):
                return False
        return not self._unreached(by_data_alone=True)

    def _with_distinct_values(self, arguments: Arguments, last: Trial) -> None:
        """Data is often all zeros or ones, and then threads that race store the same value by luck."""
        if last.checks.equal_stores:
            varied = self.signature.with_distinct_values(arguments, integers_too=not self.depends_on_data)
            races = [each for each in self._examine(varied)[1] if each.hazard.kind == "race"]
            self._add(varied, [each for each in races if not each.hazard.has_loaded_index])

    def _with_notable_values(self, arguments: Arguments, last: Trial) -> None:
        """A flag that each thread computes, such as whether its element is NaN, is the same for all on tame data."""
        if not last.checks.equal_stores or any(each.kind == "race" for each in self.report.findings):
            return None

        def races(varied: Arguments) -> list[_Seen]:
            trial = run_trial(self.kernel.stages[-1], varied, self._options)
            found = (each for each in trial.hazards if each.kind == "race" and not each.has_loaded_index)
            excused = (each for each in found if each.touches[-1].site.key in last.checks.equal_stores)
            return [
                _Seen(each, len(self.kernel.stages) - 1, trial) for each in excused if each.key not in self._doubted
            ]

        for pool in sensitivity.notable_values(self.kernel.stages[0].host):
            varied = self.signature.drawn_from(pool, arguments, integers_too=not self.depends_on_data)
            if seen := races(varied):
                return self._add(varied, seen)
            # Real integers may be indices or masks that rule it out.
            is_steered = self.depends_on_data and arguments.made_up
            if is_steered and (seen := races(self.signature.drawn_from(pool, arguments, integers_too=True))):
                return self._doubt(arguments, seen[0].hazard)
        return None

    def with_seeded(self) -> None:
        signature, refusal = self.signature, "no size that was tried meets its assumptions"
        try:
            for candidates in (_AWKWARD_SIZES, _ROUND_SIZES) if signature.has_open_sizes else [(0,)]:
                choices = [dict.fromkeys(signature.symbols, each) | signature.given for each in candidates]
                refusals = [self._with_sizes(each) for each in choices if signature.allows(each)]
                if not all(refusals):
                    if candidates is _AWKWARD_SIZES:
                        self._with_sizes_for_other_branches()
                    self._with_different_sizes()
                    self._with_several_tiles(max(candidates))
                    self._note_unreached()
                    return
                refusal = next(iter(refusals), refusal)
            self.leave_out(f"{refusal}; give its sizes with --shape")
        except Unsupported as error:
            self.leave_out(f"tracer cannot make up {error.construct.removesuffix(',')}")

    def _with_sizes(self, sizes: dict[str, int], *, may_need_equal_sizes: bool = False) -> str:
        """Returns why the kernel has refused them, if it has."""
        try:
            arguments = self.signature.seeded(sizes)
        except Fault as fault:
            return f"it {fault.event}"
        last, seen = self._examine(arguments)
        if last.fault == "division_by_zero" and arguments.made_up:
            arguments = self.signature.seeded(sizes, "positive")
            last, seen = self._examine(arguments)
        if last.has_refused:
            return last.obstacle
        seen = list(self._whatever_the_values(arguments, seen))
        if may_need_equal_sizes:
            self._doubt_sizes(sizes, [each for each in seen if each.hazard.kind != "race"])
            seen = [each for each in seen if each.hazard.kind == "race"]
        self._note(arguments, last, seen)
        if arguments.made_up and not self.depends_on_data and set(arguments.made_up) <= arguments.shapes.keys():
            self._with_distinct_values(arguments, last)
        self._with_notable_values(arguments, last)
        return ""

    def _with_several_tiles(self, largest_tried: int) -> None:
        """A size that fits into one tile shows no fault between two blocks, or between two turns of a loop."""
        signature, stages = self.signature, self.kernel.stages
        open_sizes = [each for each in signature.symbols if each not in signature.given]
        scheduled = stages[_last_before(stages, FLATTENS_BUFFERS) or 0].host
        tiled = sensitivity.sizes_for_two_tiles(scheduled, open_sizes, largest_tried)
        largest = max(tiled.values(), default=0)
        if largest and signature.elements(dict.fromkeys(open_sizes, largest) | signature.given) <= _MOST_ELEMENTS:
            tiled = {frozenset(open_sizes): largest}
        for names, size in tiled.items():
            choices = (
                {name: own if name in names else other for name in open_sizes} | signature.given
                for own, other in [(size, _SMALL_SIZE), (1 << size.bit_length(), _ROUND_SIZES[0])]
            )
            for sizes in filter(signature.allows, choices):
                if not self._with_sizes(sizes, may_need_equal_sizes=len(names) < len(open_sizes)):
                    break

    def _with_sizes_for_other_branches(self) -> None:
        """Such as a quick path for whole tiles."""
        for size in _ROUND_SIZES:
            sizes = dict.fromkeys(self.signature.symbols, size) | self.signature.given
            is_wanted = len(self._unreached(by_data_alone=False)) > len(self._unreached(by_data_alone=True))
            if is_wanted and self.signature.allows(sizes):
                self._with_sizes(sizes)

    def _with_different_sizes(self) -> None:
        """A kernel may need two of its sizes to be equal without saying so. So what this alone finds is no finding."""
        signature = self.signature
        open_sizes = [each for each in signature.symbols if each not in signature.given]
        sizes = {name: _DIFFERENT_SIZES[at % len(_DIFFERENT_SIZES)] for at, name in enumerate(open_sizes)}
        if len(open_sizes) < 2 or self.report.findings or not signature.allows(sizes | signature.given):
            return
        try:
            arguments = signature.seeded(sizes | signature.given)
        except Fault:
            return
        self._doubt_sizes(sizes, self._whatever_the_values(arguments, self._examine(arguments)[1]))

    def _doubt_sizes(self, sizes: dict[str, int], seen: Iterable[_Seen]) -> None:
        for each in (each for each in seen if each.hazard.key not in self._known):
            given = ", ".join(f"{name} = {size}" for name, size in sizes.items())
            self.leave_out(f"with {given} it {each.hazard.as_fault().event}; if sizes may differ so, give --shape")

    def _unreached(self, *, by_data_alone: bool) -> list[Site]:
        """The branches that no check has taken, and that other values might."""
        reached = {key for each in self._finished for key in each.reached}
        sites = {
            key: site
            for each in self._finished
            for key, site in each.branches.items()
            if key not in reached and (key in each.led_by_data or not by_data_alone)
        }
        return [sites[key] for key in sorted(sites)]

    def _note_unreached(self) -> None:
        if sites := self._unreached(by_data_alone=not self.signature.has_open_numbers):
            first = statement_of(sites[0])
            place = f" ({first.place})" if first.place else ""
            more = f" and {counted(len(sites) - 1, 'more such statement')}" if sites[1:] else ""
            self.leave_out(f"`{first.text}`{place}{more}, to which no seeded values lead; a real call or --shape may")

    def _whatever_the_values(self, arguments: Arguments, seen: list[_Seen]) -> Iterator[_Seen]:
        """The hazards that made-up values have not caused: those that other values leave at the same element."""
        may_be_led_astray = self.depends_on_data and bool(arguments.made_up)
        may_be_led_astray |= any(name not in arguments.shapes for name in arguments.made_up)
        others: list[list[_Seen]] = []
        for each in seen:
            hazard = each.hazard
            if not (hazard.has_loaded_index or may_be_led_astray):
                yield each
                continue
            others = others or [self._examine(self.signature.seeded(arguments.sizes, how))[1] for how in OTHER_FILLINGS]
            if all(any(_is_at_same_element(hazard, other.hazard) for other in found) for found in others):
                yield each
            elif not (hazard.has_loaded_index and hazard.kind in ("out_of_bounds", "undefined")):
                self._doubt(arguments, hazard)

    def _doubt(self, arguments: Arguments, hazard: Hazard) -> None:
        self._doubted.add(hazard.key)
        values = listed(arguments.made_up) or "its inputs"
        self.leave_out(f"on made-up values of {values} it {hazard.as_fault().event}; real ones may not do that")

    def _examine(self, arguments: Arguments) -> tuple[Trial, list[_Seen]]:
        """The trial of the last stage, and the hazards of that and of an earlier one that can show more."""
        stages = self.kernel.stages
        last = run_trial(stages[-1], arguments, self._options)
        self.depends_on_data |= last.checks.depends_on_data or self._guards_loads
        seen = [_Seen(each, len(stages) - 1, last) for each in last.hazards]
        known = {(each.hazard.kind, each.hazard.subject.buffer) for each in seen}
        for at, counts in self._earlier_stages(last):
            trial = run_trial(stages[at], arguments, self._options)
            found = [each for each in trial.hazards if counts(each) and (each.kind, each.subject.buffer) not in known]
            seen += [_Seen(each, at, trial) for each in found]
            if not trial.obstacle:
                break
        return last, seen

    def _earlier_stages(self, last: Trial) -> Iterator[tuple[int, Callable[[Hazard], bool]]]:
        """Each with the hazards that count there. Flat and merged buffers hide an index that strays from its axis."""
        stages = self.kernel.stages
        with_axes, with_tiles = (_last_before(stages, each) for each in (FLATTENS_BUFFERS, LOWERS_TILES))
        if last.obstacle.startswith("tracer cannot"):
            yield from ((at, _needs_no_barrier) for at in (with_axes, with_tiles) if at is not None)
        elif with_axes is not None and not last.obstacle and _may_stray(stages[0]):
            yield with_axes, lambda hazard: hazard.kind == "out_of_bounds"

    def _note(self, arguments: Arguments, last: Trial, seen: list[_Seen]) -> None:
        self._add(arguments, seen)
        self.first_arguments = self.first_arguments or arguments
        for reason in filter(None, [last.obstacle, *last.checks.not_checked]):
            self.leave_out(reason)
        if not last.obstacle:
            self._finished.append(last.checks)
            blocks = [sum(each[at] for each in last.checks.coverage) for at in range(2)]
            is_relevant = self.depends_on_data
            made_up = [name for name in arguments.made_up if is_relevant or name not in arguments.shapes]
            kind: Any = "real" if arguments.is_real else "seeded"
            found = Checked(self.kernel.name, kind, arguments.shapes, blocks[0], blocks[1], made_up, arguments.sizes)
            self.report.checked.append(found)

    def _add(self, arguments: Arguments, seen: list[_Seen]) -> None:
        histories: dict[int, History] = {}
        for each in seen:
            if each.hazard.key in self._known:
                continue
            self._known.add(each.hazard.key)
            stages = self.kernel.stages[: each.at + 1]
            history = histories.setdefault(each.at, History(stages, arguments, self._options, each.trial))
            beginning = history.beginning_of(each.hazard)
            if beginning.hazard is not each.hazard and (beginning.stage, beginning.hazard.key) in self._known:
                continue  # Lowering has made several statements of one.
            self._known.add((beginning.stage, beginning.hazard.key))
            cure = history.cure_for(each.hazard)
            self.report.findings.append(Source(self.kernel, arguments).finding(each.hazard, beginning, cure, each.at))
            self.beginnings.append(beginning)


def _is_at_same_element(a: Hazard, b: Hazard) -> bool:
    """Or as far outside the same axis, whatever the indices into the others."""
    has_same_operands = a.kind != "undefined" or a.reason == b.reason
    strays_alike = a.kind == "out_of_bounds" and bool(a.stray_indices & b.stray_indices)
    return a.key == b.key and (a.subject.index == b.subject.index or strays_alike) and has_same_operands


def _needs_no_barrier(hazard: Hazard) -> bool:
    """Before lowering, it is not settled which threads run two different statements."""
    return hazard.kind != "race" or hazard.is_between_blocks or hazard.touches[0].site is hazard.touches[1].site


def _last_before(stages: list[Stage], suffix: str) -> int | None:
    return next(
        (at - 1 for at, each in enumerate(stages) if at and each.step and each.step.name.endswith(suffix)), None
    )


def _may_stray(source: Stage) -> bool:
    """Whether it computes an index into several axes, or shared buffers of its author's may lie in one allocation."""
    stores = find_all(source.host, tirx.BufferStore)
    indices = [each.indices for each in (*stores, *find_all(source.host, ir.TensorLoad)) if len(each.indices) > 1]
    if any(not isinstance(index, ir.Var | tirx.IntImm) for each in indices for index in each):
        return True
    in_blocks = [each for block in find_all(source.host, ir.SBlock) for each in block.alloc_buffers]
    buffers = [*in_blocks, *(each.buffer for each in find_all(source.host, tirx.AllocBuffer))]
    return sum(each.scope().startswith("shared") for each in buffers) > 1
