"""The tree that `tracer why` prints."""

import shlex
from collections.abc import Iterator

from tracer.query.why import Cause
from tracer.text.lines import Line, Styled, dim
from tracer.text.model_nodes import kernel_text, nodes_text
from tracer.text.stores import Naming
from tracer.text.words import counted, element, phrases

_ENDINGS = {
    "input": "an input",
    "argument": "a constant, or from outside the logged calls",
    "uninitialised": "read before anything was stored there",
    "not logged": "its store is not in the log",
    "limit": "…",
}

_Node = tuple[Line, list["_Node"]]


def tree_lines(root: Cause, naming: Naming) -> Iterator[Line]:
    name = element(naming.buffer(root.call, root.buffer, None), root.index)
    is_made_here = bool(root.steps) and root.steps[0].store.call == root.call
    where = kernel_text(root.nodes if is_made_here else [], root.kernel)
    yield [Styled(f"{name} = {naming.number(root.value)}", "bold"), dim(f"  in {where}, call {root.call}")]
    yield from _branches(_nodes(root, naming), "")


def cause_lines(root: Cause, naming: Naming, run: str, flags: list[str]) -> Iterator[Line]:
    yield from tree_lines(root, naming)
    if deeper := next((cause for cause in _causes(root) if cause.origin == "limit"), None):
        where = ["--call", str(deeper.call), "--buffer", deeper.buffer, "--index", ",".join(map(str, deeper.index))]
        yield []
        yield [Styled("next      ", "bold"), shlex.join(["tracer", "why", run, *where, *flags])]


def _nodes(cause: Cause, naming: Naming) -> list[_Node]:
    nodes: list[_Node] = []
    for position, step in enumerate(cause.steps):
        store, remarks = step.store, []
        if store.call != cause.call and not position:
            remarks.append(f"in {kernel_text(step.nodes, store.kernel)}, call {store.call}")
        if cause.omitted and not position:
            remarks.append(f"{counted(cause.omitted, 'other store')} to it not shown")
        below = [node for operand in step.operands for node in _nodes(operand, naming)]
        nodes.append(([naming.store(store), dim(f"  ({'; '.join(remarks)})" if remarks else "")], below))
    return nodes or [_ending(cause, naming)]


def _ending(cause: Cause, naming: Naming) -> _Node:
    name = element(naming.buffer(cause.call, cause.buffer, None), cause.index)
    source = phrases([cause.origin != "limit" and nodes_text(cause.nodes), cause.source], ", ")
    source = source and f": {source}"
    return [f"{name} = {naming.number(cause.value)}  ", Styled(_ENDINGS[cause.origin or "limit"] + source, "cyan")], []


def _branches(nodes: list[_Node], indent: str) -> Iterator[Line]:
    for position, (line, below) in enumerate(nodes, 1):
        is_last = position == len(nodes)
        yield [dim(indent + ("└─ " if is_last else "├─ ")), *line]
        yield from _branches(below, indent + ("   " if is_last else "│  "))


def _causes(cause: Cause) -> Iterator[Cause]:
    yield cause
    for step in cause.steps:
        for operand in step.operands:
            yield from _causes(operand)
