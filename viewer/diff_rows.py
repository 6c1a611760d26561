"""Two texts side by side and in colour, as the page scrolls through them: an outline, then the rows on screen."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token

from tracer.compare.sequences import Stretch
from tracer.errors import TracerError
from tracer.render.diff.texts import Words, changed_row, paired_lines
from tracer.text.lines import Styled
from tracer.text.words import printable
from tracer.viewer.request import ApiRequest

_MOST_ROWS = 1000
_LEXERS = {"tvmscript": "python", "source": "python", "llvm": "llvm", "mlir": "llvm", "cuda": "cuda", "text": "text"}
_STYLES = {
    Token.Keyword.Type: "type",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.String: "string",
    Token.Number: "number",
    Token.Comment: "comment",
    Token.Name.Function: "callee",
    Token.Name.Decorator: "callee",
    Token.Name.Variable.Global: "callee",
}
_LONGEST_COLOURED_LINE = 2000


class _Row(NamedTuple):
    """`kind` is `@` for a function's heading, `=`, `~`, `-` or `+`. Lines count from 1 in their function."""

    kind: str
    function: str
    a: str | None
    b: str | None
    line_a: int = 0
    line_b: int = 0


class DiffRows:
    def __init__(self, language: str, functions: Iterable[tuple[str, list[Stretch]]]) -> None:
        self._language = language
        self._rows: list[_Row] = []
        for function, stretches in functions:
            self._rows.append(_Row("@", function, None, None))
            line_a = line_b = 0
            for each in stretches:
                for a, b in zip(each.a, each.b, strict=True) if each.same else paired_lines(each.a, each.b):
                    line_a, line_b = line_a + (a is not None), line_b + (b is not None)
                    kind = "=" if each.same else "+" if a is None else "-" if b is None else "~"
                    self._rows.append(_Row(kind, function, a, b, line_a, line_b))

    def answer(self, request: ApiRequest) -> dict[str, Any]:
        """The `rows` that were asked for; with none, the outline."""
        if not (wanted := request.numbers("rows")):
            return {
                "kinds": "".join(row.kind for row in self._rows),
                "lengths": [max(len(_shown(row.a or "")), len(_shown(row.b or ""))) for row in self._rows],
            }
        if len(wanted) > _MOST_ROWS or not all(0 <= number < len(self._rows) for number in wanted):
            raise TracerError(f"ask for up to {_MOST_ROWS} of the {len(self._rows)} rows. Reload the page.")
        return {"rows": [self._row(self._rows[number]) for number in wanted]}

    def _row(self, row: _Row) -> dict[str, Any]:
        a, b = (None if text is None else _shown(text) for text in (row.a, row.b))
        words = ([(a or "", False)], [(b or "", False)]) if row.kind == "=" else changed_row(a, b)[:2]

        def side(words: Words | None, line: int) -> dict[str, Any] | None:
            return None if words is None else {"line": line, "pieces": in_colour(words, self._language)}

        left = side(words[0], row.line_a)
        right = left | {"line": row.line_b} if left and a == b else side(words[1], row.line_b)
        return {"function": printable(row.function), "a": left, "b": right}


def _shown(line: str) -> str:
    return line if line.isprintable() else printable(line).expandtabs(4)


def in_colour(words: Words, language: str) -> list[Styled]:
    """The line in pieces that each have one colour, and are marked or not."""
    line = "".join(text for text, _ in words)
    if len(line) > _LONGEST_COLOURED_LINE:
        return [Styled(text, "mark" if mark else "") for text, mark in words]
    marks = (mark for text, mark in words for _ in text)
    characters = zip(line, _styles(line, language), marks, strict=False)
    return [
        Styled("".join(each[0] for each in group), f"{style} mark".strip() if mark else style)
        for (style, mark), group in itertools.groupby(characters, lambda each: each[1:])
    ]


def _styles(line: str, language: str) -> Iterator[str]:
    """One for each character."""
    for at, token, text in _lexer(language).get_tokens_unprocessed(line + "\n"):
        kinds = token.split()  # From the most general to itself.
        is_called = Token.Name in kinds and line.startswith("(", at + len(text))
        style = "callee" if is_called else next((style for kind, style in _STYLES.items() if kind in kinds), "")
        yield from itertools.repeat(style, len(text))


@functools.cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(_LEXERS.get(language, "c"))
