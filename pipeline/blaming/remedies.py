"""Running the program again without a step: to find a workaround, and the step that only exposed the fault."""

from typing import Any

from tracer.api.programs import is_model
from tracer.pipeline.blaming.diagnosis import judge_calls
from tracer.pipeline.blaming.evidence import Call, Evidence, Step
from tracer.pipeline.blaming.excerpts import changed_lines
from tracer.pipeline.blaming.inquiry import Finding, Inquiry
from tracer.pipeline.blaming.judging.judge import QUICK_SECONDS, distance, flattened
from tracer.pipeline.blaming.modules import changed_functions, entry_of, functions_of, has_threads
from tracer.pipeline.blaming.witness.keeping import Orders
from tracer.render.words import path_text
from tracer.store.arrays import Array

# Every compile runs them, so it tells nothing that a fault needs them.
_ROUTINE = frozenset(
    "DispatchSampling DispatchSortScan LegalizeOps AnnotateTIROpPattern RewriteDataflowReshape ToNonDataflow "
    "RemovePurityChecking CallTIRRewrite StaticPlanBlockMemory LowerAllocTensor KillAfterLastUse LowerRuntimeBuiltin "
    "ComputePrimValue VMShapeLower AttachGlobalSymbol DecomposeOps BindParams".split()
)
_STILL_FAILS = "with the workaround the result is right, but the program still fails as it did"
_MOST_REPEATS = 3
_ROOM = 2  # Without a pass, the rounding is not what the tolerances were measured on.


