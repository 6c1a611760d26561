"""Small pieces of text: numbers, times, fields, and users' text made safe for a terminal."""

import functools
import itertools
import math
import os
import re
import signal
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

if TYPE_CHECKING:
    from tracer.store.database.catalog import RunInfo
    from tracer.store.format.records import Place


# Control characters, and those that reorder or break a line. Tabs stay.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Not inside a longer path, nor as a closing tag; but after a compiler's -I or -L.
_STARTS_A_PATH = r"(?:(?<![\w.~<-])(?<!&lt;)|(?<=-[A-Z]))"
_ENDS_A_NAME = r"(?![\w-]|\.\w)"


def printable(text: str) -> str:
    """One line of text in which nothing can steer a terminal."""
    return text if text.isprintable() else _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    if count != 1:
        noun = f"{noun[:-1]}ies" if noun.endswith("entry") else f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun}"


def counted_with(count: int, noun: str, singular_verb: str, plural_verb: str) -> str:
    return f"{counted(count, noun)} {singular_verb if count == 1 else plural_verb}"


def listed(names: list[str], width: int = 50) -> str:
    """As many of the names as fit in about this width, and at least one."""
    fitting = max(sum(total <= width for total in itertools.accumulate(len(name) + 2 for name in names)), 1)
    rest = len(names) - fitting
    return ", ".join(names[:fitting]) + (f" and {rest} more" if rest > 0 else "")


def phrases(parts: Iterable[object], separator: str) -> str:
    """Joins those parts that are text, so that each can be written as `condition and "phrase"`."""
    return separator.join(part for part in parts if part and isinstance(part, str))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def clock_time(started: str) -> str:
    """A time in ISO 8601, cut down to the second."""
    return started[:19].replace("T", " ")


def number(value: Any, decimals: int) -> str:
    """A value to so many decimals; with an exponent where it would read as zero, or be very long."""
    if not isinstance(value, float) or not math.isfinite(value):
        return str(value)
    fixed = f"{value:.{decimals}f}"
    return f"{value:.{decimals}e}" if abs(value) >= 1e9 or (value and not float(fixed)) else fixed


def decimals_apart(a: Any, b: Any, decimals: int) -> int:
    """As many decimals as it takes to see that two values differ, and at least those given."""
    while number(a, decimals) == number(b, decimals) and decimals < 40 and repr(a) != repr(b):
        decimals += 1
    return decimals


def told_apart(a: Any, b: Any, decimals: int) -> tuple[str, str]:
    decimals = decimals_apart(a, b, decimals)
    return number(a, decimals), number(b, decimals)


def element(buffer: str, index: tuple[int, ...] | list[int] | None) -> str:
    return buffer if index is None else f"{buffer}[{', '.join(map(str, index)) or '()'}]"


def path_text(path: str | os.PathLike[str]) -> str:
    """Relative to the working folder, if it lies inside."""
    absolute = os.path.abspath(path)
    return absolute.removeprefix(os.path.join(os.getcwd(), "")) if os.path.isabs(path) else os.fspath(path)


def place_text(place: "Place | None") -> str:
    return f"{path_text(place.file)}:{place.line}" if place else ""


def outcome_text(run: "RunInfo") -> str:
    if run.is_snapshot:
        return "running (snapshot)"
    if run.exit_code is None or run.status == "ok":
        return run.status
    if run.status == "failed":
        return f"failed with status {run.exit_code}"
    name = next((each.name for each in signal.Signals if each == run.exit_code - 128), f"signal {run.exit_code - 128}")
    return f"{run.status} by {name}"


def circumstances(run: "RunInfo") -> str:
    facts = run.facts
    about = [
        clock_time(run.started) + " UTC",
        facts.get("tvm") and f"TVM {facts['tvm']}",
        facts.get("tilelang") and f"tilelang {facts['tilelang']}",
        facts.get("python") and f"Python {facts['python']}",
        facts.get("host") and f"on {facts['host']}",
        facts.get("git_commit") and f"commit {facts['git_commit'][:10]}",
    ]
    return phrases(about, ", ")


def with_tilde(text: str) -> str:
    """For plain text, Markdown and HTML."""
    for home in _spellings(os.environ.get("HOME")):
        if home in text:
            text = re.sub(_STARTS_A_PATH + re.escape(home) + _ENDS_A_NAME, "~", text)
    return text


def link_without_home(address: str, report_folder: str) -> str | None:
    """No browser follows `~`. So a link into the home folder is relative, or from outside that folder there is none."""
    path, _, fragment = address.removeprefix("file://").partition("#")
    if not (address.startswith("file://") and _is_at_home(unquote(path))):
        return address
    return f"{quote(os.path.relpath(unquote(path), report_folder))}#{fragment}" if _is_at_home(report_folder) else None


def _is_at_home(path: str) -> bool:
    return any(f"{path}/".startswith(f"{home}/") for home in _spellings(os.environ.get("HOME")))


@functools.cache
def _spellings(variable: str | None) -> list[str]:
    """Longest first. A home folder that is the root has none."""
    import html  # Its table of entities is slow to load.

    home = os.path.expanduser("~") if variable is None else variable
    paths = {os.path.normpath(home), os.path.realpath(home)} - {"/"} if os.path.isabs(home) else set()
    return sorted(paths | set(map(html.escape, paths)), key=len, reverse=True)
