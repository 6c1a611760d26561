"""What `tracer sanitize` found in a run, and where that is in the IR."""

import re
from collections.abc import Iterator
from typing import Any

from tracer.errors import TracerError
from tracer.store.read.passes import PassNode, PassTree
from tracer.store.read.reader import Row, RunReader
from tracer.text.words import printable
from tracer.viewer.diff_rows import in_colour
from tracer.viewer.ir_lines import IRLine
from tracer.viewer.links import ir_link, pass_named
from tracer.viewer.request import ApiRequest
from tracer.viewer.verdicts import finding_links, findings_in

_CONTEXT, _MOST_MARKS = 3, 4
_UNSTABLE = re.compile(r"_\d+\b|\s+|…$")  # The printer numbers equal names by the scope that it prints.


def listed(request: ApiRequest) -> dict[str, Any]:
    notes = sorted(findings_in(request.reader()), key=Row.order)
    return {
        "findings": [{"id": row.id, "title": printable(row.text.partition(", at ")[0].split("\n")[0])} for row in notes]
    }


def described(request: ApiRequest) -> dict[str, Any]:
    """With the lines of IR around its statements, after the pass that it was `seen_after`."""
    reader, wanted = request.reader(), request.get("finding", int)
    if (note := next((row for row in findings_in(reader) if row.id == wanted), None)) is None:
        raise TracerError(f"run {reader.info.id} has no finding {wanted}. Choose one from the list.")
    finding = note.values()["finding"]
    node = pass_named(PassTree(reader), finding["seen_after"])
    function, ir = finding["lowered"][0]["function"], list(_excerpt(reader, node, finding)) if node else []
    first = next((IRLine(function, "b", each["line"], "") for each in ir if each["marked"]), None)
    return {
        "text": list(map(printable, note.text.split("\n"))),
        "accesses": finding["accesses"],
        "links": finding_links(reader, note),
        "pass": node and ir_link(node.reference, node.row.id, function, first),
        "function": printable(function),
        "ir": ir,
    }


def mark_rows(reader: RunReader, entry: int, rows: list[dict[str, Any]]) -> None:
    """Give each side of a pass's rows the `finding` that is about its line. Another compile may have the same line."""
    if not (notes := findings_in(reader)) or (shown := reader.entry(entry)) is None:
        return
    tree = PassTree(reader)
    for note in notes:
        finding = note.values()["finding"]
        node = pass_named(tree, finding["seen_after"])
        if node is None or _compile_of(reader, node.row) != _compile_of(reader, shown):
            continue
        statements = [*finding["lowered"], *(each["statement"] for each in finding["accesses"])]
        functions = {finding["kernel"], *(each["function"] for each in statements)}
        for side in (row[name] for row in rows if row["function"] in functions for name in "ab" if row[name]):
            if _is_among("".join(piece[0] for piece in side["pieces"]), statements):
                side["finding"] = note.id


def _compile_of(reader: RunReader, row: Row) -> int | None:
    return next((each.id for each in reader.ancestors(row) if each.kind == "compile"), None)


def _is_among(line: str, statements: list[dict[str, Any]]) -> bool:
    plain = _UNSTABLE.sub("", line)
    texts = [(_UNSTABLE.sub("", each["text"]), each["text"].endswith("…")) for each in statements]
    return any(plain.startswith(text[:-2]) if is_cut else plain == text for text, is_cut in texts)


def _excerpt(reader: RunReader, node: PassNode, finding: dict[str, Any]) -> Iterator[dict[str, Any]]:
    parts = reader.listing(node.after).named(finding["lowered"][0]["function"]) if node.after else []
    lines = "\n".join(reader.text(part.text) for part in parts).split("\n")
    matches = ([at for at, line in enumerate(lines) if _is_among(line, [each])] for each in finding["lowered"])
    marked = {at for each in matches for at in each[:_MOST_MARKS]}
    for at, line in enumerate(lines):
        if any(abs(at - each) <= _CONTEXT for each in marked):
            pieces = in_colour([(printable(line), False)], "tvmscript")
            yield {"line": at + 1, "pieces": pieces, "marked": at in marked}
