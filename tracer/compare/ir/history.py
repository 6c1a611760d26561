"""A run's passes, reduced to the *steps* at which its module changed.

Wrappers and passes that changed nothing make no step. So two runs agree for exactly as long as their steps
lead through the same modules.
"""

import bisect
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Container
from typing import NamedTuple

from tracer.adapter.pass_names import SELECTS_FUNCTIONS
from tracer.compare.pair import Pair, split_by_thread
from tracer.store.read.passes import PassNode
from tracer.store.read.reader import RunReader

FAILED = b"failed"  # In place of the module that a pass never produced.


class ModuleStep(NamedTuple):
    """The module became `module` through `node`; or, if `is_input`, on its way into `node`.

    `module` is None where the IR is missing. `idle` names the passes since the step before.
    """

    module: bytes | None
    node: PassNode
    is_input: bool
    idle: set[str]
    passes_before: int
    name: str  # Of the pass, as it is matched with the other run's.


class ModuleHistory:
    """The steps of one compile, with the top-level passes that led up to it.

    `names` has every pass, in the order they ended. `compile` is the entry, if the passes did end in one.
    """

    def __init__(
        self,
        roots: list[PassNode],
        compile: int | None = None,
        *,
        with_nested_builds: bool = False,
        crashed: bool = False,
        extra: Container[str] = (),
        naming: Callable[[str], str] = str,
    ) -> None:
        """`extra` names the passes that the other run has more or fewer of. Idle ones may look at any module."""
        self.steps: list[ModuleStep] = []
        self.names: list[str] = []
        self.idle: set[str] = set()
        self.compile = compile
        self._with_nested_builds, self._crashed, self._naming = with_nested_builds, crashed, naming
        self._module: bytes | None = b""
        has_work = not all(root.is_idle for root in roots)
        for root, following in itertools.zip_longest(roots, roots[1:]):
            if not (has_work and root.is_idle and root.name in extra):
                self._reach(root.before, root, is_input=True)
            # The next pass goes on with the whole module, so no difference has gone from it.
            is_set_aside = root.name == SELECTS_FUNCTIONS and following and following.before == root.before
            if is_set_aside and root.after:
                self._skip(root)
            else:
                self._visit(root)

    def modules(self) -> tuple[bytes | None, ...]:
        return tuple(step.module for step in self.steps)

    def uses_from(self, step: ModuleStep, name: str) -> int:
        """How often a pass runs from this step on."""
        return len(self._uses[name]) - bisect.bisect_left(self._uses[name], step.passes_before)

    @functools.cached_property
    def _uses(self) -> defaultdict[str, list[int]]:
        uses = defaultdict(list)
        for position, name in enumerate(self.names):
            uses[name].append(position)
        return uses

    def _visit(self, node: PassNode) -> None:
        if node.is_idle:
            return self._skip(node)
        for child in self._children(node):
            if not child.is_idle:
                # What a pass does to the module between its inner passes is its own doing.
                self._reach(child.before, node, is_input=False)
            self._visit(child)
        failed = node.row.status == "failed" or (node.row.status == "unfinished" and self._crashed)
        if not self._reach(FAILED if failed else node.after, node, is_input=False):
            self.idle.add(self._naming(node.name))
        return self.names.append(self._naming(node.name))

    def _skip(self, node: PassNode) -> None:
        for child in self._children(node):
            self._skip(child)
        self.idle.add(self._naming(node.name))
        self.names.append(self._naming(node.name))

    def _children(self, node: PassNode) -> list[PassNode]:
        return [child for child in node.children if self._with_nested_builds or child.row.parent == node.row.id]

    def _reach(self, module: bytes | None, node: PassNode, *, is_input: bool) -> bool:
        if module == self._module:
            return False
        self.steps.append(ModuleStep(module, node, is_input, self.idle, len(self.names), self._naming(node.name)))
        self._module, self.idle = module, set()
        return True


def histories(pair: Pair, run: RunReader) -> list[ModuleHistory]:
    """Those of the main thread, in order; then those of other threads, whose order may differ from run to run."""
    main, others = split_by_thread(run, pair.passes[run].roots, lambda node: node.row)
    parents = {row.id: row.parent for row in run.of_kind("compile")}

    def compile_of(node: PassNode) -> int | None:
        entry = node.row.parent if node.row.parent in parents else None
        return parents[entry] if entry and parents[entry] in parents else entry

    groups: list[list[PassNode]] = []
    for node in main:
        if not groups or compile_of(groups[-1][-1]) not in (None, compile_of(node)):
            groups.append([])
        groups[-1].append(node)
    elsewhere = defaultdict(list)
    for node in others:
        elsewhere[compile_of(node) or node.row.id].append(node)
    in_a, in_b = (Counter(node.name for node in tree.roots) for tree in pair.passes.values())
    return [
        ModuleHistory(
            roots,
            compile_of(roots[-1]),
            with_nested_builds=pair.level >= 3,
            crashed=run.info.status == "crashed",
            extra=(in_a - in_b) + (in_b - in_a),
            naming=pair.pass_name,
        )
        for roots in [*groups, *elsewhere.values()]
    ]
