"""Differences in values, for people."""

import copy
from collections.abc import Iterator, Sequence

from tracer.compare.results import Caller, ValueDifference
from tracer.render.diff.layout import Content, Hunks
from tracer.text.lines import Line, Styled, dim, table
from tracer.text.model_nodes import last_node_text, nodes_text
from tracer.text.stores import Naming
from tracer.text.words import counted, decimals_apart, element, phrases, shortened, told_apart

_GROWTH_ROWS = 5
_PLACES = {"input": "the input of ", "constant": "a constant of ", "store": "a store of ", "field": "the log event "}


def element_text(value: ValueDifference, decimals: int, arrow: str = " -> ") -> str:
    """Such as `C[0, 3]: 1.41 -> 1.42`."""
    return f"{element(value.buffer, value.index)}: {arrow.join(told_apart(value.a, value.b, decimals))}"


def value_text(value: ValueDifference, decimals: int) -> str:
    return f"first differ in {phrases([_place(value), _call(value)], ', ')}, {element_text(value, decimals)}"


def value_contents(value: ValueDifference, earlier: str, naming: Naming) -> Iterator[Content]:
    """`earlier` is the name of run `a`."""
    a, b = told_apart(value.a, value.b, naming.decimals)
    noun = "sampled element" if value.is_sample else "element"
    count = f"   ({value.differing:,} of {counted(value.size or 0, noun)})" if value.differing else ""
    if place := _place(value):
        yield ["first differ in ", Styled(place, "bold")]
    where = f"{'  ' if place else 'first differ in '}{_call(value)}, {element(value.buffer, value.index)}: "
    yield [where, Styled(a, "red"), " -> ", Styled(b, "green"), dim(count)]
    about = [
        value.caller and f"call {value.call}, in {_caller(value, with_step=False)}",
        value.step and not value.caller and f"call {value.call}",
        value.nodes and not _nodes(value) and f"the value of {nodes_text(value.nodes)}",
        value.graph_value and f"graph value {value.graph_value}",
        value.kernel_in_a and f"from {value.kernel_in_a} in run {earlier}",
        value.dtypes and " -> ".join(value.dtypes),
    ]
    errors = [
        value.greatest_error is not None and f"greatest error {value.greatest_error:.2g}",
        value.relative_error is not None and f"relative {value.relative_error:.2g}",
        value.ulp_error is not None and f"{_ulps(value)} ULP",
        value.nonfinite and f"{value.nonfinite:,} with a NaN or inf on one side",
    ]
    yield from ([dim(f"  {text}")] for text in (phrases(about, "; "), phrases(errors, ", ")) if text)
    if value.is_hashed:
        how = f"; to keep them, record both runs again with --record-in-full={value.record_in_full}"
        yield [f"  its values were hashed and not kept{how if value.record_in_full else ''}"]
    if (worst := value.worst) and worst.at != value.index:
        a, b = told_apart(worst.a, worst.b, naming.decimals)
        yield [dim(f"  worst in {element(value.buffer, worst.at)}: {a} -> {b}")]
    if value.stores:
        precise, (old, new) = copy.copy(naming), value.stores
        precise.decimals = decimals_apart(old.new, new.new, naming.decimals)
        yield Hunks.of([precise.store(old)], [precise.store(new)])


def growth_lines(tensors: Sequence[ValueDifference]) -> Iterator[Line]:
    """A few outputs of kernels: the first, the first past the tolerance, the last, and the steepest between."""
    outputs = [each for each in tensors if each.role == "output" and each.caller and each.size]
    if len(outputs) < 2:
        return
    rises = {}
    peaks: dict[Caller | None, float] = {}  # An error grows within one call of a function.
    for position, each in enumerate(outputs):
        error = float("inf") if each.nonfinite else each.greatest_error or 0.0
        if error > (peak := peaks.get(each.caller, 0.0)) > 0:
            rises[position] = error / peak
        peaks[each.caller] = max(peak, error)
    first_beyond = next((position for position, each in enumerate(outputs) if not each.is_tolerated), 0)
    wanted = dict.fromkeys([0, first_beyond, len(outputs) - 1, *sorted(rises, key=rises.__getitem__, reverse=True)])
    yield from error_table([outputs[position] for position in sorted(list(wanted)[:_GROWTH_ROWS])])


def error_table(tensors: Sequence[ValueDifference], decimals: int | None = None) -> Iterator[Line]:
    """With `decimals`, it has the first element of each too."""
    has_nodes = any(each.nodes for each in tensors)

    def row(each: ValueDifference) -> Line:
        name = each.kernel + (f" ({each.role})" if each.role != "output" else "")
        differing = "" if each.size is None else f"{each.differing:,} of {each.size:,}"
        differing += " sampled" if differing and each.is_sample else ""
        errors = ("" if error is None else f"{error:.1e}" for error in (each.greatest_error, each.relative_error))
        cells = [
            str(each.call or ""),
            *([last_node_text(each.nodes)] if has_nodes else []),
            shortened(name, 44),
            _caller(each),
            each.graph_value or "",
            differing,
        ]
        first = decimals is not None and not each.is_tolerated and element_text(each, decimals)
        cells += [*errors, _ulps(each), phrases([first, each.nonfinite and f"{each.nonfinite:,} NaN or inf"], "; ")]
        return [Styled(cell, "dim" if each.is_tolerated else "") for cell in cells]

    header = [
        "call",
        *(["node"] if has_nodes else []),
        "kernel",
        "in",
        "value",
        "differing",
        "error",
        "relative",
        "ULP",
    ]
    return table(
        [*header, "" if decimals is None else "first"],
        map(row, tensors),
        right=[0, *range(len(header) - 4, len(header))],
    )


def _caller(value: ValueDifference, *, with_step: bool = True) -> str:
    step = f"step {value.step.number}" if value.step and with_step else ""
    if not value.caller:
        return step
    return f"{step and f'{step} of '}{shortened(value.caller.function, 24)} (call {value.caller.call})"


def _place(value: ValueDifference) -> str:
    return phrases([value.step and str(value.step), _nodes(value)], ", ")


def _nodes(value: ValueDifference) -> str:
    """None for the result of a whole function, in which a difference may have begun anywhere."""
    return "" if value.role == "output" and not value.caller else nodes_text(value.nodes)


def _call(value: ValueDifference) -> str:
    noun = "kernel " if value.nodes and value.caller else ""
    return f"{_PLACES.get(value.role, '')}{noun}{value.kernel}"


def _ulps(value: ValueDifference) -> str:
    if value.ulp_error is None:
        return ""
    return f"{value.ulp_error:,}" if value.ulp_error < 10**6 else f"{value.ulp_error:.1e}"
