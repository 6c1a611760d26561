"""The costliest passes and kernels of one run, or of two side by side."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracer.query.stats import CallCost, LayerCost, Stats
from tracer.store.format.model_nodes import Schedules
from tracer.store.read.pass_costs import PassCost
from tracer.text.lines import Line, Styled, dim, table
from tracer.text.model_nodes import nodes_text
from tracer.text.words import counted, duration, listed, path_text, phrases, shortened


class Table(NamedTuple):
    """The columns in `right` hold numbers. `rest` says what was left out. `seconds` has each row's, for a chart."""

    header: list[str]
    rows: list[Line]
    right: range
    rest: str
    seconds: Sequence[float] = ()


def summary(stats: Stats) -> str:
    passes, kernels = sum(each.own_seconds for each in stats.passes), sum(each.seconds for each in stats.kernels)
    parts = [
        stats.seconds and f"{duration(stats.seconds)} in all",
        stats.passes and f"{counted(sum(each.count for each in stats.passes), 'pass')} {duration(passes)}",
        stats.codegen_seconds and f"code generation {duration(stats.codegen_seconds)}",
        stats.kernels and f"{counted(sum(each.count for each in stats.kernels), 'call')} {duration(kernels)}",
        stats.launches and "the time of kernels on a device is not measured",
        stats.unfinished and f"{stats.unfinished:,} unfinished and not counted",
        stats.was_pruned and "without what tracer prune removed",
    ]
    return phrases(parts, ", ")


def tables(stats: Stats, top: int = 10) -> Iterator[Table]:
    rows: list[Line]
    if layers := stats.layers:
        rows = [
            [_layer(each), duration(each.seconds), f"{each.count:,}", shortened(listed(each.kernels), 60)]
            for each in layers[:top]
        ]
        times = [each.seconds for each in layers]
        yield Table(["node", "time", "calls", "kernel"], rows, range(1, 3), _rest(times[top:]), times)
    if stats.passes:
        rows = [
            [
                each.name,
                duration(each.own_seconds),
                _cpu(each),
                duration(each.total_seconds),
                f"{each.count:,}",
                _growth(each),
            ]
            for each in stats.passes[:top]
        ]
        times = [each.own_seconds for each in stats.passes]
        yield Table(
            ["pass", "own time", "CPU", "total", "count", "IR lines"], rows, range(1, 6), _rest(times[top:]), times
        )
    for noun, costs in [
        ("function", stats.functions),
        ("kernel", stats.kernels),
        ("launch on a device", stats.launches),
    ]:
        if costs:
            yield _call_table(noun, costs, top, stats.schedules if noun == "kernel" else {})
    if stats.schedules:
        yield _schedule_table(stats.schedules, top)


def _call_table(noun: str, costs: list[CallCost], top: int, schedules: Schedules) -> Table:
    has_nodes = any(each.nodes for each in costs)

    def row(each: CallCost) -> Line:
        figures = duration(each.seconds), f"{each.count:,}", duration(each.mean_seconds)
        schedule = [each.schedule or ("none" if each.name in schedules else "")] if schedules else []
        return [
            each.name,
            *figures,
            *schedule,
            (nodes_text(each.nodes, 60) or "unknown") if has_nodes else _place(each),
        ]

    origin = "nodes" if has_nodes else "called from" if any(each.file for each in costs) else ""
    header = [noun, "time", "count", "mean", *(["schedule"] if schedules else []), origin]
    times = [each.seconds for each in costs]
    return Table(header, list(map(row, costs[:top])), range(1, 4), _rest(times[top:]), times)


def _schedule_table(schedules: Schedules, top: int) -> Table:
    """The kernels that got none come first."""
    kernels = defaultdict(list)
    for kernel, schedule in schedules.items():
        kernels[schedule].append(kernel)
    ranked = sorted(kernels.items(), key=lambda each: (each[0] is not None, -len(each[1])))
    rows: list[Line] = [[schedule or "none", f"{len(names):,}", listed(names, 80)] for schedule, names in ranked[:top]]
    return Table(
        ["schedule", "count", "kernels"], rows, range(1, 2), f"{len(ranked) - top:,} more" if len(ranked) > top else ""
    )


def _layer(cost: LayerCost) -> str:
    return nodes_text(cost.nodes, 70) or "unknown"


def paired_tables(a: Stats, b: Stats, names: Sequence[str], top: int) -> Iterator[Table]:
    """The greatest changes first."""
    for noun, in_a, in_b in zip(["node", "pass", "function", "kernel"], _by_name(a), _by_name(b), strict=True):
        pairs = {name: (in_a.get(name), in_b.get(name)) for name in in_a | in_b}
        ranked = sorted(pairs, key=lambda name: -abs(_seconds(pairs[name][1]) - _seconds(pairs[name][0])))
        if ranked:
            header = [noun, *names, "change", "ratio", "count", "IR lines" if noun == "pass" else "mean"]
            rows = [_paired_row(name, *pairs[name]) for name in ranked[:top]]
            yield Table(header, rows, range(1, 7), f"{len(ranked) - top:,} more" if len(ranked) > top else "")


def table_lines(found: Iterator[Table]) -> Iterator[Line]:
    for header, rows, right, rest, _ in found:
        yield []
        yield from table(header, rows, right)
        if rest:
            yield [dim(f"… {rest}")]


def _by_name(stats: Stats) -> list[dict[str, PassCost | CallCost]]:
    lists: list[Sequence[PassCost | CallCost]] = [stats.passes, stats.functions, stats.kernels]
    layers: dict[str, PassCost | CallCost] = {}
    for each in stats.layers:  # Two runs may have other lines, and fuse other nodes of a module.
        name = ", ".join(dict.fromkeys(node.module or node.name or "unknown" for node in each.nodes)) or "unknown"
        layers[name] = CallCost(name, each.count, each.seconds, each.seconds / each.count, None, None)
    return [layers, *({cost.name: cost for cost in costs} for costs in lists)]


def _paired_row(name: str, a: PassCost | CallCost | None, b: PassCost | CallCost | None) -> Line:
    def both(texts: list[str]) -> str:
        return " -> ".join(dict.fromkeys(texts))

    old, new = _seconds(a), _seconds(b)
    return [
        name,
        *(duration(_seconds(each)) if each else "-" for each in (a, b)),
        Styled(f"{'+' if new >= old else '-'}{duration(abs(new - old))}", "red" if new > old else "green"),
        f"{new / old:.2f}" if old and b else "",
        both([f"{each.count if each else 0:,}" for each in (a, b)]),
        both([_growth(each) if isinstance(each, PassCost) else duration(each.mean_seconds) for each in (a, b) if each]),
    ]


def _seconds(cost: PassCost | CallCost | None) -> float:
    return 0.0 if cost is None else cost.own_seconds if isinstance(cost, PassCost) else cost.seconds


def _cpu(cost: PassCost) -> str:
    return "" if cost.cpu_seconds is None else duration(cost.cpu_seconds)


def _growth(cost: PassCost) -> str:
    return f"{cost.growth:+,}" if cost.growth else "0"


def _place(cost: CallCost) -> str:
    return f"{path_text(cost.file)}:{cost.line}" if cost.file else ""


def _rest(times: list[float]) -> str:
    return f"{len(times):,} more, {duration(sum(times))}" if times else ""
