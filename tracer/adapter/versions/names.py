"""Finding TVM's classes and functions under whichever name this version gives them."""

import functools
import operator
from typing import Any

import tvm
import tvm.relax
import tvm.s_tir

missing: list[str] = []
"""What this TVM has under no known name. The features that read IR node by node are off unless it is empty."""


class Absent:
    """In place of what this TVM lacks. No node is an instance of it."""

    def __init__(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError(f"TVM {tvm.__version__} lacks {', '.join(missing) or 'a kind of node'}")


def optional(*spellings: str) -> Any:
    """The first that exists, such as `tirx.BufferLoad`. For `relax.Var|tirx.Var`, both must exist."""
    for spelling in spellings:
        try:
            return functools.reduce(operator.or_, (operator.attrgetter(path)(tvm) for path in spelling.split("|")))
        except AttributeError:
            continue
    return Absent


def required(*spellings: str) -> Any:
    if (found := optional(*spellings)) is Absent:
        missing.append(f"tvm.{spellings[0]}")
    return found
