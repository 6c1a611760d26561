"""`tracer.diff()`."""

from tracer.api.runs import Run, reader_of
from tracer.compare.results import Comparison
from tracer.compare.runs import compare_runs


def diff(a: Run, b: Run) -> Comparison:
    """Find where run `b` parts from run `a`. They may come from different databases."""
    return compare_runs(reader_of(a, fresh=True), reader_of(b, fresh=True))
