"""What a view of a run is made of: entries, and omissions that stand for entries."""

from typing import Literal, NamedTuple

import msgspec

from tracer.store.format.records import LAUNCH_ONLY
from tracer.store.read.call_stretches import StretchTotals
from tracer.store.read.rows import Row
from tracer.text.words import counted, duration, listed, phrases

Reason = Literal["idle", "repeated", "pruned", "truncated", "deeper", "filtered", "other_nodes", "unshown", "unlisted"]

_MOST_NAMES = 1000


class Shown(NamedTuple):
    """An entry. `highlight` and `differs` hold for the path to a mark too; the next two only for the mark itself.

    `times` counts a warning whose repeats are left out.
    """

    row: Row
    highlight: bool = False
    differs: bool = False
    is_match: bool = False
    is_difference: bool = False
    times: int = 1


class Omission(msgspec.Struct):
    """`count` neighbouring children of `parent` that are not shown, from the id `first` to the id `last`.

    `idle` passes and `repeated` calls are only folded. `is_exact` is false if counting stopped early.
    With `stored_as`, `tracer prune --apply` has removed them, and left the entry with that id in their place.
    """

    reason: Reason
    parent: int
    count: int = 0
    first: int | None = None
    last: int | None = None
    seconds: float = 0.0
    names: dict[str, None] = {}
    highlighted: int = 0
    differing: int = 0
    failed: int = 0
    is_exact: bool = True
    stored_as: int | None = None
    has_launches: bool = False

    @classmethod
    def stored(cls, row: Row, *, highlight: bool) -> "Omission":
        fields = row.values()
        reason: Reason = "pruned" if fields["reason"] == "pruned" else "truncated"
        highlighted = fields["highlighted"] if highlight else 0
        return cls(reason, row.parent, fields["count"], highlighted=highlighted, stored_as=row.id)

    @property
    def is_fold(self) -> bool:
        return self.reason in ("idle", "repeated")

    @property
    def highlight(self) -> bool:
        return bool(self.highlighted)

    @property
    def differs(self) -> bool:
        return bool(self.differing)

    def add(self, item: "Item") -> None:
        if isinstance(item, Omission):
            self.count += item.count
            self.highlighted += item.highlighted
            self.last = item.stored_as
        else:
            self.count += 1
            self.highlighted += item.highlight
            self.differing += item.differs
            self.failed += item.row.kind == "error" or item.row.status == "failed"
            self.seconds += item.row.seconds or 0.0
            self.last = item.row.id
            self.has_launches |= item.row.is_launch
            if len(self.names) < _MOST_NAMES and self.reason != "truncated":
                self.names[item.row.text] = None
        self.first = self.last if self.first is None else self.first

    def add_calls(self, calls: StretchTotals) -> None:
        self.count += calls.calls
        self.seconds += calls.seconds
        self.names |= dict.fromkeys(calls.fields) if len(self.names) < _MOST_NAMES else {}
        self.has_launches |= any(LAUNCH_ONLY in fields for fields in calls.fields.values())
        self.first, self.last = calls.first if self.first is None else self.first, calls.last

    @property
    def text(self) -> str:
        marks = {"highlighted": self.highlighted, "differing": self.differing, "failed": self.failed}
        among = phrases((count and f"{count:,} {word}" for word, count in marks.items()), ", ")
        text = phrases([not self.is_exact and "at least", self._what(), among and f"({among})"], " ")
        return text if self.stored_as is None else f"{text}, removed by tracer prune"

    def _what(self) -> str:
        names = list(self.names)
        if self.reason == "idle":
            return f"{names[0] if self.count == 1 else counted(self.count, 'pass')} changed nothing"
        if self.reason == "repeated":
            time = duration(self.seconds) + (" to launch" if self.has_launches else "")
            return f"{counted(self.count, 'more call')} of {listed(names)}, {time}"
        if self.reason == "unlisted":
            return f"{counted(self.count, 'more entry')}: tracer show --all"
        if self.reason == "unshown":
            return f"{counted(self.count, 'debug record')} of {listed(names)} that the program never showed: --all"
        if self.reason == "other_nodes":
            return counted(self.count, "other entry")
        if self.reason == "pruned":
            return f"{counted(self.count, 'scope')} pruned"
        if self.reason == "truncated":
            return counted(self.count, "earlier entry")
        return counted(self.count, "entry") + (
            " inside" if self.reason == "deeper" else " of other kinds or lower levels"
        )


Item = Shown | Omission


class Page(NamedTuple):
    """Neighbouring children of one entry. Pass `before` or `after` back for the next page; None marks an end."""

    items: list[Item]
    before: int | None
    after: int | None
