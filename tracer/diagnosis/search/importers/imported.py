"""An import as the analyser sees it: the model, what its references compute, and what TVM made of each node."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tvm import relax

from tracer.adapter.versions import ir, making
from tracer.adapter.versions.traversal import find_all
from tracer.diagnosis.collect.exceptions import error_text
from tracer.diagnosis.evidence import Step
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.modules import bindings_of
from tracer.diagnosis.references.onnx_models import OnnxModel
from tracer.diagnosis.references.pytorch.models import TorchModel
from tracer.diagnosis.references.source_models import Node, NoReference, SourceModel
from tracer.diagnosis.saved_imports import SavedImport, saved_imports
from tracer.diagnosis.trials import run_trial

Answer = TypeVar("Answer")


class ImportedModel:
    """It raises `NoReference` if there is no model to run. `refusals` says why a reference gave no answer."""

    def __init__(self, investigation: Investigation, folder: Path, step: Step) -> None:
        self.investigation = investigation
        self.saved, self.model = _load(folder, step.number)
        self.refusals: dict[str, str] = {}
        self.has_run_out_of_time = False

    def ask(self, reference: str, question: Callable[[], Answer]) -> Answer | None:
        """In a trial, since a reference may crash."""
        self.investigation.progress(f"running the model with {reference}")
        trial = run_trial(question, self.investigation.timeout)
        if trial.value is None:
            self.has_run_out_of_time |= trial.status is None
            reason = trial.error.removeprefix(f"{NoReference.__name__}: ")[:200]
            self.refusals[reference] = reason or ("it takes too long" if trial.status is None else "it crashes")
        answer: Answer | None = trial.value
        return answer

    def ask_any(self, question: Callable[[str], Answer]) -> tuple[str, Answer]:
        """The most trusted reference that has an answer, and that answer."""
        for reference in self.model.references:
            if (answer := self.ask(reference, functools.partial(question, reference))) is not None:
                return reference, answer
        reasons = (f"{name} cannot judge the model ({reason})" for name, reason in self.refusals.items())
        raise NoReference(", and ".join(reasons))

    def with_weights(self, module: Any, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments of the imported function."""
        names = [self.saved.parameters.get(ir.name_of(each), "") for each in module["main"].params[len(inputs) :]]
        return *inputs, *map(self.model.weight, names)


@functools.lru_cache(1)
def _load(folder: Path, number: int) -> tuple[SavedImport, SourceModel]:
    saved = saved_imports(folder).get(number)
    if saved is None or saved.obstacle:
        raise NoReference(saved.obstacle if saved else "the model was not kept")
    try:
        if saved.step.name == "from_onnx":
            return saved, OnnxModel(saved.model_file(folder), saved.working_folder, saved.shapes)
        return saved, TorchModel(saved.model_file(folder))
    except NoReference:
        raise
    except Exception as error:
        raise NoReference(f"the model cannot be read outside the program ({error_text(error)})") from None


class ImportedGraph:
    """The function that the importer made. `values` has its expression for each of the model's values that it holds."""

    def __init__(self, history: LoadedHistory) -> None:
        self.module = history[0].module
        self.bindings = bindings_of(self.module["main"])
        self._positions = {each.var: at for at, each in enumerate(self.bindings)}
        # A weight was a variable until the importer bound it, and ONNX's importer reports a call before it is bound.
        known = {*self.module["main"].params, *self._positions}
        bound = {each.value.__chandle__(): each.var for each in self.bindings}
        values = {name: bound.get(each.__chandle__(), each) for name, each in history.nodes.items()}
        self.values = {}
        for name, value in values.items():
            with contextlib.suppress(Exception):  # An expression that nothing reads need not be valid.
                if known.issuperset(_variables(value)):
                    self.values[name] = _typed(value)

    def positions_for(self, node: Node) -> list[int]:
        """Of the bindings that the importer made for this node."""
        given = {each for name in node.inputs if name in self.values for each in _variables(self.values[name])}
        waiting = [each for name in node.outputs if name in self.values for each in _variables(self.values[name])]
        found: set[int] = set()
        while waiting:
            at = self._positions.get(variable := waiting.pop())
            if at is not None and at not in found and variable not in given:
                found.add(at)
                waiting += _variables(self.bindings[at].value)
        return sorted(found)


def _variables(value: Any) -> list[Any]:
    """Sizes are variables too, and have no binding."""
    return [each for each in find_all(value, ir.Var) if not ir.is_number(each)]


def leaves(value: Any) -> list[Any] | None:
    """An expression for each array of a value. None if its type does not say what it holds."""
    declared = ir.type_of(value)
    if isinstance(declared, ir.TupleType):
        fields = getattr(value, "fields", None) or [relax.TupleGetItem(value, at) for at in range(len(declared.fields))]
        parts = list(map(leaves, fields))
        return None if None in parts else [each for part in parts for each in part or ()]
    is_sizes = isinstance(declared, ir.ShapeType) and declared.ndim > 0
    return [value] if is_sizes or isinstance(declared, ir.TensorType | ir.PrimType) else None


def _typed(value: Any) -> Any:
    """A converter may leave an expression for the next node to bind, and until then it has no type."""
    if ir.type_of(value) is not None:
        return value
    if isinstance(value, relax.Tuple):
        return relax.Tuple(list(map(_typed, value.fields)))
    if isinstance(value, relax.TupleGetItem):
        return relax.TupleGetItem(_typed(value.tuple_value), value.index)
    arguments = list(map(_typed, value.args))
    leaves_only = [relax.Var("x", ir.type_of(each)) if isinstance(each, ir.Call) else each for each in arguments]
    declared = ir.type_of(relax.BlockBuilder().normalize(making.call_with(value, leaves_only)))
    making.set_type(typed := making.call_with(value, arguments), declared)
    return typed
