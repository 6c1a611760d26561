"""Lists of runs, passes, stores and settings."""

from collections.abc import Iterable, Iterator
from typing import Any

from tracer.render.lines import Line, Styled, dim, status_word, table
from tracer.render.words import duration, element, listed, number, outcome_text, shortened
from tracer.settings.values import shown
from tracer.store.catalog import RunInfo
from tracer.store.passes import Pass
from tracer.store.stores import Operand, Store


def run_lines(runs: Iterable[RunInfo]) -> Iterator[Line]:
    rows: Iterable[Line] = (
        [
            str(run.id),
            run.label or "",
            status_word(run.status)._replace(text=outcome_text(run)),
            run.started[:19].replace("T", " "),
            duration(run.seconds),
            shortened(run.command, 100),
        ]
        for run in runs
    )
    return table(["run", "label", "status", "started (UTC)", "time", "command"], rows, right=[0, 4])


def pass_lines(passes: Iterable[Pass]) -> Iterator[Line]:
    def effect(each: Pass) -> str | Styled:
        if each.status != "ok":
            return Styled(each.status, "red bold")
        return listed(each.changed) if each.ir_recorded else Styled("IR not recorded", "yellow")

    def name(each: Pass) -> Styled:
        return Styled("  " * (each.depth - 1) + each.reference, "" if each.changed or each.status != "ok" else "dim")

    rows = ([str(each.id), name(each), duration(each.seconds), effect(each)] for each in passes)
    return table(["id", "pass", "time", "changed"], rows, right=[0, 2])


def store_text(store: Store, decimals: int) -> str:
    """Such as `C[2, 3]{=0.00} = 6.00 = A[2, 3]{=2.00} * B[3]{=3.00}`."""

    def piece(part: str | Operand) -> str:
        return (
            part if isinstance(part, str) else f"{element(part.buffer, part.index)}{{={number(part.value, decimals)}}}"
        )

    target = element(store.buffer, store.index)
    if store.fault:
        return f"{target} is out of bounds: a {store.fault} of a buffer of shape {list(store.shape or ())}"
    start = f"{target}{{={number(store.old, decimals)}}} = {number(store.new, decimals)}"
    is_literal = len(store.expression) == 1 and isinstance(store.expression[0], str)
    return start if is_literal else f"{start} = {''.join(map(piece, store.expression))}"


def store_lines(stores: Iterable[Store], decimals: int) -> Iterator[Line]:
    call = None
    for store in stores:
        if store.call != call:
            call = store.call
            yield [Styled(store.kernel, "bold"), dim(f"  call {call}")]
        yield ["  ", store_text(store, decimals)]


def setting_lines(settings: dict[str, dict[str, Any]]) -> Iterator[Line]:
    def row(name: str, value: Any, source: str) -> Line:
        style = "dim" if source == "default" else "bold"
        return [name, Styled(shown(name, value) or "none", style), Styled(source, "dim" * (source == "default"))]

    return table(["setting", "value", "source"], (row(name, **entry) for name, entry in settings.items()))
