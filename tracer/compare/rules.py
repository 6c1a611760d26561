"""What a comparison looks at, and what it lets pass."""

import decimal
import math
import re
from typing import Literal, get_args

import msgspec

from tracer.errors import TracerError, unknown
from tracer.settings.patterns import compile_pattern
from tracer.settings.schema import Settings

Part = Literal["ir", "values", "logs", "time"]

SETTINGS_OF_DIFF = (
    "diff_atol",
    "diff_rtol",
    "diff_ignore_pattern_pcre",
    "diff_mask",
    "diff_max_distance_factor",
    "debug_scope_id_pairs",
    "prev_run_prefix",
)
_DECIMALS = decimal.Context(traps=[])  # An exponent out of range gives a NaN or an inf, and no exception.


class Focus(msgspec.Struct, frozen=True):
    """The parts to compare. With `everything`, all differences are kept, and not only the first of each kind.

    If it `caps_values`, the tensors are measured only up to the usual limit even then.
    """

    only: str | None = None
    pass_name: str | None = None
    function: str | None = None
    kernel: str | None = None
    everything: bool = False
    node: str | None = None
    caps_values: bool = False

    def __post_init__(self) -> None:
        if self.only not in (None, *get_args(Part)):
            raise unknown("part of a run", str(self.only), get_args(Part))
        if self.only and (other := sorted(self._implied() - {self.only})):
            names = "a pass or a function" if other[0] == "ir" else "a kernel or a node"
            raise TracerError(f"{names} narrows the {other[0]}, but only the {self.only} is asked for. Leave one out.")

    @property
    def measures_all(self) -> bool:
        return self.everything and not self.caps_values

    @property
    def calls(self) -> str:
        """The kernel and the node to which the values are narrowed, in words. Empty if they are not."""
        return ", kernel ".join(filter(None, (self.node, self.kernel)))

    def covers(self, part: Part) -> bool:
        return part == self.only if self.only else part in (self._implied() or get_args(Part))

    def _implied(self) -> set[str]:
        narrowing = [("ir", self.pass_name), ("ir", self.function), ("values", self.kernel), ("values", self.node)]
        return {part for part, name in narrowing if name is not None}


class Tolerance(msgspec.Struct, frozen=True):
    """Two numbers agree if `|a - b| <= absolute + relative * max(|a|, |b|)`, which is the same either way round."""

    absolute: float = 0.0
    relative: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.absolute or self.relative)

    def allows(self, a: str, b: str) -> bool:
        """Of two numbers as they are written, which may have more digits than a float holds."""
        x, y = decimal.Decimal(a, _DECIMALS), decimal.Decimal(b, _DECIMALS)
        distance, size = abs(float(_DECIMALS.subtract(x, y))), max(abs(float(x)), abs(float(y)))
        return math.isfinite(distance) and distance <= self.absolute + self.relative * size


class IgnorePattern:
    """Takes the matches of `diff_ignore_pattern_pcre` out of lines."""

    def __init__(self, text: str) -> None:
        self._pattern = compile_pattern(text, "diff_ignore_pattern_pcre")

    def line(self, text: str) -> str | None:
        """None if nothing is left of the line, which then does not count as one."""
        rest = self._pattern.removed_from(text)
        return rest if rest.strip() or rest == text else None

    def lines(self, texts: list[str]) -> list[str]:
        return [rest for text in texts if (rest := self.line(text)) is not None]


def forced_pairs(settings: Settings) -> list[tuple[int, int]]:
    ids = list(map(int, re.findall(r"\d+", settings.debug_scope_id_pairs or "")))
    return list(dict.fromkeys(zip(ids[::2], ids[1::2], strict=True)))
