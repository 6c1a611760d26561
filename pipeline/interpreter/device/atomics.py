"""Atomic operations. The threads that meet at an element take turns, in the order of their numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.adapter.versions.ir import is_number
from tracer.pipeline.interpreter.arithmetic import Operation
from tracer.pipeline.interpreter.device.accesses import DeviceAccess, first_elements
from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame, Poison, merged
from tracer.pipeline.interpreter.device.pointers import operand
from tracer.pipeline.interpreter.expressions import type_of
from tracer.pipeline.interpreter.races import Use
from tracer.pipeline.interpreter.sites import SiteStatements
from tracer.store.format.arrays import Array

OPERATIONS: dict[str, Operation] = {
    "add": np.add,
    "sub": np.subtract,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda old, new: new,
    "store": lambda old, new: new,
    "load": lambda old: old,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}
_OPERANDS = {"load": 0, "cas": 2}


def atomic(convert: SiteStatements, name: str, arguments: Sequence[Any], width: int = 1) -> DeviceCode:
    """Of `width` neighbouring elements. Further arguments give a memory order."""
    target, nodes = operand(convert, arguments[0]), arguments[1 : 1 + _OPERANDS.get(name, 1)]
    width = max([width, *(type_of(each)[1] for each in nodes if is_number(each))])
    elements = first_elements(width)

    def converted(node: Any) -> DeviceCode:
        if is_number(node):
            return convert.converted(node, target.dtype)
        source = operand(convert, node)
        return lambda frame: source.at(frame, elements).load(frame).astype(target.dtype)

    codes = list(map(converted, nodes))

    def run(frame: DeviceFrame) -> Any:
        values, poison = frame.traced(lambda frame: [code(frame) for code in codes])
        return update(frame, target.at(frame, elements, width * target.dtype.itemsize), name, values, poison)

    return run


def update(frame: DeviceFrame, access: DeviceAccess, name: str, operands: Sequence[Any], poison: Poison) -> Array:
    """Returns what each thread found in its element."""
    before, unwritten = access.read(frame, "updates")
    use, buffer = Use(access, frame.site, "updates", frame.lanes), access.buffer
    addresses, values = use.spread(access.address), [use.spread(each) for each in operands]
    current = np.array(use.spread(before))
    order = np.argsort(addresses, kind="stable")
    starts = np.flatnonzero(np.diff(addresses[order], prepend=-1))
    counts, totals = np.diff(starts, append=order.size), current[order[starts]]
    for turn in range(counts.max(initial=0)):
        waiting = counts > turn
        lanes = order[starts[waiting] + turn]
        current[lanes] = totals[waiting]
        totals[waiting] = OPERATIONS[name](totals[waiting], *(each[lanes] for each in values))
    found, after = np.zeros(use.shape, buffer.dtype), np.zeros(use.shape, buffer.dtype)
    places = use.spread(np.arange(found.size).reshape(use.shape))
    found.flat[places], after.flat[places[order]] = current, np.repeat(totals, counts)
    if name != "load":
        access.write(frame, after, poison if name in ("exch", "store") else merged(poison, unwritten), "updates")
    frame.taint(unwritten)
    return found
