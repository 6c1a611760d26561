"""The first pass after which two runs' IR differs."""

import itertools
from collections import Counter
from typing import NamedTuple

from tracer.compare.history import FAILED, History, Step, histories
from tracer.compare.pair import Pair, is_cut_short
from tracer.compare.results import Excerpt, IRDifference, Side
from tracer.compare.sequences import excerpt, paired_in_any_order
from tracer.store.listings import Listing, changed_functions
from tracer.store.passes import PassTree
from tracer.store.reader import RunReader
from tracer.store.sources import function_text

_WRAPPERS = ("sequential", "_pipeline")


class _Branch(NamedTuple):
    """One run at the point where the two part. `step` is None if it has no more."""

    side: Side
    run: RunReader
    history: History
    step: Step | None

    def ran_idly(self, name: str) -> bool:
        return name in (self.step.idle if self.step else self.history.idle)

    def uses_left(self, name: str) -> int:
        return self.history.names[self.step.passes_before :].count(name) if self.step else 0


def compare_ir(pair: Pair) -> IRDifference | None:
    trees = {run: PassTree(run) for run in (pair.a, pair.b)}
    for run, tree in trees.items():
        if missing := sum(node.ir_is_missing for node in tree.by_id.values()):
            pair.not_compared(f"the IR of {missing} passes is missing from {pair.name(run)}")
    pair.findings.count("pass", min(len(tree.by_id) for tree in trees.values()))
    in_a, in_b = (histories(run, trees[run], with_nested_builds=pair.level >= 3) for run in (pair.a, pair.b))
    # By all their modules, then by their input, and then simply in order.
    others = paired_in_any_order(in_a[1:], in_b[1:], History.modules, lambda each: each.modules()[:1], lambda _: 0)
    for a, b in [(in_a[0], in_b[0]), *others]:
        if difference := _first_difference(pair, a or History([]), b or History([])):
            return difference
    _note_idle_passes(pair, in_a, in_b)
    return None


def _first_difference(pair: Pair, a: History, b: History) -> IRDifference | None:
    reached: bytes | None = None
    for in_a, in_b in itertools.zip_longest(a.steps, b.steps):
        branches = _Branch("a", pair.a, a, in_a), _Branch("b", pair.b, b, in_b)
        if any(each.step.module is None if each.step else is_cut_short(each.run) for each in branches):
            return None  # The record ends here, which has been said.
        if in_a is None or in_b is None or in_a.module != in_b.module:
            culprit, other = max([branches[::-1], branches], key=lambda order: _guilt(*order))
            return _describe(culprit, other, reached)
        reached = in_a.module
    return None


def _guilt(branch: _Branch, other: _Branch) -> tuple[object, ...]:
    """A pass ranks above an input. Then one that the other run ran to no effect; then one that it lacks."""
    if branch.step is None:
        return ()
    name = branch.step.node.name
    return not branch.step.is_input, other.ran_idly(name), branch.uses_left(name) - other.uses_left(name), name


def _describe(culprit: _Branch, other: _Branch, reached: bytes | None) -> IRDifference:
    step, rival = culprit.step, other.step
    assert step is not None
    node = step.node
    if rival and (rival.is_input != step.is_input or not (step.is_input or rival.node.name == node.name)):
        rival = None
    # Where the other run took no such step, it still has the module that both had reached.
    modules = {culprit.side: step.module, other.side: rival.module if rival else None if step.is_input else reached}
    failed_in = next((side for side, module in modules.items() if module == FAILED), None)
    a, b = sorted((culprit, other), key=lambda branch: branch.side)
    old, new = (_listing(each.run, reached if modules[each.side] == FAILED else modules[each.side]) for each in (a, b))
    function, *other_functions = changed_functions(old, new) or [""]
    lines = Excerpt()
    if function and not failed_in:
        limit = min(each.run.info.setting("limit_constant_fill_size") for each in (a, b))
        lines = excerpt(function_text(a.run, old, function, limit), function_text(b.run, new, function, limit))
    enclosing = (row.text for row in culprit.run.ancestors(node.row) if row.kind == "pass")
    return IRDifference(
        pass_name=None if step.is_input else node.name,
        function=function or None,
        reference=node.reference,
        shown_in=culprit.side,
        agreeing=step.passes_before,
        excerpt=lines,
        other_functions=other_functions,
        inside=[name for name in enclosing if name not in _WRAPPERS],
        only_in=None if rival or step.is_input or other.ran_idly(node.name) else culprit.side,
        failed_in=failed_in,
    )


def _listing(run: RunReader, module: bytes | None) -> Listing:
    return Listing("tvmscript", ()) if module in (None, FAILED) else run.listing(module)


def _note_idle_passes(pair: Pair, a: list[History], b: list[History]) -> None:
    if pair.findings.not_compared:
        return
    in_a, in_b = (Counter(name for history in each for name in history.names) for each in (a, b))
    for run, extra in [(pair.a, in_a - in_b), (pair.b, in_b - in_a)]:
        if extra:
            names = ", ".join(extra)
            pair.findings.notes.append(f"only {pair.name(run)} ran {names}, which made no difference to the IR")
