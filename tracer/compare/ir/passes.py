"""The first pass after which two runs' IR differs, and what the later ones make of that."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Container, Hashable, Iterator

import msgspec

from tracer.adapter.pass_names import WRAPPERS
from tracer.compare.ir.causes import suspects_among
from tracer.compare.ir.history import FAILED, ModuleHistory, histories
from tracer.compare.ir.modules import Equivalence, ModuleComparer
from tracer.compare.ir.pass_alignment import AlignedStep, aligned_steps, effect_of
from tracer.compare.pair import Pair, is_cut_short
from tracer.compare.results import Excerpt, FunctionChange, IRDifference, PassEffect, Side
from tracer.compare.rules import Focus
from tracer.compare.sequences import paired_in_any_order
from tracer.errors import TracerError, unknown
from tracer.store.format.listings import MODULE, SourceLine
from tracer.store.format.model_nodes import ModelNode
from tracer.store.read.passes import PassNode
from tracer.store.read.reader import RunReader
from tracer.text.words import counted


def compare_ir(pair: Pair) -> IRDifference | None:
    for run, tree in pair.passes.items():
        if missing := sum(node.ir_is_missing for node in tree.by_id.values()):
            pair.not_compared(f"the IR of {counted(missing, 'pass')} is missing from {pair.name(run)}")
    _check_function(pair)
    comparer, focus = ModuleComparer(pair), pair.focus
    found = list(_all_steps(comparer) if focus.pass_name is None else _chosen_step(comparer, focus.pass_name))
    real = next((step for step in found if step.effect in ("introduced", "carried")), None)
    suspects = []
    if pair.spans_versions:
        pair.note("the IR is compared in one spelling, without its names and the messages of its assertions")
        suspects = suspects_among(comparer, found) if pair.result.value or pair.result.outcome else []
    first = suspects[0].step if suspects else real or next((step for step in found if step.effect == "renamed"), None)
    for step in found:
        is_wanted = focus.everything and step.effect in ("introduced", "renamed")
        is_chosen = step is first and (focus.pass_name is not None or focus.function is not None)
        _keep(comparer, step, with_functions=is_wanted or is_chosen)
        if step.effect == "renamed" and real:
            pair.note(f"{'before' if step.is_input else 'after'} {step.node.reference}, the IR differs only in names")
    if not suspects:
        return first and _describe(comparer, first)
    step, functions = suspects[0]
    described = _describe(comparer, step._replace(effect="introduced") if focus.pass_name is None else step, functions)
    later = [each.step.node.reference for each in suspects[1:] if not each.step.is_input]
    return msgspec.structs.replace(
        described, is_cause=True, other_suspects=later, agreeing=described.agreeing * (step is real)
    )


def lasting_difference(pair: Pair, function: str | None) -> AlignedStep | None:
    """The step from which one function, or any, differs for good. It leaves the comparison's result as it is."""
    first = None
    for step in _all_steps(ModuleComparer(pair.narrowed(Focus(function=function)))):
        first = None if step.effect == "removed" else first or (step if step.effect != "renamed" else None)
    return first


def _all_steps(comparer: ModuleComparer) -> Iterator[AlignedStep]:
    pair = comparer.pair
    pair.result.compared["pass"] += min(len(tree.by_id) for tree in pair.passes.values())
    in_a, in_b = (histories(pair, run) for run in pair.runs)
    if _differ_only_by_losses(pair):
        return
    pairs = _paired(pair, in_a, in_b)
    shared = {each.modules() for both in pairs for each in both if each and None not in both}
    counterparts = {a: b for a, b in pairs if a and b}
    positions = {b: position for position, b in enumerate(in_b)}
    if (order := [positions[counterparts[a]] for a in in_a if a in counterparts]) != sorted(order):
        pair.note("the compiles came in another order")
    found_nothing = True
    for a, b in pairs:
        unpaired = None if a and b else a or b
        if unpaired and all(step.is_input for step in unpaired.steps):  # Its passes changed nothing.
            continue
        if unpaired and _came_from_a_cache(unpaired, *(pair.runs if a else pair.runs[::-1])):
            continue
        if unpaired and unpaired.modules() in shared:
            pair.note(f"{pair.name(pair.a if a else pair.b)} repeats a compile, with the same IR")
            found_nothing = False
            continue
        steps = aligned_steps(comparer, a or ModuleHistory([]), b or ModuleHistory([]))
        # In a compile that one run lacks, every step after the first says the same.
        for step in itertools.islice(steps, 1 if unpaired else None):
            found_nothing = False
            yield step
    if found_nothing and not pair.result.not_compared and pair.focus.function is None:
        _note_idle_passes(pair, in_a, in_b)


