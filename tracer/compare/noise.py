"""What differs between two runs of one program by chance: times, addresses and temporary paths."""

import re

_FRACTION = r"\d+\.\d+(?:e[-+]?\d+)?"
_TIME_WORD = r"(?:time|elapsed|took|latency|duration|seconds|secs|_ms|_us|_s)"
_NOISE = re.compile(
    "|".join(
        [
            r"(?<!\w\[)\b(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?",
            rf"\b(?:{_FRACTION}|\d+) ?(?:ns|us|µs|ms|s|secs?|seconds?|milliseconds?|microseconds?)\b",
            rf"{_TIME_WORD}\b(?: ?\(\w+\))?[\"':= ]+{_FRACTION}",
            r"\bat 0x[0-9a-f]+\b",
            r"\b0x[0-9a-f]{12}\b",
            # The random part only, so that a file inside such a folder is still compared.
            r"/(?:tmp|tracer-)[a-z0-9_]{8}(?![a-z0-9])",
            r"/tmp\.[a-z0-9]{6,10}\b",
            r"(?<=/tmp/)[\w.-]*?[-_.][a-z0-9_]{8}(?=[/\s\"',)]|\.\w+|$)",
            r"/pytest-\d+",
        ]
    ),
    re.IGNORECASE,
)


def without_noise(text: str) -> str:
    return _NOISE.sub("…", text)
