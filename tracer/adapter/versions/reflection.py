"""Walking and rewriting IR through its fields, for the versions of tvm-ffi that cannot."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx

Rules = Sequence[tuple[Any, Callable[[Any], Any]]]
SKIP, STOP = object(), object()

_SEQUENCES, _MAPPINGS = (tvm_ffi.Array, list, tuple), (tvm_ffi.Map, dict)
_UNCHANGING = tirx.Var, relax.Var, tvm.ir.Op, tvm.ir.GlobalVar, tvm.ir.Type, tvm.target.Target


@functools.cache
def fields_of(kind: Any) -> list[Any]:
    """Those of its base classes come first."""
    fields: list[Any] = []
    info = getattr(kind, "__tvm_ffi_type_info__", None)
    while info:
        fields[:0], info = info.fields or (), info.parent_type_info
    return fields


def _parts(node: Any) -> list[Any]:
    """The fields that belong to its structure."""
    return _parts_in(node.__class__)


@functools.cache
def _parts_in(kind: Any) -> list[Any]:
    return (
        [] if issubclass(kind, _UNCHANGING) else [each for each in fields_of(kind) if each.c_structural_eq != "ignore"]
    )


def _children(node: Any) -> Iterator[Any]:
    if isinstance(node, _SEQUENCES):
        return iter(node)
    if isinstance(node, _MAPPINGS):
        return iter(node.values())
    return iter(()) if isinstance(node, tirx.Buffer) else (field.getter(node) for field in _parts(node))


def _chooser(rules: Rules) -> Callable[[type], Callable[[Any], Any] | None]:
    return functools.cache(lambda kind: next((rule for wanted, rule in rules if issubclass(kind, wanted)), None))


def walk(root: Any, visitors: Rules, parents_first: bool) -> bool:
    visitor_for = _chooser(visitors)
    # Most nodes are parts of expressions, and no statement is found among those.
    is_for_statements = all(issubclass(each, tirx.Stmt) for kinds, _ in visitors for each in kinds)
    passed_over = (tvm.ir.PrimExpr, tvm.ir.Range) if is_for_statements else ()
    path: list[tuple[Any, Iterator[Any]]] = [(None, iter([root]))]
    while path:
        parent, children = path[-1]
        for node in children:
            if isinstance(node, (tvm_ffi.Object, tvm_ffi.Tensor, *_SEQUENCES)) and not isinstance(node, passed_over):
                outcome = visit(node) if parents_first and (visit := visitor_for(type(node))) else None
                if outcome is STOP:
                    return True
                if outcome is not SKIP:
                    path.append((node, _children(node)))
                    break
        else:
            path.pop()
            if not parents_first and (visit := visitor_for(type(parent))) and visit(parent) is STOP:
                return True
    return False


def rewrite(root: Any, rules: Rules, parents_first: bool) -> Any:
    rule_for, make = _chooser(rules), tvm.get_global_func("ffi.MakeObjectFromPackedArgs")
    shared: dict[int, Any] = {}  # A buffer or an axis is known by its address, so all its uses need the same copy.

    def rewritten(node: Any) -> Any:
        if parents_first and (rule := rule_for(type(node))):
            node = rule(node)
        if not isinstance(node, tirx.Buffer | tirx.IterVar):
            node = rebuilt(node)
        elif (node := shared.get((original := node).__chandle__())) is None:
            node = shared[original.__chandle__()] = rebuilt(original)
        return rule(node) if not parents_first and (rule := rule_for(type(node))) else node

    def rebuilt(node: Any) -> Any:
        if isinstance(node, _MAPPINGS):
            pairs = rebuilt(old := [[key, value] for key, value in node.items()])
            return node if pairs is old else dict(pairs)
        old = list(node) if isinstance(node, _SEQUENCES) else [field.getter(node) for field in _parts(node)]
        new = list(map(rewritten, old))
        if all(map(is_identical, old, new)):
            return node
        if isinstance(node, _SEQUENCES):
            return new
        values = {field.name: field.getter(node) for field in fields_of(node.__class__)}
        values.update(zip((field.name for field in _parts(node)), new, strict=True))
        return make(type(node).__tvm_ffi_type_info__.type_key, *(each for pair in values.items() for each in pair))

    return rewritten(root)


def is_identical(old: Any, new: Any) -> bool:
    """On 0.25, the `same_as` of a Relax type calls itself without end."""
    return old is new or (isinstance(old, tvm_ffi.Object) and bool(tvm_ffi.Object.same_as(old, new)))
