"""The line of Python behind each line of printed IR. tilelang's passes carry it along on statements."""

import re
from typing import Any

from tvm import tirx

# TVM prints other statements differently once they have a comment.
_ANNOTATED = tirx.BufferStore, tirx.Evaluate, tirx.For, tirx.While, tirx.IfThenElse, tirx.Bind
_COMMENT = re.compile(r" *# \0(\d+)$")

Place = tuple[str, int]


def place_of(statement: Any) -> Place | None:
    from tilelang.ir import get_stmt_span

    span = get_stmt_span(statement)
    return None if span is None else (str.__str__(span.source_name.name), span.line)


def text_and_places(name: str, function: Any) -> tuple[str, dict[int, Place]]:
    """The function as TVM prints it, and the places of its lines, which count from 0."""
    places: list[Place] = []
    comments: dict[Any, str] = {}

    def visit(node: Any) -> None:
        if isinstance(node, _ANNOTATED) and (place := place_of(node)):
            comments[node] = f"\0{len(places)}"
            places.append(place)

    tirx.stmt_functor.post_order_visit(function.body, visit)
    lines: list[str] = []
    found: dict[int, Place] = {}
    for line in function.script(name=name, obj_to_annotate=comments).split("\n"):
        if comment := _COMMENT.search(line):
            found[len(lines)] = places[int(comment[1])]
            line = line[: comment.start()]
        if line or not comment:  # The comment of a loop or a branch has the line above to itself.
            lines.append(line)
    return "\n".join(lines), found
