"""A comparison for people: the answer first, and last the next command worth typing."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from tracer.compare.results import Change, Comparison, Excerpt, IRDifference
from tracer.compare.rules import SETTINGS_OF_DIFF
from tracer.render.diff.details import detail_sections, edit_contents, stat_sections
from tracer.render.diff.layout import Content, Hunks, Report, Section
from tracer.render.diff.times import compile_lines, time_lines
from tracer.render.diff.values import growth_lines, value_contents, value_text
from tracer.settings.values import shown
from tracer.text.lines import Line, Styled, dim
from tracer.text.model_nodes import nodes_text
from tracer.text.stores import Naming
from tracer.text.words import counted, counted_with, listed, outcome_text, path_text, phrases, shortened

_MOST_EXCERPT_LINES = 4
_MOST_REMARKS = 8

Names = tuple[str, str]


def report_of(
    result: Comparison,
    names: Names | None = None,
    naming: Naming | None = None,
    *,
    flags: Sequence[str] = (),
    diff_flags: Sequence[str] = (),
    stat: bool = False,
) -> Report:
    """`names` are what to type for the two runs. Any next command gets `flags`, and a diff `diff_flags` too."""
    names, naming = names or result.ids, naming or Naming.of(result.b.recorded_with(), {})
    differences = stat_sections(result) if stat else first_differences(result, names, naming, with_excerpts=True)
    details = [] if stat else detail_sections(result, names, naming)
    commands = [
        shlex.join(["tracer", *command, *(diff_flags if command[0] == "diff" else ()), *flags])
        for command in _next_commands(result, names)
    ]
    return Report(headline(result, names), summary_around(differences, result, names), details, commands)


def summary_around(differences: Iterable[Section], result: Comparison, names: Names) -> list[Section]:
    """What may explain the differences goes before them, and what was compared goes after."""
    everything = result.focus.everything
    compared = ", ".join(counted(count, noun) for noun, count in result.compared.items() if count)
    return [
        Section("changes", _experiments(result, names)),
        Section("edit", edit_contents(result.edits)),
        Section("settings", _changes([each for each in result.settings if each.name not in SETTINGS_OF_DIFF])),
        Section("versions", _changes(result.versions)),
        Section("target", _changes(result.target)),
        Section("outcome", _outcome(result, names)),
        *differences,
        Section("unknown", _remarks([Styled(text, "yellow") for text in result.not_compared], everything)),
        Section("notes", _remarks(list(map(dim, result.notes)), everything)),
        Section("compared", [[dim(compared or "nothing")]]),
    ]


def first_differences(result: Comparison, names: Names, naming: Naming, *, with_excerpts: bool) -> list[Section]:
    """The excerpts are of the changed code and of the error's growth. The viewer shows both in full instead."""
    agreement = f"agree in all {counted(result.compared['tensor'], 'tensor')} that were compared"
    return [
        Section("values", [[Styled(agreement, "green")]] if result.values_agree and result.same is False else []),
        Section("IR", _ir(result, names, with_excerpts)),
        # Where the IR differs, its excerpt shows the change far more clearly.
        Section("code", _code(result, with_excerpts and result.ir is None)),
        Section("values", _value(result, names, naming)),
        Section("growth", growth_lines(result.tensors) if with_excerpts and not result.focus.calls else []),
        Section("logs", _log(result)),
        Section("time", time_lines(result.times, result.focus.everything)),
        Section("compile", compile_lines(result.compile_time)),
        Section("in all", _counts(result)),
    ]


def headline(result: Comparison, names: Names) -> Styled:
    a, b = (f"run {name}" for name in names)
    focus = result.focus
    parts = [
        focus.only and f"in the {'IR' if focus.only == 'ir' else focus.only}",
        focus.pass_name and f"after {focus.pass_name}",
        focus.function and f"in {focus.function}",
        focus.calls and f"in {focus.calls}",
    ]
    where = "".join(f" {part}" for part in parts if part)
    failed_alike = not result.outcome and not {"ok", "running"} & {result.a.status, result.b.status}
    failure = f"; both {outcome_text(result.b)}" if failed_alike else ""
    if focus.only == "time":
        return _time_headline(result, a, b)
    if result.same is None:
        text = f"inconclusive: no difference found between {a} and {b}{where}, but not all was compared{failure}"
        return Styled(text, "yellow bold")
    if result.same:
        return Styled(f"{b} is the same as {a}{where}{failure}", "yellow bold" if failure else "green bold")
    if result.values_agree and not result.outcome:
        return Styled(f"{b} gives the same values as {a}{where}, and differs in other ways{failure}", "yellow bold")
    return Styled(f"{b} differs from {a}{'' if result.outcome else where}{failure}", "red bold")


