"""Walking two histories side by side, to see what each pass does to the difference between them."""

from collections.abc import Iterator
from typing import NamedTuple

from tracer.compare.ir.history import FAILED, ModuleHistory, ModuleStep
from tracer.compare.ir.modules import Equivalence, ModuleComparer
from tracer.compare.pair import is_cut_short
from tracer.compare.results import Effect, Side
from tracer.store.read.passes import PassNode
from tracer.store.read.reader import RunReader


class AlignedStep(NamedTuple):
    """A step that bears on the difference: the pass `node` of the run `side`. `modules` are both runs' after it."""

    effect: Effect
    side: Side
    node: PassNode
    modules: tuple[bytes | None, bytes | None]
    only_in: Side | None
    failed_in: Side | None
    is_input: bool = False
    agreeing: int = 0


class _Cursor:
    """One run, between two of its steps."""

    def __init__(self, side: Side, run: RunReader, history: ModuleHistory, *, has_losses: bool) -> None:
        self.side, self.run, self._history, self._has_losses = side, run, history, has_losses
        self._last_reached = {step.module: step.passes_before for step in history.steps}
        self._steps = iter(history.steps)
        self._ahead = {step.node.row.id: step.passes_before for step in history.steps if not step.is_input}
        self.module: bytes | None = None
        self.has_failed = False
        self.next = next(self._steps, None)

    def advance(self) -> None:
        assert self.next is not None
        self.has_failed = self.next.module == FAILED
        self.module = self.module if self.has_failed else self.next.module
        self.next = next(self._steps, None)

    def is_at_end_of_record(self) -> bool:
        return self.next.module is None if self.next else is_cut_short(self.run) or self._has_losses

    def lost_next_step_of(self, other: "_Cursor") -> bool:
        """Whether this run's record has a gap, and goes on with a module that the other run reaches only later."""
        if not (self._has_losses and self.next and other.next) or self.next.module == other.next.module:
            return False
        return other._last_reached.get(self.next.module, -1) >= other.next.passes_before

    def ran_idly(self, name: str) -> bool:
        return name in (self.next.idle if self.next else self._history.idle)

    def uses_left(self, name: str) -> int:
        return self._history.uses_from(self.next, name) if self.next else 0

    def has_ahead(self, entry: int | None) -> bool:
        return self.next is not None and entry is not None and self._ahead.get(entry, -1) >= self.next.passes_before


def aligned_steps(comparer: ModuleComparer, in_a: ModuleHistory, in_b: ModuleHistory) -> Iterator[AlignedStep]:
    pair = comparer.pair
    a = _Cursor("a", pair.a, in_a, has_losses=pair.lost_entries(pair.a))
    b = _Cursor("b", pair.b, in_b, has_losses=pair.lost_entries(pair.b))
    before, has_differed = Equivalence.SAME, False
    for own, step, only_in in _advance_together(a, b, pair.forced("pass")):
        failed_in = None if a.has_failed == b.has_failed else a.side if a.has_failed else b.side
        after = Equivalence.DIFFERENT if failed_in else comparer.equivalence(a.module, b.module)
        effect = effect_of(before, after)
        # TVM turns from the graph to its kernels, and from the host's to the device's. That settles nothing.
        if effect == "removed" and (step.is_input or not comparer.functions(own.run, own.module)):
            effect = None
        elif effect == "introduced" and step.is_input and has_differed:
            effect = "carried"
        if effect:
            node, modules = step.node, (a.module, b.module)
            yield AlignedStep(effect, own.side, node, modules, only_in, failed_in, step.is_input, step.passes_before)
        if any(cursor.has_failed and cursor.next is None for cursor in (a, b)):
            return
        before, has_differed = after, effect != "removed" and (has_differed or after is Equivalence.DIFFERENT)
    for run, left in [(pair.a, a.next), (pair.b, b.next)]:
        if left and left.module is None and left.node.row.status == "unfinished" and not is_cut_short(run):
            pair.not_compared(f"the IR from {left.node.reference} on, a pass that {pair.name(run)} did not finish")


def _advance_together(
    a: _Cursor, b: _Cursor, forced: dict[int, int]
) -> Iterator[tuple[_Cursor, ModuleStep, Side | None]]:
    """After each step: the run that took it (`b`, if both did), the step, and that run's side if the other lacks it."""
    while (a.next or b.next) and not (a.is_at_end_of_record() or b.is_at_end_of_record()):
        if behind := next((own for own, other in [(a, b), (b, a)] if other.lost_next_step_of(own)), None):
            behind.advance()
            continue
        advancing = _next_to_advance(a, b, forced)
        own, other = (b, a) if b in advancing else (a, b)
        step = own.next
        assert step is not None
        # An input has a counterpart in any module of the other run, and a pass in one that ran to no effect.
        has_counterpart = other in advancing or other.ran_idly(step.name) or (step.is_input and other.module)
        for cursor in advancing:
            cursor.advance()
        yield own, step, None if has_counterpart else own.side


def effect_of(before: Equivalence, after: Equivalence) -> Effect | None:
    if after is Equivalence.DIFFERENT:
        return "carried" if before is Equivalence.DIFFERENT else "introduced"
    if before is Equivalence.DIFFERENT:
        return "removed"
    return "renamed" if (before, after) == (Equivalence.SAME, Equivalence.RENAMED) else None


def _next_to_advance(a: _Cursor, b: _Cursor, forced: dict[int, int]) -> list[_Cursor]:
    """Both, if their next steps are each other's counterparts; else the one whose step the other lacks."""
    if a.next is None or b.next is None:
        return [a if a.next else b]
    id_a, id_b = a.next.node.row.id, b.next.node.row.id
    if forced and not (a.next.is_input or b.next.is_input):
        if forced.get(id_a) == id_b:
            return [a, b]
        if b.has_ahead(forced.get(id_a)):
            return [b]
        if a.has_ahead(next((x for x, y in forced.items() if y == id_b), None)):
            return [a]
    if _name(a.next) == _name(b.next) or a.next.module == b.next.module:
        return [a, b]
    return [max([(b, a), (a, b)], key=lambda order: _lack_of_counterpart(*order))[0]]


def _name(step: ModuleStep) -> str | None:
    return None if step.is_input else step.name


def _lack_of_counterpart(cursor: _Cursor, other: _Cursor) -> tuple[object, ...]:
    """First a pass that the other run ran to no effect; then one that it runs less often; then an input."""
    assert cursor.next is not None
    if (name := _name(cursor.next)) is None:
        return False, 0.5
    return other.ran_idly(name), cursor.uses_left(name) - other.uses_left(name), name
