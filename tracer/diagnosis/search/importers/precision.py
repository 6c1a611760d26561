"""A node may be imported as a formula that loses digits, as `exp(x) - 1` does for `expm1(x)`.

Rounding in TVM's graph then explains the error, so the measure here is how far rounding moves the reference's result.
"""

import numpy as np

from tracer.diagnosis.evaluate.rounding import limits
from tracer.diagnosis.evaluate.values import distance
from tracer.diagnosis.references.source_models import Node, SourceModel, Values
from tracer.store.format.arrays import Array, is_float

_COARSE = 2**13  # In epsilons of a tensor's largest value: a thousandth of it in float32.
_SAMPLES, _MARGIN = 4, 100


def coarse_error(right: Array) -> float:
    """The least error that counts as a loss of digits."""
    if not is_float(right.dtype):
        return np.inf
    epsilon, least = limits(right.dtype)
    sizes = np.abs(right.astype(np.float64))
    return _COARSE * (epsilon * float(sizes[np.isfinite(sizes)].max(initial=0)) + least)


def is_coarse(right: Array, found: Array) -> bool:
    return bool((distance(right, found) > coarse_error(right)).any())


def tolerance_of(model: SourceModel, reference: str, node: Node, name: str, right: Values, found: Values) -> Array:
    """For the value `name`. `found` has what TVM's graph gives the node, which is one of the inputs that are tried."""
    generator = np.random.default_rng(0)

    def moved(value: object) -> object:
        if not (isinstance(value, np.ndarray) and is_float(value.dtype)):
            return value
        factors = 1 + limits(value.dtype)[0] * generator.uniform(-2, 2, value.shape)
        return np.asarray(value * factors).astype(value.dtype)

    trials = [right | found, *({each: moved(right[each]) for each in node.inputs} for _ in range(_SAMPLES))]
    spread = np.max([distance(right[name], model.run_node(reference, node, name, each)) for each in trials], 0)
    return np.asarray(coarse_error(right[name]) + _MARGIN * spread)
