"""Choosing changes to try. One that cures the fault is a workaround, and may show a race or what exposed it."""

from typing import Any

from tracer.adapter.pass_names import (
    LOWERING_PREFIXES,
    NO_VECTORS,
    ONE_CPU_THREAD,
    RUN_BY_EVERY_COMPILE,
    TILELANG_SWITCHES,
)
from tracer.diagnosis.collect.collector import RerunOptions
from tracer.diagnosis.evaluate.judge import QUICK_SECONDS
from tracer.diagnosis.evidence import NATIVE_COMPILER, Step
from tracer.diagnosis.findings import Finding
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.investigation import Investigation, ProgramRun
from tracer.diagnosis.modules import changed_functions, entry_of, has_threads
from tracer.diagnosis.search.changes import ChangeTester, GpuChangeTester
from tracer.diagnosis.search.excerpts import changed_lines
from tracer.diagnosis.verdict import Verdict
from tracer.pipeline.nodes import functions_of
from tracer.text.words import path_text

_MOST_REPEATS = 3


def find_workaround(investigation: Investigation, finding: Finding, run: ProgramRun) -> None:
    if (
        finding.history
        and finding.verdict.stage not in ("importer", "function", "runtime")
        and not finding.verdict.workaround
    ):
        _Workarounds(investigation, finding, run).find()


class _Workarounds:
    def __init__(self, investigation: Investigation, finding: Finding, run: ProgramRun) -> None:
        assert finding.history
        self._investigation, self._finding, self._verdict = investigation, finding, finding.verdict
        tester = GpuChangeTester if finding.is_interpreted else ChangeTester
        self._history, self._tester = finding.history, tester(investigation, finding, run)

    def find(self) -> None:
        verdict = self._verdict
        if self._history.tilelang is not None:
            self._change_pass_configs()
        elif verdict.stage == "codegen":
            self._change_the_target()
            self._find_exposing_step()
        elif self._finding.at or not self._finding.is_interpreted:
            self._leave_out_the_culprit()
            self._find_exposing_step()
        if self._tester.first_obstacle and not verdict.workaround:
            may_help = not (self._investigation.may_run_again or self._finding.is_interpreted)
            hint = "; --rerun tries the program itself" if may_help else ""
            verdict.not_evaluated.append(f"a workaround, since {self._tester.first_obstacle}{hint}")

    def _leave_out_the_culprit(self) -> None:
        """With any later passes that repeat its fault."""
        steps = [self._history[self._finding.at].step]
        while len(steps) <= _MOST_REPEATS:
            skip = frozenset(step.name for step in steps)
            result = self._tester.test(RerunOptions(skip), finds_next_culprit=True)
            if result.check:
                self._verdict.workaround, self._verdict.workaround_check = self._advice(steps), result.check
                if len(steps) > 1:
                    self._verdict.details.append(f"without it, {steps[1].name} breaks the result too")
            if result.next_culprit is None or result.next_culprit.name in skip:
                return
            steps.append(result.next_culprit)

    def _change_the_target(self) -> None:
        target = self._history.target
        changes: list[dict[str, Any]] = [
            {name: False for name in target if name.startswith("fast-math") and target[name]},
            {"opt-level": 0} if target["kind"] == "llvm" else {},
        ]
        for change in filter(None, changes):
            if check := self._tester.test(RerunOptions(target=tuple(change.items()))).check:
                self._verdict.workaround, self._verdict.workaround_check = f"give the target {change}", check
                return

    def _change_pass_configs(self) -> None:
        verdict = self._verdict
        for switch in [NO_VECTORS] if verdict.stage == "codegen" else TILELANG_SWITCHES.get(verdict.culprit or "", []):
            if check := self._tester.test(RerunOptions(pass_configs=(switch,))).check:
                verdict.workaround, verdict.workaround_check = _switch_advice(switch), check
                return

    def _find_exposing_step(self) -> None:
        """Among the latest optional steps before the culprit; only the last, if trying one is slow."""
        history, verdict, judge = self._history, self._verdict, self._finding.judge
        last = history.start_of(self._finding.at) if self._finding.at < len(history) else len(history) - 1
        steps = {history[at].step.name: history[at].step for at in range(last, 0, -1) if self._may_expose(at)}
        is_slow = verdict.failure == "hang" or (judge and judge.typical_seconds > QUICK_SECONDS)
        for step in list(steps.values())[: 1 if is_slow else 4]:
            if check := self._tester.test(RerunOptions(frozenset([step.name]))).check:
                verdict.exposed_by, verdict.exposure_check = step.name, check
                if not verdict.workaround:
                    verdict.workaround, verdict.workaround_check = self._advice([step]), check
                return

    def _may_expose(self, at: int) -> bool:
        step = self._history[at].step
        is_tvms_lowering = not step.place and step.name.startswith(LOWERING_PREFIXES)
        is_optional = (
            step.kind in ("pass", "schedule") and step.name not in RUN_BY_EVERY_COMPILE and not is_tvms_lowering
        )
        if not is_optional or step.name == self._verdict.culprit:
            return False
        return bool(changed_functions(self._history[at - 1].module, self._history[at].module))

    def _advice(self, steps: list[Step]) -> str:
        called = [f"leave out {step.name} at {path_text(step.place)}" for step in steps if step.place]
        names = [step.name for step in steps if not step.place]
        if self._investigation.is_model:
            return f"pass --disabled-passes={','.join(names)}"
        disabling = f"compile under tvm.transform.PassContext(disabled_pass={names})".replace("'", '"')
        return ", and ".join([*called, *([disabling] if names else [])])