def _came_from_a_cache(history: ModuleHistory, own: RunReader, other: RunReader) -> bool:
    """Whether the other run took this kernel from tilelang's cache. A gap in that run says so."""
    cached = {fields.get("kernel") for row in other.of_kind("compile") if (fields := row.values()).get("cached")}
    return bool((module := history.steps[0].module) and cached.intersection(own.listing(module).names()))


def _differ_only_by_losses(pair: Pair) -> bool:
    """Whether a run that lost entries has no module but the other's. What is left of its passes may be in any shape."""

    def modules(run: RunReader) -> set[bytes | None]:
        nodes = pair.passes[run].by_id.values()
        failures = {FAILED for node in nodes if node.row.status == "failed"}
        return {module for node in nodes for module in (node.before, node.after) if module} | failures

    return any(pair.lost_entries(run) and modules(run) <= modules(pair.other(run)) for run in pair.runs)


def _paired(
    pair: Pair, in_a: list[ModuleHistory], in_b: list[ModuleHistory]
) -> list[tuple[ModuleHistory | None, ModuleHistory | None]]:
    """Compiles beside their counterparts, in the earlier run's order, and last those without one."""
    forced = pair.forced("compile")
    forced_keys: dict[ModuleHistory, Hashable] = {each: forced.get(each.compile or 0, each) for each in in_a}
    forced_keys |= {each: each.compile if each.compile in forced.values() else each for each in in_b}
    runs = dict.fromkeys(in_a, pair.a) | dict.fromkeys(in_b, pair.b)

    def functions(history: ModuleHistory) -> Hashable:
        return (module := history.steps[0].module) and tuple(runs[history].listing(module).names())

    keys = ModuleHistory.modules, lambda each: each.modules()[:1], functions, lambda each: each.compile is None, bool
    pairs = paired_in_any_order(in_a, in_b, forced_keys.get, *keys)
    order = {each: position for position, each in enumerate([*in_b, *in_a] if pair.is_backward else [*in_a, *in_b])}
    return sorted(pairs, key=lambda both: (None in both, min(order[each] for each in both if each)))


def _chosen_step(comparer: ModuleComparer, reference: str) -> Iterator[AlignedStep]:
    """The effect of one pass. If only one run has it, that is whatever it changed there."""
    pair = comparer.pair
    a, b = _chosen_passes(pair, reference)
    node = b or a
    assert node is not None
    side: Side = "b" if b else "a"
    only_in = None if a and b else side
    own, other = (pair.b, pair.a) if b else (pair.a, pair.b)
    may_be_lost = only_in and (pair.lost_entries(other) or is_cut_short(other))
    present = [(run, each) for run, each in zip(pair.runs, (a, b), strict=True) if each]
    if may_be_lost or any(each.ir_is_missing or each.row.status == "unfinished" for _, each in present):
        return pair.not_compared(f"the IR after {node.reference}, which is not in the record of both runs")
    if (function := pair.focus.function) is not None and not any(each.has(run, function) for run, each in present):
        return pair.not_compared(f"{function}, which is not in the module at {node.reference} in either run")
    pair.result.compared["pass"] += 1
    failed_a, failed_b = (each is not None and each.after is None for each in (a, b))
    failed_in: Side | None = None if failed_a == failed_b else "a" if failed_a else "b"
    if a and b:
        before, modules = comparer.equivalence(a.before, b.before), (a.after or a.before, b.after or b.before)
    else:  # The pass's input stands in for the run that lacks it.
        before, output = Equivalence.SAME, node.after or node.before
        modules = (node.before, output) if b else (output, node.before)
        comparer.read_both_from(own)
    after = Equivalence.DIFFERENT if failed_in else comparer.equivalence(*modules)
    if effect := effect_of(before, after) or ("renamed" if after is Equivalence.RENAMED else None):
        yield AlignedStep(effect, side, node, modules, only_in, failed_in)
    elif only_in:
        pair.note(f"only {pair.name(own)} ran {node.reference}, which made no difference to the IR")
    return None


