"""One evaluation of one call, and how it ended."""

import contextlib
import copy
import dataclasses
import functools
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tvm
import xxhash

from tracer.adapter.versions import ir
from tracer.diagnosis.evaluate.evaluator import Evaluator
from tracer.diagnosis.evaluate.externals import EndOfRecord, ExternalReplay
from tracer.diagnosis.evaluate.values import flattened, tensors_in
from tracer.diagnosis.kept_values import ClosureCall, leaves
from tracer.diagnosis.unwritten import Unwritten
from tracer.pipeline.interpreter import Fault
from tracer.pipeline.interpreter.memory import TrackedArray
from tracer.pipeline.interpreter.operators import Closure
from tracer.store.format.arrays import Array, is_float, raw_bytes


@dataclasses.dataclass
class Outcome:
    """It has `values`, or a `fault`, or the `obstacle` that kept the interpreter from telling."""

    values: list[Array] | None = None
    fault: Fault | None = None
    obstacle: str = ""
    is_endless: bool = False
    lowered_by_tvm: frozenset[str] = frozenset()
    seconds: float = 0.0

    @functools.cached_property
    def identity(self) -> bytes:
        digest = xxhash.xxh3_128(repr((self.fault and self.fault.kind, self.is_endless)).encode())
        for each in self.values or ():
            # Adding zero makes the two zeros one, and `where` does the same for NaN.
            plain = np.where(each != each, np.nan, each.astype(np.float64) + 0.0) if is_float(each.dtype) else each
            digest.update(repr((each.shape, each.dtype)).encode())
            digest.update(raw_bytes(np.asarray(plain)))
        return digest.digest()


class TooSlow(BaseException):
    pass


def outcome_of(
    evaluator: Evaluator,
    function: Any,
    name: str,
    arguments: Sequence[Any],
    closure_calls: Sequence[ClosureCall],
    externals: ExternalReplay,
) -> Outcome:
    """A kernel's values are all its tensors. A graph's are its results, and then what it gave to external calls."""
    started = time.thread_time()
    if isinstance(function, tvm.tirx.PrimFunc):
        values = _tensors_after(evaluator, function, name, copy.deepcopy(arguments))
    elif externals.is_cut_short:
        with contextlib.suppress(EndOfRecord):
            evaluator.call(name, *arguments)
        values = externals.inputs()
    else:
        result = evaluator.call(name, *arguments)
        for position, given in closure_calls:
            closure = leaves(result)[position]
            assert isinstance(closure, Closure)
            result = evaluator.call_closure(closure, *given)
        values = [*flattened(result), *externals.inputs()]
    return Outcome(values, lowered_by_tvm=frozenset(evaluator.lowered_by_tvm), seconds=time.thread_time() - started)


def _tensors_after(evaluator: Evaluator, kernel: Any, name: str, arguments: Sequence[Any]) -> list[Array]:
    outputs = {
        at: TrackedArray.unwritten(np.asarray(each)) for at, each in enumerate(arguments) if isinstance(each, Unwritten)
    }
    evaluator.call(name, *(outputs.get(at, each) for at, each in enumerate(arguments)))
    for at, output in outputs.items():
        if stand_in := evaluator.rules.arbitrary:
            output.write(output.filled(stand_in(output.array.dtype)))
        output.read(name, ir.name_of(ir.parameters(kernel)[at]), "returns")
    return list(map(np.asarray, tensors_in(arguments)))


def _least(dtype: np.dtype[Any]) -> Any:
    return dtype.type(-np.inf if is_float(dtype) else 0 if dtype.kind == "b" else np.iinfo(dtype).min)


def _greatest(dtype: np.dtype[Any]) -> Any:
    return dtype.type(np.inf if is_float(dtype) else 1 if dtype.kind == "b" else np.iinfo(dtype).max)


def _ordinary(dtype: np.dtype[Any]) -> Any:
    return dtype.type(3)


# If all of them give one result in place of an undefined or unwritten value, the result does not depend on that value.
STAND_INS: Sequence[Callable[[np.dtype[Any]], Any]] = _ordinary, _greatest, _least


@contextlib.contextmanager
def limited_to(seconds: float) -> Iterator[None]:
    """Of processor time. Raises `TooSlow`."""

    def interrupt(*_: object) -> None:
        raise TooSlow

    earlier = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
