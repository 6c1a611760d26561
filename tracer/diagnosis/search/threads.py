"""Judging what need not show in a result: races in parallel loops, and GPU kernels, which may never have run."""

import bisect
import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.adapter.pass_names import ADDS_BARRIERS
from tracer.diagnosis.evaluate.evaluator import Evaluator
from tracer.diagnosis.evaluate.externals import ExternalReplay
from tracer.diagnosis.evaluate.judge import Judge, Undecided
from tracer.diagnosis.evaluate.outcomes import STAND_INS, TooSlow, limited_to, outcome_of
from tracer.diagnosis.evidence import THE_PROGRAM, Evidence, KeptCall
from tracer.diagnosis.findings import Finding, Mismatch
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.modules import entry_of, has_threads, is_packed_anywhere, symbol_of, tensor_names
from tracer.diagnosis.sanitizer import histories
from tracer.diagnosis.sanitizer.histories import ChangeLog, KernelHistory, Stage, kernels_of
from tracer.diagnosis.sanitizer.kernels import KernelCheck
from tracer.diagnosis.sanitizer.report import Options
from tracer.diagnosis.search.excerpts import changed_lines
from tracer.diagnosis.verdict import Verdict
from tracer.pipeline.interpreter.hazards import Checks
from tracer.pipeline.interpreter.memory import TrackedArray
from tracer.pipeline.interpreter.rules import Rules
from tracer.pipeline.nodes import has_gpu_threads
from tracer.text.words import counted

_NO_REPRODUCER = "that need not show in a run, so there is no reproducer; tracer sanitize tells more"


def judge_threads(investigation: Investigation, evidence: Evidence, earlier: Finding) -> Finding:
    """The `earlier` finding, unless that has named nobody, or only the code generator, and this finds a fault."""
    verdict = earlier.verdict
    if (verdict.outcome == "culprit" and verdict.stage != "codegen") or verdict.failure in ("crash", "hang"):
        return earlier
    search = _Search(investigation, evidence)
    if (found := next(search.findings(), None)) is None:
        if search.gpu_kernels:
            verdict.details.append(f"{counted(search.gpu_kernels, 'GPU kernel')} showed no fault on seeded arguments")
        verdict.add_unjudged(search.unjudged)
        return earlier
    if verdict.error:
        found.verdict.details.append(f"the program ended with {verdict.error}")
    return found


def judge_again(investigation: Investigation, evidence: Evidence, kernel: str) -> tuple[Finding | None, bool]:
    """What a trial's compile has made of a GPU kernel: its fault, and whether all of it was judged right."""
    search = _Search(investigation, evidence, kernel)
    found = next(search.findings(), None)
    return found, found is None and search.gpu_kernels > 0 and not search.unjudged


