"""Testing whether a change cures the fault: in a rerun of the program if that is allowed, or else in a replay."""

import functools
from typing import NamedTuple

from tracer.adapter.pass_names import ONE_CPU_THREAD, RUN_BY_EVERY_COMPILE
from tracer.diagnosis.collect.collector import RerunOptions
from tracer.diagnosis.evaluate.differences import in_types
from tracer.diagnosis.evaluate.values import distance, farthest, flattened, same_shapes, tensors_in
from tracer.diagnosis.evidence import Evidence, KeptCall, Step
from tracer.diagnosis.findings import Finding, Mismatch
from tracer.diagnosis.investigation import Investigation, ProgramRun
from tracer.diagnosis.replay import Replay, start_for
from tracer.diagnosis.search.calls import judge_calls
from tracer.diagnosis.search.results import outputs_of
from tracer.diagnosis.search.threads import judge_again
from tracer.diagnosis.search.unseen_results import obtain_result
from tracer.diagnosis.tilelang_replay import TileReplay
from tracer.diagnosis.trials import STOPPED
from tracer.diagnosis.verdict import CheckKind
from tracer.store.format.arrays import Array

_STILL_FAILS = "with the workaround the result is right, but the program still fails as it did"
_RERUN_DIVERGED = "a workaround in the program itself, since a rerun did not come to the same calls and steps"
_SLACK = 2  # Without a pass, the rounding is not what the tolerances were measured on.


class ChangeResult(NamedTuple):
    """Of one trial. It has the `check` that it passed, or the `obstacle` that kept it from telling, or it failed."""

    check: CheckKind | None = None
    obstacle: str = ""
    next_culprit: Step | None = None


class ChangeTester:
    """`run` is the program's real run."""

    def __init__(self, investigation: Investigation, finding: Finding, run: ProgramRun) -> None:
        assert finding.history
        self._investigation, self._finding, self._verdict, self._run = investigation, finding, finding.verdict, run
        self._history, self._call = finding.history, finding.call
        self._last_step = run.evidence.unfinished or finding.history[-1].step  # It matters only if there is no call.
        self._shows_fault = functools.cache(self._unchanged_replay_shows_fault)
        self.first_obstacle = ""

    def test(self, options: RerunOptions, *, finds_next_culprit: bool = False) -> ChangeResult:
        result = None
        if self._investigation.may_run_again:
            result = self._rerun(options, finds_next_culprit)
            if result is None and _RERUN_DIVERGED not in self._verdict.not_evaluated:
                self._verdict.not_evaluated.append(_RERUN_DIVERGED)
        result = result or self._replay(options, finds_next_culprit)
        self.first_obstacle = self.first_obstacle or result.obstacle
        return result

    def _rerun(self, options: RerunOptions, finds_next_culprit: bool) -> ChangeResult | None:
        """None if the program went another way, so that the rerun shows nothing."""
        self._investigation.progress(f"running the program {_described(options)}")
        evidence, status = self._investigation.run_again(options)
        again = evidence.calls_by_key.get(self._call.step.key) if self._call else None
        has_failed_in_a_step = status != 0 and (evidence.unfinished or evidence.failure)
        if has_failed_in_a_step:
            return ChangeResult()
        if self._call and not (again and self._has_same_inputs(self._call, again)):
            return None
        result = self._judge(evidence, again, finds_next_culprit, "model" if self._investigation.is_model else "rerun")
        if not result.check:
            return result
        needed = {*self._run.evidence.calls_by_key, *([] if self._call else [self._last_step.key])}
        if not needed <= evidence.exit.reached:
            return None
        # A program may fail for reasons of its own, whatever its calls return.
        fails_as_before = status == self._run.status and self._verdict.failure == "wrong_result"
        if status != 0 and not fails_as_before:
            return ChangeResult(obstacle="the program then fails in another way")
        if status != 0 and _STILL_FAILS not in self._verdict.details:
            self._verdict.details.append(_STILL_FAILS)
        return result

    def _has_same_inputs(self, call: KeptCall, again: KeptCall) -> bool:
        first, second = flattened(call.arguments), flattened(again.arguments)
        if self._history.last_graph >= 0 or len(first) != len(second):
            return not farthest(first, second)
        written = _written(call) | _written(again)  # The tensors that a kernel writes may have held anything.
        return not any(farthest([a], [b]) for a, b in zip(first, second, strict=True) if not {id(a), id(b)} & written)

    def _replay(self, options: RerunOptions, finds_next_culprit: bool) -> ChangeResult:
        if self._call is None and (name := self._last_step.name) in options.skip:
            obstacle = f"the program made no call that shows what leaving out {name} does"
            return ChangeResult(obstacle="" if name in RUN_BY_EVERY_COMPILE else obstacle)
        if self._history.built_by:
            return ChangeResult(obstacle="an earlier run built the library")
        if self._call and not self._call.is_self_contained:
            return ChangeResult(obstacle="the call needs objects or functions of the program's")
        start = start_for(self._history, options.skip)
        replay = self._replay_from(start, options.skip)
        if replay.obstacle:
            return ChangeResult(obstacle=f"{replay.obstacle} cannot be made again outside the program")
        self._investigation.progress(f"compiling the kept module {_described(options)}")
        result = self._judge_replay(self._investigation.replay(replay, options), finds_next_culprit)
        is_for_a_race = options.environment or ONE_CPU_THREAD in options.pass_configs  # It may not show at once.
        if result.check and not is_for_a_race and not self._shows_fault(start):
            return ChangeResult(obstacle="the fault does not show outside the program")
        return result

    def _replay_from(self, start: int, skip: frozenset[str]) -> Replay | TileReplay:
        if self._history.tilelang is not None:
            return TileReplay(self._history, self._call)
        return Replay(self._history, self._call, start, skip)

    def _judge_replay(self, replayed: ProgramRun, finds_next_culprit: bool) -> ChangeResult:
        evidence, status = replayed
        if status == STOPPED:
            return ChangeResult(obstacle="a pass changes files, starts a process or uses the network")
        has_raised_outside_any_step = status == 1 and not evidence.failure
        if has_raised_outside_any_step:
            return ChangeResult(obstacle="the kept module cannot be run outside the program")
        if status != 0:
            return ChangeResult()
        if self._call is None:
            has_passed_the_step = any(key[:2] == self._last_step.key[:2] for key in evidence.exit.reached)
            return ChangeResult("kept_module" if has_passed_the_step else None)
        if not evidence.calls:
            return ChangeResult(obstacle="the call cannot be judged outside the program")
        return self._judge(evidence, evidence.calls[0], finds_next_culprit, "kept_inputs")

    def _unchanged_replay_shows_fault(self, start: int) -> bool:
        """Otherwise a replay is right whatever is left out."""
        replay = self._replay_from(start, frozenset())
        if replay.obstacle or self._verdict.failure == "hang":  # It cannot be tried, or would take the whole timeout.
            return True
        self._investigation.progress("compiling the kept module as the program did")
        evidence, status = self._investigation.replay(replay, RerunOptions())
        are_right = (self._judge(evidence, each, False, "kept_inputs").check for each in evidence.calls)
        return status != 0 or not all(are_right)

    def _judge(
        self, evidence: Evidence, again: KeptCall | None, finds_next_culprit: bool, check: CheckKind
    ) -> ChangeResult:
        """`again` is the trial's repetition of the faulty call."""
        call, mismatch = self._call, self._finding.mismatch
        if call is None and not evidence.calls:
            return ChangeResult(check)
        if call and again and mismatch:
            obtain_result(self._investigation, evidence, again)
            if _is_within_tolerance(mismatch, outputs_of(again)):
                has_changed = not _is_identical(outputs_of(call), outputs_of(again))
                return ChangeResult(check if has_changed else None)
            if not finds_next_culprit and not farthest(flattened(call.arguments), flattened(again.arguments)):
                return ChangeResult()
        is_replay = check == "kept_inputs"  # It makes one call, which need not be the one that --expect is about.
        found = judge_calls(self._investigation, evidence, None if is_replay else self._investigation.request.expect)
        if found.verdict.stage == "pass" and found.history:
            return ChangeResult(next_culprit=self._as_the_program_called(found.history[found.at].step))
        # Where the interpreter cannot tell, a program that failed and now ends well is still a cure.
        ends_well = not (is_replay or mismatch or found.verdict.failure)
        return ChangeResult(check if found.verdict.outcome == "nothing_wrong" or ends_well else None)

    def _as_the_program_called(self, step: Step) -> Step:
        """A replay does not know the script's lines."""
        idle = [each for steps in self._history.idle_passes.values() for each in steps]
        return next((each for each in [*self._history.steps, *idle] if each.name == step.name), step)