def _time_headline(result: Comparison, a: str, b: str) -> Styled:
    if result.same is None:
        return Styled(f"inconclusive: cannot tell whether {b} takes the same time as {a}", "yellow bold")
    if (change := result.time or result.compile_time) is None:
        return Styled(f"{b} takes the same time as {a}, within their noise", "green bold")
    verb = "is" if result.time else "compiles"
    return Styled(f"{b} {verb} {'slower' if change.b > change.a else 'faster'} than {a}", "red bold")


def one_line(result: Comparison, names: Names, decimals: int) -> str:
    """The headline, with the first difference of each kind."""
    parts = [
        result.outcome and f"{outcome_text(result.a)} -> {outcome_text(result.b)}",
        f"IR {_ir_place(result.ir)}" if result.ir else result.code and f"code first differs in {result.code.function}",
        result.value and f"values {value_text(result.value, decimals)}",
        result.log and f"{counted(result.log.differing, 'line')} of the logs",
    ]
    return phrases([headline(result, names).text, phrases(parts, "; ")], ": ")


def _changes(changes: list[Change]) -> Iterator[Line]:
    for each in changes:
        yield [f"{each.name}: {shown(each.name, each.a) or 'none'} -> {shown(each.name, each.b) or 'none'}"]


def _experiments(result: Comparison, names: Names) -> Iterator[Line]:
    for name, run in zip(names, (result.a, result.b), strict=True):
        if run.experiment:
            yield [Styled(f"run {name} is an experiment", "yellow"), f": {' '.join(map(str, run.experiment.changes))}"]


def _outcome(result: Comparison, names: Names) -> Iterator[Line]:
    if result.outcome:
        yield [f"{outcome_text(result.a)} -> {outcome_text(result.b)}"]
    for name, ending in zip(names, result.endings, strict=True):
        if ending:
            yield [dim(shortened(f"  run {name}: {ending.splitlines()[0]}", 140))]


def _remarks(remarks: list[Styled], everything: bool) -> Iterator[Line]:
    yield from ([remark] for remark in remarks[: None if everything else _MOST_REMARKS])
    if len(remarks) > _MOST_REMARKS and not everything:
        yield [dim(f"and {len(remarks) - _MOST_REMARKS} more; --all lists them")]


def _excerpt(excerpt: Excerpt) -> Iterator[Content]:
    removed, added = excerpt.removed[:_MOST_EXCERPT_LINES], excerpt.added[:_MOST_EXCERPT_LINES]
    if removed or added:
        yield Hunks.of(removed, added)
    if (rest := excerpt.changed_lines - len(removed) - len(added)) > 0:
        yield [dim(f"  and {counted(rest, 'more changed line')}")]


def _ir_place(ir: IRDifference) -> str:
    if ir.is_after_cut:
        point = f"before {ir.reference}"
    elif ir.pass_name is None:
        point = f"before {ir.reference}, changed outside any pass" if ir.agreeing else "before any pass"
    else:
        point = f"after {ir.pass_name}"
    new_difference = "differs" if ir.pass_name is None else "first differs"
    verb = {"renamed": "differs only in names", "carried": "still differs"}.get(ir.effect, new_difference)
    return f"{verb} {point}, in {ir.function}" if ir.function else f"{verb} {point}"


def _ir(result: Comparison, names: Names, with_excerpt: bool) -> Iterator[Content]:
    if (ir := result.ir) is None:
        yield from ([f"{each.reference} removes a difference that was there before it"] for each in result.passes)
        return
    alone = f"only run {names[ir.only_in == 'b']}"
    asides = [
        ir.inside and f"inside {ir.inside[-1]}",
        ir.only_in and f"{alone} {'has this pass' if ir.pass_name else 'compiles this module'}",
        ir.failed_in and f"it did not finish in run {names[ir.failed_in == 'b']}",
        ir.effect == "carried" and "the pass only carries a difference that was there before it",
        ir.is_after_cut and "it may have begun in a pass that tracer prune removed",
        ir.agreeing and counted_with(ir.agreeing, "pass", "before it agrees", "before it agree"),
    ]
    aside = phrases(asides, "; ")
    yield [_ir_place(ir), dim(aside and f"   ({aside})")]
    if ir.nodes:
        yield ["in ", Styled(nodes_text(ir.nodes), "bold")]
    if ir.source:
        yield ["at ", Styled(f"{path_text(ir.source.file)}:{ir.source.line}", "bold")]
    if ir.constants:
        start = "a constant has" if len(ir.constants) == 1 else f"{len(ir.constants)} constants have"
        yield [Styled(f"{start} other values", "bold"), f": {listed(ir.constants, 90)}"]
    if with_excerpt:
        yield from _excerpt(ir.excerpt)
    if ir.other_functions:
        yield [dim(f"  also in {listed(ir.other_functions)}")]
    if ir.renames:
        yield [dim(f"  renamed: {listed([f'{a} -> {b}' for a, b in ir.renames], 80)}")]
    if ir.other_suspects:
        yield [dim(f"  if this is harmless, look at {listed(ir.other_suspects)}, where other functions come to differ")]
    later = [each for each in result.passes if each.effect in ("introduced", "removed")][1:]
    if later and later[0].effect == "removed" and not ir.is_cause:
        again = f", and {later[1].reference} brings another" if len(later) > 1 else ""
        yield [f"{later[0].reference} removes the difference{again}"]


