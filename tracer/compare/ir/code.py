"""The first function whose generated code differs."""

import re
from collections.abc import Iterator

from tracer.adapter.pass_names import SHAPE_FUNCTION
from tracer.compare.pair import Pair
from tracer.compare.results import CodeDifference, Excerpt, FunctionChange
from tracer.compare.sequences import paired_in_any_order
from tracer.store.format.experiments import CODE
from tracer.store.format.listings import MODULE, Listing, changed_functions
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import function_text
from tracer.text.words import counted

# LLVM numbers these across the module, so a change in one function renumbers them in all that follow.
_MODULE_WIDE_NUMBER = re.compile(r"(!|#|@\.str\.|_lambda\.)\d+")


def compare_code(pair: Pair) -> CodeDifference | None:
    # Equal builds are set aside first, so that an extra or a moved one does not shift the rest.
    pairs = paired_in_any_order(_builds(pair, pair.a), _builds(pair, pair.b), bytes, bool)
    pair.result.compared["build"] += sum(None not in both for both in pairs)
    for side, run in enumerate(pair.runs):
        if extra := sum(both[1 - side] is None for both in pairs):
            pair.not_compared(f"{pair.name(run)} has the generated code of {counted(extra, 'more build')}")
    differing = ((pair.a.listing(a), pair.b.listing(b)) for a, b in pairs if a and b and a != b)
    changes = (change for listings in differing for change in _changes(pair, *listings))
    if (first := next(changes, None)) is None:
        return None
    if pair.focus.everything or pair.focus.function is not None:
        pair.result.code_changes += [first, *changes] if pair.focus.everything else [first]
    return CodeDifference(first.b or first.a or MODULE, Excerpt.of(first.stretches))


def functions_in_code(run: RunReader) -> dict[str, set[bytes]]:
    """The hashes of each function's pieces of code, in all builds."""
    found: dict[str, set[bytes]] = {}
    for listing in filter(None, {run.attachments.get((row.id, "code")) for row in run.of_kind("codegen")}):
        for part in run.listing(listing).parts:
            found.setdefault(part.name, set()).add(part.text)
    found.pop(MODULE, None)
    return found


def changed_code(pair: Pair) -> set[str]:
    """The kernels whose generated code differs in more than its numbering, or that only one run has."""
    in_a, in_b = map(functions_in_code, pair.runs)

    def texts(run: RunReader, hashes: set[bytes]) -> set[str]:
        return {unnumbered(run.text(each)) for each in hashes}

    kernels = (name for name in in_a.keys() | in_b.keys() if not SHAPE_FUNCTION.fullmatch(name))
    differing = (name for name in kernels if in_a.get(name) != in_b.get(name))
    return {name for name in differing if texts(pair.a, in_a.get(name, set())) != texts(pair.b, in_b.get(name, set()))}


def _builds(pair: Pair, run: RunReader) -> list[bytes]:
    builds, other_lacks_nested_builds = [], pair.level < 3 <= run.info.setting("log_level")
    for row in run.of_kind("codegen"):
        if other_lacks_nested_builds and any(above.kind == "pass" for above in run.ancestors(row)):
            continue
        if listing := run.attachments.get((row.id, "code")):
            builds.append(listing)
        elif row.status == "ok":
            pair.not_compared(f"generated code is missing from {pair.name(run)}")
    return builds


def _changes(pair: Pair, a: Listing, b: Listing) -> Iterator[FunctionChange]:
    """The functions that differ in more than their numbering; if there is none, the first that differs in that."""
    changed = sorted(changed_functions(a, b), key=lambda name: name == MODULE)
    renumbered, has_real_change = None, False
    reordered = _reordered(pair).intersection(changed)
    for name in (name for name in changed if pair.focus.function in (None, name) and name not in reordered):
        old, new = _lines(pair, pair.a, a, name), _lines(pair, pair.b, b, name)
        if reordered and _without_metadata(old) == _without_metadata(new):
            continue
        names = name if a.named(name) else None, name if b.named(name) else None
        if old == new:
            if pair.ignore_pattern:
                pair.note("some generated code differs only in what diff_ignore_pattern_pcre matches")
        elif unnumbered("\n".join(old)) == unnumbered("\n".join(new)):
            renumbered = renumbered or (names, old, new)
        else:
            has_real_change = True
            yield FunctionChange(*names, pair.aligner.stretches(old, new, unnumbered))
    if has_real_change:
        return
    if renumbered and pair.focus.function is not None:
        pair.note(f"the code of {pair.focus.function} differs only in LLVM's module-wide numbering")
    elif renumbered:
        names, old, new = renumbered
        yield FunctionChange(*names, pair.aligner.stretches(old, new))
    elif not changed:
        pair.note("the generated code has the same functions in another order")


def _reordered(pair: Pair) -> set[str]:
    """The shape functions whose code differs by chance, unless something else may have changed it."""
    experiments = filter(None, (run.info.experiment for run in pair.runs))
    is_edited = any(change.target == CODE for each in experiments for change in each.changes)
    return set() if is_edited or pair.result.target else pair.reordered


def _without_metadata(lines: list[str]) -> list[str]:
    """LLVM lists and numbers its metadata in the order of the stores that use it."""
    return [unnumbered(line) for line in lines if not line.startswith("!")]


def _lines(pair: Pair, run: RunReader, listing: Listing, name: str) -> list[str]:
    lines = function_text(run, listing, name, 0).split("\n") if listing.named(name) else []
    return pair.ignore_pattern.lines(lines) if pair.ignore_pattern else lines


def unnumbered(text: str) -> str:
    return _MODULE_WIDE_NUMBER.sub("#", text)