class _Search:
    def __init__(self, investigation: Investigation, evidence: Evidence, only: str | None = None) -> None:
        self._investigation, self._evidence, self._only = investigation, evidence, only
        self._options = Options(timeout=investigation.timeout)
        self.unjudged: list[str] = []
        self.gpu_kernels = 0

    def findings(self) -> Iterator[Finding]:
        for call in {(each.history.file, each.step.name): each for each in self._evidence.returned_calls}.values():
            yield from self._in_parallel_loops(call)
        for saved in self._evidence.gpu_builds:
            history = self._investigation.load(self._evidence, saved)
            for kernel in (
                each for each in _kernels_in(history) if each.is_for_gpu and self._only in (None, each.name)
            ):
                self._investigation.progress(f"checking the GPU kernel {kernel.name}")
                yield from self._in_a_gpu_kernel(KernelCheck(kernel, self._options), history)

    def _in_parallel_loops(self, call: KeptCall) -> Iterator[Finding]:
        """One evaluation of the whole call shows which kernel races, and on which arguments."""
        history = self._investigation.load(self._evidence, call.history)
        module: Any = next(
            (each.whole for each in reversed(history.revisions) if not is_packed_anywhere(each.whole)), None
        )
        kernels = kernels_of(module).values() if module else ()
        if not any(map(has_threads, kernels)) or any(map(has_gpu_threads, kernels)):
            return
        self._investigation.progress(f"looking for races in {call.step.name}")
        checks, name = Checks(), entry_of(module, call.step.name) or ""
        latest = {name: list(call.arguments)}

        def racy_functions() -> list[str]:
            return [each.subject.site.function for each in checks.hazards.values() if each.kind == "race"]

        def keep_arguments(kernel: str, arguments: Sequence[Any]) -> None:
            if kernel not in racy_functions():
                latest[kernel] = [each.array if isinstance(each, TrackedArray) else each for each in arguments]

        externals = ExternalReplay(call.externals, {}, False)
        evaluator = Evaluator(module, Rules(arbitrary=STAND_INS[0], checks=checks), keep_arguments, externals)
        try:
            with limited_to(self._investigation.timeout):
                outcome_of(evaluator, module[name], name, call.arguments, call.closure_calls, externals)
        except (Exception, TooSlow):
            self.unjudged.append(f"whether the parallel loops of {call.step.name} race")
        self.unjudged += checks.not_checked
        for function in racy_functions()[:1]:
            symbol = symbol_of(module[function]) or function
            for kernel in (each for each in _kernels_in(history) if each.name == symbol and function in latest):
                (check := KernelCheck(kernel, self._options)).with_real(copy.deepcopy(latest[function]))
                for finding in _first_hazard(check, None, "race"):
                    finding.verdict.details.append(_NO_REPRODUCER)
                    yield finding
            self.unjudged.append(f"which step has made {function} race")

    def _in_a_gpu_kernel(self, check: KernelCheck, history: LoadedHistory) -> Iterator[Finding]:
        check.with_seeded()
        yield from _first_hazard(check, history)
        self.unjudged += map(str, check.report.not_checked)
        if check.first_arguments and check.report.checked:
            try:
                yield from self._wrong_values(check.kernel, history, check.first_arguments.values)
            except Undecided as doubt:
                self.unjudged.append(str(doubt))

    def _wrong_values(self, kernel: KernelHistory, history: LoadedHistory, arguments: list[Any]) -> Iterator[Finding]:
        judge, stages = Judge(kernel.name, arguments, self._investigation.timeout, short_circuits=True), kernel.stages
        right, last = (judge.outcome(each.module) for each in (stages[0], stages[-1]))
        if right.values is None or last.values is None:
            why = next(
                each.obstacle or str(each.fault and each.fault.event) for each in (right, last) if not each.values
            )
            self.unjudged.append(f"the values of {kernel.name}, since the interpreter stops at {why}")
            return

        def mismatch(stage: Stage) -> Mismatch | None:
            expected, found = right.values or [], judge.outcome(stage.module).values
            difference = found and judge.difference(expected, found, [stages[0].module, stage.module])
            return Mismatch(expected, difference) if difference else None

        if (wrong := mismatch(stages[-1])) is None:
            self.gpu_kernels += 1
            return
        at = bisect.bisect(stages, False, key=lambda stage: mismatch(stage) is not None)
        finding = _blaming(kernel, stages[at], history)
        name = tensor_names(stages[-1].host, arguments)[wrong.difference.output]
        finding.report(wrong, name, last.values)
        verdict = finding.verdict
        verdict.summary = f"{stages[at].step} breaks {kernel.name}"
        verdict.details.append("the interpreter ran the kernel before and after it, on seeded arguments")
        if judge.outcome(stages[at - 1].module).values is None:
            finding = Finding(Verdict("unknown", "", "wrong_result", function=kernel.name))
            finding.verdict.range = [str(each.step) for each in stages[1 : at + 1]]
        yield finding


def _first_hazard(check: KernelCheck, history: LoadedHistory | None, kind: str = "") -> Iterator[Finding]:
    for found, beginning in zip(check.report.findings, check.beginnings, strict=True):
        if kind in ("", found.kind):
            finding = _blaming(check.kernel, beginning.stage, history)
            verdict = finding.verdict
            verdict.summary = f"{found.title}: {found.cause}"
            verdict.details.append(" and ".join(found.clauses))
            verdict.details += [f"the cure is {found.cure}"] if found.cure else []
            verdict.place = f"{found.file}:{found.line}" if found.file else verdict.place
            if beginning.origin == "unknown":
                finding.verdict = Verdict("unknown", "", "wrong_result", details=[verdict.summary, *verdict.details])
            yield finding


def _blaming(kernel: KernelHistory, stage: Stage, history: LoadedHistory | None) -> Finding:
    """The finding is at the revision 0 if its step has changed nothing, as a pass that left out a barrier."""
    finding = Finding(Verdict("culprit", "", "wrong_result", function=kernel.name), history, is_interpreted=True)
    steps = history.steps if history else []
    finding.blame(stage.step or THE_PROGRAM, steps.index(stage.step) if stage.step and stage.step in steps else 0)
    if stage.step and (rule := stage.step.rules.get(kernel.name) or stage.step.rules.get(stage.entry)):
        finding.verdict.details.append(f"it scheduled the kernel with the rule {rule}")
    before = kernel.stages[max(kernel.stages.index(stage) - 1, 0)]
    pairs = [(before.functions.get(name, before.host), each) for name, each in stage.functions.items()]
    finding.verdict.change = next((changed_lines(old, new) for old, new in pairs if not old.same_as(new)), [])
    return finding


def _kernels_in(history: LoadedHistory) -> Iterator[KernelHistory]:
    revisions = [(each.step, kernels_of(each.module)) for each in history.revisions]
    packed = max((at for at, (_, functions) in enumerate(revisions) if any(histories.entries(functions))), default=0)
    log = ChangeLog()
    for (_, before), (step, after) in itertools.pairwise(revisions[: packed + 1]):
        log.add(step, before, after)
    steps = [*history.steps, *(step for idle in history.idle_passes.values() for step in idle)]
    syncs = [step for step in steps if step.name in ADDS_BARRIERS]
    for entry in histories.entries(functions := revisions[packed][1]):
        kernel = KernelHistory(symbol_of(functions[entry]), log.stages(histories.with_callees(functions, entry), entry))
        kernel.settle_barriers(max(syncs, key=lambda step: step.number, default=None), (step.name for step in steps))
        for step, after in revisions[packed + 1 :]:
            kernel.extend(step, after)
        yield kernel
