"""Putting an importer's fault into the verdict: the node, what was made of it, and cases for the reproducer."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from tvm import relax

from tracer.adapter.versions import ir
from tracer.diagnosis.findings import Case, Finding
from tracer.diagnosis.references.onnx_models import OnnxModel, cut_model
from tracer.diagnosis.references.pytorch.models import TorchModel
from tracer.diagnosis.references.source_models import Node, Values, arrays_of
from tracer.diagnosis.search.excerpts import line_of
from tracer.diagnosis.search.importers.imported import ImportedGraph, ImportedModel
from tracer.diagnosis.search.importers.lone_operators import reduce_to_one_operator
from tracer.diagnosis.search.importers.nodes import WrongValue
from tracer.diagnosis.verdict import VERBS
from tracer.pipeline.nodes import operators_in
from tracer.text.model_nodes import nodes_text
from tracer.text.words import shortened

_MOST_LINES, _WIDTH = 6, 200
_LOOSE = 1e-3  # For a value whose shape or type is wrong, so that no tolerance was measured.


class Accusation:
    """There is no `graph` if the import did not end. `feeds` are the model's inputs."""

    def __init__(self, imported: ImportedModel, finding: Finding, graph: ImportedGraph | None, feeds: Values) -> None:
        self._imported, self._model, self._saved = imported, imported.model, imported.saved
        self._finding, self._verdict, self._graph, self._feeds = finding, finding.verdict, graph, feeds

    def of_a_value(
        self, wrong: WrongValue, values: Values, witnesses: Sequence[str], lowered_by_tvm: frozenset[str] = frozenset()
    ) -> None:
        """`values` are the right ones, of this node's inputs and outputs at least."""
        writer = self._overwriter(wrong.node.inputs, wrong.node) if wrong.tolerances else None
        if (
            writer
            and self._graph
            and not set(self._graph.positions_for(writer)) & set(self._graph.positions_for(wrong.node))
        ):
            self._of_a_missed_write(writer, f"the node {wrong.node.described.name}")
            return
        made = self._name(wrong.node, "breaks")
        if writer:
            self._verdict.nodes.append(writer.described)
            self._verdict.details.append(
                f"it reads what the node {writer.described.name} writes, which may be at fault"
            )
        subject = "its result" if len(wrong.node.outputs) == 1 else f"its output {wrong.name}"
        source = "" if wrong.is_undefined else f", according to {' and '.join(witnesses)}"
        self._verdict.details.append(f"{subject} {wrong.how}{source}")
        assumed = lowered_by_tvm.intersection(name for each in made for name in operators_in(each.value))
        if assumed and wrong.tolerances:
            self._verdict.not_evaluated.append(
                f"whether TVM lowers {', '.join(sorted(assumed))} rightly, which is assumed"
            )
        if isinstance(self._model, OnnxModel):
            self._finding.cases = self._onnx_cases(self._model.proto, wrong, values)
        else:
            self._reduce_later(wrong.node, wrong.name, values)

    def of_the_outputs(self, outputs: Sequence[str], reference: str) -> None:
        """No value that leads to them is wrong."""
        if writer := self._overwriter(outputs, None):
            self._of_a_missed_write(writer, "the result")
            return
        self._name(None, "breaks")
        self._verdict.details.append(f"according to {reference}, though no one node is wrong")
        if isinstance(self._model, OnnxModel) and (mismatch := self._finding.mismatch):
            tolerances = mismatch.difference.tolerances
            self._finding.cases = [
                _case(self._model.proto, self._feeds, mismatch.values, tolerances, self._saved.options)
            ]

    def of_a_failure(self, node: Node | None, values: Values | None) -> None:
        """The importer did not get past this node. `values` are those of its inputs, if a reference knows them."""
        self._name(node, VERBS[self._verdict.failure or "exception"])
        if isinstance(self._model, OnnxModel):
            self._finding.cases = self.failing_onnx_cases(node, values)
        elif node and values is not None:
            self._reduce_later(node, node.outputs[0], values)

    def failing_onnx_cases(self, node: Node | None, values: Values | None) -> list[Case]:
        assert isinstance(self._model, OnnxModel)
        whole, options = self._model.proto, self._saved.options
        models = [(cut_model(whole, node.outputs), options)] if node else []
        if node and values is not None:
            models.insert(0, (cut_model(whole, node.outputs, self._varying(node, values)), ""))
        return [Case(each, [], "apply", import_options=given) for each, given in [*models, (whole, options)]]

    def _overwriter(self, names: Sequence[str], reader: Node | None) -> Node | None:
        """A node that changes one of these values in place. One whose own result is read has been compared."""
        question = functools.partial(self._model.overwriter, names, reader, self._feeds)
        name = self._imported.ask(self._model.references[0], question)
        return self._model.makers[name] if name and name not in names else None

    def _of_a_missed_write(self, writer: Node, reader: str) -> None:
        self._name(writer, "breaks")
        self._verdict.details.append(f"it changes a tensor in place, and in TVM {reader} does not get that change")

    def _name(self, node: Node | None, verb: str) -> list[Any]:
        """Returns the bindings that were made for the node."""
        verdict, step = self._verdict, self._saved.step
        verdict.pass_name = verdict.pass_use = None
        self._finding.blame(step, 0)
        verdict.place = None if self._imported.investigation.is_model else verdict.place
        verdict.function = "main" if self._graph else None
        verdict.culprit, verdict.summary = None, f"{step} {verb} the model"
        if node is None:
            return []
        described = node.described
        verdict.culprit, verdict.nodes = described.name, [described]
        verdict.summary = f"{step} {verb} the node {described.name}"
        if described.module or described.file:
            verdict.summary += (
                f", {'in' if described.module else 'at'} {nodes_text([replace(described, name=None, op=None)])}"
            )
        if any(re.search(rf"\b{re.escape(name)}$", described.op or "") for name in self._saved.own_converters):
            verdict.details.append("the converter for it is the program's own, from custom_convert_map")
        made = [self._graph.bindings[at] for at in self._graph.positions_for(node)] if self._graph else []
        lines = [f"+ {line_of(each)}" for each in made[-_MOST_LINES:]]
        verdict.change = [f"- {shortened(self._model.text(node), _WIDTH)}", *["…"] * (len(made) > _MOST_LINES), *lines]
        return made

    def _reduce_later(self, node: Node, name: str, values: Values) -> None:
        assert isinstance(self._model, TorchModel)
        operator = self._model.lone_operator(node, name, values, self._saved.step.name, self._saved.types)
        investigation = self._imported.investigation
        self._finding.reduce = functools.partial(reduce_to_one_operator, investigation, self._finding, operator)

    def _onnx_cases(self, whole: Any, wrong: WrongValue, values: Values) -> list[Case]:
        right, feeds = arrays_of(values[wrong.name]), self._varying(wrong.node, values)
        loose = [_LOOSE * (1 + np.abs(each.astype(np.float64))) for each in right]
        tolerances = [a.reshape(b.shape) for a, b in zip(wrong.tolerances or loose, right, strict=True)]
        return [
            _case(cut_model(whole, [wrong.name], feeds), feeds, right, tolerances, ""),
            _case(cut_model(whole, [wrong.name]), self._feeds, right, tolerances, self._saved.options),
        ]

    def _varying(self, node: Node, values: Values) -> Values:
        """The inputs of an ONNX node that the importer does not take for constants."""

        def is_constant(name: str) -> bool:
            if self._graph and name in self._graph.values:
                return isinstance(self._graph.values[name], ir.GenericConst | relax.ShapeExpr)
            read = {each for node in self._model.behind([name]) for each in node.inputs}
            return {name, *read}.isdisjoint(self._model.inputs)

        return {name: values[name] for name in node.inputs if not is_constant(name)}


def _case(model: Any, feeds: Values, right: list[Any], tolerances: list[Any], options: str) -> Case:
    return Case(model, [], "compare", "main", tuple(feeds.values()), right, tolerances, import_options=options)
