"""Users' regular expressions: checked before use, and stopped when they run away."""

import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from tracer.errors import TracerError

if TYPE_CHECKING:
    import regex

_SECONDS_A_TEXT = 2.0
_LONGEST_PATTERN = 10_000
_MOST_REPEATS = 100_000
# Over many texts, a pattern is stopped when it has taken this long in all, and this much more for each character.
_SECONDS_IN_ALL, _SECONDS_A_CHARACTER = 5.0, 5e-6

# PCRE's syntax that the engine refuses or, worse, reads as plain letters; and what to write instead.
_LACKING = {
    r"\\[QE]": "put a backslash before each special character",
    r"\\k[<{']|\\g[{'\d-]": r"write \1 or (?P=name)",
    r"\\[xo]\{": r"write \xHH, \uHHHH or the character itself",
    r"\\e": r"write \x1b",
    r"\\c.": r"write the character's code, such as \x01",
    r"\\N(?!\{[A-Za-z])|\\V": r"write [^\n]",
    r"\\H": r"write [^ \t]",
    r"\\C": "write (?s:.)",
    r"\(\?[a-z]*U[a-z]*[:)]": "make each repeat lazy, as in .*?",
    r"\(\?'": "write (?P<name>…)",
    r"\(\?n[:)]": "write (?:…) for each group",
    r"\(\?(?:J\)|C\d*\)|\^)|\(\*(?:UTF8?|UCP)\)": "leave it out",
    r"\(\*(?:ACCEPT|COMMIT|THEN)": "use (?>…), (*PRUNE) or (*SKIP)",
    r"\[\[:[<>]:\]\]": r"write \b",
}

Result = TypeVar("Result")


class Pattern:
    """A compiled pattern. `where` names its origin in errors."""

    def __init__(self, compiled: "regex.Pattern[str]", where: str) -> None:
        self._compiled = compiled
        self._where = where
        self._seconds_left = _SECONDS_IN_ALL

    def search(self, text: str) -> "regex.Match[str] | None":
        return self._limited(lambda: self._compiled.search(text, timeout=_SECONDS_A_TEXT), text)

    def spans(self, text: str) -> list[tuple[int, int]]:
        matches = self._compiled.finditer(text, timeout=_SECONDS_A_TEXT)
        return self._limited(lambda: [found.span() for found in matches], text)

    def removed_from(self, text: str) -> str:
        return self._limited(lambda: self._compiled.sub("", text, timeout=_SECONDS_A_TEXT), text)

    def _limited(self, work: Callable[[], Result], text: str) -> Result:
        started = time.perf_counter()
        try:
            result = work()
        except TimeoutError:
            raise self._ran_away(f"ran for over {_SECONDS_A_TEXT:g} seconds on one text") from None
        spent = min(time.perf_counter() - started, _SECONDS_A_TEXT)  # The process may have been stopped meanwhile.
        self._seconds_left += _SECONDS_A_CHARACTER * (len(text) + 20) - spent
        if self._seconds_left < 0:
            raise self._ran_away("is too slow on line after line")
        return result

    def _ran_away(self, how: str) -> TracerError:
        return TracerError(
            f"{self._where}: the pattern {self._compiled.pattern!r} {how}. "
            "Simplify it; repeats inside repeats are the usual cause."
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
    _refuse_pcre_only(text, where)
    try:
        return Pattern(regex.compile(text), where)
    except regex.error as error:
        raise TracerError(f"{where}: bad pattern {text[:200]!r}: {error}.") from None
    except RecursionError:
        raise TracerError(f"{where}: the pattern is nested too deeply. Simplify it.") from None


def _refuse_pcre_only(text: str, where: str) -> None:
    # Other escapes and plain sets are matched too, so that nothing starts inside one.
    for found in re.finditer("|".join(f"({syntax})" for syntax in _LACKING) + r"|\\.|\[[^\[\]\\]*\]", text):
        if found.lastindex:
            advice = list(_LACKING.values())[found.lastindex - 1]
            raise TracerError(
                f"{where}: {found[0]} in {text[:200]!r} is PCRE syntax that Python's regex package lacks. "
                f"Instead, {advice}."
            )
