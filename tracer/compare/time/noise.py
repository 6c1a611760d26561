"""Telling a change of time from noise.

Noise only ever adds time, so two runs are compared by the quicker half of their measurements.
"""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

LEAST_COUNT = 3
_LEAST_RATIO = 1.2  # Two processes differ by less for no reason but where their memory lies.
_COARSEST_RATIO = 1.5  # With more noise than would hide this, no change is ruled out.
_NOISE_FACTOR = 3
_QUANTILES = (0.0, 0.1, 0.25, 0.5)


class Measurement(NamedTuple):
    """`a` and `b` are typical seconds. `ratio` is the least of the ratios at several quantiles, or 1 if they disagree.

    `threshold` is the least ratio that is beyond the noise, and `samples` the number of times in the run with fewer.
    `ratio_of_means` is at least 1. It shows a change of the slow calls alone, which cannot be told from noise.
    """

    a: float
    b: float
    ratio: float
    threshold: float
    samples: int
    ratio_of_means: float

    @property
    def have_like_means(self) -> bool:
        return self.ratio_of_means < _COARSEST_RATIO

    @property
    def is_precise(self) -> bool:
        return self.samples >= LEAST_COUNT and self.threshold <= _COARSEST_RATIO and self.have_like_means

    def is_change(self, drift: float = 1.0) -> bool:
        """`drift` is the ratio by which code that is the same in both runs has moved. It may explain part of this."""
        if self.samples < LEAST_COUNT:
            return False
        if self.ratio >= 1:
            return self.ratio / max(drift, 1.0) >= self.threshold
        return self.ratio / min(drift, 1.0) <= 1 / self.threshold


def measure(a: Sequence[float], b: Sequence[float], *, are_alike: bool = True) -> Measurement:
    """Each has at least one time, in the order of the calls. Unless those `are_alike`, the slowest is no stray."""
    wholes = a, b
    # The first call also fills caches and pages.
    a, b = (each[1:] if len(each) > LEAST_COUNT else each for each in (a, b))
    ratios = [_quantile(b, at) / max(_quantile(a, at), 1e-9) for at in _QUANTILES]
    ratio = min(ratios) if min(ratios) > 1 else max(ratios) if max(ratios) < 1 else 1.0
    threshold = max(_LEAST_RATIO, 1 + _NOISE_FACTOR * max(_roughness(a), _roughness(b)))
    low, high = sorted(map(statistics.fmean, [sorted(each)[:-1] or each for each in (a, b)] if are_alike else wholes))
    samples = min(len(a), len(b))
    return Measurement(_quantile(a, 0.25), _quantile(b, 0.25), ratio, threshold, samples, high / max(low, 1e-9))


def _quantile(times: Sequence[float], at: float) -> float:
    return sorted(times)[int(at * (len(times) - 1))]


def _roughness(times: Sequence[float]) -> float:
    """How far a call typically lies from the next, or from the quickest. Calls that grow steadily are not noise."""
    if not (typical := _quantile(times, 0.5)) or len(times) < 2:
        return 0.0
    steps = statistics.median_low(abs(later - earlier) for earlier, later in itertools.pairwise(times))
    return min(steps, typical - min(times)) / typical
