"""A run's passes as a tree, and the names by which people point at one."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from tracer.errors import TracerError, unknown
from tracer.store.format.listings import changed_functions
from tracer.store.read.reader import IdSet, Row, RunReader


class Pass(msgspec.Struct, frozen=True):
    """One pass of a run. `changed` lists the functions that it changed, added or removed.

    `reference` is what to type to mean it. `status` is `ok`, `failed` or `unfinished`. `added` and `removed`
    count lines of IR, where that was asked for and both sides are in the record.
    """

    id: int
    name: str
    depth: int
    changed: list[str]
    seconds: float | None
    status: str
    reference: str
    ir_recorded: bool
    file: str | None
    line: int | None
    added: int | None = None
    removed: int | None = None


class PassNode(msgspec.Struct, eq=False):
    """`before` and `after` are listings' hashes, or None where the IR is not in the record."""

    row: Row
    use: int
    depth: int
    before: bytes | None
    after: bytes | None
    children: list["PassNode"] = []

    @classmethod
    def of(cls, reader: RunReader, row: Row, use: int = 1, depth: int = 1) -> "PassNode":
        before, after = (reader.attachment(row.id, role) for role in ("before", "after"))
        return cls(row, use, depth, before, after)

    def changed(self, reader: RunReader) -> list[str]:
        if not (self.before and self.after) or self.before == self.after:
            return []
        return changed_functions(reader.listing(self.before), reader.listing(self.after))

    def steps_among(self, inner: Iterable["PassNode"]) -> list["PassNode"]:
        """Those of its inner passes that took its module further. Helper passes work on other modules."""
        steps: list[PassNode] = []
        for node in inner:
            if node.before == (steps[-1].after if steps else self.before):
                steps.append(node)
        return steps

    def has(self, reader: RunReader, function: str) -> bool:
        return any(reader.listing(side).named(function) for side in (self.before, self.after) if side)

    @property
    def name(self) -> str:
        return self.row.text

    @property
    def reference(self) -> str:
        """What to type to mean this pass."""
        return self.name if self.use == 1 and not self.name.isdecimal() else f"{self.name}#{self.use}"

    @property
    def is_idle(self) -> bool:
        return self.before is not None and self.before == self.after

    @property
    def ir_is_missing(self) -> bool:
        return self.before is None or (self.after is None and self.row.status == "ok")


class PassTree:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self.by_id: dict[int, PassNode] = {}
        self.roots: list[PassNode] = []
        uses: Counter[str] = Counter()
        for row in reader.without(IdSet()).of_kind("pass"):
            uses[row.text] += 1  # Hidden ones too, so that a reference means the same in every command.
            if row.id in reader.hidden:
                continue
            above = self._enclosing(row)
            node = self.by_id[row.id] = PassNode.of(reader, row, uses[row.text], above.depth + 1 if above else 1)
            (above.children if above else self.roots).append(node)

    def describe(self, node: PassNode) -> Pass:
        reader, row = self._reader, node.row
        changed = node.changed(reader)
        place = reader.places.get(row.place)
        where = (place.file, place.line) if place else (None, None)
        return Pass(
            row.id,
            node.name,
            node.depth,
            changed,
            row.seconds,
            row.status,
            node.reference,
            not node.ir_is_missing,
            *where,
        )

    def find(self, reference: str | int, function: str | None = None) -> PassNode:
        """The pass that a name, `name#2` or an entry id stands for. `tirx.` and the like may be left off.

        A name alone means its first use; with a `function`, the first whose IR has that.
        """
        text, where = str(reference), f"run {self._reader.info.id}"
        if text.isdecimal() and len(text) < 19 and int(text) in self.by_id:
            return self.by_id[int(text)]
        name, _, use = text.rpartition("#")
        if not (name and use.isdecimal() and len(use) < 19):
            name, use = text, "1"
        names = list(dict.fromkeys(node.name for node in self.by_id.values()))
        full = [name] if name in names else [known for known in names if known.rpartition(".")[2] == name]
        if len(full) > 1:
            raise TracerError(f"{name} is ambiguous in {where}. Choose from: {', '.join(full)}.")
        if not full:
            raise unknown("pass", text, names, where)
        uses = [node for node in self.by_id.values() if node.name == full[0]]
        if name == text and function is not None:
            return next((node for node in uses if node.has(self._reader, function)), uses[0])
        if not 1 <= int(use) <= len(uses):
            choice = full[0] if len(uses) == 1 else f"{full[0]}#1 to {full[0]}#{len(uses)}"
            raise TracerError(f"no pass {text!r} in {where}. Choose from: {choice}.")
        return uses[int(use) - 1]

    def _enclosing(self, row: Row) -> PassNode | None:
        if row.parent in self.by_id:
            return self.by_id[row.parent]
        return next((self.by_id[above.id] for above in self._reader.ancestors(row) if above.id in self.by_id), None)
