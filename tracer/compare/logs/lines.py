"""The lines of logs and output that differ."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tracer.compare.logs.alignment import LineEdit, TreeAligner
from tracer.compare.logs.ignore_rules import IgnoreRules
from tracer.compare.logs.tree import HOLDS_A_TENSOR, ROOTS, Detail, LogTree, by_form
from tracer.compare.pair import Pair
from tracer.compare.results import LineChange, LogDifference, ValueDifference
from tracer.compare.values.differences import MOST_MEASURED
from tracer.store.format.arrays import Array
from tracer.store.format.fields import LONGEST_TEXT
from tracer.store.format.records import TOP
from tracer.store.read.outline import Form, Outline
from tracer.store.read.reader import RunReader
from tracer.store.read.redrawing import SIGNS_OF_REDRAWING, redrawn_in
from tracer.text.words import counted

_KINDS = ("scope", "log", "output", "error")

Trees = tuple[LogTree, LogTree]


def compare_logs(pair: Pair) -> tuple[LogDifference | None, ValueDifference | None]:
    """The first line that differs; and the first element in which a logged tensor does."""
    trees, forced = _trees(pair)
    if pair.focus.covers("logs"):
        pair.result.compared["log line"] += min(int(tree.kept.sum()) for tree in trees)
    rules, roots = IgnoreRules(pair, *trees), [*((root, root) for root in ROOTS), *forced]
    by_root = TreeAligner(pair, trees, (trees[0].exact, trees[1].exact)).edits_under(roots)
    if by_root and rules.may_apply_to(*_touched(trees, by_root)):
        # From the start again, since lines that happened to be equal may have pulled the others out of line.
        keys, trees = rules.prepare(), rules.trees
        sort_key = rules.numbers if pair.tolerance else None
        by_root = TreeAligner(pair, trees, keys, rules.ignores, sort_key).edits_under(roots)
        rules.report()
    edits = list(itertools.chain(*sorted(by_root, key=lambda edits: _when(trees, edits[0]))))
    logged = _logged_tensors(trees, edits, rules) if pair.focus.only != "logs" else ()
    most = None if pair.focus.measures_all else MOST_MEASURED if pair.focus.everything else 1
    values = list(itertools.islice(logged, most))
    pair.result.tensors += values
    if not pair.focus.covers("logs") and (count := _unpaired_tensors(trees, edits)):
        pair.not_compared(f"{counted(count, 'logged tensor')} with no counterpart in the other run")
    return _summary(pair, trees, edits) if edits and pair.focus.covers("logs") else None, next(iter(values), None)


def _trees(pair: Pair) -> tuple[Trees, list[tuple[int, int]]]:
    """With the lines that `debug_scope_id_pairs` ties together."""
    with ThreadPoolExecutor(2) as pool:  # SQLite and NumPy, which do most of the work, let go of the GIL.
        outlines = list(pool.map(lambda run: Outline(run.path, run.info.id), pair.runs))
        kept = [_comparable(pair, run, outline) for run, outline in zip(pair.runs, outlines, strict=True)]
        forced = pair.forced(*_KINDS)
        in_a, in_b = np.searchsorted(outlines[0].ids, [*forced]), np.searchsorted(outlines[1].ids, [*forced.values()])
        forced_lines = in_a.tolist(), in_b.tolist()
        detail = _detail(pair, outlines)
        a, b = pool.map(LogTree, pair.runs, outlines, kept, forced_lines, [detail, detail])
    return (a, b), list(zip(*forced_lines, strict=True))


def _detail(pair: Pair, outlines: list[Outline]) -> Detail:
    is_mixed = any(map(_has_mixed_streams, outlines))
    if is_mixed and pair.focus.covers("logs"):
        pair.note("native output is compared without its stream, since standard output and error were one channel")
    return Detail(native_streams=not is_mixed, frames=not pair.masks)


def _has_mixed_streams(outline: Outline) -> bool:
    is_native = by_form(outline, lambda form: form.kind == "output" and not form.thread)
    return bool(is_native.any() and is_native[outline.fields.containing('"stream":"either"')].any())


def _comparable(pair: Pair, run: RunReader, outline: Outline) -> Array:
    """The lines that the settings of both runs would have kept."""
    other, settings = pair.name(pair.other(run)), pair.other(run).info.recorded_with()
    gaps = []

    def is_comparable(form: Form) -> bool:
        if form.kind not in (_KINDS if pair.level else ["error"]):
            return False
        if settings.never_capture_stdout and (form.kind == "output" or not form.thread):
            gaps.append(f"the program's output, which {other} did not capture")
        elif form.kind == "log" and not settings.keeps(form.logger, form.level):
            gaps.append(f"log events of level {form.level}, which {other} dropped")
        else:
            return True
        return False

    kept = by_form(outline, is_comparable)
    if run.hidden:
        kept &= np.fromiter((entry not in run.hidden for entry in outline.ids.tolist()), bool, len(kept))
    if pair.lost_entries(run):
        kept &= ~_without_a_place(run, outline)
    kept[_redraw(pair, run, outline)] = False
    cut_texts = [line for line in outline.texts.longer_than(LONGEST_TEXT) if len(outline.texts[line]) > LONGEST_TEXT]
    if kept[cut_texts].any() or kept[outline.fields.containing('{"$cut":')].any():
        gaps.append(f"the ends of logged values that {pair.name(run)} cut at the size limit")
    for gap in gaps if pair.focus.covers("logs") else ():
        pair.not_compared(gap)
    return kept


def _without_a_place(run: RunReader, outline: Outline) -> Array:
    """The entries whose thread or enclosing entry was lost, so that there is no telling where they belong."""
    lost = by_form(outline, lambda form: bool(form.thread) and form.thread not in run.threads)
    found = lost | ((outline.parents > 0) & ~np.isin(outline.parents, outline.ids))
    while found.any():
        lost |= found
        found = np.isin(outline.parents, outline.ids[found]) & ~lost
    return lost


def _redraw(pair: Pair, run: RunReader, outline: Outline) -> list[int]:
    """Gives redrawn lines the text that was left of them. Returns those of which another entry has the text."""
    if not any(len(outline.texts.containing(sign)) for sign in SIGNS_OF_REDRAWING):
        return []
    redrawn = redrawn_in(run.of_kind("output"))
    lines = np.flatnonzero(np.isin(outline.ids, list(redrawn))).tolist()
    texts = {line: redrawn[int(outline.ids[line])] for line in lines}
    if texts:
        outline.texts = outline.texts.replaced({line: text or "" for line, text in texts.items()})
    if texts and pair.focus.covers("logs"):
        pair.note("redrawn lines are compared as a terminal leaves them")
    return [line for line, text in texts.items() if text is None]


def _touched(trees: Trees, by_root: list[list[LineEdit]]) -> Iterator[Array]:
    """For each run, the lines of the edits, with all that is under those that were added or removed."""
    sides = [(edit.a, edit.b) for edits in by_root for edit in edits]
    for side, tree in enumerate(trees):
        lines = [line for each in sides for line in each[side]]
        alone = np.array([line for each in sides if not each[1 - side] for line in each[side]], int)
        yield np.array(lines + [line for scope in alone[tree.is_scope[alone]] for line in tree.under(scope)], int)


def _when(trees: Trees, edit: LineEdit) -> float:
    """How far into its run an edit began, as a share, so that either side's clock serves."""
    sides = [(tree, lines[0]) for tree, lines in zip(trees, (edit.a, edit.b), strict=True) if lines]
    rows = [(tree.run, tree.run.entry(int(tree.outline.ids[line]))) for tree, line in sides]
    return sum(row.started / (run.info.seconds or 1) for run, row in rows if row) / len(rows)


