"""What each kernel has computed. Most steps leave most kernels alone, so few need to be evaluated again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from tracer.pipeline.interpreter.memory import WRITTEN, TrackedArray
from tracer.store.format.arrays import raw_bytes

_MOST_BYTES = 1 << 29


class KernelCache:
    def __init__(self) -> None:
        self._outputs: dict[bytes, list[tuple[int, Any, Any]]] = {}
        self._bytes = 0

    def restore(self, key: bytes, arguments: Sequence[Any]) -> bool:
        """Leave the arguments as the kernel did, if that is known."""
        for at, values, flags in self._outputs.get(key, ()):
            arguments[at].array[...] = values
            if arguments[at].written is not None:
                arguments[at].written[...] = WRITTEN if flags is None else flags
        return key in self._outputs

    def keep(self, key: bytes, arguments: Sequence[Any], digests_before: Sequence[bytes]) -> None:
        pairs = enumerate(zip(arguments, digests_before, strict=True))
        changed = [(at, each) for at, (each, before) in pairs if _is_writable(each) and digest_of(each) != before]
        self._bytes += sum(each.array.nbytes for _, each in changed)
        if self._bytes > _MOST_BYTES:
            self._outputs.clear()
            self._bytes = 0
        self._outputs[key] = [(at, each.array.copy(), _flags(each)) for at, each in changed]


def digest_of(argument: Any) -> bytes:
    if not isinstance(argument, TrackedArray):
        return repr(argument).encode()
    array, flags = argument.array, _flags(argument)
    digest = xxhash.xxh3_128(repr((array.dtype, array.shape, array.flags.writeable, flags is None)).encode())
    if flags is None or flags.any():
        digest.update(raw_bytes(array))
        digest.update(b"" if flags is None else flags.data)
    return digest.digest()


def share_memory(arguments: Sequence[Any]) -> bool:
    arrays = [each.array for each in arguments if isinstance(each, TrackedArray)]
    return any(np.may_share_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])


def _is_writable(argument: Any) -> bool:
    return isinstance(argument, TrackedArray) and argument.array.flags.writeable


def _flags(tensor: TrackedArray) -> Any:
    return None if tensor.written is None or tensor.written.all() else tensor.written.copy()