def _switch_advice(switch: tuple[str, Any]) -> str:
    return 'compile with pass_configs={{"{}": {}}}'.format(*switch)


def check_rejected_code(investigation: Investigation, finding: Finding, run: ProgramRun) -> None:
    """If the compiler takes tilelang's code for the same kernel without vectors, the generator is at fault."""
    verdict, history = finding.verdict, finding.history
    if not (history and history[-1].step.key[:2] == ("codegen", NATIVE_COMPILER) and verdict.failure == "exception"):
        return
    if check := ChangeTester(investigation, finding, run).test(RerunOptions(pass_configs=(NO_VECTORS,))).check:
        finding.blame(Step("codegen", history.target["kind"]), finding.at)
        verdict.range, verdict.workaround, verdict.workaround_check = [], _switch_advice(NO_VECTORS), check
        verdict.details.insert(0, "the compiler rejects the code that tilelang generates for vectors")


def check_for_a_race(investigation: Investigation, finding: Finding, run: ProgramRun) -> None:
    """The interpreter runs parallel loops in order, so a race looks like a fault of the code generator's."""
    verdict, history = finding.verdict, finding.history
    if verdict.stage != "codegen" or not (history and finding.call):
        return
    threaded = [name for name, each in functions_of(history[-1].module).items() if has_threads(each)]
    if not threaded:
        return
    options, advice = RerunOptions(environment=(("TVM_NUM_THREADS", "1"),)), "set TVM_NUM_THREADS=1"
    if history.tilelang is not None:
        options, advice = RerunOptions(pass_configs=(ONE_CPU_THREAD,)), _switch_advice(ONE_CPU_THREAD)
    on_one_thread = ChangeTester(investigation, finding, run).test(options)
    if on_one_thread.obstacle:
        verdict.not_evaluated.append(f"whether it is a race, since {on_one_thread.obstacle}")
        _suspect_loops(finding.verdict, threaded, "code generation")
    elif on_one_thread.check:
        finding.is_race = True
        verdict.workaround, verdict.workaround_check = advice, on_one_thread.check
        verdict.details.insert(0, "the result is right on one thread, so the iterations of a parallel loop race")
        verdict.function = threaded[0] if len(threaded) == 1 else None
        _blame_parallelising_step(finding, history, threaded)


def _blame_parallelising_step(finding: Finding, history: LoadedHistory, threaded: list[str]) -> None:
    earlier = None
    for at, (step, module, _) in enumerate(history.revisions):
        name = entry_of(module, finding.verdict.function or "")
        if name and has_threads(module[name]):
            finding.blame(step, at)
            if earlier is not None:
                finding.verdict.change = changed_lines(earlier, module[name])
            return
        earlier = module[name] if name else None
    _suspect_loops(finding.verdict, threaded)


def _suspect_loops(verdict: Verdict, threaded: list[str], *other_suspects: str) -> None:
    verdict.outcome, verdict.stage, verdict.culprit = "unknown", None, None
    verdict.range = [*(f"the parallel loops of {name}" for name in threaded), *other_suspects]
