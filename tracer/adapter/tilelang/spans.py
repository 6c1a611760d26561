"""The line of Python behind each line of printed IR. tilelang's passes carry it along on statements."""

import re
from typing import Any

from tvm import tirx

from tracer.adapter.callers import is_library_file
from tracer.adapter.versions.ir import place_of

# TVM prints other statements differently once they have a comment.
_ANNOTATED = tirx.BufferStore, tirx.Evaluate, tirx.For, tirx.While, tirx.IfThenElse, tirx.Bind
_COMMENT = re.compile(r" *# \0(\d+)$")
_POINTER = re.compile(r"^ *--> (.+?):(\d+)(?::\d+)?$", re.MULTILINE)

Place = tuple[str, int]


def is_users(place: Place) -> bool:
    """Some of tilelang's operators are lowered by kernels in its own source."""
    return not is_library_file(place[0])


def place_in(error: BaseException) -> str:
    """The line that one of tilelang's messages points at, or nothing."""
    found = _POINTER.search(str(error))
    return f"{found[1]}:{found[2]}" if found else ""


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
