"""The pass or code generator that takes another time, and the pass that made its input larger."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from tracer.compare.pair import Pair
from tracer.compare.results import CompileTimeChange
from tracer.store.format.experiments import CODE
from tracer.store.read.pass_costs import IRSizes, own_cpu_seconds
from tracer.store.read.passes import PassNode
from tracer.store.read.reader import RunReader

# A step runs once, so only the other steps show the noise. A collection of garbage, or an import, may fall into any.
_LEAST_SECONDS, _LEAST_RATIO, _LEAST_SHARE = 0.3, 2.0, 0.2
_LEAST_CONTROL_SECONDS = 0.002
_LARGER = 1.5
_GENERATION = " code generation"


def compare_compiles(pair: Pair) -> CompileTimeChange | None:
    """By processor time."""
    in_a, in_b = (_cpu_seconds(pair, run) for run in pair.runs)
    for name in _replaced_steps(pair):
        in_a.pop(name, None)
        in_b.pop(name, None)
    if not (in_a and in_b):
        return None
    pair.result.compared["timed compile step"] += len(in_a.keys() & in_b.keys())
    name = max(sorted(in_a.keys() | in_b.keys()), key=lambda each: abs(in_b[each] - in_a[each]))
    others = (each for each in in_a if each != name and min(in_a[each], in_b[each]) > _LEAST_CONTROL_SECONDS)
    drift = statistics.median([in_b[each] / in_a[each] for each in others] or [1.0])
    old, new, totals = in_a[name], in_b[name], (sum(in_a.values()), sum(in_b.values()))
    is_large = abs(new - old) >= max(_LEAST_SECONDS, _LEAST_SHARE * min(totals))
    if not is_large or (old * min(drift, 1) / _LEAST_RATIO < new < old * max(drift, 1) * _LEAST_RATIO):
        return None
    slower, quicker = (pair.b, pair.a) if new > old else (pair.a, pair.b)
    sizes = tuple(_input_size(pair, run, name) for run in pair.runs)
    is_larger = min(sizes) > 0 and sizes[new > old] >= _LARGER * sizes[new <= old]
    grower = _grower(pair, slower, quicker, name) if is_larger else None
    return CompileTimeChange(name, old, new, *totals, (sizes[0], sizes[1]), is_larger, grower)


def _cpu_seconds(pair: Pair, run: RunReader) -> defaultdict[str, float]:
    found: defaultdict[str, float] = defaultdict(float)
    for node in pair.passes[run].by_id.values():
        if (seconds := own_cpu_seconds(node)) is not None:
            found[pair.pass_name(node.name)] += seconds
    for row in run.of_kind("codegen"):
        if row.cpu_seconds is not None and all(above.kind != "pass" for above in run.ancestors(row)):
            found[row.text + _GENERATION] += row.cpu_seconds
    return found


def _replaced_steps(pair: Pair) -> Iterator[str]:
    """Their time includes that of reading an experiment's edit."""
    for run in pair.runs:
        changes = run.info.experiment.changes if run.info.experiment else ()
        for edit in (each for each in changes if each.kind == "replace"):
            passes = pair.passes[run].by_id.values()
            yield from (pair.pass_name(node.name) for node in passes if edit.names(node.name, node.use))
            yield from (row.text + _GENERATION for row in run.of_kind("codegen") if edit.target == CODE)


def _uses(pair: Pair, run: RunReader, name: str) -> list[PassNode]:
    return [node for node in pair.passes[run].by_id.values() if pair.pass_name(node.name) == name]


def _input_size(pair: Pair, run: RunReader, name: str) -> int:
    """In lines of IR. A code generator is given what the last pass before it made."""
    sizes, nodes = IRSizes(run), pair.passes[run].by_id.values()
    if uses := _uses(pair, run, name):
        return sum(sizes.of(node.before) for node in uses)
    starts = [row.started for row in run.of_kind("codegen") if name.startswith(f"{row.text} ")]
    earlier = ([node for node in nodes if node.row.started < start] for start in starts)
    return sum(max(sizes.of(node.after) for node in each[-4:]) for each in earlier if each)


def _grower(pair: Pair, slower: RunReader, quicker: RunReader, name: str) -> str | None:
    """The pass that multiplies the IR by the most in the slower run, beyond what it does in the other."""
    factors = []
    for run in (slower, quicker):
        sizes, uses, factor = IRSizes(run), _uses(pair, run, name), Counter[str]()
        for node in pair.passes[run].by_id.values():
            if (not uses or node.row.started < uses[-1].row.started) and (size := sizes.of(node.before)):
                factor[pair.pass_name(node.name)] += 100 * sizes.own_growth(node) // size
        factors.append(factor)
    excess = {each: percent - factors[1][each] for each, percent in factors[0].items()}
    grower = max(excess, key=excess.__getitem__, default=None)
    return grower if grower and excess[grower] >= 100 * (_LARGER - 1) else None
