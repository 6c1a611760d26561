"""Checking a block's accesses against the regions that it declares. Schedules and some passes rely on those."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.adapter.versions import ir
from tracer.pipeline.interpreter.faults import Fault
from tracer.pipeline.interpreter.frames import Code, Frame
from tracer.text.words import element


def checked_access(
    convert: Callable[[Any], Code], block: Any, buffer: Any, subscripts: Sequence[Code], locate: Code
) -> Code:
    regions = [
        [(convert(axis.min), convert(axis.extent)) for axis in each.region]
        for each in (*block.reads, *block.writes)
        if ir.buffer_of(each).same_as(buffer)
    ]

    def run(frame: Frame) -> Any:
        indices = [subscript(frame) for subscript in subscripts]
        is_declared: Any = np.False_
        for region in regions:
            is_inside = np.True_
            for index, (start, extent) in zip(indices, region, strict=True):
                is_inside = is_inside & (index >= start(frame)) & (index < start(frame) + extent(frame))
            is_declared = is_declared | is_inside
        if not (outside := frame.needed(~is_declared)).any():
            return locate(frame)
        outside, *indices = np.broadcast_arrays(outside, *indices)
        first = tuple(int(each.reshape(-1)[outside.argmax()]) for each in indices)
        event = (
            f"uses {element(buffer.name, first)} in the block {block.name_hint}, outside the regions that it declares"
        )
        raise Fault("undefined", frame.function, event, buffer.name, first)

    return run if regions else locate
