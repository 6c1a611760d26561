"""The tree that `tracer why` prints."""

import shlex
from collections.abc import Iterator

from tracer.query.why import Cause, ExplainedStore, is_nan
from tracer.text.lines import Line, Styled, dim
from tracer.text.model_nodes import kernel_text, nodes_text
from tracer.text.stores import Naming
from tracer.text.words import counted, element, phrases

_ENDINGS = {
    "input": "an input",
    "argument": "a constant, or from outside the logged calls",
    "uninitialised": "read before anything was stored there",
    "not logged": "its store is not in the log",
    "cache": "from a cache, and not followed",
    "limit": "…",
}
_MOST_WHOLE_TREE = 20  # In a tree of more elements, the path of a NaN or inf would be hard to find.

_Node = tuple[Line, list["_Node"]]


def tree_lines(root: Cause, naming: Naming) -> Iterator[Line]:
    name = element(naming.buffer(root.call, root.buffer, None), root.index)
    is_made_here = bool(root.steps) and root.steps[0].store.call == root.call
    where = kernel_text(root.nodes if is_made_here else [], root.kernel)
    if root.step:
        where = str(root.step) if root.step.call == root.call else f"{root.step}, {where}"
    yield [Styled(f"{name} = {naming.number(root.value)}", "bold"), dim(f"  in {where}, call {root.call}")]
    *path, start = _path(root)
    if path:
        yield _beginning([*path, start])
    for cause in path:
        for step in reversed(cause.steps):
            yield [dim("↓  "), *_store_line(cause, step, naming, is_first=step is cause.steps[-1])]
    yield from _branches(_nodes(start, naming), "")


def cause_lines(root: Cause, naming: Naming, run: str, flags: list[str]) -> Iterator[Line]:
    yield from tree_lines(root, naming)
    *path, start = _path(root)
    if path:
        aside = sum(len(step.operands) for cause in path for step in cause.steps) - len(path)
        yield from [[], [dim(f"not shown: the stores behind {counted(aside, 'other operand')}")]] if aside else []
    if deeper := next((cause for cause in _causes(start) if cause.origin == "limit"), None):
        where = ["--call", str(deeper.call), "--buffer", deeper.buffer, "--index", ",".join(map(str, deeper.index))]
        yield []
        yield [Styled("next      ", "bold"), shlex.join(["tracer", "why", run, *where, *flags])]


def _path(root: Cause) -> list[Cause]:
    """The elements that are listed one below the other. The last of them is shown as a tree."""
    return root.nonfinite_path() if sum(1 for _ in _causes(root)) > _MOST_WHOLE_TREE else [root]


def _beginning(path: list[Cause]) -> Line:
    """Where the root's NaN or inf began; and for a NaN that was made of an inf, where that did."""
    firsts = {"NaN" if is_nan(cause.value) else "inf": cause for cause in path}

    def place(cause: Cause) -> str:
        if cause.steps:
            return f"begins in {_call_text(cause.steps[-1], with_step=True)}"
        if cause.origin in ("input", "argument"):
            return f"comes from {nodes_text(cause.nodes) or cause.source or cause.buffer}"
        return "goes back further than is shown"

    return [Styled("; ".join(f"the {kind} {place(cause)}" for kind, cause in firsts.items()), "bold")]


def _nodes(cause: Cause, naming: Naming) -> list[_Node]:
    passed_on = cause.nonfinite_operand()

    def below(step: ExplainedStore) -> list[_Node]:
        operands = sorted(step.operands, key=lambda each: not (passed_on and each is passed_on[1]))
        return [node for operand in operands for node in _nodes(operand, naming)]

    lines = [_store_line(cause, step, naming, is_first=step is cause.steps[0]) for step in cause.steps]
    return list(zip(lines, map(below, cause.steps), strict=True)) or [_ending(cause, naming)]


def _store_line(cause: Cause, step: ExplainedStore, naming: Naming, *, is_first: bool) -> Line:
    remarks = [
        _through(cause),
        step.store.call != cause.call
        and f"in {_call_text(step, with_step=step.step != cause.step or bool(cause.through))}",
        cause.omitted and f"{counted(cause.omitted, 'other store')} to it not shown",
    ]
    text = phrases(remarks, "; ") if is_first else ""
    return [naming.store(step.store), dim(text and f"  ({text})")]


def _call_text(step: ExplainedStore, *, with_step: bool) -> str:
    kernel = kernel_text(step.nodes, step.store.kernel)
    return phrases([with_step and step.step and str(step.step), kernel, f"call {step.store.call}"], ", ")


def _through(cause: Cause) -> str:
    return f"through row {cause.through.row} of cache {cause.through.cache}" if cause.through else ""


def _ending(cause: Cause, naming: Naming) -> _Node:
    name = element(naming.buffer(cause.call, cause.buffer, None), cause.index)
    source = phrases([nodes_text(cause.nodes), cause.source, _through(cause)], ", ") if cause.origin != "limit" else ""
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
