"""Judging the ONNX importer, node by node, against onnxruntime and ONNX's own reference evaluator."""

import bisect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax

from tracer.diagnosis.evaluate.differences import Difference
from tracer.diagnosis.evidence import FailedStep
from tracer.diagnosis.findings import Case, Finding, Mismatch
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.modules import accepts, bindings_of, returning
from tracer.diagnosis.references.onnx_models import REFERENCES, Values, cut_model, node_text
from tracer.diagnosis.search.excerpts import line_of
from tracer.diagnosis.trials import run_trial
from tracer.pipeline.nodes import operators_in
from tracer.store.format.arrays import Array

_LEAST_EPSILON = 2.0**-20  # The references have approximations of their own.
_SECONDS_FOR_A_SECOND_REFERENCE = 10
_RANDOM = ("Random", "Bernoulli", "Multinomial")


class ImporterCheck:
    """`results` are the model's outputs according to a reference, once one has run it."""

    def __init__(self, investigation: Investigation, finding: Finding, actual: list[Array]) -> None:
        assert finding.history and finding.judge
        self._investigation, self._finding, self._actual = investigation, finding, actual
        self._history, self._judge, self._verdict = finding.history, finding.judge, finding.verdict
        self._module = self._history[0].module
        self.results: list[Array] | None = None

    def finds_a_fault(self) -> bool:
        if obstacle := self._load():
            self._verdict.not_evaluated.append(f"the ONNX importer, since {obstacle}")
            return False
        imported, outputs = self._judge.outcome(self._module), [each.name for each in self._model.graph.output]
        results: dict[str, list[Array]] = {}
        agreeing: list[str] = []
        for name in REFERENCES:
            self._investigation.progress(f"running the model with {name}")
            if (values := self._run(name, outputs, is_second=bool(agreeing))) is not None:
                results[name] = [values[each] for each in outputs]
                if imported.values is not None and not self._differs(results[name], imported.values):
                    agreeing.append(name)
        if not results:
            self._verdict.not_evaluated.append("the ONNX importer, since no reference can run the model")
            return False
        first, *others = results.values()
        disagree = bool(others and len(agreeing) < 2 and (agreeing or self._differs(first, others[0])))
        if disagree:
            side = f"TVM agrees with {agreeing[0]}" if agreeing else "TVM agrees with neither"
            self._verdict.details.append(f"{' and '.join(results)} disagree on this model, and {side}")
            self._verdict.not_evaluated.append("the ONNX importer, where the references disagree")
        self.results = None if disagree else first
        if agreeing or imported.obstacle:
            return False
        self._report(next(iter(results)), first, outputs, imported)
        if disagree:
            self._verdict.outcome, self._verdict.stage, self._verdict.range = "unknown", None, ["the ONNX importer"]
            self._verdict.culprit, self._finding.cases = None, []
        else:
            self._verdict.details.append(f"according to {' and '.join(results)}")
        return True

    def _load(self) -> str:
        """Returns what keeps the importer from being judged."""
        import onnx

        path = self._history.folder / f"model-{self._history[0].step.use}.onnx"
        arguments, function = self._judge.arguments, self._module["main"]
        if not path.exists():
            return "the model is too large to copy"
        if not accepts(self._module, self._judge.entry, arguments):
            return "what is called takes other arguments than the model"
        self._model, self._options = onnx.load(path), path.with_suffix(".options").read_text()
        count = int(function.attrs["num_input"])
        weights = zip(function.attrs.get("params", ()), arguments[count:], strict=False)
        if not all(np.array_equal(own.numpy(), given) for own, given in weights):
            return "the call passes other weights than the model's"
        if any(node.op_type.startswith(_RANDOM) for node in self._model.graph.node):
            return "the model draws random numbers"
        own = {each.name for each in self._model.graph.initializer}
        names = [each.name for each in self._model.graph.input if each.name not in own]
        self._feeds = dict(zip(names, arguments[:count], strict=False))
        return ""

    def _run(self, reference: str, names: Sequence[str], *, is_second: bool = False) -> Values | None:
        seconds = (
            min(self._investigation.timeout, _SECONDS_FOR_A_SECOND_REFERENCE)
            if is_second
            else self._investigation.timeout
        )
        trial = run_trial(lambda: REFERENCES[reference](cut_model(self._model, names), self._feeds), seconds)
        if trial.value is None:
            reason = trial.error[:200] or ("it takes too long" if trial.status is None else "it crashes")
            self._verdict.details.append(f"{reference} cannot run the model: {reason}")
            return None
        return {name: np.asarray(value) for name, value in zip(names, trial.value, strict=True)}

    def _differs(self, expected: list[Array], actual: list[Array]) -> Difference | None:
        return self._judge.difference(expected, actual, [self._module], _LEAST_EPSILON)

    def _report(self, reference: str, right: list[Array], outputs: list[str], imported: Any) -> None:
        finding, verdict = self._finding, self._verdict
        finding.blame(self._history[0].step, 0)
        verdict.function, verdict.culprit, verdict.failure = "main", None, "wrong_result"
        if imported.fault:
            verdict.details.append(f"as imported, {imported.fault.function} {imported.fault.event}")
        for actual in filter(None, [self._actual, imported.values]):
            if len(actual) == len(right) and (difference := self._differs(right, actual)):
                finding.report(Mismatch(right, difference), outputs[difference.output], actual)
                finding.cases = [_case(self._model, self._feeds, right, difference.tolerances, self._options)]
                outputs = [outputs[difference.output]]
                break
        self._find_node(reference, cut_model(self._model, outputs))

    def _find_node(self, reference: str, model: Any) -> None:
        self._investigation.progress("comparing the nodes")
        known = {name: each for name, each in self._history.nodes.items() if isinstance(each.ty, relax.TensorType)}
        makers = {name: node for node in model.graph.node for name in node.output if name in known}
        names, everything = list(makers), [name for node in model.graph.node for name in node.output if name]
        if (right := self._run(reference, everything)) is None:
            return

        def upto(count: int) -> Any:
            return returning(self._module, "main", [known[name] for name in names[:count]])

        def is_undefined(count: int) -> bool:
            return self._judge.evaluate(upto(count)).values is None

        count, module = len(names), upto(len(names))
        if self._judge.outcome(module).values is None:  # Compare only as far as the graph has a defined result.
            count = bisect.bisect(range(1, count + 1), False, key=is_undefined)
            module = upto(count)
        found = self._judge.outcome(module).values or []
        expected = [
            right[name].reshape(each.shape) if right[name].size == each.size == 1 else right[name]
            for name, each in zip(names, found, strict=False)
        ]
        first_misshapen = next((at for at, each in enumerate(found) if each.shape != expected[at].shape), count)
        expected[first_misshapen:] = found[first_misshapen:]
        difference = self._judge.difference(expected, found, [module], _LEAST_EPSILON)
        if (at := difference.output if difference else first_misshapen) < len(names):
            tolerance = difference.tolerances[at] if difference else 1e-3 * (1 + np.abs(right[names[at]]))
            self._name_node(makers[names[at]], names[at], right, tolerance)

    def _name_node(self, node: Any, output: str, right: Values, tolerance: Array) -> None:
        verdict, value = self._verdict, self._history.nodes[output]
        verdict.culprit = node.name or output
        verdict.details.append(f"the first wrong value is {output}, from the {node.op_type} node {verdict.culprit}")
        bindings = bindings_of(self._module["main"])
        made = [each for each in bindings if value.same_as(each.value) or value.same_as(each.var)]
        verdict.change = [f"- {node_text(node)}", *(f"+ {line_of(each)}" for each in made[:1])]
        used = {name for binding in made for name in operators_in(binding.value)}
        if lowered_by_tvm := used & self._judge.outcome(self._module).lowered_by_tvm:
            verdict.not_evaluated.append(
                f"whether TVM lowers {', '.join(sorted(lowered_by_tvm))} rightly, which is assumed"
            )
        varying = self._feeds | {name: each for name, each in right.items() if not self._is_constant(name)}
        feeds = {name: varying[name] for name in node.input if name in varying}
        self._finding.cases[:0] = [
            _case(cut_model(self._model, [output], feeds), feeds, [right[output]], [tolerance], ""),
            _case(cut_model(self._model, [output]), self._feeds, [right[output]], [tolerance], self._options),
        ]

    def _is_constant(self, name: str) -> bool:
        return isinstance(self._history.nodes.get(name), tvm.ir.GenericConst | relax.ShapeExpr)


def _case(model: Any, feeds: Values, right: list[Array], tolerances: list[Array], options: str) -> Case:
    return Case(model, [], "compare", "main", tuple(feeds.values()), right, tolerances, import_options=options)


def explain_failure(finding: Finding, failure: FailedStep, folder: Path) -> None:
    """The importer raised, crashed or hung."""
    import onnx

    verdict, path = finding.verdict, folder / f"model-{failure.step.use}.onnx"
    name, _, operator = failure.step.node.rpartition("\n")
    verdict.culprit = name or operator or None
    if operator:
        verdict.details.append(f"at the {operator} node {name}".strip())
    if path.exists():
        model, options = onnx.load(path), path.with_suffix(".options").read_text()
        nodes = [each for each in model.graph.node if (each.name, each.op_type) == (name, operator)]
        if len(nodes) == 1:
            verdict.culprit, verdict.change = name or nodes[0].output[0], [f"- {node_text(nodes[0])}"]
        models = [*(cut_model(model, each.output) for each in nodes[:8]), model]
        finding.cases = [Case(each, [], "apply", import_options=options) for each in models]
