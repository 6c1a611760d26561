"""The right result of a model, and how far another is from it. Nothing here comes from TVM or tracer."""

import math

import numpy as np

MATCHES = "the result matches NumPy's"
EPSILON = 1e-5
_TOLERANCES = {"float16": 3e-2, "float32": 1e-4, "float64": 1e-6}  # Of the largest value.
_erf = np.vectorize(math.erf)


def widened(values):
    return values.astype("float64" if values.dtype.kind == "f" else "int64")


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _standardised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)


def _windows(x, padding=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=padding)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))


def _conv2d(x, weight, groups):
    parts = zip(np.split(_windows(x), groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *each) for each in parts], 1)


OPERATORS = {
    **{name: getattr(np, name) for name in "add subtract multiply divide floor_divide matmul maximum minimum".split()},
    **{name: getattr(np, name) for name in "greater where sqrt tanh transpose".split()},
    "constant": widened,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": _erf,
    "softmax": softmax,
    "log_softmax": lambda x: x - np.logaddexp.reduce(x, -1, keepdims=True),
    "sum": lambda x: x.sum(-1),
    "max": lambda x: x.max(-1),
    "mean": lambda x: x.mean(1, keepdims=True),
    "variance": lambda x: x.var(1, keepdims=True),
    "swap_halves": lambda x, width: np.roll(x, width // 2, 1),
    "layer_norm": lambda x, scale, shift: _standardised(x) * scale + shift,
    "rms_norm": lambda x, scale: x / np.sqrt(np.mean(x * x, -1, keepdims=True) + EPSILON) * scale,
    "group_norm": lambda x, scale, shift: (
        _standardised(x.reshape(len(x), 2, -1)).reshape(x.shape) * scale[:, None, None] + shift[:, None, None]
    ),
    "conv2d": _conv2d,
    "max_pool": lambda x: _windows(x, -np.inf).max((4, 5)),
    "average_pool": lambda x: np.nanmean(_windows(x, np.nan), (4, 5)),
}


def result_of(model, values):
    return model.evaluate(OPERATORS, map(widened, values))


def error_of(actual, expected):
    """The largest difference, as a share of the largest right value, or of 0.1 if all values cancel out."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return math.inf
    return float(np.abs(widened(actual) - expected).max() / max(np.abs(expected).max(), 0.1))


def tolerance_for(precision):
    return _TOLERANCES.get("float16" if precision == "mixed" else precision, 0)
