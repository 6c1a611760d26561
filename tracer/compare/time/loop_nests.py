"""The stores of a kernel's text, each with the loops around it."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_LOOP = re.compile(r"for ([\w, ]+) in (?:range|T\.(\w+))\((.*)\):")
_STORE = re.compile(r"\w+\[.*\] = ")
_COPY = re.compile(r"\w+\[[^][]*\]")
_LANES = re.compile(r"T\.(?:Broadcast|Ramp)\(.*?, (\d+)\)|\b(?:float|u?int)\d+x(\d+)|\[([^][]*?):([^][]*)\]")
_CONSTANT_TERM = re.compile(r"(?:^|\+ )(\d+)$")
_UNKNOWN_EXTENT = 256  # Only for ranking the stores.


class Loop(NamedTuple):
    """`kind` is `serial`, `unroll`, `vectorized` and so on. `extent` is None if it is not a number."""

    variable: str
    kind: str
    extent: int | None


class Store(NamedTuple):
    text: str
    loops: tuple[Loop, ...]

    @property
    def repeats(self) -> int | None:
        extents = [each.extent for each in self.loops]
        return None if None in extents else math.prod(each or 0 for each in extents)

    @property
    def lanes(self) -> int:
        widths = (int(count or lanes or _length(*ends)) for count, lanes, *ends in _LANES.findall(self.text))
        return max(widths, default=1)

    @property
    def is_copy(self) -> bool:
        return bool(_COPY.fullmatch(self.text.partition("] = ")[2]))


def stores_in(text: str) -> Iterator[Store]:
    """The initial values of reductions are left out."""
    around: list[tuple[int, Loop]] = []
    lines = iter(text.split("\n"))
    for line in lines:
        statement, indent = line.strip(), len(line) - len(line.lstrip())
        around = [each for each in around if each[0] < indent]
        if header := _LOOP.match(statement):
            around += [(indent, each) for each in _loops(header[1].split(", "), header[2], header[3])]
        elif statement == "with T.init():":
            next(lines, None)
        elif _STORE.match(statement):
            yield Store(statement, tuple(loop for _, loop in around))


def busiest_store(text: str) -> Store:
    """The one that writes the most elements, or one in no loop if there is none."""

    def elements(store: Store) -> int:
        return store.lanes * math.prod(_UNKNOWN_EXTENT if each.extent is None else each.extent for each in store.loops)

    return max(stores_in(text), key=elements, default=Store("", ()))


def _loops(variables: list[str], kind: str | None, arguments: str) -> list[Loop]:
    sizes = [int(each) if each.isdigit() else None for each in arguments.partition("=")[0].split(", ")]
    sizes = sizes[:-1] if "=" in arguments else sizes
    if kind == "grid":
        extents = sizes if len(sizes) == len(variables) else [None] * len(variables)
        return [Loop(name, "serial", extent) for name, extent in zip(variables, extents, strict=True)]
    start, stop = [0, *sizes][-2:] if sizes else (None, None)
    return [Loop(variables[0], kind or "serial", None if start is None or stop is None else stop - start)]


def _length(start: str, stop: str) -> int:
    """Of a slice such as `i * 8 + 4:i * 8 + 12`."""
    first, last = (int(found[1]) if (found := _CONSTANT_TERM.search(each)) else 0 for each in (start, stop))
    return max(last - first, 1)
