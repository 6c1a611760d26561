"""An import, a schedule step, a pass or a code generator has raised, crashed or hung."""

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tvm import relax

from tracer.diagnosis.call_sites import calls_of_bindings
from tracer.diagnosis.collect.collector import LARGEST_COUNT
from tracer.diagnosis.evaluate.judge import Judge
from tracer.diagnosis.evidence import THE_PROGRAM, Evidence, FailedStep, Growth, StepSource
from tracer.diagnosis.findings import Case, Finding
from tracer.diagnosis.history import LoadedHistory, holds_from
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.modules import bindings_of, only
from tracer.diagnosis.search import subgraphs, tilelang_kernels
from tracer.diagnosis.search.excerpts import changed_lines, line_of
from tracer.diagnosis.search.importers.failures import blames_the_import, explain_failure
from tracer.diagnosis.search.readable import cases_from_readable_ir, is_part_of_compiling, part_with, readable_start
from tracer.diagnosis.trials import run_trial
from tracer.diagnosis.verdict import Verdict
from tracer.pipeline.nodes import functions_of, graphs_of, operators_in
from tracer.probes.console.checks import ill_formed

_BYTECODE = StepSource("(lambda module: tvm.relax.build(module, tvm.target.Target.current(), relax_pipeline=None))")
_GENERATE = """from tvm.tirx.build import codegen_build

def generate(module):
    library = codegen_build(module, tvm.target.Target.current())"""
_LOOK_UP_KERNELS = """
    for function in module.functions.values():
        library.get_function(function.attrs["global_symbol"].removeprefix("__tvm_ffi_"))"""
_VM_OPERATORS = "relax.vm.", "relax.call_builtin_with_ctx", "relax.null_value"
_GENERATORS = {"VM": _BYTECODE, "just-in-time": StepSource("generate", _GENERATE + _LOOK_UP_KERNELS)}


def explain(investigation: Investigation, evidence: Evidence, failure: FailedStep, verdict: Verdict) -> Finding:
    finding = Finding(verdict).blame(failure.step, 0)
    if failure.step.kind == "import":
        explain_failure(investigation, finding, evidence.folder, failure.step)
    elif failure.history:
        history = finding.history = investigation.load(evidence, failure.history)
        finding.at = len(history) - 1
        if history.tilelang is not None:
            tilelang_kernels.explain_failure(finding)
            return finding
        if blames_the_import(investigation, finding, functools.partial(shows, verdict)):
            return finding
        _Reduction(investigation, finding, history).run()
        _blame_ill_formed_input(finding, history)
        if failure.step.key[:2] == ("codegen", "VM") and (left := _unlowered_operators(history[-1].module)):
            verdict.details.insert(0, f"no pass has lowered {', '.join(left)}")
    return finding


def explain_growth(investigation: Investigation, evidence: Evidence, growth: Growth, verdict: Verdict) -> Finding:
    finding = Finding(verdict).blame(growth.step, 0)
    size = f"{growth.after:,}" + (" or more" if growth.after >= LARGEST_COUNT else "")
    verdict.function = growth.function
    verdict.details.append(f"it blew {growth.function} up from {growth.before:,} loads, stores and bindings to {size}")
    if saved := evidence.step_inputs.get(growth.step.key):
        history = finding.history = investigation.load(evidence, saved)
        finding.at = len(history) - 1
        module, sources = history.input_and_sources(finding.at)
        if history.tilelang is not None:
            tilelang_kernels.explain_failure(finding)
        elif sources is not None:
            readable = cases_from_readable_ir(history, growth.function)[:1] if is_part_of_compiling(growth.step) else []
            finding.cases = [*readable, Case(part_with(module, growth.function), sources, "compile")]
    return finding