def _chosen_passes(pair: Pair, reference: str) -> tuple[PassNode | None, PassNode | None]:
    """An id counts in the later run, if that has such a pass."""
    found: dict[RunReader, PassNode] = {}
    for run in (pair.b, pair.a):
        with contextlib.suppress(TracerError):
            found[run] = pair.passes[run].find(found[pair.b].reference if found else reference, pair.focus.function)
    a, b = found.get(pair.a), found.get(pair.b) if found else pair.passes[pair.b].find(reference)
    if pair.spans_versions and b:
        in_a, in_b = (
            [node for node in tree.by_id.values() if pair.pass_name(node.name) == pair.pass_name(b.name)]
            for tree in pair.passes.values()
        )
        a = next(iter(in_a[in_b.index(b) :]), None)
    forced = next((x for x, y in pair.forced("pass").items() if b and y == b.row.id), None)
    return pair.passes[pair.a].by_id[forced] if forced else a, b


def _check_function(pair: Pair) -> None:
    if (function := pair.focus.function) is None:
        return
    names: dict[str, None] = {}
    for run in pair.runs:
        for listing in dict.fromkeys(run.attachments.values()):
            names |= dict.fromkeys(run.listing(listing).names())
            if function in names:
                return
    raise unknown("function", function, (name for name in names if name != MODULE), "either run")


def _keep(comparer: ModuleComparer, step: AlignedStep, *, with_functions: bool) -> None:
    result, functions = comparer.pair.result, []
    if with_functions:
        difference = comparer.compared(*step.modules)
        functions = list(map(difference.change, difference.pairs))
    result.passes.append(PassEffect(step.node.reference, step.effect, step.is_input, step.only_in, functions))
    result.differing[f"passes {step.effect}"] += 1
    if step.side == "b" and step.effect != "removed":
        result.entries.add(step.node.row.id)


def _describe(comparer: ModuleComparer, step: AlignedStep, leading: Container[str] = ()) -> IRDifference:
    pair, difference = comparer.pair, comparer.compared(*step.modules)
    functions = [each for each in difference.pairs if each.is_renaming == (step.effect == "renamed")]
    functions = [each for each in functions if each.name in leading] or functions
    first = functions[0] if functions else None
    shown = first if not step.failed_in else None
    run = pair.a if step.side == "a" else pair.b
    enclosing = (row.text for row in run.ancestors(step.node.row) if row.kind == "pass")
    change = difference.change(shown) if shown else None
    return IRDifference(
        pass_name=None if step.is_input else step.node.name,
        function=first.name if first else None,
        reference=step.node.reference,
        shown_in=step.side,
        agreeing=0 if step.is_input and step.only_in else step.agreeing,
        excerpt=Excerpt.of(change.stretches) if change else Excerpt(),
        other_functions=[each.name for each in functions[1:]],
        inside=[name for name in enclosing if name not in WRAPPERS],
        only_in=step.only_in,
        failed_in=step.failed_in,
        effect=step.effect,
        constants=difference.changed_constants(shown) if shown else [],
        renames=[(each.a, each.b) for each in difference.pairs if each.a and each.b and each.a != each.b],
        is_after_cut=step.is_input and any(any(each.of_kind("truncated")) for each in pair.runs),
        nodes=_nodes_behind(run, step, change) if change else [],
        source=_source_behind(run, step, change) if change else None,
    )


def _nodes_behind(run: RunReader, step: AlignedStep, change: FunctionChange) -> list[ModelNode]:
    """Of a kernel, or of the first bindings that differ."""
    if not run.nodes.is_recorded or (name := change.a if step.side == "a" else change.b) is None:
        return []
    sites = run.nodes.at(step.node.row, before=step.is_input)
    lines = next((each.a if step.side == "a" else each.b for each in change.stretches if not each.same), [])
    return sites.of_kernel(name) or sites.of_bindings(name, lines)


def _source_behind(run: RunReader, step: AlignedStep, change: FunctionChange) -> SourceLine | None:
    side = 0 if step.side == "a" else 1
    if (name := (change.a, change.b)[side]) is None or not (module := step.modules[side]):
        return None
    sources = run.source_lines.of(run.listing(module), name)
    rows = (each.same for each in change.stretches for _ in (each.a, each.b)[side])
    return next((sources[row] for row, is_same in enumerate(rows) if not is_same and row in sources), None)


def _note_idle_passes(pair: Pair, a: list[ModuleHistory], b: list[ModuleHistory]) -> None:
    in_a, in_b = (Counter(name for history in each for name in history.names) for each in (a, b))
    for run, extra in [(pair.a, in_a - in_b), (pair.b, in_b - in_a)]:
        if extra:
            pair.note(f"only {pair.name(run)} ran {', '.join(extra)}, which made no difference to the IR")
