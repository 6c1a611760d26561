"""Which step has brought a hazard in, and which barrier cures it. Both are found by running the kernel."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from tracer.adapter.pass_names import ADDS_BARRIERS
from tracer.diagnosis.sanitizer.arguments import Arguments
from tracer.diagnosis.sanitizer.histories import Stage
from tracer.diagnosis.sanitizer.report import Options, Origin
from tracer.diagnosis.sanitizer.trials import Trial, run_trial
from tracer.pipeline.interpreter.hazards import Hazard, Site, Thread
from tracer.text.words import listed

_MOST_TRIES_FOR_A_CURE = 8


class Beginning(NamedTuple):
    """The first `stage` that is known to have a hazard, and the form that the `hazard` takes there."""

    origin: Origin
    cause: str
    stage: Stage
    hazard: Hazard


class History:
    """Some stages of a kernel on one set of arguments. `last` is the trial of the last of them."""

    def __init__(self, stages: list[Stage], arguments: Arguments, options: Options, last: Trial) -> None:
        self._stages, self._last, self._is_real = stages, last, arguments.is_real
        self._run = functools.partial(run_trial, arguments=arguments, options=options)
        self._trials = {len(stages) - 1: last}

    def _trial(self, at: int) -> Trial:
        if at not in self._trials:
            # The access went unguarded in the end, so the stages that count on a guard are not excused.
            self._trials[at] = self._run(self._stages[at], implies_guards=False)
        return self._trials[at]

    def beginning_of(self, hazard: Hazard) -> Beginning:
        """After a look at the source, it goes back in growing steps, since a hazard may also come and go earlier.

        Stages that cannot be evaluated are left out.
        """
        good, bad, form, step = -1, len(self._stages) - 1, hazard, 1
        unknown: set[int] = set()
        while between := [at for at in range(good + 1, bad) if at not in unknown]:
            at = 0 if 0 in between else between[max(len(between) - step, len(between) // 2)]
            if earlier := self._form_in(self._trial(at), hazard):
                bad, form, step = at, earlier, 2 * step
            elif self._trial(at).obstacle:
                unknown.add(at)
            else:
                good = at
        stage = self._stages[bad]
        if bad == 0 and stage.step and self._is_real and form.kind == "out_of_bounds" and form.has_loaded_index:
            cause = (
                f"the index comes from the call's data. Either that is wrong, or {stage.step} should have guarded it"
            )
            return Beginning("unknown", cause, stage, form)
        if bad == good + 1:
            return Beginning(*_cause(stage, hazard), stage, form)
        suspects = [str(each.step or "the source") for each in self._stages[good + 1 : bad + 1]]
        cause = f"one of {listed(suspects, 200)}; between those, {self._trial(good + 1).obstacle}"
        return Beginning("unknown", cause, stage, form)

    def _form_in(self, trial: Trial, hazard: Hazard) -> Hazard | None:
        """Passes rename buffers and drop lines. So any of its kind counts, unless a rival is more like it."""
        rivals = [each for each in self._last.hazards if each.kind == hazard.kind]
        alike = [
            each
            for each in trial.hazards
            if each.kind == hazard.kind and all(_likeness(each, hazard) >= _likeness(each, rival) for rival in rivals)
        ]
        return max(alike, key=lambda each: _likeness(each, hazard), default=None)

    def cure_for(self, hazard: Hazard) -> list[Site]:
        """The statements before which a barrier ends a race, and brings in nothing else. Empty if none was found."""
        is_in_one_block = isinstance(hazard.touches[0].thread, Thread) and not hazard.is_between_blocks
        if hazard.kind != "race" or not is_in_one_block or self._stages[-1].implies_barriers:
            return []
        others = self._last.checks.hazards.keys() - {hazard.key}
        for sites, _ in zip(_candidates(hazard), range(_MOST_TRIES_FOR_A_CURE), strict=False):
            trial = self._run(self._stages[-1], added_barriers=frozenset(each.key for each in sites))
            if not trial.obstacle and trial.checks.hazards.keys() <= others:
                return sites
        return []


def _likeness(a: Hazard, b: Hazard) -> tuple[int, ...]:
    """A line that one of them has lost neither speaks for it nor against it."""
    places = [{each.site.place for each in hazard.touches if each.site.place} for hazard in (a, b)]
    is_elsewhere = all(places) and not places[0] & places[1]
    return a.subject.buffer == b.subject.buffer, not is_elsewhere, a.is_between_blocks == b.is_between_blocks


def _candidates(hazard: Hazard) -> Iterator[list[Site]]:
    """Outside as many loops and branches as possible; then further in; then also before each unrolled copy."""
    around_first = set(hazard.touches[0].site.outwards())

    def apart(site: Site) -> list[Site]:
        chain = [each for each in site.outwards() if not each.only_encloses]
        return [each for each in chain if each not in around_first][::-1] or chain[:1]

    chains = [apart(each) for each in hazard.sites]
    for depth in range(len(chains[0])):
        yield [chains[0][depth]]
        if len(everywhere := list(dict.fromkeys(each[min(depth, len(each) - 1)] for each in chains))) > 1:
            yield everywhere


def _cause(stage: Stage, hazard: Hazard) -> tuple[Origin, str]:
    step = stage.step
    if step is None or step.kind not in ("pass", "schedule"):
        return "source", "the kernel has it as written"
    called = f", called at {step.place}" if step.place else ""
    if step.kind == "schedule":
        return "schedule", f"{step} brings it in{called}"
    if stage.was_skipped:
        return "pass", f"{step}, which adds the barriers, did not run"
    if step.name in ADDS_BARRIERS and hazard.kind == "race":
        return "pass", f"{step} leaves out the barrier"
    return "pass", f"{step} brings it in{f', with the rule {stage.rule}' if stage.rule else ''}{called}"
