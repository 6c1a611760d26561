"""Steps that are meant to change what a function takes or computes, and how to compare modules across them."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from tracer.adapter import pass_names
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.diagnosis.evaluate.values import farthest, flattened
from tracer.diagnosis.evidence import KeptCall, Step
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.kept_values import leaves
from tracer.diagnosis.modules import accepts, changed_functions, entry_of, is_packed_anywhere, symbol_of, with_functions
from tracer.pipeline.nodes import functions_of

Arguments = Sequence[Any]
_TRANSFORMS_WEIGHTS = "transform_params"  # How the names of the functions end that LiftTransformParams makes.


def transforms_weights(function: str) -> bool:
    return function.endswith(_TRANSFORMS_WEIGHTS)


def arguments_before(
    history: LoadedHistory, at: int, entry: str, arguments: Arguments, calls: Sequence[KeptCall]
) -> Arguments | None:
    """Those that ask of the module before this step what `arguments` ask of the one after. None if there are none."""
    step, before, after = history[at].step, history[at - 1].whole, history[at].whole
    is_accepted = accepts(after, entry, arguments)
    if step.name == pass_names.TRANSFORMS_LAYOUT:  # Of a parameter, even if its shape stays the same.
        return arguments if _parameters(before) == _parameters(after) else None
    if not {step.name, *step.enclosing.values()}.isdisjoint(pass_names.REDEFINE):
        return None
    if step.name not in pass_names.CHANGE_PARAMETERS:
        has_new_signature = is_accepted and not accepts(before, entry, arguments) and not is_packed_anywhere(after)
        return None if has_new_signature else arguments
    if not is_accepted or (name := entry_of(before, entry)) is None:
        return None
    if step.name == pass_names.LIFTS_WEIGHTS and not before[name].same_as(after[name]):
        candidates = _with_original_weights(step, after[name], arguments, calls)
    elif step.name == pass_names.BINDS_PARAMETERS:
        candidates = _with_bound_values(history, step, before[name], arguments)
    else:
        candidates = [arguments, (*arguments[:-1], *_members(arguments[-1:]))]
    return next((each for each in candidates if accepts(before, entry, each)), None)


def added_callers(before: Any, after: Any) -> dict[str, Any]:
    """The functions that an edit has added, if it did nothing else and they call only the module's public graphs."""
    old, new = functions_of(before), functions_of(after)
    added = {name: each for name, each in new.items() if name not in old}
    public = {name for name, each in old.items() if isinstance(each, relax.Function) and symbol_of(each)}
    callees = {str(callee.name_hint) for each in added.values() for callee in find_all(each, tvm.ir.GlobalVar)}
    is_all = set(changed_functions(before, after)) == added.keys() and callees <= public | added.keys()
    return added if is_all and callees & public else {}


def with_batch_norm_mode(module: Any, functions: Sequence[str], is_training: bool) -> Any:
    """`DecomposeOpsForInference` and its twin decide the mode, whatever the operators' attributes say."""
    present, mutator = functions_of(module), _BatchNormMode(is_training)
    graphs = [name for name in functions if isinstance(present.get(name), relax.Function)]
    return with_functions(module, {name: mutator.visit_expr(present[name]) for name in graphs})


@relax.expr_functor.mutator
class _BatchNormMode(relax.PyExprMutator):
    def __init__(self, is_training: bool) -> None:
        super().__init__()
        self._is_training = is_training

    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        if not isinstance(call.op, tvm.ir.Op) or call.op.name != "relax.nn.batch_norm":
            return call
        kept = {name: getattr(call.attrs, name) for name in ("axis", "epsilon", "center", "scale", "momentum")}
        return relax.op.nn.batch_norm(*call.args, **kept, training=self._is_training)


def _with_original_weights(
    lifting: Step, function: Any, arguments: Arguments, calls: Sequence[KeptCall]
) -> list[Arguments]:
    """From the call that made these weights, if its function comes from this same step."""
    if (count := function.attrs.get("num_input")) is None:
        return [arguments]
    inputs, weights = arguments[: int(count)], flattened(arguments[int(count) :])
    return [
        (*inputs, *leaves(call.arguments))
        for call in calls
        if transforms_weights(call.step.name)
        and any(step.number == lifting.number for step in call.history.steps)
        and not farthest(flattened(call.result), weights)
    ]


def _with_bound_values(history: LoadedHistory, binding: Step, function: Any, arguments: Arguments) -> list[Arguments]:
    if len(function.params) == len(arguments):
        return [arguments]
    with contextlib.suppress(Exception):  # Its values have no source.
        assert binding.source
        args, kwargs = history.arguments_in(binding.source)
        bound, given = kwargs.get("params") or args[1], iter(arguments)
        names = [ir.name_of(each) for each in function.params]
        assert sum(name not in bound for name in names) == len(arguments)  # Two parameters may have one name.
        return [tuple(_as_array(bound[name]) if name in bound else next(given) for name in names)]
    return []


def _as_array(value: Any) -> Any:
    return np.asarray(value.numpy()) if hasattr(value, "numpy") else value


def _members(arguments: Arguments) -> Arguments:
    return [member for each in arguments for member in (each if type(each) is tuple else [each])]


def _parameters(module: Any) -> set[int]:
    functions = (each for each in module.functions.values() if hasattr(each, "params"))
    return {each.__chandle__() for function in functions for each in ir.parameters(function)}
