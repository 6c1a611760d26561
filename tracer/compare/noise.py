"""What differs between two runs of one program by chance: times, addresses and temporary paths."""

import re
from collections.abc import Container

_FRACTION = r"\d+\.\d+(?:e[-+]?\d+)?"
_TIME_WORD = r"(?:(?<![a-z])(?:(?:run)?time|elapsed|took|latency|duration|seconds|secs)|_ms|_us|_ns|_s)"
_NOISE = re.compile(
    "|".join(
        [
            r"(?<!\w\[)\b(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?",
            rf"\b(?:{_FRACTION} ?s|(?:{_FRACTION}|\d+) ?(?:ns|us|µs|ms|secs?|(?:milli|micro)?seconds?))\b",
            rf"{_TIME_WORD}\b(?: ?\(\w+\))?[\"':= ]+{_FRACTION}",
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
_NAME_LENGTH = 8
_POSSIBLE_NAMES = re.compile(rf"[a-z0-9_]{{{_NAME_LENGTH},}}")
_TIMING_HEADER = re.compile(r"mean \(ms\)\s+median \(ms\)")


def without_noise(text: str, temporary_names: Container[str] = (), line_before: str = "") -> str:
    def without_names(word: re.Match[str]) -> str:
        pieces = (word[0][at : at + _NAME_LENGTH] for at in range(len(word[0]) - _NAME_LENGTH + 1))
        name = next((piece for piece in pieces if piece in temporary_names), None)
        return word[0].replace(name, "…") if name else word[0]

    if _TIMING_HEADER.search(line_before):  # The table that time_evaluator's result prints as.
        return re.sub(rf"\s*{_FRACTION}\s*", "…", text)
    text = _NOISE.sub("…", text)
    return _POSSIBLE_NAMES.sub(without_names, text) if temporary_names else text
