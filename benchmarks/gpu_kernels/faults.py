"""Faults to plant in device code. Each takes a kernel, and yields its faulty forms with the buffers that are hit."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.pipeline.nodes import operator_name, rewritten

Mutant = tuple[Any, set[str]]


def _each(function: Any, kind: Any, change: Callable[[Any], Any]) -> Iterator[tuple[Any, Any]]:
    """The function with one node changed, and that node. `change` gives None for a node that it does not fit."""
    for chosen in itertools.count():
        seen: list[Any] = []

        def rule(node: Any, seen: list[Any] = seen, chosen: int = chosen) -> Any:
            if (changed := change(node)) is None:
                return node
            seen.append(node)
            return changed if len(seen) == chosen + 1 else node

        mutant = rewritten(function, [(kind, rule)])
        if len(seen) <= chosen:
            return
        yield mutant, seen[chosen]


def _buffers(node: Any) -> list[Any]:
    return [
        *(each.buffer for each in find_all(node, tirx.BufferStore)),
        *map(ir.buffer_of, find_all(node, ir.TensorLoad)),
    ]


def _shared(function: Any) -> set[str]:
    return {each.name for each in _buffers(function) if each.scope().startswith("shared")}


def _is_barrier(node: Any) -> bool:
    is_sync = isinstance(node, tirx.Evaluate) and operator_name(node.value) == "tvm_storage_sync"
    return is_sync and node.value.args[0].value != "warp"


def barrier_removed(function: Any) -> Iterator[Mutant]:
    for mutant, _ in _each(function, tirx.Evaluate, lambda node: tirx.Evaluate(0) if _is_barrier(node) else None):
        yield mutant, _shared(function)


def barrier_moved(function: Any) -> Iterator[Mutant]:
    """Past the next statement that touches shared memory."""
    for number in range(8):

        def move(node: Any, number: int = number) -> Any:
            steps = list(node.seq)
            barriers = [at for at, each in enumerate(steps) if _is_barrier(each)][number : number + 1]
            users = [later for at in barriers for later in range(at + 1, len(steps)) if _shared(steps[later])]
            if not users:
                return None
            steps.insert(users[0], steps.pop(barriers[0]))
            return tirx.SeqStmt(steps)

        yield from ((mutant, _shared(function)) for mutant, _ in _each(function, tirx.SeqStmt, move))


def guard_dropped(function: Any) -> Iterator[Mutant]:
    def unguarded(call: Any) -> Any:
        return call.args[1] if operator_name(call) == "if_then_else" else None

    statements = _each(function, tirx.IfThenElse, lambda node: None if node.else_case else node.then_case)
    for mutant, node in itertools.chain(statements, _each(function, ir.Call, unguarded)):
        yield mutant, {each.name for each in _buffers(node)}


def index_shifted(function: Any) -> Iterator[Mutant]:
    def shifted(index: Any) -> Any:
        return tirx.Ramp(index.base + 1, index.stride, index.lanes) if isinstance(index, tirx.Ramp) else index + 1

    def store(node: Any) -> Any:
        is_local = node.buffer.scope() == "local"
        return None if is_local else tirx.BufferStore(node.buffer, node.value, [shifted(node.indices[0])])

    def load(node: Any) -> Any:
        buffer = ir.buffer_of(node)
        return None if buffer.scope() == "local" else buffer[shifted(node.indices[0])]

    yield from ((mutant, {node.buffer.name}) for mutant, node in _each(function, tirx.BufferStore, store))
    yield from ((mutant, {ir.buffer_of(node).name}) for mutant, node in _each(function, ir.TensorLoad, load))


def wait_dropped(function: Any) -> Iterator[Mutant]:
    def drop(node: Any) -> Any:
        return node.body.body if node.attr_key == "async_wait_queue_scope" else None

    yield from ((mutant, _shared(function)) for mutant, _ in _each(function, tirx.AttrStmt, drop))


def atomic_made_plain(function: Any) -> Iterator[Mutant]:
    def plain(node: Any) -> Any:
        if operator_name(node.value) != "call_extern" or node.value.args[0].value != "atomicAdd":
            return None
        element = node.value.args[1].args[0]
        return tirx.BufferStore(ir.buffer_of(element), element + node.value.args[2], list(element.indices))

    for mutant, node in _each(function, tirx.Evaluate, plain):
        yield mutant, {ir.buffer_of(node.value.args[1].args[0]).name}


FAULTS = barrier_removed, barrier_moved, guard_dropped, index_shifted, wait_dropped, atomic_made_plain
