"""What the record says of a kernel that bears on its speed."""

import functools
import math
import re
from collections.abc import Iterable, Iterator

from tracer.compare.time.loop_nests import Loop, busiest_store, stores_in
from tracer.store.format.listings import Listing
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import function_text

_SIZE = re.compile(r"T\.int\d+\((\d+)\)")
_LANES_IN_CODE = re.compile(r"= f(?:add|sub|mul|div)[\w ]* <(\d+) x |@llvm\.fmuladd\.v(\d+)f")
_GPU_THREADS = re.compile(r'T\.launch_thread\("(?:thread|block)Idx\.\w", (\d+)\)')
_TYPES = re.compile(r'T\.Buffer\(\([^()]*\)(?:, "(\w+)")?')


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
        return busiest_store(self.lowered).lanes

    @property
    def lanes_in_code(self) -> int:
        return max((int(a or b) for a, b in _LANES_IN_CODE.findall(self.code)), default=1)

    @property
    def threads(self) -> float:
        """A parallel loop on a processor counts as infinitely many."""
        if any(each.kind == "parallel" for each in busiest_store(self.lowered).loops):
            return math.inf
        return math.prod(map(int, _GPU_THREADS.findall(self.lowered)))

    @property
    def types(self) -> list[str]:
        return sorted({dtype or "float32" for dtype in _TYPES.findall(self.scheduled)})

    @property
    def steps(self) -> int | None:
        """How many stores it makes. None if a loop has no fixed extent."""
        counts = [each.repeats for each in stores_in(self.scheduled)]
        return None if None in counts else sum(filter(None, counts))

    @property
    def copies(self) -> int:
        """How many of its statements only move an element."""
        return sum(each.is_copy for each in stores_in(self.scheduled))

    @property
    def loops(self) -> tuple[Loop, ...]:
        """Those around its busiest store, from the outside in."""
        return busiest_store(self.scheduled).loops
