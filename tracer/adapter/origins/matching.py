"""Which value of a function each operation of its next version computes.

A pass keeps most variables, and those decide. Otherwise an operation is known by what it does to which values.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tracer.adapter.origins.dataflow import Dataflow, Operation, Output

# Passes that change layouts or types put these anywhere, so they do not tell one value from another.
_CONVERSIONS = frozenset(f"relax.{name}" for name in ("astype", "permute_dims", "layout_transform", "reshape"))
_MOST_SOURCES = 32

# An expression of the old version, by its number, and a field of it. Equal expressions have one number.
Meaning = tuple[int, int | None]


class Matching:
    """`meanings` has, for each new operation, what it computes: one value, or one for each field of a fused function.

    `kept` has the old operation of those that kept their variable. `members` lists the old operations of an expression.
    """

    def __init__(
        self, old: Dataflow, new: Dataflow, body_of: Callable[[str], Dataflow | None], *, same_constants: bool
    ) -> None:
        """Without `same_constants`, the old ones may have been freed, and others may have their addresses."""
        self._old, self._body_of, self._same_constants = old, body_of, same_constants
        self._numbers: dict[Hashable, int] = {}
        self.expressions: list[int] = []
        self.members: defaultdict[int, list[int]] = defaultdict(list)
        for position, operation in enumerate(old.operations):
            key = _key(operation, [each and self.old_meaning(each) for each in operation.arguments])
            self.expressions.append(number := self._numbers.setdefault(key, len(self._numbers)))
            self.members[number].append(position)
        self.kept = {len(new.operations) - 1: Output(len(old.operations) - 1)}
        for address, value in new.values.items():
            if isinstance(value, Output) and value.field is None and isinstance(was := old.values.get(address), Output):
                self.kept.setdefault(value.operation, was)
        self.meanings: list[Meaning | list[Meaning] | None] = []
        self._rewritten: _Rewritten | None = None
        for position, operation in enumerate(new.operations):
            self.meanings.append(self._meaning_of(new, position, operation))
        self._rewritten = None  # It refers back, and the cycle would keep the module's weights alive.

    def old_meaning(self, output: Output) -> Meaning:
        return self.expressions[output.operation], output.field

    def new_meaning(self, output: Output) -> Meaning | None:
        return _field_of(self.meanings[output.operation], output.field)

    def expressions_of(self, position: int) -> list[int]:
        """Those that a new operation computes."""
        found = self.meanings[position]
        return [number for number, _ in (found if isinstance(found, list) else [found] if found else [])]

    def _meaning_of(self, new: Dataflow, position: int, operation: Operation) -> Meaning | list[Meaning] | None:
        if operation.is_leaf and (found := self._evaluate(operation, [], new)):
            if position in self.kept and not self._old.operations[self.kept[position].operation].is_leaf:
                del self.kept[position]  # The variable has become an alias of it.
            return found
        if position in self.kept:
            return self.old_meaning(self.kept[position])
        if operation.is_leaf:
            return None
        arguments = [each and (self.new_meaning(each) or (-1, None)) for each in operation.arguments]
        if found := self._evaluate(operation, arguments, new):
            return found
        self._rewritten = self._rewritten or _Rewritten(self, self._old, new)
        return self._rewritten.find(position)

    def _evaluate(
        self, operation: Operation, arguments: Sequence[Meaning | None], within: Dataflow
    ) -> Meaning | list[Meaning] | None:
        if operation.kind == "constant" and not self._same_constants:
            return None
        if (number := self._numbers.get(_key(operation, arguments))) is not None:
            return number, None
        if operation.kind != "routine":
            return None
        body = within.local_functions.get(operation.name) or self._body_of(operation.name)
        return self._evaluate_body(body, arguments) if body else None

    def _evaluate_body(self, body: Dataflow, arguments: Sequence[Meaning | None]) -> Meaning | list[Meaning] | None:
        """Many calls share one fused function, so its own variables say nothing."""
        if len(arguments) != sum(each.kind == "parameter" for each in body.operations):
            return None
        values: list[Any] = list(arguments)
        for operation in body.operations[len(arguments) :]:
            given = [each and _field_of(values[each.operation], each.field) for each in operation.arguments]
            if operation.kind == "result":
                results = [each for each in given if each and each[0] >= 0]
                if results and len(results) == len(given):
                    return results if isinstance(body.result, list) else results[0]
            else:
                values.append(self._evaluate(operation, given, body) or (-1, None))
        return None


class _Rewritten:
    """Finds an operation that has a new variable and other attributes, as after a change of layout or type.

    It must be the only one that is gone, has this operator, and takes the same values but for conversions.
    """

    def __init__(self, matching: Matching, old: Dataflow, new: Dataflow) -> None:
        self._matching, self._old, self._new = matching, old, new
        self._old_sources: dict[int, frozenset[int]] = {}  # What each expression stands for, as an argument.
        self._new_sources: list[frozenset[int]] = []
        self._gone: defaultdict[frozenset[int], list[int]] = defaultdict(list)
        kept = {output.operation for output in matching.kept.values()}
        for position, (operation, number) in enumerate(zip(old.operations, matching.expressions, strict=True)):
            arguments = (matching.expressions[each.operation] for each in operation.arguments if each)
            sources = frozenset[int]().union(*(self._old_sources[each] for each in arguments))
            self._old_sources[number] = sources if operation.name in _CONVERSIONS else frozenset([number])
            if sources and position not in kept and operation.name not in _CONVERSIONS:
                self._gone[sources].append(position)

    def find(self, position: int) -> Meaning | None:
        for earlier in range(len(self._new_sources), position):
            known = [self._old_sources[number] for number in self._matching.expressions_of(earlier)]
            self._new_sources.append(frozenset[int]().union(*known) if known else self._sources(earlier))
        operation, gone = self._new.operations[position], self._gone.get(self._sources(position), [])
        alike = [each for each in gone if _is_version_of(operation, self._old.operations[each])]
        if len(alike) != 1:
            return None
        gone.remove(alike[0])
        return self._matching.expressions[alike[0]], None

    def _sources(self, position: int) -> frozenset[int]:
        arguments = self._new.operations[position].arguments
        sources = frozenset[int]().union(*(self._new_sources[each.operation] for each in arguments if each))
        return sources if len(sources) <= _MOST_SOURCES else frozenset([-1])


def _is_version_of(new: Operation, old: Operation) -> bool:
    is_legalised = (old.kind, new.kind) == ("operator", "routine") and old.variable == new.variable
    return is_legalised or (old.kind, old.name) == (new.kind, new.name)


def _key(operation: Operation, arguments: Sequence[Meaning | None]) -> Hashable:
    return operation.kind, operation.name, operation.detail, *arguments


def _field_of(whole: Meaning | list[Meaning] | None, field: int | None) -> Meaning | None:
    if isinstance(whole, list):
        return whole[field] if field is not None and field < len(whole) else None
    return whole if whole is None or field is None else (whole[0], field)
