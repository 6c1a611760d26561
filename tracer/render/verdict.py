"""A comparison for people: the answer first, and last the next command worth typing."""

import itertools
import shlex
from collections.abc import Iterator

from tracer.compare.results import Comparison, Excerpt, IRDifference, ValueDifference
from tracer.render.lines import Line, Styled, dim
from tracer.render.text_diff import changed_lines
from tracer.render.words import counted, element, listed, outcome_text, told_apart
from tracer.settings.values import shown

_LABEL_WIDTH = 10
_MOST_EXCERPT_LINES = 4
_MOST_REMARKS = 8


def verdict_lines(
    result: Comparison, names: tuple[str, str], flags: list[str], decimals: int, width: int
) -> Iterator[Line]:
    """`names` are what to type for the two runs, and `flags` what the next command needs to find them."""
    a, b = (f"run {name}" for name in names)
    if result.same is None:
        yield [
            Styled(f"inconclusive: no difference found between {a} and {b}, but not all was compared", "yellow bold")
        ]
    else:
        yield [
            Styled(f"{b} is the same as {a}", "green bold")
            if result.same
            else Styled(f"{b} differs from {a}", "red bold")
        ]
    yield []
    width -= _LABEL_WIDTH + 3
    sections: list[tuple[str, Iterator[Line]]] = [
        (
            "settings",
            (
                [f"{each.name}: {shown(each.name, each.a) or 'none'} -> {shown(each.name, each.b) or 'none'}"]
                for each in result.settings
            ),
        ),
        ("versions", ([f"{each.name}: {each.a} -> {each.b}"] for each in result.versions)),
        ("outcome", _outcome(result)),
        ("IR", _ir(result.ir, names, width)),
        ("code", _code(result, width)),
        ("values", _value(result.value, decimals)),
        ("logs", _log(result, width)),
        ("unknown", _remarks([Styled(text, "yellow") for text in result.not_compared])),
        ("notes", _remarks([dim(text) for text in result.notes])),
        (
            "compared",
            iter(
                [
                    [
                        dim(
                            ", ".join(counted(count, noun) for noun, count in result.compared.items() if count)
                            or "nothing"
                        )
                    ]
                ]
            ),
        ),
    ]
    for label, lines in sections:
        yield from _labelled(label, lines)
    if commands := list(_next_commands(result, names)):
        yield []
        yield from _labelled("next", ([shlex.join(["tracer", *command, *flags])] for command in commands))


def _labelled(label: str, lines: Iterator[Line]) -> Iterator[Line]:
    for title, line in zip(itertools.chain([label], itertools.repeat("")), lines, strict=False):
        yield [Styled(title.ljust(_LABEL_WIDTH), "bold"), *line]


def _remarks(remarks: list[Styled]) -> Iterator[Line]:
    yield from ([remark] for remark in remarks[:_MOST_REMARKS])
    if len(remarks) > _MOST_REMARKS:
        yield [dim(f"and {len(remarks) - _MOST_REMARKS} more; --json lists them all")]


def _outcome(result: Comparison) -> Iterator[Line]:
    if result.outcome:
        yield [f"{outcome_text(result.a)} -> {outcome_text(result.b)}"]


def _excerpt(excerpt: Excerpt, width: int) -> Iterator[Line]:
    removed, added = excerpt.removed[:_MOST_EXCERPT_LINES], excerpt.added[:_MOST_EXCERPT_LINES]
    yield from changed_lines(removed, added, width)
    if (rest := excerpt.changed_lines - len(removed) - len(added)) > 0:
        yield [dim(f"  and {counted(rest, 'more changed line')}")]


def _ir(ir: IRDifference | None, names: tuple[str, str], width: int) -> Iterator[Line]:
    if ir is None:
        return
    if ir.pass_name is not None:
        where = f"first differs after {ir.pass_name}"
    else:
        where = f"differs before {ir.reference}, changed outside any pass" if ir.agreeing else "differs before any pass"
    asides = [
        f"inside {ir.inside[-1]}" if ir.inside else "",
        f"only run {names[ir.only_in == 'b']} has this pass" if ir.only_in else "",
        f"it did not finish in run {names[ir.failed_in == 'b']}" if ir.failed_in else "",
        f"{counted(ir.agreeing, 'pass')} before it {'agrees' if ir.agreeing == 1 else 'agree'}" if ir.agreeing else "",
    ]
    aside = "; ".join(filter(None, asides))
    yield [where + (f", in {ir.function}" if ir.function else ""), dim(f"   ({aside})" * bool(aside))]
    yield from _excerpt(ir.excerpt, width)
    if ir.other_functions:
        yield [dim(f"  also in {listed(ir.other_functions)}")]


def _code(result: Comparison, width: int) -> Iterator[Line]:
    if code := result.code:
        yield [f"first differs in {code.function}"]
        if result.ir is None:  # Otherwise the IR has told the story, and far more clearly.
            yield from _excerpt(code.excerpt, width)


def _value(value: ValueDifference | None, decimals: int) -> Iterator[Line]:
    if value is None:
        return
    a, b = told_apart(value.a, value.b, decimals)
    where = {"input": "the input of", "store": "a store of", "field": "the log event"}.get(value.role, "")
    aside = ""
    if value.differing is not None:
        aside = f"   ({value.differing:,} of {counted(value.size or 0, 'element')}"
        aside += f", by at most {value.greatest_error:.2g})" if value.greatest_error else ")"
    yield [
        f"first differ in {f'{where} {value.kernel}'.strip()}, {element(value.buffer, value.index)}: ",
        Styled(a, "red"),
        " -> ",
        Styled(b, "green"),
        dim(aside),
    ]


def _log(result: Comparison, width: int) -> Iterator[Line]:
    if log := result.log:
        yield [f"first differ at this line{'' if log.differing == 1 else f', of {log.differing:,} that do'}"]
        yield from changed_lines([log.a] * (log.a is not None), [log.b] * (log.b is not None), width)  # type: ignore[list-item]


def _next_commands(result: Comparison, names: tuple[str, str]) -> Iterator[list[str]]:
    if ir := result.ir:
        function = ["--function", ir.function] if ir.function and not ir.failed_in else []
        point = (
            ["--before", ir.reference] if ir.pass_name is None or ir.failed_in else ["--after", ir.reference, "--diff"]
        )
        yield ["ir", names[ir.shown_in == "b"], *point, *function]
    elif result.code:
        yield ["code", names[1], "--function", result.code.function]
    if (value := result.value) and value.index is not None and value.logged_call:
        where = ["--call", str(value.logged_call), "--buffer", value.buffer, "--index", ",".join(map(str, value.index))]
        yield ["why", names[1], *where]
    elif value and not result.ir:
        yield ["tensors", names[1]]
    elif not result.ir and not result.code and result.same is not True:
        yield ["show", names[1]]
