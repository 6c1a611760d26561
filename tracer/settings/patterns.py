"""Users' regular expressions: checked before use, and stopped when they run away."""

import re
from typing import TYPE_CHECKING

from tracer.errors import TracerError

if TYPE_CHECKING:
    import regex

_SECONDS_A_TEXT = 2.0
_LONGEST_PATTERN = 10_000
_MOST_REPEATS = 100_000


class Pattern:
    """A compiled pattern. `where` names its origin in errors."""

    def __init__(self, compiled: "regex.Pattern[str]", where: str) -> None:
        self._compiled = compiled
        self._where = where

    def search(self, text: str) -> "regex.Match[str] | None":
        try:
            return self._compiled.search(text, timeout=_SECONDS_A_TEXT)
        except TimeoutError:
            raise self._ran_away() from None

    def removed_from(self, text: str) -> str:
        try:
            return self._compiled.sub("", text, timeout=_SECONDS_A_TEXT)
        except TimeoutError:
            raise self._ran_away() from None

    def _ran_away(self) -> TracerError:
        return TracerError(
            f"{self._where}: the pattern {self._compiled.pattern!r} ran for over {_SECONDS_A_TEXT:g} "
            "seconds on one text. Simplify it; repeats inside repeats are the usual cause."
        )


def compile_pattern(text: str, where: str) -> Pattern:
    import regex  # Most runs have no pattern, and need not wait for this import.

    if len(text) > _LONGEST_PATTERN:
        raise TracerError(f"{where}: the pattern is longer than {_LONGEST_PATTERN:,} characters. Shorten it.")
    # The engine writes counted repeats out in memory, and nested ones multiply.
    repeats = 1
    for count in re.findall(r"(\)?)\{0*(\d{1,12})", text):
        repeats = repeats * max(int(count[1]), 1) if count[0] else max(repeats, int(count[1]))
    if repeats > _MOST_REPEATS:
        raise TracerError(f"{where}: the pattern asks for over {_MOST_REPEATS:,} repeats. Use + or *.")
    try:
        return Pattern(regex.compile(text), where)
    except regex.error as error:
        raise TracerError(f"{where}: bad pattern {text[:200]!r}: {error}.") from None
    except RecursionError:
        raise TracerError(f"{where}: the pattern is nested too deeply. Simplify it.") from None
