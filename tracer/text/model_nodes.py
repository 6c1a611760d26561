"""The nodes of a user's model, in words."""

import os
from collections.abc import Sequence

from tracer.store.format.model_nodes import ModelNode
from tracer.text.words import listed, printable


def nodes_text(nodes: Sequence[ModelNode], width: int = 100) -> str:
    """One line of about this width, such as `transformer.h.3.attn (modeling_gpt2.py:214, 220)`. Empty for no nodes.

    The nodes of one module are named together. What does not fit is counted.
    """
    groups: dict[str, list[ModelNode]] = {}
    for node in nodes:
        groups.setdefault(_title(node), []).append(node)
    return listed([printable(_group_text(title, group)) for title, group in groups.items()], width)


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
