"""The lines of a comparison that tell of time."""

from collections.abc import Iterator

from tracer.compare.results import CompileTimeChange, FunctionTimeChange, KernelTimeChange
from tracer.text.lines import Line, Styled, dim
from tracer.text.model_nodes import nodes_text
from tracer.text.words import counted, duration, listed

_MOST_FUNCTIONS = 4


def time_lines(changes: list[FunctionTimeChange], everything: bool) -> Iterator[Line]:
    for change in changes[: None if everything else _MOST_FUNCTIONS]:
        yield [f"{change.title}: ", *_figures(change.a, change.b, " a call"), dim(_basis(change))]
        if change.machine:
            yield [f"  {change.machine}"]
        for kernel in change.kernels:
            yield from _kernel_lines(kernel, change.function)
        if change.more_kernels:
            yield [dim(f"  and {counted(change.more_kernels, 'more kernel')}; --all lists them")]
    if len(changes) > _MOST_FUNCTIONS and not everything:
        yield [dim(f"and {counted(len(changes) - _MOST_FUNCTIONS, 'more function')}; --all lists them")]


def compile_lines(change: CompileTimeChange | None) -> Iterator[Line]:
    if change is None:
        return
    totals = f"   (of {duration(change.total_a)} -> {duration(change.total_b)} on the processor in all)"
    yield [f"{change.step}: ", *_figures(change.a, change.b, ""), dim(totals)]
    if change.has_larger_input:
        origin = f"{change.grown_by} made that difference" if change.grown_by else "no one pass made that difference"
        yield [f"  its input went from {change.lines[0]:,} to {change.lines[1]:,} lines of IR; {origin}"]
    elif min(change.lines):
        yield [dim("  its input is about as large in both runs")]


def _basis(change: FunctionTimeChange) -> str:
    return f"   (from {counted(change.count, 'measurement')} a run)"


def _kernel_lines(change: KernelTimeChange, function: str) -> Iterator[Line]:
    if change.kernel != function or change.kernels_in_a != change.kernels_in_b:
        names = dict.fromkeys(listed(each, 50) or "none" for each in (change.kernels_in_a, change.kernels_in_b))
        yield ["  ", Styled(" -> ".join(names), "bold"), ": ", *_figures(change.a, change.b, "")]
    if change.nodes:
        yield [f"    in {nodes_text(change.nodes)}"]
    if change.reference:
        yield ["    its IR first differs after ", Styled(change.reference, "bold")]
    elif change.differs_from_the_start:
        yield ["    its IR differs as the program hands it to the passes"]
    yield from ([f"    {cause}"] for cause in change.causes)


def _figures(a: float, b: float, unit: str) -> Line:
    times = f"{duration(a) if a else 'none'} -> {duration(b) if b else 'none'}{unit}"
    if not (a and b):
        return [times]
    return [
        f"{times}, ",
        Styled(f"{b / a:.1f} times as slow", "red") if b > a else Styled(f"{a / b:.1f} times as fast", "green"),
    ]
