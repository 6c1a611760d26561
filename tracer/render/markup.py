"""Lines as HTML. Users' text is escaped here."""

import html

from tracer.render.lines import Line, Link, Styled
from tracer.render.words import printable


def escaped(text: str) -> str:
    return html.escape(printable(text))


def line_html(line: Line) -> str:
    return "".join([escaped(piece) if isinstance(piece, str) else _piece(piece) for piece in line])


def diff_line_html(line: Line) -> str:
    """A line of a unified diff. Its colour is set once, since a report holds tens of thousands."""
    tag = {"+ ": "ins", "- ": "del"}.get(line[0].text) if isinstance(line[0], Styled) else None
    if tag is None:
        return line_html(line) + "\n"
    inner = {"match": "<mark>{}</mark>", "red mark": "<b>{}</b>", "green mark": "<b>{}</b>"}
    pieces = (piece for piece in line if isinstance(piece, Styled) and piece.text)
    return f"<{tag}>{''.join(inner.get(style, '{}').format(escaped(text)) for text, style in pieces)}</{tag}>"


def _piece(piece: Styled) -> str:
    text = escaped(piece.text)
    if isinstance(piece, Link):
        return f'<a href="{html.escape(piece.address)}">{text}</a>'
    if piece.style == "match":
        return f"<mark>{text}</mark>"
    return f'<span class="{piece.style}">{text}</span>' if piece.style and text else text
