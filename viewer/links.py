"""Links from one view to another. Each has a label, and the parts of the address that it leads `to`."""

import contextlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tracer.errors import TracerError
from tracer.query.model_tree import Path, path_of
from tracer.store.format import model_nodes
from tracer.store.format.model_nodes import ModelNode
from tracer.store.read.passes import PassNode, PassTree
from tracer.store.read.reader import Row, RunReader
from tracer.text.model_nodes import last_node_text
from tracer.text.words import printable
from tracer.viewer.ir_lines import IRLine, all_lines, changed_lines, first_statement, likest

Link = dict[str, Any]

_MOST_BUILDS = 4


def link(label: str, view: str, **parts: object) -> Link:
    """Unless the parts name a run, it stays in the same."""
    return {"label": printable(label), "to": {"view": view, **parts}}


def ir_link(label: str, entry: int, function: str | None, line: IRLine | None = None, **parts: object) -> Link:
    """To a pass or to generated code, with a line marked."""
    marked = {"function": line.function, "in": line.function, "side": line.side, "line": line.number} if line else {}
    return link(label, "passes", **{"pass": entry, "function": function, **marked, **parts})


def change_link(
    reader: RunReader, node: PassNode, function: str | None, quoted: Iterable[str] = (), **parts: object
) -> Link:
    """To what a pass changed. The line marked is that most like one of the `quoted`, or else the first."""
    if not (node.before and node.after) or node.is_idle:
        return input_link(reader, node, function, quoted, **parts)
    changed = node.changed(reader)
    function = function if function in changed else next(iter(changed), None)
    lines = list(changed_lines(reader, reader.listing(node.before), reader.listing(node.after), function))
    added = [line for line in lines if line.side == "b"]
    line = likest(added or lines, quoted) or first_statement(lines)
    return ir_link(f"What {node.reference} changed", node.row.id, function, line, **parts)


def input_link(reader: RunReader, node: PassNode, function: str | None, quoted: Iterable[str], **parts: object) -> Link:
    """To the IR before a pass, with the line marked that is most like one of the `quoted`, if any is."""
    lines = list(all_lines(reader, reader.listing(node.before), [function], "a")) if node.before and function else []
    return ir_link(f"The IR that went into {node.reference}", node.row.id, function, likest(lines, quoted), **parts)


def node_links(nodes: Sequence[ModelNode], **parts: object) -> list[Link]:
    """To the last of the nodes, whose value a kernel gives; if there are any."""
    if not nodes:
        return []
    return [link(f"{last_node_text(nodes[-1:])} in the model", "model", node=node_id(path_of(nodes[-1])), **parts)]


def node_id(path: Path) -> str:
    """Short, since the address lists all the branches that are open."""
    return f"{zlib.crc32(repr(tuple(path)).encode()):x}"


def pass_named(tree: PassTree, reference: str | None) -> PassNode | None:
    with contextlib.suppress(TracerError):
        return tree.find(reference) if reference else None
    return None


def entry_links(reader: RunReader, row: Row) -> list[Link]:
    """A link that leads nowhere has a `reason` in place of `to`."""
    if row.kind == "call":
        values = [_tensors_link(reader, row), _stores_link(reader, row)]
        return [*_build_links(reader, row), *values, *node_links(reader.nodes.of_call(row))]
    has_ir = any(reader.attachment(row.id, role) for role in ("before", "code"))
    return [
        *([ir_link("Its IR" if row.kind == "pass" else "Its code", row.id, None)] if has_ir else []),
        *([_tensors_link(reader, row)] if reader.tensors(row.id) else []),
    ]


def _dead_end(label: str, reason: str) -> Link:
    return {"label": label, "reason": reason}


def _tensors_link(reader: RunReader, call: Row) -> Link:
    """A kernel has its own from `log_level` 2."""
    for row in (call, *(each for each in reader.ancestors(call) if each.kind == "call")):
        if tensors := reader.tensors(row.id):
            first = next((each for each in tensors if each.role == "output"), tensors[0])
            label = "Its tensors" if row is call else f"The tensors of {row.text}"
            return link(label, "values", tensor=f"{row.id}:{first.role}:{first.position}")
    return _dead_end("Its tensors", "none were recorded; `--log-level=2` keeps those of every call")


def _stores_link(reader: RunReader, call: Row) -> Link:
    if reader.store_count(call.id):
        return link("Its stores", "tree", entry=call.id, store=0)
    if not reader.info.recorded_with().logs_stores:
        return _dead_end("Its stores", "record with `TRACER=T` to log them")
    if inner := next((row for _, row in reader.walk(call.id) if reader.store_count(row.id)), None):
        return link("The stores of its first kernel", "tree", entry=inner.id, store=0)
    return _dead_end("Its stores", "none were logged in this call")


def _build_links(reader: RunReader, call: Row) -> Iterator[Link]:
    """The record ties a call to its build only by the model's nodes. Without them, each build that fits has links."""
    name, builds = call.text, _builds_of(reader, call)
    if not builds:
        yield _dead_end("Its IR and code", f"this run compiled no {printable(name)} before the call")
    for number, (passes, code) in list(enumerate(builds, 1))[-_MOST_BUILDS:]:
        which = f" in build {number}" if len(builds) > 1 else ""
        if passes:
            # A pass that leaves the function alone shows all of it.
            whole = next((each for each in passes if name not in each.changed(reader)), passes[0])
            yield ir_link(f"Its IR{which}", whole.row.id, name)
        if own := next((row for row in code if reader.listing(reader.attachments[row.id, "code"]).named(name)), None):
            yield ir_link(f"Its code{which}", own.id, name)
        elif code:
            yield ir_link(f"The code of its kernels{which}", code[-1].id, None)


def _builds_of(reader: RunReader, call: Row) -> list[tuple[list[PassNode], list[Row]]]:
    """Of each earlier compile that had a function of the call's name: the passes that saw it, and the code."""

    def compile_around(row: Row) -> int | None:
        return next((each.id for each in reversed(list(reader.ancestors(row))) if each.kind == "compile"), None)

    builds: dict[int | None, tuple[list[PassNode], list[Row]]] = {}
    for node in PassTree(reader).by_id.values():
        if node.row.started < call.started and not node.children and node.has(reader, call.text):
            builds.setdefault(compile_around(node.row), ([], []))[0].append(node)
    for row in reader.of_kind("codegen"):
        if row.started < call.started and (row.id, "code") in reader.attachments and compile_around(row) in builds:
            builds[compile_around(row)][1].append(row)
    called = {reader.attachment(each.id, model_nodes.ROLE) for each in (call, *reader.ancestors(call))} - {None}
    compiles = [key for key in builds if key is not None]
    fitting = [key for key in compiles if reader.attachment(key, model_nodes.ROLE) in called]
    return [builds[key] for key in fitting or compiles or builds]
