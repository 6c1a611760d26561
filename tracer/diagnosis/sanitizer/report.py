"""The sanitizer's answer, and how it reads."""

import collections
import html
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec

from tracer.store.format.model_nodes import ModelNode
from tracer.text.as_json import plain
from tracer.text.lines import Line, Styled, dim, plain_text
from tracer.text.model_nodes import nodes_text
from tracer.text.words import counted, element, listed, path_text, printable, with_tilde

Origin = Literal["source", "schedule", "pass", "unknown"]
Shapes = Mapping[str, int | Sequence[int]]
DEFAULT_TIMEOUT = 60.0

_TITLES = {
    "race": "race on",
    "out_of_bounds": "access out of bounds of",
    "uninitialised": "read of unwritten",
    "barrier": "barrier that only some threads reach",
    "misaligned": "misaligned access to",
    "undefined": "undefined result",
}
_OBJECTS = {"reaches": "the barrier", "skips": "it", "uses": "that value"}
_TITLE_WIDTH, _WIDTH = 12, 120


class Options(msgspec.Struct):
    """`shapes` are by the name of a buffer, a symbolic size or a number. `timeout` limits each evaluation."""

    shapes: dict[str, list[int]] = {}
    all_blocks: bool = False
    timeout: float = DEFAULT_TIMEOUT
    seed: int = 0

    @classmethod
    def of(cls, shapes: Shapes | None = None, all_blocks: bool = False, timeout: float = DEFAULT_TIMEOUT) -> "Options":
        return cls(as_lists(shapes), all_blocks, timeout)


def as_lists(shapes: Shapes | None) -> dict[str, list[int]]:
    return {name: list(each) if isinstance(each, Sequence) else [each] for name, each in (shapes or {}).items()}


class Statement(msgspec.Struct):
    """`text` is its first line in the IR of this `function`."""

    text: str
    function: str
    file: str | None = None
    line: int | None = None

    @property
    def place(self) -> str:
        return f"{with_tilde(path_text(self.file))}:{self.line}" if self.file else ""


class Access(msgspec.Struct):
    """What the thread with this `number` in its block does. `pattern` pairs those around it with their elements."""

    who: str
    action: str
    buffer: str | None
    index: list[int] | None
    statement: Statement
    number: int | None = None
    pattern: list[tuple[int, list[int]]] = []

    def __str__(self) -> str:
        what = element(self.buffer, self.index) if self.buffer else _OBJECTS.get(self.action, "this statement")
        return f"{self.who} {self.action} {what}"


class Cure(msgspec.Struct):
    """With a barrier before this statement, and before its `repeats`, the kernel ran without the race."""

    before: Statement
    repeats: int = 0

    def __str__(self) -> str:
        where = f" ({self.before.place})" if self.before.place else ""
        others = f" and before {counted(self.repeats, 'statement')} like it" if self.repeats else ""
        return f"a barrier before `{self.before.text}`{where}{others}; with that, the kernel ran without this race"


class Finding(msgspec.Struct, rename={"pass_name": "pass"}):
    """The fields are the keys of `tracer sanitize --json`, with `pass_name` for `pass`."""

    kind: str
    kernel: str
    buffer: str | None
    index: list[int] | None
    threads: list[dict[str, Any]]
    file: str | None
    line: int | None
    pass_name: str | None
    nodes: list[ModelNode]
    origin: Origin
    cause: str
    pass_use: str | None
    reason: str
    count: int
    arguments: str
    accesses: list[Access]
    lowered: list[Statement]
    seen_after: str | None
    cure: Cure | None = None

    @property
    def title(self) -> str:
        what = _TITLES[self.kind] + (f" {self.buffer}" if self.buffer and self.kind != "undefined" else "")
        return f"{what} in {self.kernel}"

    @property
    def clauses(self) -> list[str]:
        """One for each access. The reason follows the last one that it is about."""
        last = max(at for at, each in enumerate(self.accesses) if each.action != "uses")
        return [f"{each}, {self.reason}" if at == last else str(each) for at, each in enumerate(self.accesses)]

    def lines(self) -> Iterator[Line]:
        place = Statement("", "", self.file, self.line).place
        yield [Styled(printable(self.title), "bold red"), printable(f", at {place}") if place else ""]
        for at, (access, clause) in enumerate(zip(self.accesses, self.clauses, strict=True)):
            yield from _section("" if at else "what", [clause])
            statement = access.statement
            yield [" " * (_TITLE_WIDTH + 2), dim(printable(f"{statement.text}  {statement.place}".rstrip()))]
        yield from _section("repeats", [f"{self.count:,} such cases"] if self.count > 1 else [])
        yield from _section("in model", [nodes_text(self.nodes, 2 * (_WIDTH - _TITLE_WIDTH))] if self.nodes else [])
        yield from _section("arguments", [self.arguments])
        yield from _section("cause", [self.cause])
        yield from _section("cure", [str(self.cure)] if self.cure else [])

    def __str__(self) -> str:
        return plain_text(self.lines()).removesuffix("\n")


