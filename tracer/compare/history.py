"""A run's passes, reduced to the *steps* at which its module changed.

Wrappers and passes that changed nothing make no step. So two runs agree for exactly as long as their steps
lead through the same modules.
"""

from collections import defaultdict
from typing import NamedTuple

from tracer.compare.pair import split_by_thread
from tracer.store.passes import PassNode, PassTree
from tracer.store.reader import RunReader

FAILED = b"failed"  # In place of the module that a pass never produced.


class Step(NamedTuple):
    """The module became `module` through `node`; or, if `is_input`, on its way into `node`.

    `module` is None where the IR is missing. `idle` names the passes since the step before.
    """

    module: bytes | None
    node: PassNode
    is_input: bool
    idle: set[str]
    passes_before: int


class History:
    """The steps of top-level passes that ran one after another. `names` has every pass, in the order they ended."""

    def __init__(self, roots: list[PassNode], *, with_nested_builds: bool = False, crashed: bool = False) -> None:
        self.steps: list[Step] = []
        self.names: list[str] = []
        self.idle: set[str] = set()
        self._with_nested_builds, self._crashed = with_nested_builds, crashed
        self._module: bytes | None = b""
        for root in roots:
            self._reach(root.before, root, is_input=True)
            self._visit(root)

    def modules(self) -> tuple[bytes | None, ...]:
        return tuple(step.module for step in self.steps)

    def _visit(self, node: PassNode) -> None:
        if node.before is not None and node.before == node.after:
            return self._pass_over(node)
        for child in self._children(node):
            if child.before is None or child.before != child.after:
                # What a pass does to the module between its inner passes is its own doing.
                self._reach(child.before, node, is_input=False)
            self._visit(child)
        failed = node.row.status == "failed" or (node.row.status == "unfinished" and self._crashed)
        if not self._reach(FAILED if failed else node.after, node, is_input=False):
            self.idle.add(node.name)
        return self.names.append(node.name)

    def _pass_over(self, node: PassNode) -> None:
        for child in self._children(node):
            self._pass_over(child)
        self.idle.add(node.name)
        self.names.append(node.name)

    def _children(self, node: PassNode) -> list[PassNode]:
        return [child for child in node.children if self._with_nested_builds or child.row.parent == node.row.id]

    def _reach(self, module: bytes | None, node: PassNode, *, is_input: bool) -> bool:
        if module == self._module:
            return False
        self.steps.append(Step(module, node, is_input, self.idle, len(self.names)))
        self._module, self.idle = module, set()
        return True


def histories(run: RunReader, tree: PassTree, *, with_nested_builds: bool) -> list[History]:
    """That of the main thread; then one for each compile elsewhere, since pools deal those out by chance."""
    main, others = split_by_thread(run, tree.roots, lambda node: node.row)
    compiles = {row.id for row in run.of_kind("compile")}
    groups = defaultdict(list)
    for node in others:
        groups[node.row.parent if node.row.parent in compiles else node.row.id].append(node)
    crashed = run.info.status == "crashed"
    return [
        History(roots, with_nested_builds=with_nested_builds, crashed=crashed) for roots in [main, *groups.values()]
    ]
