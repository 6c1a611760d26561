"""What blame or the sanitizer said of a run, and the links to the causes that they name."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from tracer.store.database import catalog
from tracer.store.format.model_nodes import ModelNode
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import Row, RunReader
from tracer.store.read.tensor_search import TensorFilter, entries_with_tensors
from tracer.store.read.tensors import tensors_of
from tracer.text.as_json import plain
from tracer.text.words import element, printable
from tracer.viewer.links import Link, change_link, input_link, ir_link, link, node_links, pass_named

_MOST_CALLS = 200  # In which the wrong element is looked for.
_STATUSES = {"culprit": "failed", "nothing_wrong": "ok"}


def findings_in(reader: RunReader) -> list[Row]:
    return [row for row in reader.top_notes() if "finding" in row.values()]


def headline(reader: RunReader) -> dict[str, Any] | None:
    """`status` is that of a run with the same colour."""
    if (note := _note(reader)) is None:
        return None
    if blame := note.values().get("blame"):
        status = _STATUSES.get(blame["outcome"], "unfinished")
    else:
        is_whole = not note.values()["sanitize"]["not_checked"]
        status = "failed" if findings_in(reader) else "ok" if is_whole else "unfinished"
    return {"text": printable(note.text.partition("\n")[0]), "status": status}


def described(reader: RunReader) -> dict[str, Any] | None:
    """With the rest of its text, and its links. The first leads to the cause."""
    if (note := _note(reader)) is None:
        return None
    if blame := note.values().get("blame"):
        lines, links = note.text.splitlines()[1:], list(_blame_links(reader, blame))
    else:
        unchecked = note.values()["sanitize"]["not_checked"]
        lines = [f"not checked: {': '.join(filter(None, [each['kernel'], each['reason']]))}" for each in unchecked]
        links = [link("The first finding", "findings", finding=row.id) for row in findings_in(reader)[:1]]
    return {**(headline(reader) or {}), "lines": list(map(printable, lines)), "links": links}


def accused_passes(reader: RunReader) -> dict[int, str]:
    """By id, with who accuses each."""
    named = [
        (each["pass_use"], who) for who, each in _accusations(reader) if each["pass_use"] and _is_own(reader, each)
    ]
    tree = PassTree(reader) if named else None
    return {node.row.id: who for name, who in named if tree and (node := pass_named(tree, name))}


def accused_nodes(reader: RunReader) -> dict[ModelNode, str]:
    return {node: who for who, each in _accusations(reader) for node in _nodes(each)}


def finding_links(reader: RunReader, note: Row) -> list[Link]:
    finding = note.values()["finding"]
    quoted = [each["text"] for each in finding["lowered"]]
    node = pass_named(PassTree(reader), finding["pass_use"])
    links = [change_link(reader, node, finding["kernel"], quoted)] if node else []
    return links + node_links(_nodes(finding))


def _note(reader: RunReader) -> Row | None:
    return next((row for row in reader.top_notes() if row.values().keys() & {"blame", "sanitize"}), None)


def _accusations(reader: RunReader) -> Iterator[tuple[str, dict[str, Any]]]:
    for fields in map(Row.values, reader.top_notes()):
        if "finding" in fields:
            yield "the sanitizer", fields["finding"]
        elif fields.get("blame", {}).get("outcome") == "culprit":
            yield "blame", {"pass_use": fields["blame"]["pass"]} | fields["blame"]


def _is_own(reader: RunReader, verdict: dict[str, Any]) -> bool:
    """Whether the passes that it speaks of are those of this run, and not of an earlier one that built the library."""
    return verdict.get("build_run") in (None, reader.info.id)


def _nodes(verdict: dict[str, Any]) -> list[ModelNode]:
    return msgspec.convert(verdict.get("nodes", []), list[ModelNode])


def _blame_links(reader: RunReader, blame: dict[str, Any]) -> Iterator[Link]:
    if blame["outcome"] != "culprit":
        return
    built_by = reader.info if _is_own(reader, blame) else catalog.run_numbered(reader.connection, blame["build_run"])
    in_ir = list(_ir_links(RunReader(reader.connection, built_by), blame, reader.info.id)) if built_by else []
    in_model = node_links(_nodes(blame))
    yield from [*in_model, *in_ir] if blame["stage"] == "importer" else [*in_ir, *in_model]
    yield from _element_links(reader, blame)
    if stopped := reader.last_unfinished():
        yield link("Where it stopped", "tree", entry=stopped.id)


def _ir_links(reader: RunReader, blame: dict[str, Any], judged: int) -> Iterator[Link]:
    """To the guilty pass; or for a step before the passes, to the line that it handed to them."""
    tree, function = PassTree(reader), blame["function"]
    where = {} if reader.info.id == judged else {"run": reader.info.id}
    added, removed = ([line[2:] for line in blame["change"] if line.startswith(sign)] for sign in "+-")
    if node := pass_named(tree, blame.get("pass_use") or blame["pass"]):
        yield change_link(reader, node, function, added or removed, **where)
    elif blame["stage"] == "codegen":
        code = ((row, reader.attachment(row.id, "code")) for row in reader.of_kind("codegen"))
        for row in [row for row, each in code if each and (not function or reader.listing(each).named(function))][-1:]:
            yield ir_link("The generated code", row.id, function, None, **where)
    elif function and added:
        inputs = (input_link(reader, root, function, added, **where) for root in tree.roots)
        if marked := next((each for each in inputs if "line" in each["to"]), None):
            yield marked | {"label": "Its line in the IR"}


def _element_links(reader: RunReader, blame: dict[str, Any]) -> Iterator[Link]:
    """The verdict does not say which call it was, so it is the first whose output has that value there."""
    if (index := blame["index"]) is None:
        return
    for row in filter(None, map(reader.entry, entries_with_tensors(reader, TensorFilter(), 0, _MOST_CALLS))):
        for tensor in tensors_of(reader, row):
            is_named = tensor.role == "output" and tensor.buffer.startswith(blame["output"] or "") and tensor.whole
            has_it = len(index) == len(tensor.shape) and all(map(int.__lt__, index, tensor.shape))
            fits = is_named and has_it and math.prod(tensor.shape) == blame["elements"]
            if fits and plain(np.asarray(tensor)[tuple(index)].item()) == plain(blame["actual"]):
                label = f"The wrong element, {element(tensor.buffer, index)}"
                yield link(label, "values", tensor=tensor.key, at=",".join(map(str, index)), cell=True)
                return