class GpuChangeTester(ChangeTester):
    """For a fault that no call has shown. The interpreter judges what a replay makes of the kernel."""

    def test(self, options: RerunOptions, *, finds_next_culprit: bool = False) -> ChangeResult:
        start = start_for(self._history, options.skip)
        if obstacle := self._replay_from(start, options.skip).obstacle:
            self.first_obstacle = self.first_obstacle or f"{obstacle} cannot be made again outside the program"
            return ChangeResult()
        _, is_right = self._judged(start, options)
        return ChangeResult("seeded" if is_right and self._shows_fault(start) else None)

    def _unchanged_replay_shows_fault(self, start: int) -> bool:
        return bool(self._replay_from(start, frozenset()).obstacle or self._judged(start, RerunOptions())[0])

    def _judged(self, start: int, options: RerunOptions) -> tuple[Finding | None, bool]:
        self._investigation.progress(f"compiling the kept module {_described(options) or 'as the program did'}")
        evidence, status = self._investigation.replay(self._replay_from(start, options.skip), options)
        return (
            judge_again(self._investigation, evidence, self._verdict.function or "") if status == 0 else (None, False)
        )


def _described(options: RerunOptions) -> str:
    skipped = [f"without {name}" for name in sorted(options.skip)]
    return ", ".join(
        [
            *skipped,
            *(f"with {name}={value}" for name, value in [*options.target, *options.environment, *options.pass_configs]),
        ]
    )


def _written(call: KeptCall) -> set[int]:
    """The ids of the arguments that a kernel has changed."""
    pairs = zip(tensors_in(call.arguments), call.result or (), strict=False)
    return {id(before) for before, after in pairs if farthest([before], [after])}


def _is_identical(a: list[Array], b: list[Array]) -> bool:
    return not farthest(a, b) and not in_types(a, b)


def _is_within_tolerance(mismatch: Mismatch, actual: list[Array]) -> bool:
    outputs = zip(mismatch.values, actual, mismatch.difference.tolerances, strict=True)
    return same_shapes(mismatch.values, actual) and all(
        (distance(a, b) <= _SLACK * most).all() for a, b, most in outputs
    )
