"""The few lines that a step changed."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from tracer.adapter.versions import ir
from tracer.compare.sequences import blocks
from tracer.text.words import counted, shortened

_MOST_LINES, _WIDTH = 12, 200
_BOOKKEEPING = re.compile(
    r"#|@|def |from |\w+ = TypeVar|T\.(reads|writes|func_attr)\(|R\.(func_attr|output)\(|with R\.dataflow|return "
)
_ANNOTATION = re.compile(r"^(\w+): [RT]\..*? = (?=[\w(])")
_NUMBER = re.compile(r"T\.(?:int|float)64\((-?[\d.]+)\)")
_SUBSCRIPT = re.compile(r"\[[^][]*\]")


def changed_lines(before: Any, after: Any, new_kernels: Sequence[Any] = ()) -> list[str]:
    """A pass may respell every index. So those lines come first in which something else has changed."""
    old, new = _lines(before), _lines(after)
    found = _difference(old, new, _without_subscripts) or _difference(old, new, str)
    found += [f"+ {line}" for kernel in new_kernels for line in _lines(kernel) if re.match(r"\w+\[.*\] = ", line)]
    if not found:
        return ["the text is the same, so a constant's values have changed"]
    rest = [f"… and {counted(len(found) - _MOST_LINES, 'more line')}"] if len(found) > _MOST_LINES else []
    return [shortened(line, _WIDTH) for line in found[:_MOST_LINES]] + rest


def line_of(binding: Any) -> str:
    """A binding as it reads in its function, less the declarations that come before it."""
    name = ir.name_of(binding.var)
    return shortened(next((line for line in _lines(binding) if line.startswith(f"{name} = ")), name), _WIDTH)


def _lines(function: Any) -> list[str]:
    lines = (_NUMBER.sub(r"\1", line.strip()) for line in str(function.script()).splitlines())
    return [_ANNOTATION.sub(r"\1 = ", line) for line in lines if line and not _BOOKKEEPING.match(line)]


def _without_subscripts(line: str) -> str:
    while (shorter := _SUBSCRIPT.sub("", line)) != line:
        line = shorter
    return line


def _difference(old: list[str], new: list[str], key: Callable[[str], str]) -> list[str]:
    return [
        line
        for same, a, b in blocks(list(map(key, old)), list(map(key, new)))
        if not same
        for line in [*(f"- {old[at]}" for at in a), *(f"+ {new[at]}" for at in b)]
    ]
