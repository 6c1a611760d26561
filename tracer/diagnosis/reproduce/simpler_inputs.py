"""The same case on values that take one line each: seeded ones for what is large, and zeros for a kernel's outputs."""

import copy
import dataclasses
from typing import Any

import numpy as np
from tvm import relax

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import rewrite
from tracer.diagnosis.evaluate.judge import Judge
from tracer.diagnosis.evaluate.values import distance, same_shapes, tensors_in
from tracer.diagnosis.findings import Case
from tracer.diagnosis.kept_values import ShapeArgument
from tracer.diagnosis.modules import with_functions
from tracer.diagnosis.references.onnx_runners import RUNNERS
from tracer.diagnosis.reproduce.literals import digest, dtype_text, is_small
from tracer.pipeline.nodes import functions_of
from tracer.store.format.arrays import Array, is_float

_MOST_ARRAYS = 16
_MODEL_TOLERANCE = 1e-2  # Of the largest value. A fault that is smaller keeps its real inputs.


def with_simpler_inputs(case: Case, seconds: float) -> Case | None:
    """None if there is nothing to gain, or if the right results for the new values are not known."""
    seeds = _Seeds()
    if case.import_options is not None:
        simpler = dataclasses.replace(case, input=seeds.in_model(case.input), arguments=seeds.in_value(case.arguments))
    else:
        arguments = seeds.in_value(case.arguments if case.calls_a_graph else _with_empty_outputs(case, seeds))
        simpler = dataclasses.replace(case, input=seeds.in_module(case.input), arguments=arguments)
    if not seeds.replaced or len(seeds.formulas) > _MOST_ARRAYS:
        return None
    simpler.formulas = seeds.formulas
    if case.goal != "compare":
        return simpler
    return _judged_by_references(simpler) if case.import_options is not None else _judged(simpler, case, seconds)


class _Seeds:
    def __init__(self) -> None:
        self.formulas: dict[bytes, str] = {}
        self.replaced: dict[int, tuple[Array, Array]] = {}  # By identity, so that an array passed twice stays one.

    def in_value(self, value: Any) -> Any:
        if isinstance(value, tuple | list) and not isinstance(value, ShapeArgument):
            return tuple(map(self.in_value, value))
        if not isinstance(value, np.ndarray) or is_small(value):
            return value
        if id(value) not in self.replaced:
            formula = _formula(value, len(self.formulas))
            seeded = eval(formula, {"np": np, "ml_dtypes": __import__(value.dtype.type.__module__)})
            self.formulas[digest(seeded)], self.replaced[id(value)] = formula, (value, seeded)
        return self.replaced[id(value)][1]

    def in_module(self, module: Any) -> Any:
        def replaced(constant: Any) -> Any:
            if not hasattr(constant.value, "numpy") or is_small(values := constant.value.numpy()):
                return constant
            return relax.const(self.in_value(values), values.dtype.name)

        graphs = {name: each for name, each in functions_of(module).items() if isinstance(each, relax.Function)}
        rules = [(ir.GenericConst, replaced)]
        return with_functions(module, {name: rewrite(each, rules) for name, each in graphs.items()})

    def in_model(self, model: Any) -> Any:
        from onnx import numpy_helper

        for weight in (model := copy.deepcopy(model)).graph.initializer:
            weight.CopyFrom(numpy_helper.from_array(self.in_value(numpy_helper.to_array(weight)), weight.name))
        return model


def _formula(array: Array, seed: int) -> str:
    """For values in the same range. RandomState gives the same ones in every version of NumPy."""
    if is_float(array.dtype):
        wide = array.astype(np.float64)
        finite = wide[np.isfinite(wide)] if np.isfinite(wide).any() else np.zeros(1)
        draw = f"uniform({finite.min():.2g}, {finite.max():.2g}, {array.shape})"
    else:
        wide_type = f', "{array.dtype.name}"' if array.itemsize == 8 and array.dtype.kind == "u" else ""
        draw = f"randint({int(array.min())}, {int(array.max()) + 1}, {array.shape}{wide_type})"
    return f"np.random.RandomState({seed}).{draw}.astype({dtype_text(array.dtype)})"


def _with_empty_outputs(case: Case, seeds: _Seeds) -> list[Any]:
    """What an output held before the call is often whatever was in memory."""
    for given, left in zip(tensors_in(case.arguments), case.expected, strict=False):
        is_overwritten = given.shape == left.shape and np.mean(distance(given, left) > 0) > 0.5
        if is_overwritten and len(np.unique(given)) > 1:
            seeds.replaced[id(given)] = given, np.zeros_like(given)
    return [seeds.replaced[id(each)][1] if id(each) in seeds.replaced else each for each in case.arguments]


def _judged(simpler: Case, case: Case, seconds: float) -> Case | None:
    """By the case's own module, if that is what gives the expected results for the real inputs."""
    known = Judge(case.entry, case.arguments, seconds).outcome(case.input).values
    if known is None or not same_shapes(known, list(case.expected)):
        return None
    if any((distance(a, b) > limit).any() for a, b, limit in zip(known, case.expected, case.tolerances, strict=True)):
        return None
    judge = Judge(case.entry, simpler.arguments, seconds)
    if (expected := judge.outcome(simpler.input).values) is None:
        return None
    return dataclasses.replace(simpler, expected=expected, tolerances=judge.tolerances(simpler.input))


def _judged_by_references(case: Case) -> Case | None:
    """Only if both can run the model, and agree."""
    weights = {each.name for each in case.input.graph.initializer}
    names = [each.name for each in case.input.graph.input if each.name not in weights]
    feeds = dict(zip(names, case.arguments, strict=True))
    first, second = ([np.asarray(each) for each in run(case.input, feeds)] for run in RUNNERS.values())
    scales = [np.abs(each[np.isfinite(each)]).max(initial=0) if is_float(each.dtype) else 0 for each in first]
    tolerances = [
        np.full(each.shape, _MODEL_TOLERANCE * float(scale)) for each, scale in zip(first, scales, strict=True)
    ]
    if not same_shapes(first, second) or any(
        (distance(a, b) > limit).any() for a, b, limit in zip(first, second, tolerances, strict=True)
    ):
        return None
    return dataclasses.replace(case, expected=first, tolerances=tolerances)