def _code(result: Comparison, with_excerpt: bool) -> Iterator[Content]:
    if code := result.code:
        yield [f"first differs in {code.function}"]
        if with_excerpt:
            yield from _excerpt(code.excerpt)


def _value(result: Comparison, names: Names, naming: Naming) -> Iterator[Content]:
    if value := result.value:
        yield from value_contents(value, names[0], naming)
        if value.role == "output" and min(run.setting("log_level") for run in (result.a, result.b)) < 2:
            yield [dim("  to see inside the call, record both runs with --log-level=2")]


def _log(result: Comparison) -> Iterator[Content]:
    if log := result.log:
        where = log.scopes and f"in {shortened(' > '.join(log.scopes), 90)}"
        yield [phrases(["first differ at this line", log.moved and "which has moved", where], ", ")]
        yield Hunks.of([] if log.a is None else [log.a], [] if log.b is None else [log.b])


def _counts(result: Comparison) -> Iterator[Line]:
    count = result.differing.get
    parts = [
        (count("passes carried"), "pass", "carrying the difference on"),
        (count("passes introduced", 0) > 1 and count("passes introduced"), "pass", "introducing one"),
        (count("tensors"), "tensor", "differing"),
        (count("unmeasured tensors"), "more tensor", "unequal and not measured"),
        (count("unmeasured calls"), "later call", "not measured"),
        *((count(f"lines {what}"), "line", what) for what in ("changed", "removed", "added", "moved")),
    ]
    text = ", ".join(f"{counted(number, noun)} {what}" for number, noun, what in parts if number)
    if text and sum(result.differing.values()) > 1:
        yield [text, dim("" if result.focus.everything or result.focus.calls else "   (--all lists them)")]


def _next_commands(result: Comparison, names: Names) -> Iterator[list[str]]:
    focus, ir, value = result.focus, result.ir, result.value
    if (time := result.time) and time.reference and not (ir and (value or result.outcome)):
        is_one_kernel = time.kernels_in_a == time.kernels_in_b == [time.kernel]
        yield ["diff", *names, "--pass", time.reference, *(["--function", time.kernel] if is_one_kernel else [])]
        return
    if focus.only == "time":
        yield ["stats", *names]
        return
    is_whole = focus.everything or focus.pass_name or focus.function  # The report has the whole of the IR's diff.
    function = ["--function", ir.function] if ir and ir.function and not ir.failed_in else []
    # Another diff would have nothing to set against it, or in another TVM would take the name for another pass.
    is_one_sided = ir and (ir.failed_in or ir.only_in or (ir.is_cause and ir.shown_in == "a"))
    if ir and (is_one_sided or is_whole):
        is_before = ir.pass_name is None or ir.failed_in
        point = ["--before", ir.reference] if is_before else ["--after", ir.reference, "--diff"]
        yield ["ir", names[ir.shown_in == "b"], *point, *function]
    elif ir:
        yield ["diff", *names, *(["--pass", ir.reference] if ir.pass_name else []), *function]
    elif result.code:
        yield [*(["code", names[1]] if is_whole else ["diff", *names]), "--function", result.code.function]
    if value and value.index is not None and value.logged_call and value.role != "constant":
        where = ["--call", str(value.logged_call), "--buffer", value.buffer, "--index", ",".join(map(str, value.index))]
        yield ["why", names[1], *where]
    elif value and not ir:
        yield ["tensors", names[1]]
    elif result.log and result.log.differing > 1 and not (ir or focus.everything):
        yield ["diff", *names, "--only", "logs", "--all"]
    elif not ir and not result.code and result.same is not True:
        yield ["show", names[1]]
