"""Lines of output as styled pieces. Users' text is escaped here, at the last step, and nowhere else."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tracer.render.words import printable

_CODES = {
    "bold": "1",
    "dim": "2",
    "red": "31",
    "green": "32",
    "yellow": "33",
    "blue": "34",
    "cyan": "36",
    "mark": "1;4",
}


class Styled(NamedTuple):
    text: str
    style: str


Line = Sequence[str | Styled]


def line_text(line: Line, *, colour: bool = False) -> str:
    pieces = []
    for piece in line:
        text, style = piece if isinstance(piece, Styled) else (piece, "")
        codes = ";".join(_CODES[name] for name in style.split())
        pieces.append(f"\x1b[{codes}m{printable(text)}\x1b[0m" if colour and codes and text else printable(text))
    return "".join(pieces)


def plain_text(lines: Iterable[Line]) -> str:
    return "".join(line_text(line) + "\n" for line in lines)


def dim(text: str) -> Styled:
    return Styled(text, "dim")


def status_word(status: str) -> Styled:
    return Styled(status, {"ok": "green", "running": "cyan"}.get(status, "red"))


def verbatim(text: str) -> Iterator[Line]:
    return ([line] for line in text.removesuffix("\n").split("\n"))


def table(header: Sequence[str], rows: Iterable[Line], right: Sequence[int] = ()) -> Iterator[Line]:
    """Aligned columns; those numbered in `right` are flush right."""
    cells = [[cell if isinstance(cell, Styled) else Styled(cell, "") for cell in row] for row in rows]
    cells.insert(0, [dim(title) for title in header])
    widths = [max(len(printable(row[column].text)) for row in cells) for column in range(len(header))]
    for row in cells:
        line: list[str | Styled] = []
        for column, cell in enumerate(row):
            padding = " " * (widths[column] - len(printable(cell.text)))
            line += [padding, cell, "  "] if column in right else [cell, padding, "  "]
        while line and not (line[-1].text if isinstance(line[-1], Styled) else line[-1]).strip():
            line.pop()
        yield line
