"""Finding TVM's classes and functions under whichever name this version gives them."""

import functools
import operator
from typing import Any

import tvm

from tracer.adapter import abilities

missing: list[str] = []
"""The kinds of nodes that this TVM has under no known name. IR cannot be read node by node unless it is empty."""


class Absent:
    """In place of what this TVM lacks. No node is an instance of it."""

    def __init__(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError(f"TVM {tvm.__version__} lacks {type(self).__name__}")


def optional(*spellings: str) -> Any:
    """The first that exists, such as `tirx.BufferLoad`. For `relax.Var|tirx.Var`, both must exist."""
    for spelling in spellings:
        try:
            return functools.reduce(operator.or_, (operator.attrgetter(path)(tvm) for path in spelling.split("|")))
        except AttributeError:
            continue
    return Absent


def function(*spellings: str) -> Any:
    """If there is none, only what calls it fails."""
    return type(f"tvm.{spellings[0]}", (Absent,), {}) if (found := optional(*spellings)) is Absent else found


def node_class(*spellings: str, gap: str = "") -> Any:
    if (found := optional(*spellings)) is Absent:
        missing.append(name := f"tvm.{spellings[0]}")
        abilities.lose("the values of constants" if gap else "routine logs", gap, f"it lacks {name}")
    return found