class Remedies:
    """`status` is how the program ended when it first ran."""

    def __init__(self, inquiry: Inquiry, finding: Finding, status: int | None) -> None:
        self._status = status
        self._inquiry, self._finding, self._verdict = inquiry, finding, finding.verdict
        self._next_culprit: Step | None = None

    def find(self) -> None:
        stages, at, verdict = self._finding.stages, self._finding.at, self._verdict
        if stages is None or verdict.stage in ("importer", "runtime") or verdict.workaround:
            return
        if verdict.stage != "codegen":
            self._leave_out(stages[at].step)
        else:
            self._change_the_target()
        for step in self._earlier_choices():
            if self._cures(Orders(skip=frozenset([step.name]))):
                verdict.exposed_by = step.name
                verdict.workaround = verdict.workaround or self._advice([step])
                return

    def rule_out_a_race(self) -> None:
        """The interpreter runs parallel loops in order, so a race looks like a fault of the code generator's."""
        stages, verdict = self._finding.stages, self._verdict
        if stages is None or verdict.stage != "codegen" or self._finding.call is None:
            return
        threaded = [name for name, each in functions_of(stages[-1].module).items() if has_threads(each)]
        if not threaded or (is_cured := self._cures(Orders(environment=(("TVM_NUM_THREADS", "1"),)))) is False:
            return
        if is_cured is None:
            verdict.not_evaluated.append("whether it is a race, since a second run of the program went another way")
            self._suspect(threaded, "code generation")
            return
        self._finding.is_race = True
        verdict.workaround = "set TVM_NUM_THREADS=1"
        verdict.details.insert(0, "the result is right on one thread, so the iterations of a parallel loop race")
        verdict.function = threaded[0] if len(threaded) == 1 else None

        def is_threaded(at: int) -> bool:
            name = entry_of(stages[at].module, verdict.function or "")
            return name is not None and has_threads(stages[at].module[name])

        if (at := next(filter(is_threaded, range(len(stages))), None)) is None:
            self._suspect(threaded)
        else:
            self._finding.blame(stages[at].step).at = at
            if at and (name := entry_of(stages[at - 1].module, verdict.function or "")):
                verdict.change = changed_lines(stages[at - 1].module[name], stages[at].module[name])

    def _suspect(self, threaded: list[str], *more: str) -> None:
        verdict = self._verdict
        verdict.outcome, verdict.stage, verdict.culprit = "unknown", None, None
        verdict.range = [*(f"the parallel loops of {name}" for name in threaded), *more]

    def _leave_out(self, culprit: Step) -> None:
        steps = [culprit]
        while len(steps) <= _MOST_REPEATS:
            if self._cures(Orders(skip=frozenset(step.name for step in steps)), asks_why=True):
                self._verdict.workaround = self._advice(steps)
                if steps[1:]:
                    self._verdict.details.append(f"without it, {steps[1].name} breaks the result too")
                return
            if self._next_culprit is None or self._next_culprit.name in [step.name for step in steps]:
                return
            steps.append(self._next_culprit)

    def _change_the_target(self) -> None:
        assert self._finding.stages is not None
        target = self._finding.stages.target
        changes: list[dict[str, Any]] = [
            {name: False for name in target if name.startswith("fast-math") and target[name]},
            {"opt-level": 0} if target["kind"] == "llvm" else {},
        ]
        for change in filter(None, changes):
            if self._cures(Orders(target=tuple(change.items()))):
                self._verdict.workaround = f"give the target {change}"
                return

    def _earlier_choices(self) -> list[Step]:
        """The latest optional steps before the culprit. Fewer if trying one is slow."""
        stages, judge = self._finding.stages, self._finding.judge
        assert stages is not None
        last = stages.start_of(self._finding.at) if self._finding.at < len(stages) else len(stages) - 1
        steps = [
            step
            for at in range(last, 0, -1)
            if (step := stages[at].step).kind in ("pass", "schedule")
            and step.name not in _ROUTINE
            and step.name != self._verdict.culprit
            and (step.place or not step.name.startswith(("tirx.", "s_tir.")))
            and changed_functions(stages[at - 1].module, stages[at].module)
        ]
        is_slow = self._verdict.failure == "hang" or bool(judge and judge.typical_seconds > QUICK_SECONDS)
        return list({step.name: step for step in steps}.values())[: 1 if is_slow else 4]

    def _cures(self, orders: Orders, *, asks_why: bool = False) -> bool | None:
        """None if the run shows neither: it did not come to the call, or has failed in another way."""
        changes = [
            *(f"without {name}" for name in sorted(orders.skip)),
            *(f"with {a}={b}" for a, b in [*orders.target, *orders.environment]),
        ]
        self._inquiry.progress(f"running the program {', '.join(changes)}")
        self._next_culprit = None
        evidence, status = self._inquiry.run_again(orders)
        call = self._finding.call
        again = call and evidence.made.get(call.step.key)
        if call and not (again and again.has_returned):
            return False if again else None
        # A program may fail for reasons of its own, whatever its calls return.
        ends_as_before = status == self._status and self._verdict.failure == "wrong_result" and not evidence.failure
        ends_well = status == 0 or ends_as_before
        if not (ends_well or (asks_why and (status or 0) > 0)):
            return None
        if not (self._is_right(evidence, again, asks_why) and ends_well):
            return False
        if status != 0 and _STILL_FAILS not in self._verdict.details:
            self._verdict.details.append(_STILL_FAILS)
        return True

    def _is_right(self, evidence: Evidence, again: Call | None, asks_why: bool) -> bool:
        """With `asks_why`, it also finds the pass that is the culprit now."""
        call, reference = self._finding.call, self._finding.reference
        if not evidence.calls:
            return True
        if call and again and reference and _within(flattened(call.arguments), flattened(again.arguments)):
            tolerances = [_ROOM * each for each in reference.difference.tolerances]
            if _within(reference.values, flattened(again.result), tolerances):
                return not _within(flattened(call.result), flattened(again.result))
            if not asks_why:
                return False
        found = judge_calls(self._inquiry, evidence)
        if found.verdict.stage == "pass" and found.stages:
            self._next_culprit = found.stages[found.at].step
        return not found.verdict.failure and (found.verdict.outcome == "nothing_wrong" or not reference)

    def _advice(self, steps: list[Step]) -> str:
        called = [f"leave out {step.name} at {path_text(step.place)}" for step in steps if step.place]
        names = [step.name for step in steps if not step.place]
        if is_model(self._inquiry.brief.target[0]):
            return f"pass --disabled-passes={','.join(names)}"
        disabling = f"compile under tvm.transform.PassContext(disabled_pass={names})".replace("'", '"')
        return ", and ".join([*called, *([disabling] if names else [])])


def _within(expected: list[Array], actual: list[Array], tolerances: list[Any] | None = None) -> bool:
    if [each.shape for each in expected] != [each.shape for each in actual]:
        return False
    return all(
        (distance(a, b) <= most).all()
        for a, b, most in zip(expected, actual, tolerances or [0] * len(actual), strict=True)
    )
