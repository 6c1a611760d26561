"""Lists of runs, passes, settings, matches and tensors."""

from collections.abc import Iterable, Iterator
from typing import Any

from tracer.query.search import Match
from tracer.settings.values import shown
from tracer.store.database.catalog import RunInfo
from tracer.store.read.passes import Pass
from tracer.store.read.sources import tensor_type
from tracer.store.read.steps import Steps
from tracer.store.read.tensor_search import first_made
from tracer.store.read.tensors import Tensor
from tracer.text.lines import Line, Styled, dim, status_word, table
from tracer.text.model_nodes import kernel_text, last_node_text, nodes_text
from tracer.text.stores import Naming
from tracer.text.words import clock_time, duration, listed, outcome_text, path_text, phrases, shortened

_AROUND = 80  # The characters that are shown on each side of a match.


def run_lines(runs: Iterable[RunInfo]) -> Iterator[Line]:
    def row(run: RunInfo) -> Line:
        label = phrases([run.label, run.pinned and "(pinned)"], " ")
        times = clock_time(run.started), duration(run.seconds)
        return [str(run.id), label, status_word(run.status, outcome_text(run)), *times, shortened(run.command, 100)]

    return table(["run", "label", "status", "started (UTC)", "time", "command"], map(row, runs), right=[0, 4])


def pass_lines(passes: Iterable[Pass]) -> Iterator[Line]:
    def effect(each: Pass) -> str | Styled:
        if each.status != "ok":
            return Styled(each.status, "red bold")
        counts = f"+{each.added} -{each.removed} in " if each.added or each.removed else ""
        return counts + listed(each.changed) if each.ir_recorded else Styled("IR not recorded", "yellow")

    def name(each: Pass) -> Styled:
        # LLVM's names can hold whole C++ types.
        text = "  " * (each.depth - 1) + shortened(each.reference, 60)
        return Styled(text, "" if each.changed or each.status != "ok" else "dim")

    rows = ([str(each.id), name(each), duration(each.seconds), effect(each)] for each in passes)
    return table(["id", "pass", "time", "changed"], rows, right=[0, 2])


def setting_lines(settings: dict[str, dict[str, Any]]) -> Iterator[Line]:
    def row(name: str, value: Any, source: str) -> Line:
        style = "dim" if source == "default" else "bold"
        return [name, Styled(shown(name, value) or "none", style), dim(source) if source == "default" else source]

    return table(["setting", "value", "source"], (row(name, **entry) for name, entry in settings.items()))


def match_lines(matches: Iterable[Match]) -> Iterator[Line]:
    heading = None
    for match in matches:
        if match.kind == "node":
            where = f"in {listed(match.kernels, 80)}" if match.kernels else "in no call of a kernel that is known"
            yield [dim("node "), *_marked(match), dim(f"  {where}")]
            continue
        if match.kind != "ir":
            place = f"  {path_text(match.file)}:{match.line}" if match.file else ""
            yield [dim(f"{match.kind} "), *_marked(match), dim(place)]
            continue
        if heading != (heading := (match.id, match.function, match.appears, match.goes)):
            comes = f"appears after {match.appears}" if match.appears else "is in the input"
            goes = f"goes after {match.goes}" if match.goes else "stays"
            name = kernel_text(match.nodes, match.function or "") if match.kernels else match.function or ""
            yield [dim("ir "), Styled(name, "bold"), f": {comes}, {goes}"]
        yield ["  ", *_marked(match), dim("" if match.kernels or not match.nodes else f"  {nodes_text(match.nodes)}")]


def _marked(match: Match) -> Line:
    start, end = match.span
    before, after = match.text[:start], match.text[end:]
    return [
        before if len(before) <= _AROUND else "…" + before[-_AROUND:],
        Styled(match.text[start:end], "yellow mark"),
        after if len(after) <= _AROUND else after[:_AROUND] + "…",
    ]


def tensor_lines(tensors: list[Tensor], naming: Naming) -> Iterator[Line]:
    has_nodes = any(each.nodes for each in tensors)

    def row(each: Tensor) -> Line:
        return [
            str(each.call),
            *([last_node_text(each.nodes)] if has_nodes else []),
            shortened(each.kernel, 40),
            each.role,
            naming.buffer(each.call, each.buffer, each.dtype),
            tensor_type(each.dtype, each.shape),
            *("" if value is None else naming.number(value) for value in (each.min, each.max, each.mean)),
            *(Styled(f"{count:,}" if count else "", "red") for count in (each.nan, each.inf)),
            each.hash[:8] + ("" if each.whole else " hashed" if each.is_hashed else " sampled"),
        ]

    header = ["call", *(["node"] if has_nodes else []), "kernel", "role", "buffer", "type"]
    figures = ["min", "max", "mean", "nan", "inf"]
    return table([*header, *figures, "hash"], map(row, tensors), right=[0, *range(len(header), len(header + figures))])


def nonfinite_lines(tensors: list[Tensor], naming: Naming, steps: Steps) -> Iterator[Line]:
    """`tensors` are those with NaN or inf, in order. An inf may be meant, as in a mask, so a NaN is named first."""

    def counts(tensor: Tensor) -> str:
        buffer = naming.buffer(tensor.call, tensor.buffer, None)
        call = phrases([f"call {tensor.call}", str(steps.around(tensor.call) or "")], ", in ")
        return f"{buffer} has {tensor.nan:,} NaN and {tensor.inf:,} inf ({call})"

    made = [each for each in tensors if each.makes_nonfinite]
    first_nan = next((each for each in tensors if each.nan), None)
    if (first := first_made(tensors)) is None:
        verdict, shown = Styled("no kernel turned finite inputs into NaN or inf", "bold"), first_nan or tensors[0]
        yield [verdict, f"; in {shown.kernel}, the {shown.role} {counts(shown)}"]
        if shown.nodes:
            yield [f"that {shown.role} is ", Styled(nodes_text(shown.nodes), "bold")]
        yield []
        return
    infinite = [
        naming.buffer(each.call, each.buffer, None)
        for each in tensors
        if (each.call, each.role) == (first.call, "input")
    ]
    inputs = f"its inputs have no NaN, but inf in {listed(infinite)}" if infinite else "its inputs are finite"
    if first.nodes or infinite:
        yield [Styled(f"first {'NaN' if first.nan else 'inf'} in {kernel_text(first.nodes, first.kernel)}", "bold")]
        yield [f"{inputs}, and {counts(first)}"]
    else:
        what = "NaN or inf" if first is made[0] else "NaN"
        yield [Styled(f"{first.kernel} is the first to turn finite inputs into {what}", "bold"), f": {counts(first)}"]
    if made[0].call != first.call:
        yield [f"before it, the first inf is in {kernel_text(made[0].nodes, made[0].kernel)}: {counts(made[0])}"]
    if first_nan and not first_nan.makes_nonfinite:
        where = f"{first_nan.kernel}: the {first_nan.role} {counts(first_nan)}"
        yield [f"a NaN that no kernel is known to have made is in {where}"]
    yield []
