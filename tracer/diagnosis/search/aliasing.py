"""Calls that pass one tensor for two parameters."""

import itertools
from typing import Any

import numpy as np

from tracer.diagnosis.evaluate.judge import Judge
from tracer.diagnosis.evaluate.values import distance, tensors_in
from tracer.diagnosis.modules import entry_of, tensor_names


def noalias_violation(judge: Judge, module: Any) -> str:
    """Says so if the call passes one tensor twice, and that matters. To an elementwise kernel it does not.

    A kernel with `tirx.noalias`, as all from TE are, may be compiled as if its arguments never shared memory.
    """
    function, tensors = module[entry_of(module, judge.entry)], tensors_in(judge.arguments)
    aliased = [(a, b) for a, b in itertools.combinations(range(len(tensors)), 2) if tensors[a] is tensors[b]]
    if not aliased or not function.attrs.get("tirx.noalias"):
        return ""
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in judge.arguments]
    shared, apart = judge.outcome(module).values, judge.for_call(judge.entry, copies).outcome(module).values
    names = tensor_names(function, judge.arguments)
    for a, b in aliased:
        if shared and apart and all(distance(shared[a], apart[each]).any() for each in (a, b)):
            return f"it is given one tensor as both {names[a]} and {names[b]}, which its tirx.noalias forbids"
    return ""
