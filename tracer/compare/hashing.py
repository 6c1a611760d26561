"""Hashing whole arrays of keys at once."""

import numpy as np

from tracer.store.arrays import Array


def mixed(keys: Array) -> Array:
    """The finaliser of SplitMix64, which spreads each bit of an unsigned 64-bit key over all."""
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ keys >> np.uint64(31))