class _Reduction:
    """Tries the failed step on fewer and fewer functions and bindings. It is the last step of the history."""

    def __init__(self, investigation: Investigation, finding: Finding, history: LoadedHistory) -> None:
        self._investigation, self._finding, self._verdict = investigation, finding, finding.verdict
        self._history, self._step = history, history[-1].step
        self._module, self._sources = history.input_and_sources(finding.at)
        if self._step.kind == "codegen":
            self._sources = [_GENERATORS.get(self._step.name, StepSource("generate", _GENERATE))]

    def run(self) -> None:
        verdict, module = self._verdict, self._module
        names = sorted(functions_of(module), key=lambda name: (isinstance(module[name], relax.Function), name))
        verdict.function = names[0] if len(names) == 1 else None
        if self._sources is None:
            return

        def part(kept: Sequence[int]) -> Any:
            return only(module, [names[at] for at in kept])

        modules = [module]
        # Each trial of a hang would take the whole timeout.
        if verdict.failure != "hang" and self._fails(lambda: module):
            kept = subgraphs.smallest(len(names), lambda kept: self._fails(lambda: part(kept)))
            # A graph that these call may fail by itself.
            called = [
                names.index(name) for name in functions_of(part(kept)) if isinstance(module[name], relax.Function)
            ]
            called.sort(key=lambda at: len(part([at]).functions))
            kept = next(([at] for at in called if at not in kept and self._fails(partial(part, [at]))), kept)
            modules.insert(0, part(kept))
            verdict.function = names[kept[-1]]
            if len(kept) == 1 and isinstance(module[verdict.function], relax.Function):
                modules[:0] = self._cut_graph(modules[0], verdict.function)
        readable = cases_from_readable_ir(self._history, verdict.function)
        self._finding.cases = [*readable, *(Case(each, self._sources, "apply") for each in modules)]

    def _fails(self, make_module: Callable[[], Any]) -> bool:
        """In the same way as in the program."""

        def replay() -> None:
            self._history.replay(self._sources or [], make_module())

        self._investigation.progress(f"trying {self._step} on a part of the module")
        trial = run_trial(replay, self._investigation.timeout, isolated_in=self._investigation.folder)
        return shows(self._verdict, trial.status, trial.error)

    def _cut_graph(self, module: Any, name: str) -> list[Any]:
        def fails(kept: Sequence[int]) -> bool:
            return self._fails(lambda: subgraphs.cut(module, name, kept).module)

        bindings = bindings_of(module[name])
        kept = subgraphs.smallest(len(bindings), fails)
        if not fails(kept):
            return []
        piece = subgraphs.cut(module, name, kept)
        self._verdict.binding, self._verdict.calls = piece.names[-1], calls_of_bindings(module, name, kept[-1:])
        self._verdict.details.append(f"it fails at {line_of(bindings[kept[-1]])}")
        if not piece.inputs and (fault := Judge(name, (), self._investigation.timeout).outcome(piece.module).fault):
            self._verdict.details.append(f"the model itself is at fault there: {fault.function} {fault.event}")
        return [piece.module]


def _unlowered_operators(module: Any) -> list[str]:
    names = {name for graph in graphs_of(module) for name in operators_in(graph.body)}
    return sorted(name for name in names if name.startswith("relax.") and not name.startswith(_VM_OPERATORS))


def _blame_ill_formed_input(finding: Finding, history: LoadedHistory) -> None:
    """If the failed step was given ill-formed IR, the culprit is whatever made it so."""
    verdict, failed = finding.verdict, history[-1].step

    def complaint(at: int) -> str:
        module = history[at].module
        return ill_formed(only(module, [verdict.function]) if verdict.function in functions_of(module) else module)

    if (at := holds_from(finding.at, complaint)) == finding.at:
        return
    culprit = history[at].step
    if failed.source and failed.source.definitions:  # The user's own code may fail for its own reasons.
        verdict.details.append(f"its input is ill-formed since {culprit}: {complaint(at)}")
        return
    verdict.pass_name = verdict.pass_use = None
    finding.blame(THE_PROGRAM if culprit.kind == "edit" else culprit, at)
    verdict.details.insert(0, f"{'its output' if verdict.culprit else 'the module'} is ill-formed: {complaint(at)}")
    if not (at and verdict.culprit):
        return
    before, after = functions_of(history[at - 1].module), functions_of(history[at].module)
    broken = (name for name in after if ill_formed(only(history[at].module, [name])))
    name = verdict.function = verdict.function or next(broken, None)
    verdict.change = changed_lines(before[name], after[name]) if name in before and name in after else []
    module, sources = history.input_and_sources(at)
    if sources is not None:
        finding.cases[:0] = [Case(each, sources, "verify") for each in (part_with(module, name or ""), module)]
    start = readable_start(history, history.start_of(at))
    if start < history.start_of(at) and (sources := history.sources(start, at)) is not None:
        finding.cases.insert(0, Case(part_with(history[start].module, name or ""), sources, "verify"))


def shows(verdict: Verdict, status: int | None, error: str) -> bool:
    """Whether a trial has ended as the program did. Messages hold names and sizes, so only their starts must agree."""
    if verdict.failure == "exception":
        return bool(error) and _gist(error) == _gist(verdict.error or "")
    return status is None if verdict.failure == "hang" else status is not None and status < 0


def _gist(error: str) -> list[str]:
    return [word for word in error.split() if word.rstrip(":").isalpha()][:3]
