"""A run as a tree."""

import itertools
import re
from collections.abc import Container, Iterator

from tracer.render.lines import Line, Styled, dim, status_word
from tracer.render.words import counted, duration, listed, outcome_text, place_text
from tracer.store.catalog import RunInfo
from tracer.store.field_text import fields_text
from tracer.store.passes import PassNode
from tracer.store.reader import Row, RunReader
from tracer.store.records import TOP
from tracer.store.sources import tensor_type
from tracer.store.tensors import tensors_of

_TARGET_NAMES = re.compile(r"""["'](?:kind|mcpu|arch)["']: ?["']([^"']+)""")
_LEVEL_STYLES = {"debug": "dim", "info": "blue", "warning": "yellow", "error": "red", "critical": "red bold"}


def header_lines(run: RunInfo) -> Iterator[Line]:
    label = f" ({run.label})" if run.label else ""
    outcome = status_word(run.status)._replace(text=outcome_text(run))
    yield [Styled(f"run {run.id}{label}", "bold"), f"  {run.command}  ", outcome, dim(f"  {duration(run.seconds)}")]
    facts = run.facts
    about = [
        run.started[:19].replace("T", " ") + " UTC",
        facts.get("tvm") and f"TVM {facts['tvm']}",
        f"Python {facts.get('python')}",
        f"on {facts.get('host')}",
        facts.get("git_commit") and f"commit {facts['git_commit'][:10]}",
    ]
    yield [dim(", ".join(filter(None, about)))]


def tree_lines(reader: RunReader, *, fold: bool, differing: Container[int] = ()) -> Iterator[Line]:
    """With `fold`, a stretch of passes that changed nothing is one line, and so is one of repeated calls.

    The entries in `differing` are marked, and never folded.
    """
    yield from header_lines(reader.info)
    yield []
    levels = [_siblings(reader, TOP, fold, differing)]
    while levels:
        if (item := next(levels[-1], None)) is None:
            levels.pop()
            continue
        indent = "  " * (len(levels) - 1)
        if isinstance(item, Row):
            first, *more = _entry_lines(reader, item, len(levels) == 1)
            yield [indent, *first, Styled("  differs" * (item.id in differing), "red bold")]
            yield from ([indent, *line] for line in more)
            if item.status:
                levels.append(_siblings(reader, item.id, fold, differing))
        else:
            yield [indent, dim(f"… {item}")]


def _siblings(reader: RunReader, parent: int, fold: bool, differing: Container[int]) -> Iterator[Row | str]:
    def group_of(row: Row) -> str | None:
        return _group(reader, row) if fold and row.id not in differing else None

    for group, rows in itertools.groupby(reader.children(parent), group_of):
        if group is None:
            yield from rows
        elif group == "":
            names = [row.text for row in rows]
            yield f"{names[0]} changed nothing" if len(names) == 1 else f"{len(names)} passes changed nothing"
        else:
            yield next(rows)
            if times := [row.seconds or 0.0 for row in rows]:
                yield f"{counted(len(times), 'more call')} of {group}, {duration(sum(times))}"


def _group(reader: RunReader, row: Row) -> str | None:
    """What an entry folds with: "" for a pass that changed nothing, a call's name, or None."""
    if row.status != "ok" or row.kind not in ("pass", "call"):
        return None
    if row.kind == "pass":
        node = PassNode.of(reader, row)
        if node.before is None or node.before != node.after or row.fields != "{}":
            return None
    if any(child.kind != row.kind or _group(reader, child) is None for child in reader.children(row.id)):
        return None
    return "" if row.kind == "pass" else row.text


def _entry_lines(reader: RunReader, row: Row, at_top: bool) -> Iterator[Line]:
    fields = row.values()
    first, *more = row.text.split("\n")
    place = dim(f"  {place_text(reader.places.get(row.place))}")
    if row.kind == "output":
        yield [dim("| "), row.text]
    elif row.kind == "log":
        more += str(fields.pop("exception")).split("\n") if "exception" in fields else []
        if row.logger == "tvm":
            place = dim(f"  {str(fields.pop('source', '')).rpartition('/')[2]}")
        name = f"{row.logger}: " if row.logger else ""
        yield [
            Styled(row.level, _LEVEL_STYLES.get(row.level, "")),
            f" {name}{first} {fields_text(fields)}".rstrip(),
            place,
        ]
    elif row.kind == "error":
        yield [Styled(f"error {first}", "red"), place]
    elif row.kind == "note":
        yield [Styled(f"note {first}", "yellow")]
    else:
        time = dim(f"  {duration(row.seconds)}") if row.status == "ok" else Styled(f"  {row.status}", "red bold")
        detail = _detail(reader, row, fields)
        yield [
            dim(f"{row.kind} "),
            Styled(first, "bold"),
            time,
            f"  {detail}" * bool(detail),
            place if at_top or row.kind == "scope" else "",
        ]
    yield from (["  ", line] for line in more)


def _detail(reader: RunReader, row: Row, fields: dict[str, object]) -> str:
    if row.kind == "pass":
        node = PassNode.of(reader, row)
        changed = node.changed(reader)
        words = ["IR not recorded" if node.ir_is_missing else changed and f"changed {listed(changed)}"]
        if "nested_builds" in fields:
            builds, seconds = int(str(fields["nested_builds"])), float(str(fields["nested_seconds"]))
            words.append(f"{counted(builds, 'nested build')} took {duration(seconds)}")
        return "; ".join(word for word in words if word)
    if row.kind == "call":
        tensors = tensors_of(reader, row)
        inputs, outputs = (
            listed(
                [f"{each.buffer}: {tensor_type(each.dtype, each.shape)}" for each in tensors if each.role == role], 90
            )
            for role in ("input", "output")
        )
        return " ".join(filter(None, [f"({inputs}) -> {outputs or '()'}" * bool(tensors), fields_text(fields)]))
    if row.kind == "compile":
        return " ".join(_TARGET_NAMES.findall(target := str(fields.get("target", "")))[:2]) or target
    return "" if row.kind == "codegen" else fields_text(fields)