def _logged_tensors(trees: Trees, edits: list[LineEdit], rules: IgnoreRules) -> Iterator[ValueDifference]:
    if not edits or not (holders := set(trees[0].outline.fields.containing(HOLDS_A_TENSOR).tolist())):
        return iter(())
    pairs = ((a, b) for edit in edits for a, b in zip(edit.a, edit.b, strict=False) if a in holders)
    return itertools.chain.from_iterable(itertools.starmap(rules.logged_tensor_differences, pairs))


def _unpaired_tensors(trees: Trees, edits: list[LineEdit]) -> int:
    def held(tree: LogTree, lines: Iterable[int]) -> int:
        return sum(tree.outline.fields[line].count(HOLDS_A_TENSOR) for line in lines)

    (old, new), count = trees, 0
    for a, b, *_ in edits:
        if a and b:
            count += sum(abs(held(old, [x]) - held(new, [y])) for x, y in zip(a, b, strict=True))
        else:
            tree = old if a else new
            count += sum(held(tree, tree.under(line)) for line in a or b)
    return count


def _summary(pair: Pair, trees: Trees, edits: list[LineEdit]) -> LogDifference:
    counts = {
        "lines changed": sum(len(each.a) for each in edits if each.b and not each.moved),
        "lines removed": int(trees[0].sizes[[line for each in edits if not each.b for line in each.a]].sum()),
        "lines added": int(trees[1].sizes[[line for each in edits if not each.a for line in each.b]].sum()),
        "lines moved": sum(each.moved for each in edits),
    }
    pair.result.differing.update(counts)
    # Lines that were removed are no entries of this run, so the scope that lacks them is what differs.
    differing = [line for each in edits for line in each.b or [each.scope_in_b] if line > TOP]
    pair.result.entries.update(trees[1].outline.ids[differing].tolist())
    changes = (change for edit in edits for change in _changes(trees, edit))
    first = next(changes)
    if pair.focus.everything:
        pair.result.lines += [first, *changes]
    return LogDifference(first.a, first.b, first.scopes, first.moved, sum(counts.values()))


def _changes(trees: Trees, edit: LineEdit) -> Iterator[LineChange]:
    old, new = trees
    if not edit.b:
        yield from (LineChange(old.text(x), None, old.scopes_around(x)) for line in edit.a for x in old.under(line))
    elif not edit.a:
        yield from (LineChange(None, new.text(y), new.scopes_around(y)) for line in edit.b for y in new.under(line))
    for x, y in zip(edit.a, edit.b, strict=False):
        a, b = old.text(x), new.text(y)
        if (before := old.label(x)) != (after := new.label(y)):
            a, b = f"[{before}] {a}", f"[{after}] {b}"
        yield LineChange(a, b, new.scopes_around(y), edit.moved)
