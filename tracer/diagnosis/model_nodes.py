"""The nodes of the user's model that a verdict is about, from the record of the run."""

import contextlib

from tracer.diagnosis.verdict import Verdict
from tracer.errors import TracerError
from tracer.store.format.model_nodes import ModelNode
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import Row, RunReader


def nodes_of(verdict: Verdict, reader: RunReader) -> list[ModelNode]:
    """Those of the faulty call, if it is known; else those of all calls of the faulty kernel."""
    if not reader.nodes.is_recorded or (function := verdict.function) is None:
        return []
    calls = verdict.calls
    if calls and function in (calls.function, calls.callees[-1]) and (nodes := reader.nodes.of_chosen(calls)):
        return nodes
    failed = (row for row in reader.of_kind("call") if row.status != "ok" and row.text == function)
    if (call := next(failed, None)) and (nodes := reader.nodes.of_call(call)):
        return nodes
    tree = PassTree(reader)
    if verdict.pass_use:
        with contextlib.suppress(TracerError):
            return _of_kernel(reader, tree.find(verdict.pass_use, function).row, function)
    # Two modules may each have a kernel of this name, and then there is no telling which is meant.
    answers = {tuple(_of_kernel(reader, root.row, function)) for root in tree.roots if root.has(reader, function)}
    return list(answers.pop()) if len(answers) == 1 else []


def _of_kernel(reader: RunReader, step: Row, kernel: str) -> list[ModelNode]:
    return reader.nodes.at(step).of_kernel(kernel) or reader.nodes.at(step, before=True).of_kernel(kernel)
