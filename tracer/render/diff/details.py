"""The parts of a comparison's report that show every difference, only their counts, or the edits to the source."""

import itertools
from collections.abc import Iterator, Sequence

from tracer.compare.results import Comparison, FunctionChange, LineChange, PassEffect, SourceEdit
from tracer.render.diff.layout import Content, Hunks, Section
from tracer.render.diff.texts import hunk_heading
from tracer.render.diff.values import error_table
from tracer.text.lines import Line, Styled, dim, table
from tracer.text.stores import Naming
from tracer.text.words import counted, listed, path_text

_EFFECT_STYLES = {"introduced": "red", "removed": "green", "renamed": "yellow", "carried": "dim"}
_MOST_FILES = 4
_MOST_PLACES = 3
_MOST_LINES = 6


def detail_sections(result: Comparison, names: tuple[str, str], naming: Naming) -> Iterator[Section]:
    """Those that the comparison was asked to keep."""
    everything = result.focus.everything
    if everything and result.passes:
        rows = (_pass_row(each, names) for each in result.passes)
        yield Section("Passes", table(["pass", "the difference is", ""], rows))
    for each in result.passes:
        if each.functions:
            yield Section(f"IR {each.point}", _functions(each.functions))
    if result.code_changes and (everything or not result.ir):
        yield Section("Generated code", _functions(result.code_changes), is_folded=True)
    if result.tensors and (everything or result.focus.calls):
        yield Section("Values", error_table(result.tensors, naming.decimals))
    if result.lines:
        yield Section("Logs", _lines(result.lines))
    if result.masked:
        yield Section("Masked (--diff-mask=false compares these too)", _lines(result.masked))


def stat_sections(result: Comparison) -> Iterator[Section]:
    def counts(noun: str) -> str:
        found = ((what.removeprefix(noun), count) for what, count in result.differing.items() if what.startswith(noun))
        return ", ".join(f"{count:,} {what}" for what, count in found)

    functions = [result.ir.function, *result.ir.other_functions] if result.ir and result.ir.function else []
    values = [
        f"{count:,} {what}" for what, count in result.differing.items() if what.endswith(("tensors", "stores", "calls"))
    ]
    texts = {
        "passes": counts("passes "),
        "functions": f"{len(functions):,} at first: {listed(functions)}" if functions else "",
        "code": "differs" if result.code else "",
        "values": f"differ in {', '.join(values)}" if values else "",
        "lines": counts("lines "),
    }
    return (Section(title, [[text]]) for title, text in texts.items() if text)


def _pass_row(found: PassEffect, names: tuple[str, str]) -> Line:
    alone = f"only in run {names[found.only_in == 'b']}" if found.only_in else ""
    name = f"the input of {found.reference}" if found.is_input else found.reference
    return [name, Styled(found.effect, _EFFECT_STYLES[found.effect]), dim(alone)]


def _functions(changes: list[FunctionChange]) -> Iterator[Content]:
    for change in changes:
        presence = "  added" if change.a is None else "  removed" if change.b is None else ""
        yield [hunk_heading(" -> ".join(change.names)), dim("  only names differ" if change.is_renaming else presence)]
        # Beside a real change, the lines of a mere renaming would only bury it.
        if not change.is_renaming or all(each.is_renaming for each in changes):
            yield Hunks(change.stretches)


def _lines(changes: list[LineChange]) -> Iterator[Content]:
    for scopes, in_scope in itertools.groupby(changes, lambda each: each.scopes):
        yield [hunk_heading(" > ".join(scopes) or "outside any scope")]
        for each in in_scope:
            if each.moved:
                yield [Styled("~ ", "yellow"), each.b or "", dim("  moved")]
            else:
                yield Hunks.of([] if each.a is None else [each.a], [] if each.b is None else [each.b])


def edit_contents(edits: Sequence[SourceEdit]) -> Iterator[Content]:
    for edit in edits[:_MOST_FILES]:
        yield [f"{path_text(edit.file)}:{edit.line}"]
        changed = [each for each in edit.stretches if not each.same]
        shown = [(each.a[:_MOST_LINES], each.b[:_MOST_LINES]) for each in changed[:_MOST_PLACES]]
        yield from (Hunks.of(*lines) for lines in shown)
        if rest := sum(len(each.a + each.b) for each in changed) - sum(len(a + b) for a, b in shown):
            yield [dim(f"  and {counted(rest, 'more changed line')}")]
    if others := [path_text(edit.file) for edit in edits[_MOST_FILES:]]:
        yield [dim(f"also in {listed(others)}")]
