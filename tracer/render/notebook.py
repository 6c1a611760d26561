"""Lines as a notebook shows them: few, and styled in place, since a style sheet would hold for the whole page."""

import itertools
from collections.abc import Iterable

from tracer.render.lines import Line, Styled, dim
from tracer.render.markup import escaped
from tracer.render.words import shortened

_MOST_LINES = 80
_LONGEST_LINE = 300
# Colours that can be read on light and on dark.
_STYLES = {
    "bold": "font-weight:600",
    "dim": "opacity:.65",
    "red": "color:#e5484d",
    "green": "color:#2f9e44",
    "yellow": "color:#b8860b",
    "blue": "color:#3b82f6",
    "cyan": "color:#0e9bb0",
    "magenta": "color:#a463f2",
    "mark": "text-decoration:underline",
    "match": "background:#ffd33d;color:#000",
}


def cell_html(lines: Iterable[Line], for_the_rest: str) -> str:
    """`for_the_rest` says where to see what does not fit."""
    shown = list(itertools.islice(lines, _MOST_LINES + 1))
    if len(shown) > _MOST_LINES:
        shown[-1] = [dim(f"… {for_the_rest}")]
    text = "\n".join(map(_line, shown))
    # MathJax would set what stands between dollar signs as a formula.
    return f'<pre class="tex2jax_ignore mathjax_ignore" style="white-space:pre;overflow-x:auto">{text}</pre>'


def _line(line: Line) -> str:
    parts, room = [], _LONGEST_LINE
    for text, style in (Styled(piece, "") if isinstance(piece, str) else piece for piece in line):
        if text and room > 0:
            content, css = escaped(shortened(text, room)), ";".join(_STYLES[name] for name in style.split())
            parts.append(f'<span style="{css}">{content}</span>' if css else content)
            room -= len(text)
    return "".join(parts)
