"""Comparing two whole runs: each part in turn, then what may explain a difference, such as settings and edits."""

import contextlib
from typing import Any, get_args

import msgspec

from tracer.compare.cuts import cut_alike
from tracer.compare.ir.code import compare_code
from tracer.compare.ir.passes import compare_ir
from tracer.compare.logs.lines import compare_logs
from tracer.compare.pair import Pair, is_cut_short
from tracer.compare.results import Change, Comparison, SourceEdit
from tracer.compare.rules import Focus, Part
from tracer.compare.sequences import Aligner
from tracer.compare.time.calls import compare_calls
from tracer.compare.time.compiles import compare_compiles
from tracer.compare.values.differences import compare_values
from tracer.settings.declarations import DECLARATIONS
from tracer.settings.schema import Settings
from tracer.store.format.listings import SOURCE_ROLE
from tracer.store.read.gaps import gaps_in
from tracer.store.read.reader import RunReader

_ADDED_AT_LEVEL: dict[int, tuple[str, tuple[Part, ...]]] = {
    1: ("passes, code, calls and logs", ("ir", "values", "logs")),
    2: ("the tensors of kernels", ("values",)),
    3: ("builds nested in passes", ("ir",)),
}
_NO_OPTIONS = "kernel", "target", "cached"  # Among the fields of a compile.
_VERSIONS = ("tvm", "tilelang", "python", "platform", "tracer")
_GAPS: dict[Part, tuple[str, ...]] = {"ir": ("ir", "code"), "values": ("values", "stores"), "logs": ("logs",)}


def compare_runs(a: RunReader, b: RunReader, settings: Settings, focus: Focus) -> Comparison:
    pair = Pair(*cut_alike(a, b), settings, focus)
    result = pair.result
    _note_gaps(pair)
    _compare_circumstances(result, a, b)
    _compare_parts(pair)
    differs = any([result.ir, result.code, result.value, result.log, result.outcome])
    if pair.level and focus.covers("time"):
        _compare_times(pair)
    if focus.only == "time":
        differs = bool(result.time or result.compile_time)
    if not (differs or result.not_compared or any(result.compared.values())):
        pair.not_compared(f"the runs hold nothing to compare: no {_sought(focus)}")
    if pair.tolerance:
        pair.note(f"the tolerance is diff_atol={settings.diff_atol:g}, diff_rtol={settings.diff_rtol:g}")
    if pair.aligner.was_narrow:
        pair.note(
            "the alignment's band was too narrow in places, so fewer entries may differ than are counted. "
            f"Raise diff_max_distance_factor from {settings.diff_max_distance_factor}"
        )
    result.same = False if differs else None if result.not_compared else True
    result.differing = +result.differing  # Without the counts of zero.
    return result


def _compare_parts(pair: Pair) -> None:
    result, focus = pair.result, pair.focus
    if not pair.spans_versions:
        _compare_builds(pair)
    if pair.level and focus.covers("values"):
        result.value = compare_values(pair)
        for text in pair.cache_notes:
            pair.note(text)
    if focus.covers("logs") or (focus.only == "values" and _has_logged_tensors(pair)):
        result.log, logged_tensor = compare_logs(pair)
        result.value = result.value or logged_tensor
    if pair.spans_versions:  # The values tell which of the IR's differences matter.
        result.values_agree = bool(result.compared["tensor"]) and not (result.value or result.not_compared)
        _compare_builds(pair)
        _excuse_code_of_another_version(pair)


def _compare_times(pair: Pair) -> None:
    if diagnosed := [pair.name(run) for run in pair.runs if run.info.facts.get("diagnosed")]:
        if pair.focus.only == "time":
            pair.not_compared(f"the times of {diagnosed[0]}, which include the work of blame or of the sanitizer")
        return
    result, counted = pair.result, pair.result.compared.copy()
    result.times, result.compile_time = compare_calls(pair), compare_compiles(pair)
    if pair.focus.only != "time":  # Otherwise time is only reported, and is no part of "the same".
        result.compared = counted
    elif result.outcome:
        pair.not_compared("all of the time, since the runs ended in different ways")


def _compare_builds(pair: Pair) -> None:
    if pair.level and pair.focus.covers("ir"):
        pair.result.ir = compare_ir(pair)
        pair.result.code = compare_code(pair) if pair.focus.pass_name is None else None


def _excuse_code_of_another_version(pair: Pair) -> None:
    """Each version writes its own code for the same IR. That is a difference only where it may explain another."""
    result = pair.result
    if result.code and not (result.ir or result.value or result.outcome or result.target or pair.focus.function):
        result.code = None
        if result.values_agree:
            pair.note("the two versions generate other code from the same IR")
        else:
            pair.not_compared("what the generated code computes: the two versions make other code from the same IR")


