"""Keeping an instrumented kernel harmless: it repeats no effect, leaves no buffer, and divides by no zero.

It may compute elements that the real kernel skips, so a fault in it need not be one of the program's.
"""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import tirx

from tracer.adapter.kernels import is_pure
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import rewrite, walk
from tracer.probes.stores.expressions import Reading, Use, both, lanes
from tracer.probes.stores.platforms import Platform, sequence
from tracer.probes.stores.rows import any_of, lane

_LEFT_OUT = frozenset({"printf", "fprintf", "puts", "putchar", "fflush", "tirx.assume", "tirx.prefetch"})
_CONTROL_FLOW = frozenset({"tirx.break_loop", "tirx.continue_loop", "tirx.ret"})

# Given the buffer, its index and its shape, and `read` or `write`: the statement that logs the fault, or None.
FaultLogger = Callable[[Any, list[Any], list[Any], str], Any]


class Safety:
    """Where the kernel cannot go on, it writes the reason's number among `stops`, from 1, into the store buffer.

    With a `log_fault`, an access outside a buffer is logged, and skipped if need be, and the kernel goes on.
    """

    def __init__(self, platform: Platform, log_fault: FaultLogger | None) -> None:
        self._platform, self._log_fault = platform, log_fault
        self.stops: list[str] = []

    def stop_at_effect(self, *expressions: Any) -> Any:
        """A stop, if evaluating these has an effect that must happen only once; else None."""
        calls: list[Any] = []
        walk(list(expressions), [(ir.Call, calls.append)], parents_first=True)
        names = (_callee(call) for call in calls if not is_pure(call))
        name = next((name for name in names if name not in _CONTROL_FLOW and not self._platform.may_call(name)), None)
        return None if name is None else self._stop(f"it calls {name}, which must not run twice")

    def checks(self, expression: Any) -> list[Any]:
        """Statements that stop the instrumented kernel before it would evaluate this unsafely."""
        return [self._checked(use, tirx.Evaluate(0), "read", may_skip=False) for use in Reading(expression).hazards]

    def guarded(self, statement: Any, reading: Reading, target: Any) -> Any:
        """A store's statement, inside the checks of all that it reads and writes."""
        statement = self._checked(Use(target, None), statement, "write", may_skip=True)
        for use in reversed(reading.hazards):
            statement = self._checked(use, statement, "read", may_skip=True)
        return statement

    def _stop(self, reason: str) -> Any:
        if reason not in self.stops:
            self.stops.append(reason)
        return self._platform.stop(self.stops.index(reason) + 1)

    def _checked(self, use: Use, statement: Any, fault: str, *, may_skip: bool) -> Any:
        if not isinstance(use.node, ir.TensorLoad):
            stop = self._stop("it divides an integer by zero, or overflows in a division")
            return tirx.IfThenElse(both(use.guard, _traps(use.node)), stop, statement)
        reports, leaves = [], []
        for number in range(max(map(lanes, use.node.indices), default=1)):
            buffer, axes = self._platform.declared(
                ir.buffer_of(use.node), [lane(axis, number) for axis in use.node.indices]
            )
            index, shape = ([each.astype("int64") for each in values] for values in (axes, buffer.shape))
            off_axis = any_of([_outside(at, extent) for at, extent in zip(index, shape, strict=True)])
            offset, size = tirx.const(0, "int64"), tirx.const(1, "int64")
            for at, extent in zip(index, shape, strict=True):
                offset, size = offset * extent + at, size * extent
            leaves.append(off_axis if len(buffer.strides) else tirx.all(off_axis, _outside(offset, size)))
            if self._log_fault and (report := self._log_fault(buffer, index, shape, fault)) is not None:
                reports.append(tirx.IfThenElse(both(use.guard, off_axis), report, None))
        hint = "" if self._log_fault else "; routine_log_when=out_of_bounds shows where"
        outside = tirx.Evaluate(0) if may_skip and self._log_fault else self._stop(f"it reaches outside a buffer{hint}")
        return sequence([*reports, tirx.IfThenElse(both(use.guard, any_of(leaves)), outside, statement)])


def without_printing(body: Any) -> Any:
    def replace(call: Any) -> Any:
        if _callee(call) not in _LEFT_OUT:
            return call
        return tirx.const(0, ir.dtype_of(call) if ir.dtype_of(call).startswith(("int", "uint")) else "int32")

    return rewrite(body, [(ir.Call, replace)])


def lazily_evaluated(body: Any) -> Any:
    """The checks take `and`, `or` and `select` to evaluate only what they need, which on LLVM they do not."""

    def lazy(node: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
        needs_it = lanes(condition) == 1 and (Reading(if_true).hazards or Reading(if_false).hazards)
        return tirx.if_then_else(condition, if_true, if_false) if needs_it else node

    rewrites = [
        (tirx.And, lambda node: lazy(node, node.a, node.b, tirx.const(False, "bool"))),
        (tirx.Or, lambda node: lazy(node, node.a, tirx.const(True, "bool"), node.b)),
        (tirx.Select, lambda node: lazy(node, node.condition, node.true_value, node.false_value)),
    ]
    return rewrite(body, rewrites)


def _traps(division: Any) -> Any:
    conditions = []
    for number in range(lanes(division)):
        a, b = lane(division.a, number), lane(division.b, number)
        dtype = ir.dtype_of(b)
        conditions.append(tirx.EQ(b, tirx.const(0, dtype)))
        if dtype.startswith("int"):
            # Unsigned, since the simplifier before 0.27 would negate the least value, and fail.
            is_least = tirx.EQ(a.astype(f"u{dtype}"), tirx.const(1 << int(dtype[3:]) - 1, f"u{dtype}"))
            conditions.append(tirx.all(tirx.EQ(b, tirx.const(-1, dtype)), is_least))
    return any_of(conditions)


def _outside(at: Any, extent: Any) -> Any:
    return tirx.any(at < 0, at >= extent)


def _callee(call: Any) -> str:
    if isinstance(call.op, tvm.ir.GlobalVar):
        return f"{call.op.name_hint}"
    named = "call_" in call.op.name and len(call.args) and isinstance(call.args[0], ir.StringImm)
    return str(call.args[0].value if named else call.op.name)
