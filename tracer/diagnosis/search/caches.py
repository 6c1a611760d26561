"""Checking the calls of TVM's plain KV cache against what such a cache is meant to do."""

from collections.abc import Iterable

import numpy as np

from tracer.adapter import caches
from tracer.diagnosis.evaluate.values import farthest
from tracer.diagnosis.kept_values import ExternalCall, Opaque
from tracer.store.format.arrays import Array


def is_plain_cache_call(name: str) -> bool:
    """These never change what an earlier view shows."""
    return name in (caches.CREATE, caches.APPEND, caches.VIEW)


def taken_on_trust(calls: Iterable[ExternalCall]) -> list[str]:
    """The names of the external functions among these calls, in order, for which nothing vouches."""
    rows: dict[Opaque, list[Array]] = {}
    return list(dict.fromkeys(call.name for call in calls if not _is_right(call, rows)))


def _is_right(call: ExternalCall, rows: dict[Opaque, list[Array]]) -> bool:
    """`rows` has what each cache holds. A view must give back what was appended."""
    match call.name, call.arguments:
        case caches.CREATE, (np.ndarray() as first, _, int(count)):
            rows[call.result] = [first if count < 0 else first[:count]]
            return True
        case caches.APPEND, (Opaque() as cache, np.ndarray() as added) if call.result == cache and cache in rows:
            rows[cache].append(added)
            return True
        case caches.VIEW, (Opaque() as cache, *_) if cache in rows and isinstance(call.result, np.ndarray):
            held = np.concatenate([each.reshape(-1) for each in rows[cache]])
            return not farthest([held], [call.result.reshape(-1)])
    return False
