"""From the faulty step to the function, the bindings and the lines that it broke, and to a small case of it."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx
from tvm.tirx.build import codegen_build

from tracer.adapter.versions import ir
from tracer.diagnosis.call_sites import calls_of_bindings, changed_calls, last_kernel_call
from tracer.diagnosis.evaluate.evaluator import Evaluator
from tracer.diagnosis.evaluate.externals import ExternalReplay
from tracer.diagnosis.evaluate.judge import Judge
from tracer.diagnosis.evidence import StepSource
from tracer.diagnosis.findings import Case, Finding
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.kept_values import ShapeArgument
from tracer.diagnosis.modules import (
    bindings_of,
    changed_functions,
    entry_of,
    external_names,
    lone_kernel,
    returning,
    symbol_of,
    with_functions,
)
from tracer.diagnosis.search import subgraphs, tilelang_kernels, undefined
from tracer.diagnosis.search.excerpts import changed_lines
from tracer.diagnosis.search.readable import is_part_of_compiling, readable_graph, readable_kernels
from tracer.diagnosis.trials import run_trial
from tracer.pipeline.interpreter import Fault, Unsupported
from tracer.pipeline.interpreter.memory import TrackedArray
from tracer.pipeline.nodes import functions_of, has_graph
from tracer.probes.console.checks import ill_formed

_LEAST_SECONDS_FOR_CUTTING = 5


def narrow(investigation: Investigation, finding: Finding) -> None:
    """For a call that went wrong. What failed earlier, or in the importer, has been narrowed down already."""
    if finding.call and finding.history and finding.history.tilelang is not None:
        tilelang_kernels.narrow(finding)
    elif finding.call and finding.verdict.stage != "importer":
        _Narrowing(investigation, finding).run()
        if not finding.call.is_self_contained:
            finding.cases = [each for each in finding.cases if each.arguments is not finding.call.arguments]


class _Narrowing:
    def __init__(self, investigation: Investigation, finding: Finding) -> None:
        assert finding.history and finding.judge
        self._investigation, self._finding, self._verdict = investigation, finding, finding.verdict
        self._history, self._judge, self._at = finding.history, finding.judge, finding.at

    def run(self) -> None:
        self._investigation.progress("finding the function")
        if self._verdict.stage == "runtime" or self._finding.is_race:  # The interpreter never shows a race.
            self._as_written()
        elif self._verdict.stage == "codegen":
            self._in_generated_code()
        else:
            before, after = self._history[self._at - 1].whole, self._history[self._at].whole
            changed = changed_functions(before, after)
            if graphs := [name for name in changed if isinstance(after[name], relax.Function)]:
                self._in_a_graph(before, after, graphs)
            else:
                self._in_a_kernel(before, after, changed)

    def _as_written(self) -> None:
        history, at = self._history, self._at if self._at < len(self._history) else 0
        module, judge = history[at].whole, self._judge
        case = Case(module, [], "call", judge.entry, judge.arguments, is_race=self._finding.is_race)
        if mismatch := self._finding.mismatch:
            case.expected, case.tolerances = mismatch.values, mismatch.difference.tolerances
            if self._has_result_to_compare(judge, module):
                case.goal = "compare"
        self._finding.cases = [case]
        if fault := judge.outcome(module).fault:
            self._undefined(module, fault)
        making = history[at + 1].step.source if at + 1 < len(history) else None
        if making and making.ignores_input:  # The program wrote tensor expressions, and so does the script.
            cases = [each for each in self._finding.cases if not each.unwritten]
            restated = [dataclasses.replace(each, sources=[making, *each.sources]) for each in cases]
            self._finding.cases = sorted([*restated, *self._finding.cases], key=lambda each: each.goal == "show")

    def _undefined(self, module: Any, fault: Fault) -> None:
        """Compiled code checks for few of the things that have no defined result."""
        remark, pieces = f"Undefined: {fault.function} {fault.event}.", [(module, self._judge)]
        pieces[:0] = filter(None, [self._faulty_kernel(module, fault.function) or self._faulty_binding(module)])
        calls = [Case(piece, [], "call", judge.entry, judge.arguments, remark=remark) for piece, judge in pieces]
        cases: list[Case | None] = [*calls] if self._verdict.failure != "wrong_result" else []
        if fault.kind == "out_of_bounds" and isinstance(functions_of(module).get(fault.function), tirx.PrimFunc):
            cases.append(Case(lone_kernel(module, fault.function), [], "check_bounds", remark=remark))
        if fault.kind == "out_of_bounds":
            cases += map(undefined.with_checked_indices, calls)
        elif fault.kind == "uninitialised":
            cases.append(undefined.with_a_scratch_parameter(calls[0], fault.buffer) or self._unwritten(module, remark))
        self._finding.cases = [*filter(None, cases), *(dataclasses.replace(each, goal="show") for each in calls)]

    def _unwritten(self, module: Any, remark: str) -> Case | None:
        if not has_graph(module):
            return None
        case_for = functools.partial(undefined.with_unwritten_outputs, module, remark=remark)
        judge = self._first_faulty_call(module, list(functions_of(module)), lambda judge: bool(case_for(judge)))
        return case_for(judge) if judge and judge is not self._judge else None

    def _faulty_kernel(self, module: Any, name: str) -> tuple[Any, Judge] | None:
        if not has_graph(module) or not isinstance(functions_of(module).get(name), tirx.PrimFunc):
            return None
        judge = self._first_faulty_call(module, [name], lambda judge: bool(judge.outcome(module).fault))
        return (lone_kernel(module, name), judge) if judge and judge is not self._judge else None

    def _faulty_binding(self, module: Any) -> tuple[Any, Judge] | None:
        name = entry_of(module, self._judge.entry) or ""
        if not isinstance(module[name], relax.Function):
            return None
        variables = [each.var for each in bindings_of(module[name])]

        def is_undefined(variable: Any) -> bool:
            return bool(self._judge.evaluate(returning(module, name, [variable])).fault)

        if (at := bisect.bisect(variables, False, key=is_undefined)) == len(variables):
            return None
        piece, self._verdict.calls = subgraphs.cut(module, name, [at]), calls_of_bindings(module, name, [at])
        if (values := self._values_of_variables(module, name, piece.inputs)) is None:
            return None
        judge = self._judge.for_call(self._judge.entry, list(values.values()))
        return (piece.module, judge) if judge.outcome(piece.module).fault else None

    def _in_generated_code(self) -> None:
        history, last = self._history, self._history[-1]
        kernels = list(functions_of(last.module))
        if not history.built_by and (judge := self._first_faulty_call(last.whole, kernels, self._is_miscompiled)):
            self._verdict.function = entry_of(last.module, judge.entry) or self._verdict.function
            self._add_kernel_cases(judge, readable_kernels(history, len(history) - 1), last.whole, [[]])
        elif len(kernels) == 1:
            self._verdict.function = kernels[0]
        if history.last_graph >= 0 and (sources := history.sources(0, history.last_graph)) is not None:
            self._finding.cases.append(self._case(history[0].whole, sources, self._judge, last.whole, is_lowered=True))

    def _is_miscompiled(self, judge: Judge) -> bool:
        module, target = self._history[-1].module, tvm.target.Target(self._history.target)

        def compile_and_call() -> Any:
            arguments = [tvm.runtime.tensor(each) if isinstance(each, np.ndarray) else each for each in judge.arguments]
            codegen_build(lone_kernel(module, entry_of(module, judge.entry) or ""), target)[judge.entry](*arguments)
            return [each.numpy() for each in arguments if hasattr(each, "numpy")]

        trial, right = run_trial(compile_and_call, self._investigation.timeout), judge.outcome(module).values
        if trial.value is None or right is None:
            return trial.status != 0
        return bool(judge.difference(right, trial.value, [module]))

    def _in_a_kernel(self, before: Any, after: Any, changed: list[str]) -> None:
        def is_broken(judge: Judge) -> bool:
            return judge.outcome(before).values is not None and judge.is_broken_by(before, after)

        if judge := self._first_faulty_call(before, changed, is_broken):
            name = entry_of(after, judge.entry)
        elif fault := self._judge.outcome(after).fault:
            name = fault.function
        else:
            name = changed[0] if len(changed) == 1 else None
        self._verdict.function = name
        if name and (earlier := entry_of(before, symbol_of(after[name]) or name) or entry_of(before, name)):
            self._verdict.change = changed_lines(before[earlier], after[name])
        history, own_start = self._history, self._history.start_of(self._at)
        for start in dict.fromkeys([readable_kernels(history, own_start), own_start]):
            sources, is_lowering = history.sources(start, self._at), start >= history.last_graph
            ways: list[list[StepSource]] = [[]] if is_lowering and is_part_of_compiling(history[self._at].step) else []
            # The lowering of `tvm.compile` cannot follow a part of itself, but it can follow the culprit alone.
            own_sources = history.sources(own_start, self._at)
            ways += [] if own_sources is None else [own_sources]
            if judge:
                self._add_kernel_cases(judge, start, before, ways)
            if sources is not None and has_graph(history[start].module):
                self._add_graph_cases(history[start].module, start, self._judge)

    def _add_kernel_cases(self, judge: Judge, start: int, right: Any, ways: list[list[StepSource]]) -> None:
        """They begin with the revision `start`, and expect what the module `right` computes.

        Each of the `ways` is followed by `tvm.compile`. The last case spells out the program's own lowering.
        """
        history, module = self._history, self._history[start].module
        if (name := entry_of(module, judge.entry)) is None:
            return
        if self._verdict.stage == "schedule":
            ways = [[each.for_kernel(name) for each in sources] for sources in ways]
        lowering = history.sources(start, len(history) - 1) if start >= history.last_graph else None
        alone = lone_kernel(module, name)
        for each in [alone] if has_graph(module) else [alone, module]:
            for steps, is_lowered in [*((sources, False) for sources in ways), (lowering, True)]:
                if steps is not None:
                    self._finding.cases.append(case := self._case(each, steps, judge, right, is_lowered))
                    case.entry = symbol_of(alone[name])

    def _first_faulty_call(self, module: Any, kernels: list[str], is_faulty: Callable[[Judge], bool]) -> Judge | None:
        """Each of the kernels is tried on the arguments that it gets when `module` runs."""
        if not isinstance(module[entry_of(module, self._judge.entry)], relax.Function):
            return self._judge
        found, called = [], []

        def before_kernel(name: str, arguments: Sequence[Any]) -> None:
            called.append(name)
            if name in kernels:
                copies: dict[int, Any] = {}
                values = [copies.setdefault(id(each), _as_argument(each)) for each in arguments]
                self._investigation.progress(f"checking the kernel {name}")
                if is_faulty(judge := self._judge.for_call(name, values)):
                    found.append(judge)
                    self._verdict.calls = last_kernel_call(module, entry_of(module, self._judge.entry) or "", called)
                    raise Unsupported("the rest")  # This ends the evaluation.

        self._judge.evaluate(module, before_kernel=before_kernel, is_limited=False)
        return next(iter(found), None)

    def _in_a_graph(self, before: Any, after: Any, graphs: list[str]) -> None:
        def breaks_alone(name: str) -> bool:
            return self._judge.is_broken_by(before, with_functions(before, {name: after[name]}))

        history, entry, old = self._history, entry_of(after, self._judge.entry), functions_of(before)
        suspects = [name for name in graphs if name in old] or graphs
        if len(suspects) > 1 and entry not in suspects:
            suspects = list(filter(breaks_alone, suspects))
        name = self._verdict.function = entry if entry in suspects or not suspects else suspects[0]
        if name in old:
            self._verdict.change = changed_lines(before[name], after[name])
            self._verdict.calls = changed_calls(before, after, name, changed_functions(before, after))
        start = readable_graph(history, history.start_of(self._at))
        if history.sources(start, self._at) is not None:
            self._cut_graph(start, name or "")
            self._add_graph_cases(history[start].module, start, self._judge)

    def _cut_graph(self, start: int, faulty: str) -> None:
        """Find the few bindings on which the steps from `start` still break the function `faulty`."""
        history, module, investigation = self._history, self._history[start].module, self._investigation
        own_start = history.start_of(self._at)
        earlier_steps, culprit = history.sources(start, own_start) or [], history.sources(own_start, self._at) or []
        entry = entry_of(module, self._judge.entry) or ""
        variables = [*module[entry].params, *(each.var for each in bindings_of(module[entry]))]
        if (values := self._values_of_variables(module, entry, variables)) is None:
            return
        seconds = min(subgraphs.MOST_SECONDS, _LEAST_SECONDS_FOR_CUTTING + 20 * self._judge.typical_seconds)

        # What an external function gave becomes an input.
        externals = {each.name for each in self._judge.externals}
        own = [at for at, each in enumerate(bindings_of(module[entry])) if not external_names(each.value) & externals]

        def cut(kept: Sequence[int]) -> tuple[subgraphs.Subgraph, Judge]:
            piece = subgraphs.cut(module, entry, [own[at] for at in kept])
            return piece, self._judge.for_call(self._judge.entry, [values[each] for each in piece.inputs])

        def breaking_change(kept: Sequence[int]) -> list[str] | None:
            piece, judge = cut(kept)
            before = history.replay(earlier_steps, piece.module)
            after = history.replay(culprit, before)
            if judge.outcome(before).values is None or not judge.is_broken_by(before, after):
                return None
            new = [each for name, each in functions_of(after).items() if name not in functions_of(before)]
            return changed_lines(before[faulty], after[faulty], new)

        changes: dict[tuple[int, ...], Any] = {}

        def fails(kept: Sequence[int]) -> bool:
            investigation.progress(f"cutting the graph down: trying {len(kept)} of its bindings")
            changes[tuple(kept)] = run_trial(lambda: breaking_change(kept), seconds, investigation.folder).value
            return changes[tuple(kept)] is not None

        kept = subgraphs.smallest(len(own), fails, seconds)
        if changes.get(tuple(kept)) is not None or fails(kept):
            piece, judge = cut(kept)
            self._verdict.change = changes[tuple(kept)]
            self._verdict.binding = piece.names[-1] if faulty == entry and len(kept) <= 3 else None
            if self._verdict.binding:
                self._verdict.calls = self._verdict.calls or calls_of_bindings(module, entry, kept)
            self._add_graph_cases(piece.module, start, judge)

    def _values_of_variables(self, module: Any, name: str, variables: list[Any]) -> dict[Any, Any] | None:
        def evaluate() -> Any:
            evaluator = Evaluator(returning(module, name, variables), externals=ExternalReplay(self._judge.externals))
            return evaluator.call(name, *self._judge.arguments)

        if (values := run_trial(evaluate, self._investigation.timeout).value) is None:
            return None
        pairs = zip(variables, values, strict=True)
        return {
            each: ShapeArgument(value) if isinstance(ir.type_of(each), ir.ShapeType) else value for each, value in pairs
        }

    def _add_graph_cases(self, module: Any, start: int, judge: Judge) -> None:
        history = self._history
        cases = [
            self._case(module, sources, judge, module, is_lowered)
            for end, is_lowered in [(self._at, False), (history.last_graph, True)]
            if (sources := history.sources(start, end)) is not None
        ]
        if ill_formed(history[self._at].module) and not ill_formed(history[self._at - 1].module):
            # What ill-formed IR does when it runs is a matter of chance, and the check for it is not.
            check = Case(module, history.sources(start, self._at) or [], "verify")
            is_undefined = self._judge.outcome(history[self._at].whole).values is None
            cases = [check, *cases] if is_undefined else [*cases, check]
        self._finding.cases += cases

    def _case(self, module: Any, sources: Sequence[StepSource], judge: Judge, right: Any, is_lowered: bool) -> Case:
        case = Case(module, sources, "call", judge.entry, judge.arguments, is_lowered=is_lowered)
        if self._has_result_to_compare(judge, right):
            case.goal = "compare"
            case.expected, case.tolerances = judge.outcome(right).values or [], judge.tolerances(right)
        return case

    def _has_result_to_compare(self, judge: Judge, module: Any) -> bool:
        return judge.outcome(module).values is not None and self._verdict.failure != "hang"


def _as_argument(value: Any) -> Any:
    if not isinstance(value, TrackedArray):
        return value.item() if isinstance(value, np.generic) else value
    return value.filled(undefined.POISON)