class Checked(msgspec.Struct):
    """One evaluation of a kernel. The blocks are those of all its launches, and 0 on a CPU.

    `number` tells kernels of the same name apart. `later_calls` differed only in their floats, and were not run.
    """

    kernel: str
    arguments: Literal["real", "seeded"]
    shapes: dict[str, list[int]]
    checked_blocks: int
    blocks: int
    made_up: list[str] = []
    sizes: dict[str, int] = {}
    later_calls: int = 0
    number: int = 0


class NotChecked(msgspec.Struct, frozen=True):
    kernel: str | None
    reason: str

    def __str__(self) -> str:
        return f"{self.kernel}: {self.reason}" if self.kernel else self.reason


class Report(msgspec.Struct):
    findings: list[Finding] = []
    checked: list[Checked] = []
    not_checked: list[NotChecked] = []
    run: int | None = None

    @classmethod
    def joined(cls, parts: Iterable["Report"]) -> "Report":
        whole = cls()
        for number, part in enumerate(parts):
            whole.findings += part.findings
            whole.checked += [msgspec.structs.replace(each, number=number) for each in part.checked]
            whole.not_checked += [each for each in part.not_checked if each not in whole.not_checked]
        return whole

    @property
    def status(self) -> int:
        """The exit status of `tracer sanitize`."""
        return 1 if self.findings else 3 if self.not_checked else 0

    @property
    def summary(self) -> str:
        kernels = counted(len({each.number for each in self.checked}), "kernel")
        if self.findings:
            faulty = sorted({each.kernel for each in self.findings})
            return f"{counted(len(self.findings), 'finding')} in {listed(faulty, 80)}"
        if not self.checked:
            return "nothing was checked"
        return f"no findings in {kernels}" + (", but not everything was checked" if self.not_checked else "")

    def as_json(self) -> dict[str, Any]:
        return dict(plain(self))

    def lines(self) -> Iterator[Line]:
        yield [Styled(printable(self.summary), "bold " + {0: "green", 1: "red", 3: "yellow"}[self.status])]
        for finding in self.findings:
            yield []
            yield from finding.lines()
        yield []
        yield from _section("checked", list(self._coverage()))
        yield from _section("not checked", list(map(str, self.not_checked)))

    def _coverage(self) -> Iterator[str]:
        for kind in ("real", "seeded"):
            kernels = {each.number: each.kernel for each in self.checked if each.arguments == kind}
            counts = collections.Counter(kernels.values())
            if names := [name if count == 1 else f"{name} ({count} kernels)" for name, count in counts.items()]:
                yield f"on {kind} arguments: {listed(names, 300)}"
        seeded = (each for each in self.checked if each.arguments == "seeded")
        if sizes := sorted({size for each in seeded for size in each.sizes.values()}):
            yield f"with symbolic sizes of {listed([str(each) for each in sizes], 100)}; --shape gives others"
        later = [f"{counted(each.later_calls, 'call')} of {each.kernel}" for each in self.checked if each.later_calls]
        if later:
            yield f"not on the floats of {listed(later, 300)}, but on some that lead into each branch"
        largest = {each.number: each for each in sorted(self.checked, key=lambda each: each.blocks)}.values()
        if samples := [each for each in largest if each.checked_blocks < each.blocks]:
            parts = [f"{each.checked_blocks:,} of {each.blocks:,} in {each.kernel}" for each in samples]
            yield f"only the blocks at the edges and a seeded sample: {listed(parts, 300)}; --all-blocks runs them all"
        if made_up := list(dict.fromkeys(f"{name} in {each.kernel}" for each in self.checked for name in each.made_up)):
            yield f"with made-up values for {listed(made_up, 300)}; real ones may lead to other elements"

    def __str__(self) -> str:
        return plain_text(self.lines()).removesuffix("\n")

    def __repr__(self) -> str:
        return f"<Report: {printable(self.summary)}>"

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'


def _section(title: str, texts: list[str]) -> Iterator[Line]:
    width = _WIDTH - _TITLE_WIDTH
    rows = [row for text in texts for row in textwrap.wrap(printable(text), width, break_on_hyphens=False)]
    for at, row in enumerate(rows):
        yield [dim(("" if at else title).ljust(_TITLE_WIDTH)), row]
