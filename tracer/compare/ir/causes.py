"""Which of the differences between two versions of TVM explains a changed result.

Versions differ in many harmless ways, so the first difference need not be the one that matters.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracer.compare.ir.modules import FunctionPair, ModuleComparer, ModuleDifference
from tracer.compare.ir.pass_alignment import AlignedStep
from tracer.compare.ir.sampling import compute_alike

_MOST_SUSPECTS = 4
_UNPACKS_ARGUMENTS = re.compile(r"\s*(assert |\w+: T\.let\[T\.handle|\w+ = T\.(Buffer|decl_buffer)\(|with T\.attr\()")


class Suspect(NamedTuple):
    """A step at which these functions come to differ, in a way that may change what they compute."""

    step: AlignedStep
    functions: list[str]


def suspects_among(comparer: ModuleComparer, steps: Sequence[AlignedStep]) -> list[Suspect]:
    """The earliest few. The differences that were passed over go into the notes."""
    found: list[Suspect] = []
    for step, difference, functions in _first_differences(comparer, steps):
        reasons = {each.name: _why_harmless(comparer, difference, each) for each in functions}
        for name, reason in reasons.items() if not found else ():
            if reason:
                point = f"{'before' if step.is_input else 'after'} {step.node.reference}"
                comparer.pair.note(f"{name} differs {point} already, but {reason}")
        if (harmful := [name for name, reason in reasons.items() if not reason]) or step.failed_in:
            found.append(Suspect(step, harmful))
        if len(found) == _MOST_SUSPECTS:
            break
    return found


def _first_differences(
    comparer: ModuleComparer, steps: Sequence[AlignedStep]
) -> Iterator[tuple[AlignedStep, ModuleDifference, list[FunctionPair]]]:
    """Each step, with the functions that differ after it and did not before it."""
    differing: set[str | None] = set()
    for step in steps:
        difference = comparer.compared(*step.modules)
        functions = [each for each in difference.pairs if not each.is_renaming]
        yield step, difference, [each for each in functions if differing.isdisjoint({each.a, each.b} - {None})]
        # A graph is out of sight while its kernels are lowered, and still differs.
        present = {*comparer.functions(comparer.run_a, step.modules[0])}
        differing = (differing - present) | {name for each in functions for name in (each.a, each.b)}


def _why_harmless(comparer: ModuleComparer, difference: ModuleDifference, function: FunctionPair) -> str:
    """Empty unless there is evidence that it is."""
    stretches = difference.change(function).stretches
    if not (function.a and function.b and any(line.startswith("@T.prim_func") for line in stretches[0].b)):
        return ""
    changed = [line for each in stretches if not each.same for line in (*each.a, *each.b)]
    if any("tvm_struct_get" in line for line in changed) and all(map(_UNPACKS_ARGUMENTS.match, changed)):
        return "only in how it unpacks its arguments"
    if compute_alike(stretches):
        return "its changed lines give the same values at sampled iterations"
    value = comparer.pair.result.value
    # The name of a fused kernel is made of those of its parts.
    if value and value.caller and value.role == "output" and function.name.rstrip("0123456789") not in value.kernel:
        return f"the values first differ in {value.kernel}"
    return ""
