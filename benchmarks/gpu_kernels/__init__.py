"""The kernels that `benchmarks/sanitize.py` checks."""
