"""The few costly results that the next requests will ask for again."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Requests for one key share one computation, and wait for no other. If it is cancelled, the next one tries."""

    def __init__(self, size: int) -> None:
        self._slot: Callable[[Hashable], tuple[threading.Lock, list[T]]]
        self._slot = functools.lru_cache(size)(lambda _: (threading.Lock(), []))

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        lock, result = self._slot(key)
        with lock:
            if not result:
                result.append(compute())
        return result[0]
