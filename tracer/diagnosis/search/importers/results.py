"""Judging an import by what its graph computes, for the inputs of a call or for the model's examples."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.diagnosis.evaluate.differences import Difference, beyond
from tracer.diagnosis.evaluate.judge import Judge, Undecided
from tracer.diagnosis.evaluate.outcomes import Outcome
from tracer.diagnosis.evaluate.values import distance, same_shapes
from tracer.diagnosis.evidence import Evidence
from tracer.diagnosis.findings import Finding, Mismatch
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.modules import accepts
from tracer.diagnosis.references.source_models import NoReference, Values, arrays_of
from tracer.diagnosis.saved_imports import saved_imports
from tracer.diagnosis.search.importers.accusations import Accusation
from tracer.diagnosis.search.importers.imported import ImportedGraph, ImportedModel
from tracer.diagnosis.search.importers.nodes import LEAST_EPSILON, NodeSearch, WrongValue, form_of, misfit
from tracer.diagnosis.search.importers.precision import coarse_error
from tracer.diagnosis.verdict import Verdict
from tracer.pipeline.interpreter import Fault
from tracer.pipeline.nodes import functions_of
from tracer.store.format.arrays import Array, is_float
from tracer.text.words import listed

_CLOSE = 1e-2  # Of an output's largest value. References that are so close differ by their approximations.


class ImporterCheck:
    """`actual` is the real result, if a call has returned. `results` are the right ones, once references agree."""

    def __init__(self, investigation: Investigation, finding: Finding, actual: list[Array] | None) -> None:
        assert finding.history
        self._investigation, self._finding, self._actual = investigation, finding, actual
        self._history, self._verdict = finding.history, finding.verdict
        self._step, self._module = self._history[0].step, self._history[0].module
        self.results: list[Array] | None = None

    def settles_the_verdict(self) -> bool:
        try:
            self._imported = ImportedModel(self._investigation, self._history.folder, self._step)
            self._model = self._imported.model
            if changed := listed(list(self._model.changed)):
                self._verdict.not_evaluated.append(f"the model's writes into {changed}, which the import leaves out")
            self._choose_inputs()
            return self._judge_outputs()
        except NoReference as reason:
            self._verdict.not_evaluated.append(f"{self._step}, since {reason}")
            return False

    def _choose_inputs(self) -> None:
        """Later steps may change what the function takes, and mostly leave the inputs in front of the weights."""
        judge, names = self._finding.judge, self._model.inputs
        if "main" not in functions_of(self._module):
            raise NoReference("it made no function main")
        given = tuple(judge.arguments) if judge and judge.entry == "main" else None
        own = self._imported.with_weights(self._module, (given or ())[: len(names)])
        if given is None or len(given) < len(names) or not accepts(self._module, "main", own):
            own, self._actual = self._imported.with_weights(self._module, list(self._model.examples().values())), None
            if not accepts(self._module, "main", own):
                raise NoReference("the model has no example of the inputs that its function takes")
        elif judge and accepts(self._module, "main", given):
            if not all(map(_is_same, own[len(names) :], given[len(names) :])):
                raise NoReference("the call passes other weights than the model's")
            self._judge, self._feeds = judge, dict(zip(names, given, strict=False))
            return
        self._judge, self._feeds = Judge("main", own, self._investigation.timeout), dict(zip(names, own, strict=False))

    def _judge_outputs(self) -> bool:
        self._reference, outputs = self._imported.ask_any(lambda name: self._model.results(name, self._feeds))
        self._names = [name for name, value in outputs for _ in arrays_of(value)]
        self._forms = [form_of(each) for _, value in outputs for each in _parts(value)]
        right, imported = arrays_of([value for _, value in outputs]), self._judge.outcome(self._module)
        has_symptom = self._verdict.failure is not None
        if has_symptom and not imported.fault:  # Wrong values do not explain it.
            return False
        if imported.values is not None and not self._wrong_outputs(right, imported.values):
            if self._finds_lost_digits(right, imported):
                return True
            self._ask_the_others(right, imported.values)
            return False
        is_right_by_luck = imported.fault and imported.fault.kind == "out_of_bounds"
        if self._actual is not None and not is_right_by_luck and not self._wrong_outputs(right, self._actual):
            self._ask_the_others(right, self._actual)
            if imported.fault and not has_symptom:
                return self._doubt_what_is_undefined(imported.fault)
            return not has_symptom and self._judge is self._finding.judge
        if imported.obstacle and self._actual is None:
            raise NoReference(f"the interpreter cannot evaluate {imported.obstacle}")
        return self._find_node(right, imported)

    def _doubt_what_is_undefined(self, fault: Fault) -> bool:
        """The format may define it, or may leave it open too, as it does an overflow. The references cannot tell."""
        verdict, search = self._verdict, self._nodes_behind(self._model.outputs)[1]
        undefined = next((each for each in search.wrong_values(self._model.outputs) if each.is_undefined), None)
        verdict.outcome, verdict.nodes = "unknown", [undefined.node.described] if undefined else []
        verdict.range = ["the model as written", str(self._step)]
        verdict.details.append(f"the result is right, but TVM does not define it, since {fault.function} {fault.event}")
        return True

    def _wrong_outputs(self, right: list[Array], found: list[Array]) -> list[int]:
        """Their positions, from the first that is certain."""
        if len(right) != len(found):
            return list(range(len(right)))
        misfits = [at for at, each in enumerate(found) if misfit(self._forms[at], form_of(each))]
        if any(right[at].shape != each.shape for at, each in enumerate(found)):
            return misfits or list(range(len(right)))
        difference = self._differs(right, found)
        later = range(difference.output, len(right)) if difference else ()
        return [*(at for at in later if distance(right[at], found[at]).any()), *misfits]

    def _differs(self, right: list[Array], found: list[Array]) -> Difference | None:
        return self._judge.difference(right, found, [self._module], LEAST_EPSILON)

    def _others(self) -> Sequence[str]:
        return self._model.references[self._model.references.index(self._reference) + 1 :]

    def _ask_the_others(self, right: list[Array], found: list[Array]) -> None:
        """TVM agrees with the first reference. Whether the others are asked depends on the model's size alone."""
        self.results = None if self._actual is None else right  # Those for example inputs say nothing of the call.
        for other in self._others() if self._model.is_small(self._feeds) else ():
            outputs = self._imported.ask(other, functools.partial(self._model.results, other, self._feeds))
            second = None if outputs is None else arrays_of([value for _, value in outputs])
            if second is not None and not _are_close(right, second) and self._differs(second, found):
                self.results = None
                self._note_dispute(other, "this model", self._reference)
            elif second is None and self._imported.has_run_out_of_time:
                self._verdict.not_evaluated.append(f"whether {other} agrees, since the time ran out")

    def _note_dispute(self, other: str, subject: str, side: str) -> None:
        self._verdict.details.append(f"{self._reference} and {other} disagree on {subject}, and TVM agrees with {side}")
        if (note := f"{self._step}, where the references disagree") not in self._verdict.not_evaluated:
            self._verdict.not_evaluated.append(note)

    def _find_node(self, right: list[Array], imported: Outcome) -> bool:
        found = self._actual if imported.obstacle else imported.values
        wrong = range(len(right)) if found is None else self._wrong_outputs(right, found)
        outputs = list(dict.fromkeys(self._names[at] for at in wrong))
        values, search, accusation = self._nodes_behind(outputs)
        is_disputed = False
        for each in search.wrong_values(outputs):
            if witnesses := self._witnesses(each, values):
                self._report(right, imported)
                accusation.of_a_value(each, values, witnesses, imported.lowered_by_tvm)
                return True
            is_disputed = True
        if is_disputed:
            self._verdict.outcome = "unknown"
            return True
        if imported.obstacle:
            self.results = right
            return False
        self._report(right, imported)
        accusation.of_the_outputs(outputs, self._reference)
        return True

    def _finds_lost_digits(self, right: list[Array], imported: Outcome) -> bool:
        found = imported.values or []
        tolerances = [np.full(each.shape, coarse_error(each)) for each in right]
        if not (difference := beyond(right, found, tolerances)):
            return False
        outputs = [self._names[difference.output]]
        if self._actual and same_shapes(right, self._actual):
            found = self._actual
            if not (difference := beyond(right, found, tolerances)):
                return False
        values, search, accusation = self._nodes_behind(outputs)
        for each in search.imprecise_values(outputs, self._reference):
            if witnesses := self._witnesses(each, values):
                self._finding.report(
                    Mismatch(right, difference), self._model.title(self._names, difference.output), found
                )
                accusation.of_a_value(each, values, witnesses)
                return True
        return False

    def _nodes_behind(self, outputs: Sequence[str]) -> tuple[Values, NodeSearch, Accusation]:
        names = [name for node in self._model.behind(outputs) for name in (*node.inputs, *node.outputs)]
        values = self._imported.ask(self._reference, lambda: self._model.run(self._reference, names, self._feeds))
        if values is None:
            reason = self._imported.refusals[self._reference]
            raise NoReference(f"its result is not {self._reference}'s, and that cannot run the nodes singly ({reason})")
        self._investigation.progress("comparing the nodes")
        graph = ImportedGraph(self._history)
        search = NodeSearch(self._imported, graph, self._judge, values)
        return values, search, Accusation(self._imported, self._finding, graph, self._feeds)

    def _witnesses(self, wrong: WrongValue, values: Values) -> list[str]:
        """The references by which this value is wrong. There are none if they disagree where TVM differs."""
        witnesses, first = [self._reference], arrays_of(values[wrong.name])
        for other in self._others():
            question = functools.partial(self._model.run_node, other, wrong.node, wrong.name, values)
            if (answer := self._imported.ask(other, question)) is None:
                continue
            if not _agree_against(first, second := arrays_of(answer), wrong):
                side = other if wrong.found is not None and _are_close(second, wrong.found) else "neither"
                self._note_dispute(other, f"the {wrong.node.described.op} node {wrong.node.described.name}", side)
                return []
            witnesses.append(other)
        if self._imported.has_run_out_of_time:
            raise NoReference("the time ran out before every reference had run the node that seems wrong")
        return witnesses

    def _report(self, right: list[Array], imported: Outcome) -> None:
        """The first wrong element of the real result, or else of what the imported graph computes."""
        finding, verdict = self._finding, self._verdict
        verdict.failure = verdict.failure or "wrong_result"
        if self._actual is None and finding.judge is not self._judge:
            verdict.details.append("the import was judged on example inputs")
        for found in filter(None, [self._actual, imported.values]):
            if len(found) != len(right):
                verdict.details.append(f"the result has {len(found)} tensors, not {len(right)}")
                return
            if difference := self._differs(right, found):
                finding.report(Mismatch(right, difference), self._model.title(self._names, difference.output), found)
                return


