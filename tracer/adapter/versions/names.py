"""Finding TVM's classes and functions under whichever name this version gives them."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import tvm

from tracer.adapter import abilities

missing: list[str] = []
"""The kinds of nodes that this TVM has under no known name. IR cannot be read node by node unless it is empty."""


class Absent:
    """In place of what this TVM lacks. No node is an instance of it."""


def optional(*spellings: str) -> Any:
    """The first that exists, such as `tirx.BufferLoad`. For `relax.Var|tirx.Var`, both must exist."""
    for spelling in spellings:
        try:
            return functools.reduce(operator.or_, (operator.attrgetter(path)(tvm) for path in spelling.split("|")))
        except AttributeError:
            continue
    return Absent


def function(*spellings: str) -> Callable[..., Any]:
    """It is looked up at each call, since a patch may have taken its place. If there is none, only that call fails."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if (found := optional(*spellings)) is Absent:
            raise NotImplementedError(f"TVM {tvm.__version__} lacks tvm.{spellings[0]}")
        return found(*args, **kwargs)

    return call


def node_class(*spellings: str, gap: str = "") -> Any:
    if (found := optional(*spellings)) is Absent:
        missing.append(name := f"tvm.{spellings[0]}")
        abilities.lose("the values of constants" if gap else "routine logs", gap, f"it lacks {name}")
    return found
