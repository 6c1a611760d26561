"""Walking, rewriting and comparing IR. A rule is a kind of node and a function, and the first that fits applies."""

import typing
from collections.abc import Mapping
from typing import Any

import tvm_ffi

from tracer.adapter.versions import ir, reflection
from tracer.adapter.versions.names import Absent
from tracer.adapter.versions.reflection import Rules

_IS_NATIVE = ir.HAS_ONE_KIND_OF_VARIABLE and hasattr(tvm_ffi, "structural_map")
_COPIES_TENSORS = ir.CONSTANT_KEY == "ir.GenericConst"  # On 0.26, `structural_map` fails at the tensor of a constant.

# A visitor returns one of these to leave out a node's children, or to end the walk.
SKIP, STOP = (tvm_ffi.WalkResult.SKIP, tvm_ffi.VisitInterrupt()) if _IS_NATIVE else (reflection.SKIP, reflection.STOP)


def walk(root: Any, visitors: Rules, *, parents_first: bool = False) -> bool:
    """Returns whether a visitor has stopped it."""
    if _IS_NATIVE:
        return tvm_ffi.structural_walk(root, _by_class(visitors), order="pre" if parents_first else "post") is not None
    return reflection.walk(root, _by_class(visitors), parents_first)


def find_all(root: Any, kind: Any) -> list[Any]:
    found: list[Any] = []
    walk(root, [(kind, found.append)])
    return found


def rewrite(root: Any, rules: Rules, *, parents_first: bool = False) -> Any:
    if _IS_NATIVE and (_COPIES_TENSORS or not walk(root, [(tvm_ffi.Tensor, lambda _: STOP)])):
        return tvm_ffi.structural_map(root, _by_class(rules), order="pre" if parents_first else "post")
    return reflection.rewrite(root, _by_class(rules), parents_first)


def substitute(root: Any, replacements: Mapping[Any, Any]) -> Any:
    """Of variables and buffers. The views of a buffer become views of its replacement."""

    def replace(variable: Any) -> Any:
        return replacements.get(variable, variable)

    if _IS_NATIVE:
        return rewrite(root, [(ir.Var, replace)])
    pointers = {old.data: new.data for old, new in replacements.items() if isinstance(old, ir.BufferType)}
    # Buffers go first, since one whose pointer or sizes have been replaced is another object.
    root = rewrite(root, [(ir.BufferType, replace)], parents_first=True) if pointers else root
    return rewrite(root, [(ir.Var, lambda each: pointers.get(each, replace(each)))])


def is_same(a: Any, b: Any) -> bool:
    """Whether they have the same structure, and the very same variables and buffers.

    `structural_equal` alone takes any variable for another where it is defined. Before 0.27 it does that with the
    buffer of every load. Comparing `a` with itself first binds each to itself.
    """
    return bool(tvm_ffi.structural_equal([a, a], [a, b]))


def has_same_fields(a: Any, b: Any) -> bool:
    """Whether two nodes of one class hold the very same objects, as a copy does that a pass has left alone."""
    return all(reflection.is_identical(each.getter(a), each.getter(b)) for each in reflection.fields_of(a.__class__))


def _by_class(rules: Rules) -> Rules:
    classes = ((_classes_in(kinds), rule) for kinds, rule in rules)
    return [(kinds, rule) for kinds, rule in classes if kinds]


def _classes_in(kinds: Any) -> tuple[type, ...]:
    members = kinds if isinstance(kinds, tuple) else typing.get_args(kinds)
    if not members:
        return () if kinds is Absent else (kinds,)
    return tuple(each for member in members for each in _classes_in(member))
