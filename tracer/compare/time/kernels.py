"""What the record says of a kernel that bears on its speed."""

import contextlib
import functools
import math
import re
from collections.abc import Iterable, Iterator

from tracer.store.format.listings import Listing
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import function_text

_SIZE = re.compile(r"T\.int\d+\((\d+)\)")
_LOOP = re.compile(r"for ([\w, ]+) in (?:range|T\.(\w+))\(([^()]*)")
_STORE = re.compile(r"\w+\[.*\] = (.*)")
_COPY = re.compile(r"\w+\[[^][]*\]")
_LANES = re.compile(r"T\.(?:Broadcast|Ramp)\(.*?, (\d+)\)|\b(?:float|u?int)\d+x(\d+)|\[([^][]*?):([^][]*)\]")
_LANES_IN_CODE = re.compile(r"= f(?:add|sub|mul|div)[\w ]* <(\d+) x |@llvm\.fmuladd\.v(\d+)f")
_GPU_THREADS = re.compile(r'T\.launch_thread\("(?:thread|block)Idx\.\w", (\d+)\)')
_TYPES = re.compile(r'T\.Buffer\(\([^()]*\)(?:, "(\w+)")?')
_CONSTANT_TERM = re.compile(r"(?:^|\+ )(\d+)$")


class KernelFacts:
    """Of some kernels of one run together."""

    def __init__(self, run: RunReader, passes: PassTree, names: Iterable[str]) -> None:
        self.run, self._passes, self.names = run, passes, sorted(names)

    @functools.cached_property
    def _versions(self) -> list[list[str]]:
        """Of each kernel, every text that it had."""
        listings = dict.fromkeys(
            side for node in self._passes.by_id.values() for side in (node.before, node.after) if side
        )
        parts = [[part for each in listings for part in self.run.listing(each).named(name)] for name in self.names]
        texts = ([_SIZE.sub(r"\1", self.run.text(part.text)) for part in dict.fromkeys(each)] for each in parts)
        return [kernels for each in texts if (kernels := [text for text in each if "@T.prim_func" in text])]

    @functools.cached_property
    def scheduled(self) -> str:
        """The last text that still has its loops as a schedule left them."""
        unlowered = ([text for text in each if '"target":' not in text] or each[:1] for each in self._versions)
        return "\n".join(each[-1] for each in unlowered)

    @functools.cached_property
    def lowered(self) -> str:
        unpacked = ([text for text in each if "self_handle" not in text] or each for each in self._versions)
        return "\n".join(each[-1] for each in unpacked)

    @functools.cached_property
    def code(self) -> str:
        return "".join(function_text(self.run, each, name, 0) for each in self._builds() for name in self.names)

    def _builds(self) -> Iterator[Listing]:
        hashes = (self.run.attachments.get((row.id, "code")) for row in self.run.of_kind("codegen"))
        return map(self.run.listing, filter(None, dict.fromkeys(hashes)))

    @property
    def schedules(self) -> list[str | None]:
        known = self.run.nodes.schedules()
        return list(dict.fromkeys(schedule for name in self.names for schedule in known.get(name, ())))

    @property
    def lanes(self) -> int:
        """Of its widest vector."""
        stores = "\n".join(line for line in self.lowered.split("\n") if _STORE.match(line.strip()))
        widths = [int(count or lanes or _length(start, stop)) for count, lanes, start, stop in _LANES.findall(stores)]
        return max(widths, default=1)

    @property
    def lanes_in_code(self) -> int:
        return max((int(a or b) for a, b in _LANES_IN_CODE.findall(self.code)), default=1)

    @property
    def threads(self) -> float:
        """A parallel loop on a processor counts as infinitely many."""
        if "T.parallel(" in self.lowered:
            return math.inf
        return math.prod(map(int, _GPU_THREADS.findall(self.lowered)))

    @property
    def types(self) -> list[str]:
        return sorted({dtype or "float32" for dtype in _TYPES.findall(self.scheduled)})

    @property
    def steps(self) -> int | None:
        """How many stores it makes. None if a loop has no fixed extent."""
        counts = [count for count, _ in self._stores()]
        return None if None in counts else sum(filter(None, counts))

    @property
    def copies(self) -> int:
        """How many of its statements only move an element."""
        return sum(bool(_COPY.fullmatch(value)) for _, value in self._stores())

    @property
    def loops(self) -> list[str]:
        """Their variables, from the outside in."""
        return [name for names, *_ in _LOOP.findall(self.scheduled) for name in names.split(", ")]

    def _stores(self) -> Iterator[tuple[int | None, str]]:
        """Each with how often it runs, and its value. The initial values of reductions are left out."""
        around: list[tuple[int, int | None]] = []
        for line in self.scheduled.split("\n"):
            text, indent = line.strip(), len(line) - len(line.lstrip())
            around = [each for each in around if each[0] < indent]
            if loop := _LOOP.match(text):
                around.append((indent, _iterations(loop[2], loop[3])))
            elif text == "with T.init():":
                around.append((indent, 0))
            elif store := _STORE.match(text):
                counts = [count for _, count in around]
                yield None if None in counts else math.prod(count or 0 for count in counts), store[1]


def _iterations(kind: str | None, arguments: str) -> int | None:
    with contextlib.suppress(ValueError):
        sizes = [int(each) for each in arguments.split(", ") if "=" not in each]
        return math.prod(sizes) if kind == "grid" else sizes[-1] - sum(sizes[:-1])
    return None


def _length(start: str, stop: str) -> int:
    """Of a slice such as `i * 8 + 4:i * 8 + 12`."""
    first, last = (int(found[1]) if (found := _CONSTANT_TERM.search(each)) else 0 for each in (start, stop))
    return max(last - first, 1)
