"""The arguments and results of calls: which of them are numbers, and the notes on those that are not recorded."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tvm_ffi

from tracer.adapter import caches
from tracer.adapter.tensors import argument_array, local_device_of
from tracer.log.recorder import Recorder
from tracer.log.spans import Span
from tracer.store.format import arrays
from tracer.store.format.arrays import Array

_CONTAINERS = (tuple, list, tvm_ffi.Array)


def is_nested(value: Any) -> bool:
    return isinstance(value, _CONTAINERS) and not isinstance(value, tvm_ffi.Shape)


def leaves_of(values: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Named values, with nested tuples taken apart."""
    for name, value in values:
        if is_nested(value):
            yield from leaves_of((f"{name}.{number}", item) for number, item in enumerate(value))
        else:
            yield name, value


class ValueReader:
    """Each of its notes is made once in a run."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._noted: set[tuple[object, str | None]] = set()

    def array(
        self, function: str, name: str, value: Any, call: Span, *, covers_caches: bool, reads_devices: bool = False
    ) -> Array | None:
        """None for what is not recorded. A note under the `call` then says so.

        A cache leaves no gap as long as each call that reads it has its results recorded, and so `covers_caches`.
        """
        if isinstance(value, str):
            return np.frombuffer(value.encode(errors="surrogatepass"), np.uint8)
        if not reads_devices and (device := local_device_of(value)):
            self._note_device(function, device, call)
        elif (array := argument_array(value)) is not None and arrays.is_number_type(array.dtype):
            return array
        elif value is not None:
            self._note_object(function, name, value, call, is_covered=covers_caches and caches.is_cache(value))
        return None

    def _is_news(self, *key: Any) -> bool:
        is_news = key not in self._noted
        self._noted.add(key)
        return is_news

    def _note_device(self, function: str, device: str, call: Span) -> None:
        if self._is_news(device, function):
            text = (
                f"the tensors of {function} on {device} are not recorded, since a copy would make the program wait "
                f"for the device. --record-in-full={function}:1 records those of its first call"
            )
            self._recorder.note(text, gap="values", parent=call.id)

    def _note_object(self, function: str, name: str, value: Any, call: Span, *, is_covered: bool) -> None:
        if not self._is_news(type(value), None if is_covered else function):
            return
        kind = type(value).__name__
        if is_covered:
            text = (
                f"{name} of {function} is a cache ({kind}); "
                "a cache's content is not recorded, only the results of the calls that read it"
            )
            self._recorder.note(text, parent=call.id, opaque_cache=True)
        else:
            text = f"{function}'s {name} is a {kind}, whose content is not recorded"
            self._recorder.note(text, gap="values", parent=call.id)