def _compare_circumstances(result: Comparison, a: RunReader, b: RunReader) -> None:
    result.settings = _changes(*({name: run.info.setting(name) for name in DECLARATIONS} for run in (a, b)))
    result.versions = _changes(*({name: run.info.facts.get(name) for name in _VERSIONS} for run in (a, b)))
    result.target, result.edits = [*_target_changes(a, b), *_option_changes(a, b)], _source_edits(a, b)
    old, new = ({"status": run.info.status, "exit_code": run.info.exit_code} for run in (a, b))
    if old != new and "running" not in (a.info.status, b.info.status):
        result.outcome, result.endings = Change("outcome", old, new), (_ending(a), _ending(b))


def _sought(focus: Focus) -> str:
    if focus.calls:
        return f"values of {focus.calls}; a kernel's are recorded from log_level 2 on"
    parts = [part for part in get_args(Part) if focus.covers(part)]
    return parts[0].replace("ir", "IR") if len(parts) == 1 else "passes, calls, logs or output"


def _has_logged_tensors(pair: Pair) -> bool:
    """For a comparison of values alone, in which the lines that hold them are not reported."""
    in_a, in_b = (sum(each.role == "field" for each in run.tensors()) for run in pair.runs)
    pair.result.compared["tensor"] += min(in_a, in_b)
    if in_a != in_b:
        pair.not_compared(f"{abs(in_a - in_b):,} more logged tensors in {pair.name(pair.a if in_a > in_b else pair.b)}")
    return bool(in_a and in_b)


def _changes(a: dict[str, Any], b: dict[str, Any]) -> list[Change]:
    return [Change(name, a.get(name), b.get(name)) for name in a | b if a.get(name) != b.get(name)]


def _ending(run: RunReader) -> str | None:
    """The pass or call that a run died in, or the last error of one that failed."""
    if run.info.status == "failed" and (errors := list(run.of_kind("error"))):
        above = run.entry(errors[-1].parent)
        return f"in the {above.kind} {above.text}, {errors[-1].text}" if above else errors[-1].text
    last = run.last_unfinished() if run.info.status != "ok" else None
    return last and f"it ended inside the {last.kind} {last.text}"


def _target_changes(a: RunReader, b: RunReader) -> list[Change]:
    """Between the first targets that only one run generated code for."""
    in_a, in_b = ([str(row.values().get("target")) for row in run.of_kind("codegen")] for run in (a, b))
    if not (in_a and in_b):
        return []
    old, new = (next((each for each in own if each not in other), None) for own, other in [(in_a, in_b), (in_b, in_a)])
    return _changes(_target_parts(old or in_a[0]), _target_parts(new or in_b[0])) if old or new else []


def _option_changes(a: RunReader, b: RunReader) -> list[Change]:
    """Between the first options of tilelang's, such as `pass_configs`, that only one run compiled with."""

    def options(run: RunReader) -> list[dict[str, Any]]:
        compiles = (row.values() for row in run.of_kind("compile") if row.text.startswith("tilelang."))
        return [{name: value for name, value in each.items() if name not in _NO_OPTIONS} for each in compiles]

    if not ((in_a := options(a)) and (in_b := options(b))):
        return []
    old, new = (
        next((each for each in own if each not in other), own[0]) for own, other in [(in_a, in_b), (in_b, in_a)]
    )
    return _changes(old, new)


def _target_parts(target: str) -> dict[str, Any]:
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(target, type=dict[str, Any])
    return {"target": target}


def _note_gaps(pair: Pair) -> None:
    covers = pair.focus.covers
    kinds = ["record", *(kind for part, kinds in _GAPS.items() if covers(part) for kind in kinds)]
    for run in pair.runs:
        name, level = pair.name(run), run.info.setting("log_level")
        added = (_ADDED_AT_LEVEL[each] for each in range(pair.level + 1, level + 1))
        if lacking := "; ".join(what for what, parts in added if any(map(covers, parts))):
            pair.not_compared(f"what only {name} recorded, at log_level {level}: {lacking}")
        if is_cut_short(run):
            state = "is still running" if run.info.status == "running" else "was killed"
            pair.not_compared(f"the rest of {name}, which {state}")
        for gap in gaps_in(run, None if all(map(covers, _GAPS)) else kinds):
            pair.not_compared(f"in {name}, {gap}")


def _source_files(run: RunReader) -> dict[str, bytes]:
    """The hash of each file's text, by its path."""
    listings = (run.listing(listing) for (_, role), listing in run.attachments.items() if role.startswith(SOURCE_ROLE))
    return {part.name: part.text for listing in listings for part in listing.parts}


def _source_edits(a: RunReader, b: RunReader) -> list[SourceEdit]:
    """Of the files that both runs read. Other line endings alone are no edit."""
    in_a, in_b = _source_files(a), _source_files(b)
    changed = sorted(file for file in in_a.keys() & in_b.keys() if in_a[file] != in_b[file])
    texts = ((file, a.text(in_a[file]).splitlines(), b.text(in_b[file]).splitlines()) for file in changed)
    return [SourceEdit(file, Aligner().stretches(old, new)) for file, old, new in texts if old != new]
