"""The state of one call.

Iterations of a loop run side by side, as a *batch* of *lanes*. A value is a NumPy scalar if it is the same in all
lanes, and otherwise an array with an axis for each depth of loop nesting and a last axis for TIR's own vectors.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.adapter.versions.ir import place_of
from tracer.pipeline.interpreter.arithmetic import where
from tracer.pipeline.interpreter.faults import Fault
from tracer.pipeline.interpreter.rules import Rules
from tracer.store.format.arrays import Array

if TYPE_CHECKING:
    from tracer.pipeline.interpreter.accesses import MemoryAccess
    from tracer.pipeline.interpreter.batches import Batch, Log

Code = Callable[["Frame"], Any]
"""An expression or a statement, converted from IR."""


class Frame:
    def __init__(self, function: str, rules: Rules, loop_depth: int = 0) -> None:
        self.function, self.arbitrary = function, rules.arbitrary
        self.values: dict[int, Any] = {}
        self.shape: tuple[int, ...] = (1,) * (loop_depth + 1)
        self.mask: Array | None = None  # The lanes that a branch leaves active: at least one, and None for all.
        self.selected: Any = None  # The lanes in which the enclosing selections use the value; None for all.
        self.launch_sizes: Mapping[str, int] = {}  # Of a GPU kernel, as its host gives them.
        self.batches: list[Batch] = []
        self.overwritten: dict[MemoryAccess, tuple[Any, Any]] = {}
        self.pending_fault: Fault | None = None  # Raised when the outermost batch ends.
        self.proofs: dict[int, tuple[Log, int]] = {}
        self.memo: dict[object, tuple[tuple[Any, ...], Any]] = {}

    def remember(self, site: object, compute: Callable[..., Any], *inputs: Any) -> Any:
        """`compute(*inputs)`, and the very same object as last time if `site` has the same inputs again.

        This hoists index arithmetic, and the checks that hang on it, out of the loops that run in order.
        """
        last = self.memo.get(site)
        if last is not None:
            for old, new in zip(last[0], inputs):  # noqa: B905  Strictness is slow, and a site's arity is fixed.
                if old is not new and (type(old) is np.ndarray or type(new) is np.ndarray or old != new):
                    break
            else:
                return last[1]
        result = compute(*inputs)
        self.memo[site] = inputs, result
        return result

    def active(self, condition: Any) -> Any:
        """Where `condition` holds in an active lane."""
        return condition if self.mask is None else condition & self.mask

    def needed(self, condition: Any) -> Any:
        """Where `condition` holds in an active lane whose value is not thrown away."""
        return self.active(condition if self.selected is None else condition & self.selected)

    def select(self, condition: Any, if_true: Code, if_false: Code) -> Any:
        """Evaluate both arms in all lanes, and choose between their values."""
        outer = self.selected
        self.selected = condition if outer is None else outer & condition
        first = if_true(self)
        self.selected = ~condition if outer is None else outer & ~condition
        second = if_false(self)
        self.selected = outer
        return where(condition, first, second)

    def branch(self, site: object, condition: Any, if_true: Code, if_false: Code) -> Any:
        """Evaluate each arm in the lanes that take it, and merge their values."""
        if type(condition) is not np.ndarray:
            return if_true(self) if condition else if_false(self)
        outer = self.mask
        true_lanes, false_lanes = self.remember(site, _split, outer, condition)
        if false_lanes is None or true_lanes is None:
            return if_true(self) if false_lanes is None else if_false(self)
        self.mask = true_lanes
        first = if_true(self)
        self.mask = false_lanes
        second = if_false(self)
        self.mask = outer
        return None if first is None or second is None else np.where(condition, first, second)


def _split(mask: Array | None, condition: Array) -> list[Array | None]:
    arms = (condition, ~condition) if mask is None else (mask & condition, mask & ~condition)
    return [arm if arm.any() else None for arm in arms]


def located(code: Code, node: Any) -> Code:
    """A fault in the code gets the source line of this node."""

    def run(frame: Frame) -> Any:
        try:
            return code(frame)
        except Fault as fault:
            fault.locate(place_of(node))
            raise

    return run


def nothing(frame: Frame) -> None:
    pass
