"""What a check of a kernel finds, and what it leaves unchecked."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tracer.adapter.versions import ir
from tracer.pipeline.interpreter.faults import Fault, HazardKind
from tracer.text.words import element

Verb = Literal["reads", "writes", "updates", "reaches", "skips", "runs", "uses"]
"""A thread `updates` an element with an atomic operation, and `reaches` or `skips` a barrier.
It `uses` an undefined value that another statement has read.
"""

WARP = 32  # Threads.
_LONGEST_TEXT = 160


class Site:
    """A statement. Converting the same function again gives it the same `number`."""

    def __init__(self, function: str, number: int, node: Any, parent: "Site | None") -> None:
        self.function, self.number, self.node, self.parent = function, number, node, parent

    @property
    def key(self) -> tuple[str, int]:
        return self.function, self.number

    @property
    def only_encloses(self) -> bool:
        return ir.kind_of(self.node) in ("SeqStmt", "AttrStmt")

    def outwards(self) -> Iterator["Site"]:
        """This one, and those around it."""
        site: Site | None = self
        while site:
            yield site
            site = site.parent

    @functools.cached_property
    def place(self) -> tuple[str, int] | None:
        """The file and line that it was written in, if the IR still has them."""
        return ir.place_of(self.node)

    @functools.cached_property
    def text(self) -> str:
        """Its first line in TVMScript, without the declarations that the printer puts before a lone statement."""
        lines = [line.strip() for line in str(self.node.script()).splitlines()]
        is_preamble = re.compile(r"$|#|\w+(: \S+)? = (T|I)\.(Buffer|u?int\d+|b?float\d+|bool|handle|dynamic)\(").match
        text = next((line for line in lines if not is_preamble(line)), lines[-1])
        return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


class Thread(NamedTuple):
    """Of a GPU, with x first."""

    block: tuple[int, ...]
    thread: tuple[int, ...]

    def __str__(self) -> str:
        return f"thread {_coordinates(self.thread)} of block {_coordinates(self.block)}"


class Iteration(NamedTuple):
    """Of a parallel loop on a CPU."""

    loop: str
    iteration: int

    def __str__(self) -> str:
        return f"iteration {self.loop} = {self.iteration}"


def _coordinates(values: tuple[int, ...]) -> str:
    return str(values[0]) if not any(values[1:]) else str(values if values[2] else values[:2])


@dataclasses.dataclass(frozen=True, eq=False)
class Touch:
    """What one thread does in a hazard. `neighbours` has the elements that the threads around it touch at that time."""

    site: Site
    verb: Verb
    thread: Thread | Iteration | None
    buffer: str | None = None
    index: tuple[int, ...] | None = None
    neighbours: tuple[tuple[int, tuple[int, ...]], ...] = ()
    number: int | None = None  # Of the thread, among those.
    elements: int = 0  # Of the buffer.

    def __str__(self) -> str:
        what = "" if self.buffer is None else f" {element(self.buffer, self.index or ())}"
        return f"{self.thread or 'the kernel'} {self.verb}{what or ' the statement'}"


@dataclasses.dataclass(eq=False)
class Hazard:
    """`touches` are in the order in which they ran, and `reason` says what is wrong with them.

    It stands for `count` cases, whose last touches are at the `sites`. For an access out of bounds, `shape` is the
    buffer's.
    """

    kind: HazardKind
    touches: tuple[Touch, ...]
    reason: str
    count: int = 1
    has_loaded_index: bool = False
    shape: tuple[int, ...] = ()
    sites: list[Site] = dataclasses.field(default_factory=list)

    @property
    def stray_indices(self) -> set[tuple[int, int]]:
        """Each index that is outside its axis, after the number of that axis."""
        pairs = enumerate(zip(self.subject.index or (), self.shape, strict=False))
        return {(axis, index) for axis, (index, extent) in pairs if not 0 <= index < extent}

    @property
    def subject(self) -> Touch:
        """The touch that names the buffer. Merged allocations keep the names of stores best."""
        return next((each for each in self.touches if self.kind == "race" and each.verb != "reads"), self.touches[0])

    @property
    def is_between_blocks(self) -> bool:
        return len({each.thread.block for each in self.touches if isinstance(each.thread, Thread)}) > 1

    @property
    def key(self) -> tuple[Any, ...]:
        """The same for all repeats, those of an unrolled statement too."""
        touches = self.touches if self.kind == "race" else self.touches[:1]
        is_one_statement = len(touches) == 2 and touches[0].site is touches[1].site
        parts = [("" if is_one_statement else each.verb, each.site.function, each.site.place) for each in touches]
        return self.kind, self.subject.buffer, self.is_between_blocks, *parts

    def as_fault(self) -> Fault:
        subject, first = self.subject, self.touches[0].site
        told = [each for each in self.touches if each.verb != "uses"]
        event = f"has {_NAMES[self.kind]}: {' and '.join(map(str, told))}, {self.reason}"
        fault = Fault(self.kind, first.function, event, subject.buffer, subject.index)
        fault.place = "{}:{}".format(*first.place) if first.place else ""
        return fault


_NAMES: dict[HazardKind, str] = {
    "race": "a race",
    "out_of_bounds": "an access out of bounds",
    "uninitialised": "a read of unwritten memory",
    "barrier": "a barrier that only some threads reach",
    "misaligned": "a misaligned access",
    "undefined": "an operation with no defined result",
}


class Coverage(NamedTuple):
    """Of one launch."""

    checked_blocks: int
    blocks: int


@dataclasses.dataclass(eq=False)
class Checks:
    """Given to an interpreter, it collects every hazard, and the evaluation goes on past them.

    A launch checks no further blocks once it has done `most_work`, counted in statements times threads. A barrier is
    added before each site whose key is in `added_barriers`. `implies_barriers` says whether a pass that adds barriers
    for shared memory is still to come. By default that is so until the kernel is split off from its host.
    `implies_guards` says the same of tilelang's pass that guards accesses to global memory.
    """

    most_work: float = float("inf")
    added_barriers: frozenset[tuple[str, int]] = frozenset()
    implies_barriers: bool | None = None
    implies_guards: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        self.hazards: dict[tuple[Any, ...], Hazard] = {}
        self.coverage: list[Coverage] = []
        self.not_checked: list[str] = []
        self.equal_stores: set[tuple[str, int]] = set()  # Where only equal values excused two stores to one element.
        self.depends_on_data = False  # An index, a condition or an extent is loaded from memory.
        self.branches: dict[tuple[str, int], Site] = {}  # The arms of branches, and the loop bodies that data controls.
        self.led_by_data: set[tuple[str, int]] = set()  # Among those.
        self.reached: set[tuple[str, int]] = set()

    @property
    def has_skipped_blocks(self) -> bool:
        return any(each.checked_blocks < each.blocks for each in self.coverage)

    def report(self, hazard: Hazard) -> None:
        if hazard.has_loaded_index and self.has_skipped_blocks:
            name = hazard.subject.buffer
            self.leave_out(f"the accesses to {name}, whose indices may come from blocks that were not run")
            return
        known = self.hazards.setdefault(hazard.key, hazard)
        known.count += 0 if known is hazard else hazard.count
        if (site := hazard.touches[-1].site) not in known.sites:
            known.sites.append(site)

    def leave_out(self, what: str) -> None:
        if what not in self.not_checked:
            self.not_checked.append(what)
