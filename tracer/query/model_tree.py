"""The user's model as a tree of modules and nodes, each with the kernels that compute it."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tracer.query.stats import KernelCalls, kernel_calls
from tracer.store.format.model_nodes import PARAMETER, ModelNode
from tracer.store.read.reader import RunReader


class Name(NamedTuple):
    """Of a module or a node. Two functions may each have a node of one name, so its operator and its line count too."""

    text: str
    op: str | None = None
    line: int | None = None


Path = tuple[Name, ...]

_WITHOUT_NODES = Name("(no node of the model)")


@dataclasses.dataclass
class ModelPart:
    """A module or a node. `calls` has those of all inside it. A fused kernel is in each part that it computes."""

    path: Path
    node: ModelNode | None = None
    children: dict[Name, "ModelPart"] = dataclasses.field(default_factory=dict)
    calls: dict[KernelCalls, None] = dataclasses.field(default_factory=dict)
    kernels: dict[str, None] = dataclasses.field(default_factory=dict)  # Also those that were never called.

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.calls)

    def down_to(self, path: Path) -> Iterator["ModelPart"]:
        """Itself and each part on the way, which it makes if need be."""
        part = self
        yield part
        for name in path:
            yield (part := part.children.setdefault(name, ModelPart((*part.path, name))))

    def around(self, nodes: Iterable[ModelNode]) -> Iterator["ModelPart"]:
        """The parts that are or hold any of these nodes, each once."""
        return iter({part.path: part for node in nodes for part in self.down_to(path_of(node))}.values())

    def around_kernel(self, kernel: str) -> list["ModelPart"]:
        """The parts that hold the calls of a kernel whose nodes are unknown."""
        return list(self.down_to((_WITHOUT_NODES, Name(kernel)))) if kernel in self.kernels_without_nodes() else []

    def kernels_without_nodes(self) -> set[str]:
        """Those with any call whose nodes are unknown."""
        return set(self.children[_WITHOUT_NODES].kernels) if _WITHOUT_NODES in self.children else set()

    @property
    def has_nodes(self) -> bool:
        return self.path[:1] != (_WITHOUT_NODES,)

    def walk(self) -> Iterator["ModelPart"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def path_of(node: ModelNode) -> Path:
    """An ONNX node without a module may have one in its name, as `/layer.0/attention/Div` has."""
    *scopes, name = (node.name or node.op or "(an unknown node)").strip("/").split("/")
    modules = node.module or ".".join(scopes)
    return *map(Name, modules.split(".") if modules else ()), Name(name.removeprefix(f"{modules}."), node.op, node.line)


def model_tree(reader: RunReader, others: Sequence[ModelNode] = ()) -> ModelPart:
    """In the model's order. It has the nodes that some kernel computes, and the `others`."""
    calls = kernel_calls(reader)
    sites = [site for build in reader.nodes.builds() for site in build if not site.callee.startswith("relax.")]
    groups = [*(each.nodes for each in sites), *(each.nodes for each in calls), others]
    wanted = dict.fromkeys(node for nodes in groups for node in nodes)
    root = ModelPart(())
    in_order = [*(node for node in reader.nodes.all_nodes() if node in wanted), *wanted]
    for node in sorted(in_order, key=lambda node: node.op == PARAMETER):  # A model may list its weights first.
        *_, leaf = root.down_to(path_of(node))
        leaf.node = node
    for site in sites:
        for part in root.around(site.nodes):
            part.kernels[site.callee] = None
    for each in calls:
        for part in root.around(each.nodes) if each.nodes else root.down_to((_WITHOUT_NODES, Name(each.kernel))):
            part.calls[each] = part.kernels[each.kernel] = None
    return root
