"""An importer has raised, crashed or hung; or it has made a graph on which a later step does."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import tvm

from tracer.diagnosis.evidence import Step
from tracer.diagnosis.findings import Case, Finding
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.references.onnx_models import OnnxModel, cut_model
from tracer.diagnosis.references.source_models import Node, NoReference, SourceModel, Values
from tracer.diagnosis.search import subgraphs
from tracer.diagnosis.search.importers.accusations import Accusation
from tracer.diagnosis.search.importers.imported import ImportedGraph, ImportedModel
from tracer.diagnosis.search.importers.nodes import Form, WrongValue, form_of, misfit
from tracer.diagnosis.trials import run_trial
from tracer.diagnosis.verdict import VERBS

_MOST_TRIED = 8


def explain_failure(investigation: Investigation, finding: Finding, folder: Path, step: Step) -> None:
    verdict = finding.verdict
    try:
        imported = ImportedModel(investigation, folder, step)
    except NoReference as reason:
        verdict.culprit, verdict.summary = None, f"{step} {VERBS[verdict.failure or 'exception']} the model"
        verdict.not_evaluated.append(f"whether the model is valid, since {reason}")
        return
    model = imported.model
    node = model.maker_of(step.node) or _named_in(verdict.error or "", model, imported.saved.last_converted)
    if complaint := imported.ask(model.references[0], functools.partial(model.complaint, node)):
        verdict.outcome, verdict.stage, verdict.culprit = "unknown", None, None
        verdict.nodes, verdict.range = [node.described] if node else [], ["the model as written", str(step)]
        verdict.details.append(complaint)
        return
    if node and step.node and step.node not in node.outputs:
        verdict.details.append(f"it was converting {step.node}, in a branch of that node")
    types = _Types(imported)
    accusation = Accusation(imported, finding, None, types.feeds)
    with contextlib.suppress(NoReference, StopIteration):  # It may be handed a value of the wrong type or shape.
        if node:
            types.accuse(accusation, next(types.misfits(node.inputs, among=node.inputs)))
            verdict.nodes.append(node.described)
            verdict.details.append(f"the importer then fails at the node {node.described.name}, which reads that")
            if isinstance(model, OnnxModel):
                finding.cases += accusation.failing_onnx_cases(node, None)
            return
    values = None
    with contextlib.suppress(NoReference):
        values = types.values(node.inputs) if node else None
        values = types.values([*node.inputs, *node.outputs]) if node else None
    accusation.of_a_failure(node, values)
    if node and (untyped := [model.makers[name] for name in node.inputs if name in imported.saved.untyped]):
        verdict.nodes[:0] = [each.described for each in untyped]
        verdict.details.append(f"it reads {untyped[0].described.name}, which the importer has left without a type")


def blames_the_import(investigation: Investigation, finding: Finding, shows: Callable[[int | None, str], bool]) -> bool:
    """Whether a later step fails because a node was imported with the wrong type or shape.

    That node, alone or with those that read it, must fail in the same way in TVM's own pipeline. A trial `shows` that.
    """
    history, verdict = finding.history, finding.verdict
    if history is None or history[0].step.kind != "import" or verdict.failure == "hang":
        return False
    try:
        imported = ImportedModel(investigation, history.folder, history[0].step)
        types, model, graph = _Types(imported), imported.model, ImportedGraph(history)
        misfits = list(types.misfits(model.outputs))

        def fails(nodes: Sequence[Node]) -> bool:
            kept = sorted({at for each in nodes for at in graph.positions_for(each)})

            def build() -> None:
                tvm.compile(subgraphs.cut(graph.module, "main", kept).module, tvm.target.Target(history.target)).jit()

            investigation.progress(f"compiling the node {nodes[0].described.name}")
            trial = run_trial(build, investigation.timeout)
            return bool(kept) and shows(trial.status, trial.error)

        for wrong in misfits[:_MOST_TRIED]:
            readers = [each for each in model.nodes if wrong.name in each.inputs]
            if fails([wrong.node, model.makers[wrong.name], *readers]):
                types.accuse(Accusation(imported, finding, graph, types.feeds), wrong)
                if isinstance(model, OnnxModel):
                    part = cut_model(model.proto, [name for each in readers for name in each.outputs] or [wrong.name])
                    finding.cases.append(Case(part, [], "compile", import_options=imported.saved.options))
                return True
    except NoReference as reason:
        verdict.not_evaluated.append(f"{history[0].step}, since {reason}")
        return False
    for wrong in misfits[:1]:
        verdict.details.append(f"besides, as {history[0].step} made it, {wrong.name} {wrong.how}")
    return False


def _named_in(error: str, model: SourceModel, last_converted: str) -> Node | None:
    """The node of an error that no converter raised."""
    words = {each.rstrip(".") for each in re.findall(r"[\w.]+", error)}
    words.update(re.findall(r"<class '[\w.]+\.(\w+)'>", error))

    def is_named(node: Node) -> bool:
        operator = node.described.op or ""
        return not words.isdisjoint([operator, operator.partition(".")[2]])

    last = model.makers.get(last_converted)
    waiting = model.nodes[model.nodes.index(last) + 1 if last else 0 :]
    if "support" in error:  # An operator that the importer lacks.
        return next(filter(is_named, waiting), None)
    if "cannot handle" in error:  # ONNX's importer checks a node's inputs before its converter, and its outputs after.
        return next(iter(waiting), None)
    return last if last and is_named(last) else None


class _Types:
    """Compares the types that the importer declared with those of a reference's values for the model's examples."""

    def __init__(self, imported: ImportedModel) -> None:
        self._imported, self._model = imported, imported.model
        self.feeds: Values = {}
        with contextlib.suppress(NoReference):  # The references then refuse the model, and say why.
            self.feeds = self._model.examples()
        self._reference = ""

    def values(self, names: Sequence[str]) -> Values:
        self._reference, values = self._imported.ask_any(lambda name: self._model.run(name, names, self.feeds))
        return values

    def misfits(self, ends: Sequence[str], among: Sequence[str] | None = None) -> Iterator[WrongValue]:
        """The origins of the wrong types behind the `ends`, in order; or only of those that reach one `among` these."""
        model, declared = self._model, self._imported.saved.types
        names = [name for node in model.behind(ends) for name in node.outputs]

        def forms(reference: str) -> dict[str, Form | list[None] | None]:
            values = model.run(reference, names, self.feeds).items()
            return {name: [None] if isinstance(each, list) else form_of(each) for name, each in values}

        right = self._imported.ask_any(forms)[1]
        tensors = {name: each for name, each in right.items() if isinstance(each, Form)}
        wrong = {name: how for name, each in tensors.items() if (how := misfit(each, declared.get(name)))}

        def origin(name: str) -> str:
            return next((origin(each) for each in model.origin(name, right).inputs if each in wrong), name)

        for name in dict.fromkeys(origin(name) for name in wrong if among is None or name in among):
            yield WrongValue(model.origin(name, right), name, wrong[name])

    def accuse(self, accusation: Accusation, wrong: WrongValue) -> None:
        values = self.values([*wrong.node.inputs, wrong.name])
        accusation.of_a_value(wrong, values, [self._reference])
