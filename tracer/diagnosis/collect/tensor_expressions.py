"""`te.create_prim_func` as a step. It simplifies as it goes, so its input is kept as a kernel that does not."""

import contextlib
from collections.abc import Iterator
from typing import Any

import tvm

from tracer.adapter import events
from tracer.diagnosis.collect.collector import Collector
from tracer.diagnosis.collect.literal_kernels import LiteralKernel

_MOST_LINES = 100_000


class TensorExpressions:
    def __init__(self, collector: Collector) -> None:
        self._lines: dict[Any, str] = {}
        collector.subscriber.on(events.ExpressionDefinition)(self._define)
        collector.subscriber.on(events.KernelCreation)(self._create_kernel)

    def _define(self, collector: Collector, event: events.ExpressionDefinition) -> None:
        if not collector.open_steps() and len(self._lines) < _MOST_LINES:
            self._lines[event.operation] = event.script_line

    def _create_kernel(self, collector: Collector, event: events.KernelCreation) -> Iterator[None]:
        if collector.open_steps() or not event.script_line:
            return
        literal = None
        with contextlib.suppress(Exception):  # A scan or an external operation. The kernel then counts as written.
            literal = LiteralKernel(self._lines, *event.args, **event.kwargs)
        before = literal and tvm.IRModule({"main": literal.function})
        record = collector.begin(event, "function", "te.create_prim_func", before, event.script_line)
        record.make_source = literal and literal.source
        yield
        collector.end(event, tvm.IRModule({"main": event.function}) if literal and event.function else None)
