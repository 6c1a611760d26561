"""Cases that fail where a program has no defined result. Compiled code by itself checks for little of that."""

import dataclasses
from typing import Any

import numpy as np
from tvm import tirx

from tracer.adapter.versions import ir, making, transforms
from tracer.adapter.versions.traversal import find_all
from tracer.diagnosis.evaluate.judge import Judge
from tracer.diagnosis.evaluate.values import distance
from tracer.diagnosis.evidence import StepSource
from tracer.diagnosis.findings import Case
from tracer.diagnosis.modules import entry_of, lone_kernel, symbol_of, with_functions
from tracer.pipeline.nodes import constant, has_graph, rewritten

POISON = 77  # For outputs, so that an element that is not written shows.

_LEGALIZING = StepSource("tvm.relax.transform.LegalizeOps()")
_GUARDING = StepSource(
    "abort_out_of_bounds",
    f"""{transforms.REWRITER_IMPORT}

@tvm.tirx.transform.prim_func_pass(opt_level=0)
def abort_out_of_bounds(function, *_):
    def checked(index, size):
        abort = tvm.tirx.call_extern("int32", "abort").astype(str(index.{transforms.NUMBER_TYPE_FIELD}))
        return tvm.tirx.if_then_else(tvm.tirx.all(index >= 0, index < size), index, abort)

    def guarded(node):
        if isinstance(node, tvm.tirx.BufferStore):
            return tvm.tirx.BufferStore(node.buffer, node.value, list(map(checked, node.indices, node.buffer.shape)))
        buffer = node.{ir.LOADED_FIELD}
        return buffer[tuple(map(checked, node.indices, buffer.shape))]

    return function.with_body({transforms.rewriting_accesses("function.body", "guarded")})""",
)


def with_checked_indices(call: Case) -> Case:
    sources = [_LEGALIZING, _GUARDING] if has_graph(call.input) else [_GUARDING]
    return dataclasses.replace(call, sources=sources, goal="check_indices")


def with_a_scratch_parameter(call: Case, buffer_name: str | None) -> Case | None:
    """A buffer that the kernel allocates becomes its last parameter, so that the script can choose what it holds."""
    name = entry_of(call.input, call.entry) or ""
    if not isinstance(kernel := call.input[name], tirx.PrimFunc):
        return None
    in_blocks = [each for block in find_all(kernel.body, ir.SBlock) for each in block.alloc_buffers]
    allocated = [*in_blocks, *(each.buffer for each in find_all(kernel.body, tirx.AllocBuffer))]
    scratch = next((each for each in allocated if each.name == buffer_name), None)
    if scratch is None or None in (sizes := list(map(constant, scratch.shape))):
        return None

    def without_it(block: Any) -> Any:
        others = [each for each in block.alloc_buffers if not each.same_as(scratch)]
        parts = block.iter_vars, block.reads, block.writes, block.name_hint, block.body, block.init
        return ir.SBlock(*parts, others, block.match_buffers, block.annotations)

    def without_allocation(sequence: Any) -> Any:
        rest = [
            each for each in sequence.seq if not (isinstance(each, tirx.AllocBuffer) and each.buffer.same_as(scratch))
        ]
        return tirx.SeqStmt(rest) if len(rest) > 1 else rest[0]

    body = rewritten(kernel, [(ir.SBlock, without_it), (tirx.SeqStmt, without_allocation)]).body
    changed = making.kernel([*ir.parameters(kernel), scratch], body, kernel)
    return dataclasses.replace(
        call,
        input=with_functions(call.input, {name: changed}),
        goal="check_reads",
        arguments=[*call.arguments, np.zeros([size or 0 for size in sizes], ir.dtype_of(scratch))],
        unwritten=[len(call.arguments)],
        outputs=_outputs_of(kernel),
        remark=f"{call.remark} Here {buffer_name} is a parameter, and no longer allocated.",
    )


def with_unwritten_outputs(module: Any, judge: Judge, remark: str) -> Case | None:
    """Of a graph's call of a kernel, if its results depend on what its new outputs happened to hold."""
    name, given = entry_of(module, judge.entry) or "", judge.arguments
    outputs = [at for at in _outputs_of(module[name]) if at < len(given) and isinstance(given[at], np.ndarray)]
    unwritten = [at for at in outputs if (given[at] == np.array(POISON).astype(given[at].dtype)).all()]
    zeroed = [np.zeros_like(each) if at in unwritten else each for at, each in enumerate(given)]
    first, second = (each.outcome(module).values for each in (judge, judge.for_call(judge.entry, zeroed)))
    if first is None or second is None or not any(distance(a, b).any() for a, b in zip(first, second, strict=True)):
        return None
    alone = lone_kernel(module, name)
    return Case(
        alone, [], "check_reads", symbol_of(alone[name]), zeroed, remark=remark, unwritten=unwritten, outputs=outputs
    )


def _outputs_of(kernel: Any) -> list[int]:
    stored = [each.buffer for each in find_all(kernel.body, tirx.BufferStore)]
    return [at for at, parameter in enumerate(ir.parameters(kernel)) if any(map(parameter.same_as, stored))]
