"""The choices that an evaluation can make where the IR alone does not settle the result."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from tracer.pipeline.interpreter.hazards import Checks

# Given the result of a float operation or cast, and the same in float64, returns the value to go on with.
Rounding = Callable[[Any, Any], Any]
# What else may be taken for a fault: an index or an unsigned integer that wraps around, a vectorized loop whose
# iterations depend on each other, or an access outside the regions that its block declares.
ExtraCheck = Literal["indices", "unsigned", "vector_loops", "regions"]


class Rules(NamedTuple):
    """`arbitrary` gives the value of a type that stands in for an undefined or unwritten one, in place of a fault.

    With `short_circuits`, `and`, `or` and `Select` evaluate only the operands that they need, as they do in C.
    With `ignores_order`, GPU threads give the result of running in step, though they race or miss a barrier.
    `checks` collects what would otherwise be a fault, and has parallel loops checked for races too.
    """

    rounding: Rounding | None = None
    arbitrary: Callable[[np.dtype[Any]], Any] | None = None
    short_circuits: bool = False
    also_checks: ExtraCheck | None = None
    ignores_order: bool = False
    checks: Checks | None = None
