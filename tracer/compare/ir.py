"""The first pass after which two runs' IR differs.

Each run is reduced to the *steps* at which its module changed. Wrappers and passes that changed nothing
make no step, so the runs agree exactly as long as their steps lead through the same modules.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tracer.compare.pair import Pair, is_cut_short, split_by_thread
from tracer.compare.results import Excerpt, IRDifference, Side
from tracer.compare.sequences import excerpt, paired_in_any_order
from tracer.store.listings import Listing, changed_functions
from tracer.store.passes import PassNode, PassTree
from tracer.store.reader import RunReader
from tracer.store.sources import function_text

_FAILED = b"failed"
_NOTHING = Listing("tvmscript", ())


class _Step(NamedTuple):
    """The module became `module` through `node`; or, if `is_input`, on its way into `node`."""

    module: bytes | None
    node: PassNode
    is_input: bool
    idle: list[PassNode]  # The passes since the step before, which changed nothing.
    passes_before: int


class _History:
    """The steps of some top-level passes that ran one after another."""

    def __init__(self, roots: list[PassNode], with_nested_builds: bool, crashed: bool) -> None:
        self._crashed = crashed
        self.steps: list[_Step] = []
        self.idle: list[PassNode] = []
        self.names: list[str] = []
        self._with_nested_builds = with_nested_builds
        self._module: bytes | None = b""
        for root in roots:
            self._visit(root, None)

    def modules(self) -> tuple[bytes | None, ...]:
        return tuple(step.module for step in self.steps)

    def _visit(self, node: PassNode, enclosing: PassNode | None) -> None:
        # What an enclosing pass does to the module between its inner passes is its own doing.
        self._reach(node.before, enclosing or node, is_input=enclosing is None)
        if node.before is None or node.before != node.after:
            for child in node.children:
                if self._with_nested_builds or child.row.parent == node.row.id:
                    self._visit(child, node)
        failed = node.row.status == "failed" or (node.row.status == "unfinished" and self._crashed)
        if not self._reach(_FAILED if failed else node.after, node, is_input=False):
            self.idle.append(node)
        self.names.append(node.name)

    def _reach(self, module: bytes | None, node: PassNode, *, is_input: bool) -> bool:
        if module == self._module:
            return False
        self.steps.append(_Step(module, node, is_input, self.idle, len(self.names)))
        self._module, self.idle = module, []
        return True


def compare_ir(pair: Pair) -> IRDifference | None:
    trees = PassTree(pair.a), PassTree(pair.b)
    for run, tree in zip((pair.a, pair.b), trees, strict=True):
        if missing := sum(node.ir_is_missing for node in tree.by_id.values()):
            pair.not_compared(f"the IR of {missing} passes is missing from {pair.name(run)}")
    pair.findings.count("pass", min(len(tree.by_id) for tree in trees))
    (main_a, others_a), (main_b, others_b) = (
        _histories(pair, run, tree) for run, tree in zip((pair.a, pair.b), trees, strict=True)
    )
    others = paired_in_any_order(others_a, others_b, _History.modules, lambda each: each.modules()[:1], lambda _: 0)
    empty = _History([], False, False)
    for a, b in [(main_a, main_b), *others]:
        if difference := _first_difference(pair, a or empty, b or empty):
            return difference
    _note_idle_passes(pair, [main_a, *others_a], [main_b, *others_b])
    return None


def _histories(pair: Pair, run: RunReader, tree: PassTree) -> tuple[_History, list[_History]]:
    """That of the main thread; and one for each compile elsewhere, since pools deal those out by chance."""
    main, others = split_by_thread(run, tree.roots, lambda node: node.row)
    groups: defaultdict[int, list[PassNode]] = defaultdict(list)
    compiles = {row.id for row in run.of_kind("compile")}
    for node in others:
        groups[node.row.parent if node.row.parent in compiles else node.row.id].append(node)
    first, *rest = (
        _History(roots, pair.level >= 3, run.info.status == "crashed") for roots in [main, *groups.values()]
    )
    return first, rest


def _first_difference(pair: Pair, a: _History, b: _History) -> IRDifference | None:
    reached: bytes | None = None
    for in_a, in_b in itertools.zip_longest(a.steps, b.steps):
        if (in_a and in_a.module is None) or (in_b and in_b.module is None):
            return None  # The IR is missing from here on, which has been said.
        if (in_a is None and is_cut_short(pair.a)) or (in_b is None and is_cut_short(pair.b)):
            return None
        if in_a is None or in_b is None or in_a.module != in_b.module:
            return _describe(pair, {"a": (a, in_a), "b": (b, in_b)}, reached)
        reached = in_a.module
    return None


def _describe(pair: Pair, sides: dict[Side, tuple[_History, _Step | None]], reached: bytes | None) -> IRDifference:
    def idle(side: Side) -> set[str]:
        history, step = sides[side]
        return {node.name for node in (step.idle if step else history.idle)}

    def uses_left(side: Side, name: str) -> int:
        history, step = sides[side]
        return history.names[step.passes_before :].count(name) if step else 0

    def guilt(side: Side) -> tuple[bool, bool, int, str]:
        """A pass ranks above an input. Then one that the other run ran to no effect; then one that it lacks."""
        step, other = steps[side], _other(side)
        name = step.node.name
        return not step.is_input, name in idle(other), uses_left(side, name) - uses_left(other, name), name

    steps = {side: step for side, (_, step) in sides.items() if step}
    side: Side = max(reversed(steps), key=guilt)
    step, rival = steps[side], steps.get(_other(side))
    shared = (
        rival is not None and rival.is_input == step.is_input and (step.is_input or rival.node.name == step.node.name)
    )
    # Where the other run took no such step, it still has the module that both had reached.
    other_module = rival.module if rival and shared else None if step.is_input else reached
    modules = {side: step.module, _other(side): other_module}
    failed_in = next((each for each in modules if modules[each] == _FAILED), None)
    listings = [
        run.listing(module)
        if (module := reached if modules[each] == _FAILED else modules[each]) and module != _FAILED
        else _NOTHING
        for each, run in _runs(pair)
    ]
    functions = changed_functions(*listings)
    lines = Excerpt()
    if functions and not failed_in:
        limit = min(run.info.setting("limit_constant_fill_size") for _, run in _runs(pair))
        texts = (
            function_text(run, listing, functions[0], limit)
            for (_, run), listing in zip(_runs(pair), listings, strict=True)
        )
        lines = excerpt(next(texts), next(texts))
    return IRDifference(
        pass_name=None if step.is_input else step.node.name,
        function=functions[0] if functions else None,
        reference=step.node.reference,
        shown_in=side,
        agreeing=step.passes_before,
        excerpt=lines,
        other_functions=functions[1:],
        before_pass=step.node.name if step.is_input else None,
        only_in=None if shared or (not step.is_input and step.node.name in idle(_other(side))) else side,
        failed_in=failed_in,
    )


def _runs(pair: Pair) -> Iterator[tuple[Side, RunReader]]:
    yield "a", pair.a
    yield "b", pair.b


def _other(side: Side) -> Side:
    return "b" if side == "a" else "a"


def _note_idle_passes(pair: Pair, a: list[_History], b: list[_History]) -> None:
    if pair.findings.not_compared:
        return
    in_a, in_b = (Counter(name for history in histories for name in history.names) for histories in (a, b))
    for run, extra in [(pair.a, in_a - in_b), (pair.b, in_b - in_a)]:
        if extra:
            pair.findings.notes.append(
                f"only {pair.name(run)} ran {', '.join(extra)}, which made no difference to the IR"
            )
