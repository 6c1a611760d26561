"""An entry in words, as far as its own row tells. This serves entries as they happen, too."""

import datetime
import statistics
from typing import Any

from tracer.settings.schema import Settings
from tracer.store.format.fields import fields_text
from tracer.store.format.records import MEASURED
from tracer.store.read.reader import Row
from tracer.store.read.redrawing import last_drawing
from tracer.text.highlighter import Highlighter, with_matches
from tracer.text.items import Item, Shown
from tracer.text.lines import Line, Styled, dim
from tracer.text.words import duration

_LEVEL_STYLES = {"debug": "dim", "info": "blue", "warning": "yellow", "error": "red", "critical": "red bold"}
_TEXT_STYLES = {"error": "red", "note": "yellow"}
_KINDS_WITH_FIELDS = ("scope", "log", "call", "transfer")  # Those of the others are tracer's own.
_UNITS = {
    "seconds": (1e9, 3, "s"),
    "milliseconds": (1e6, 2, "ms"),
    "microseconds": (1e3, 1, "µs"),
    "nanoseconds": (1, 0, "ns"),
}
_DEEPEST_INDENT = 40
_SPACE = dim("  ")


class Wording:
    def __init__(self, settings: Settings, highlighter: Highlighter, started: str) -> None:
        """`started` is when the run began, in ISO 8601."""
        self._settings, self.highlighter = settings, highlighter
        self._started = datetime.datetime.fromisoformat(started)
        self._no_time = " " * len(self.time_tag(0))

    def time_tag(self, nanoseconds: int) -> str:
        if self._settings.time_tagged == "clock":
            return (self._started + datetime.timedelta(microseconds=nanoseconds // 1000)).strftime("%T.%f")[:-3]
        return f"{nanoseconds / 1e9:8.3f}" if self._settings.time_tagged == "elapsed" else ""

    def margin(self, depth: int, nanoseconds: int | None = None, signs: str = "") -> Line:
        """What goes before a line of text. Past some depth, a number takes the place of more indentation."""
        tag = self._no_time if nanoseconds is None else self.time_tag(nanoseconds)
        indent = "  " * (min(depth, _DEEPEST_INDENT) - 1) + (f"[{depth}] " if depth > _DEEPEST_INDENT else "")
        marks: Line = [Styled(signs[:1], "yellow bold"), Styled(signs[1:], "magenta bold"), " "] if signs else []
        return [dim(tag and f"{tag}  "), *marks, indent]

    def header(
        self, item: Shown, detail: str = "", place: Styled | None = None, *, is_open: bool = False, nodes: str = ""
    ) -> Line:
        """One line. `is_open` says that a span has only just begun, so that its status is no news.

        `nodes` names what a call stands for in the model.
        """
        row, settings = item.row, self._settings
        fields = _header_fields(row)
        text = last_drawing(row.text) if row.kind == "output" else row.text.partition("\n")[0]
        said = [Styled(text, "bold" if row.status else _TEXT_STYLES.get(row.kind, ""))]
        if fields:
            said.append(Styled(f" {fields_text(fields)}", ""))
        if item.is_match:
            spans = self.highlighter.spans(said[0].text) + self.highlighter.spans("".join(each.text for each in said))
            said = list(with_matches(said, spans))
        line: list[str | Styled] = [*_lead(row), *(self._nodes(item, nodes) if nodes else ()), *said]
        if row.status and not is_open:
            time = self.duration(row)
            line += [dim(time and f"  {time}"), Styled("" if row.status == "ok" else f"  {row.status}", "red bold")]
        if item.times > 1:
            line.append(Styled(f"  ({item.times:,} times)", "yellow"))
        if detail:
            line += [_SPACE, detail]
        if place and place.text:
            line += [_SPACE, place]
        if settings.logs_verbose_scope_ids or (row.status and settings.logs_print_scope_ids):
            line.append(Styled(f"  #{row.id}", "cyan"))
        if item.is_difference:
            line.append(Styled("  differs", "magenta bold"))
        return line

    def _nodes(self, item: Shown, nodes: str) -> Line:
        return [*(self.highlighter.marked(nodes) if item.is_match else [Styled(nodes, "cyan")]), _SPACE]

    def more_lines(self, item: Shown) -> list[Line]:
        """The rest of a text of several lines, and a traceback: that of an error only where it is highlighted."""
        row = item.row
        if "\n" not in row.text and '"exception":' not in row.fields:
            return []
        lines = row.text.split("\n")[1:]
        if traceback := _traceback(row):
            in_header = row.kind == "error" and not (item.is_match and not self.highlighter.finds(row.text))
            lines += [] if in_header else traceback.split("\n")
        return [self.highlighter.marked(line) if item.is_match else [line] for line in lines]

    def end_is_news(self, row: Row) -> bool:
        """Whether a span that was shown as it began is worth a line as it ends."""
        return row.status != "ok" or bool(self.duration(row)) or '"result":' in row.fields

    def duration(self, row: Row) -> str:
        """Passes, compiles and calls always have theirs, since that is much of what there is to know of them."""
        if row.ended is None:
            return ""
        if unit := _UNITS.get(self._settings.elapsed_times):
            return f"{(row.ended - row.started) / unit[0]:.{unit[1]}f} {unit[2]}"
        return "" if row.kind == "scope" else duration(row.seconds)


def signs_of(item: Item) -> str:
    """The two kinds of mark, for where there is no colour: first a highlight, then a difference."""
    is_match, is_difference = (item.is_match, item.is_difference) if isinstance(item, Shown) else (False, False)
    highlight = "*" if is_match else ">" if item.highlight else " "
    return highlight + ("!" if is_difference else "~" if item.differs else " ")


def _header_fields(row: Row) -> dict[str, Any]:
    fields = row.values() if row.fields != "{}" and row.kind in _KINDS_WITH_FIELDS and row.logger != "tvm" else {}
    fields.pop("exception", None)  # A traceback goes under the header.
    if row.kind == "call" and MEASURED in fields:
        fields[MEASURED] = f"{duration(statistics.median(row.times))} a call, the median of {len(row.times)}"
    return fields


def matches_header(highlighter: Highlighter, row: Row) -> bool:
    """The message alone comes first, so that `$` means its end."""
    if highlighter.finds(row.text):
        return True
    fields = _header_fields(row)
    if fields and highlighter.finds(f"{row.text} {fields_text(fields)}"):
        return True
    return bool((traceback := _traceback(row)) and highlighter.finds(traceback))


def _traceback(row: Row) -> str:
    return str(row.values().get("exception", "")) if '"exception":' in row.fields else ""


def _lead(row: Row) -> Line:
    if row.kind == "log":
        return [Styled(f"{row.level} ", _LEVEL_STYLES.get(row.level, "")), row.logger and f"{row.logger}: "]
    return [Styled("| " if row.kind == "output" else f"{row.kind} ", _TEXT_STYLES.get(row.kind, "dim"))]
