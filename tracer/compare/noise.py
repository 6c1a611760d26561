"""What differs between two runs of one program by chance: times, addresses and temporary paths."""

import functools
import re
from collections.abc import Container

_FRACTION = r"\d+(?:\.\d+(?:e[-+]?\d+)?|e-\d+)"
_TIME_WORD = r"(?:(?<![a-z])(?:(?:run)?time|elapsed|took|latency|duration|seconds|secs)|_ms|_us|_ns|_s)"
_NOISE = re.compile(
    "|".join(
        [
            r"(?<!\w\[)\b(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?",
            rf"\b(?:{_FRACTION} ?s|(?:{_FRACTION}|\d+) ?(?:ns|us|µs|ms|secs?|(?:milli|micro)?seconds?))\b",
            rf"{_TIME_WORD}\b(?: ?\(\w+\))?[\"':= ]+{_FRACTION}",
            r"\btimedelta\([\w=, -]*\d\)",
            r"\bat 0x[0-9a-f]+\b",
            # Where Linux puts the heap, the stack and libraries.
            r"\b0x(?:5[5-9a-f]|6[0-5]|7[0-9a-f]|aa|ff)[0-9a-f]{10}\b",
            # The random part only, so that a file inside such a folder is still compared.
            r"/tmp[a-z0-9_]{8}(?![a-z0-9])",
            r"/tmp\.[a-z0-9]{10}\b",
            r"/pytest-\d+",
        ]
    ),
    re.IGNORECASE,
)
# With all digits zeroed, each of those holds one of these, which are far quicker to look for.
_SIGN_OF_NOISE = re.compile(r"0(?::00|\.0|e-| ?[nuµms])|/tmp|/pytest|timedelta", re.IGNORECASE)
_NAME_LENGTH = 8
_POSSIBLE_NAMES = re.compile(rf"[a-z0-9_]{{{_NAME_LENGTH},}}")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_MASK = b"\xff"

TIMING_HEADER = "median (ms)"  # Of the table that time_evaluator's result prints as.


def without_noise(text: str, temporary_names: Container[str] = ()) -> str:
    return _without_names(_NOISE.sub("…", text), temporary_names)


def _without_names(text: str, temporary_names: Container[str]) -> str:
    def masked(word: re.Match[str]) -> str:
        pieces = (word[0][at : at + _NAME_LENGTH] for at in range(len(word[0]) - _NAME_LENGTH + 1))
        name = next((piece for piece in pieces if piece in temporary_names), None)
        return word[0].replace(name, "…") if name else word[0]

    return _POSSIBLE_NAMES.sub(masked, text) if temporary_names else text


def without_timings(text: str) -> str:
    return re.sub(rf"\s*{_FRACTION}\s*", "…", text)


class Noise:
    """Masks many lines. Lines that differ only in digits have their noise in the same places, so it is found once."""

    def __init__(self, temporary_names: frozenset[str]) -> None:
        self.names = temporary_names
        self._zeroed_names = {name.encode().translate(_DIGITS_TO_ZERO).decode() for name in temporary_names}
        self._quiet_spans = functools.lru_cache(maxsize=1 << 16)(self._find_quiet_spans)

    def may_be_in(self, lines: list[bytes]) -> bool:
        shapes = set(_MASK.join(lines).translate(_DIGITS_TO_ZERO).split(_MASK))
        return any(self._quiet_spans(shape) != [(0, len(shape))] for shape in shapes)

    def masked(self, line: bytes) -> bytes:
        if (spans := self._quiet_spans(line.translate(_DIGITS_TO_ZERO))) is None:
            return without_noise(line.decode(errors="replace"), self.names).encode().replace("…".encode(), _MASK)
        return line if len(spans) == 1 else _MASK.join([line[start:end] for start, end in spans])

    def _find_quiet_spans(self, shape: bytes) -> list[tuple[int, int]] | None:
        """The stretches between the noise; None where it takes the very digits to tell."""
        text = shape.decode(errors="replace")
        if "0x" in text.lower() or _without_names(text, self._zeroed_names) != text:
            return None
        if not _SIGN_OF_NOISE.search(text):
            return [(0, len(shape))]
        edges = [len(text[:edge].encode()) for found in _NOISE.finditer(text) for edge in found.span()]
        return list(zip([0, *edges[1::2]], [*edges[::2], len(shape)], strict=True))