def judge_uncalled(investigation: Investigation, evidence: Evidence) -> Finding | None:
    """A program that calls nothing may still have imported a model wrongly."""
    for saved in saved_imports(evidence.folder).values():
        if saved.history:
            finding = Finding(Verdict("unknown", ""), investigation.load(evidence, saved.history))
            with contextlib.suppress(Undecided):
                if ImporterCheck(investigation, finding, None).settles_the_verdict() and finding.verdict.failure:
                    return finding
    return None


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [part for each in value for part in _parts(each)]
    return [] if value is None else [value]


def _is_same(own: Array | None, given: Array) -> bool:
    return own is not None and np.array_equal(own.reshape(-1).view(np.uint8), given.reshape(-1).view(np.uint8))


def _closeness(a: Array, b: Array) -> Array:
    """For each element, whether it is about the same."""
    if not (is_float(a.dtype) and is_float(b.dtype)):
        return np.asarray(distance(a, b) == 0)
    sizes = np.abs(a.astype(np.float64))
    return np.asarray(distance(a, b) <= _CLOSE * sizes[np.isfinite(sizes)].max(initial=0))


def _are_close(first: list[Array], second: list[Array]) -> bool:
    pairs = list(itertools.zip_longest(first, second))
    return all(a is not None and b is not None and a.shape == b.shape and _closeness(a, b).all() for a, b in pairs)


def _agree_against(first: list[Array], second: list[Array], wrong: WrongValue) -> bool:
    """Whether two references agree on what is wrong with TVM's value, however they differ elsewhere."""
    if [each.shape for each in first] != [each.shape for each in second]:
        return False
    if wrong.found is None:
        return _are_close(first, second)
    if wrong.tolerances is None:  # Its shape or type is wrong. Only the first reference checks types.
        return True
    for a, b, found, most in zip(first, second, wrong.found, wrong.tolerances, strict=True):
        found = found.reshape(a.shape)
        nearest = np.minimum(distance(a, found), distance(b, found))
        if ((nearest > most.reshape(a.shape)) & (distance(a, b) < nearest)).any():
            return True
    return False
