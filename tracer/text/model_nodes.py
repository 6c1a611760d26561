"""The nodes of a user's model, in words."""

import os
from collections.abc import Sequence

from tracer.store.format.model_nodes import PARAMETER, ModelNode
from tracer.text.words import listed, phrases, printable


def nodes_text(nodes: Sequence[ModelNode], width: int = 100) -> str:
    """One line of about this width, such as `transformer.h.3.attn (modeling_gpt2.py:214, 220)`. Empty for no nodes.

    The nodes of one module are named together. What does not fit is counted.
    """
    groups: dict[str, list[ModelNode]] = {}
    for node in nodes:
        groups.setdefault(_title(node), []).append(node)
    return listed([printable(_group_text(title, group)) for title, group in groups.items()], width)


def node_text(node: ModelNode) -> str:
    """All that is known of one node, such as `addmm_2 in h.0.mlp (aten.addmm.default, model.py:119)`."""
    place = node.file and phrases([os.path.basename(node.file), node.line and str(node.line)], ":")
    detail = phrases([node.op, place], ", ")
    return phrases([phrases([node.name, node.module], " in "), detail and f"({detail})"], " ") or "an unknown node"


def kernel_text(nodes: Sequence[ModelNode], kernel: str) -> str:
    """Such as `h.3.attn (model.py:214), kernel fused_matmul`; or only the kernel, if its nodes are unknown."""
    return f"{nodes_text(nodes)}, kernel {kernel}" if nodes else kernel


def last_node_text(nodes: Sequence[ModelNode]) -> str:
    """For a narrow column. It names a weight, or else the last node, whose value a kernel gives. Others are counted."""
    titles = list(dict.fromkeys(map(_title, nodes)))
    if not titles:
        return ""
    title = titles[0] if nodes[0].op == PARAMETER else _title(nodes[-1])
    own = [node for node in nodes if _title(node) == title]
    text = printable(title if nodes[0].op == PARAMETER else _group_text(title, own))
    return f"{text} +{len(titles) - 1}" if len(titles) > 1 else text


def _title(node: ModelNode) -> str:
    """An exporter makes up the name of a node that has a line, so there the module says more."""
    own_name = node.module if node.file else node.name
    return own_name or node.module or node.name or node.op or ("" if node.file else "an unknown node")


def _group_text(title: str, nodes: list[ModelNode]) -> str:
    lines: dict[str, set[int]] = {}
    for node in nodes:
        if node.file:
            lines.setdefault(os.path.basename(node.file), set()).update([node.line] if node.line else [])
    places = "; ".join(f"{file}:{', '.join(map(str, sorted(numbers)))}".rstrip(":") for file, numbers in lines.items())
    operators = ", ".join(dict.fromkeys(node.op for node in nodes if node.op and node.op not in title))
    detail = places or operators
    return f"{title} ({detail})" if title and detail else title or detail
