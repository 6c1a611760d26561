"""Going back from lowered IR to a revision that a person can read, for a reproducer to start from."""

from typing import Any

from tvm import relax

from tracer.diagnosis.evidence import Step
from tracer.diagnosis.findings import Case
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.modules import entry_of, is_packed_anywhere, lone_kernel, only, symbol_of, uses_operator
from tracer.pipeline.nodes import functions_of, has_graph

_ALLOCATING = "relax.builtin.alloc_tensor", "relax.memory.alloc_tensor", "relax.vm.alloc_tensor"


def readable_graph(history: LoadedHistory, start: int) -> int:
    """The latest revision up to `start` whose graph does not allocate its tensors, so that it can be cut too."""
    while start and uses_operator(history[start].module, *_ALLOCATING):
        start = history.start_of(start)
    return start


def readable_kernels(history: LoadedHistory, start: int) -> int:
    """The latest revision up to `start` from before the kernels were bound to a target and lowered."""

    def is_lowered(module: Any) -> bool:
        return is_packed_anywhere(module) or any("target" in each.attrs for each in module.functions.values())

    while start > max(history.last_graph, 0) and is_lowered(history[start].module):
        start = history.start_of(start)
    return start


def readable_start(history: LoadedHistory, start: int) -> int:
    return readable_graph(history, start) if has_graph(history[start].module) else readable_kernels(history, start)


def is_part_of_compiling(step: Step) -> bool:
    """Whether `tvm.compile` alone may come to it."""
    is_users = bool(step.place or (step.source and step.source.definitions))
    return step.kind == "codegen" or (step.kind == "pass" and not is_users)


def cases_from_readable_ir(history: LoadedHistory, function: str | None) -> list[Case]:
    """For a failure in the last step of the history. There are none if that step's own input is readable."""
    last, step = len(history) - 1, history[-1].step
    own_start = history.start_of(last)
    if (start := readable_start(history, own_start)) == own_start:
        return []
    failed, module = functions_of(history[own_start].module).get(function or ""), history[start].module
    name = entry_of(module, symbol_of(failed)) or function if failed is not None else None
    part, cases = part_with(module, name or ""), []
    entry = symbol_of(part[name]) if name in functions_of(part) else "main"
    goal: Any = "load" if step.name == "just-in-time" else "compile"
    if is_part_of_compiling(step) and entry_of(part, entry):
        cases.append(Case(part, [], goal, entry))
    if step.kind != "codegen" and (sources := history.sources(start, last)) is not None:
        cases.append(Case(part, sources, "apply"))
    elif step.kind == "codegen" and entry_of(part, entry) and (sources := history.sources(start, own_start)):
        cases.append(Case(part, sources, goal, entry, is_lowered=True))
    return cases


def part_with(module: Any, name: str) -> Any:
    if name not in functions_of(module):
        return module
    return only(module, [name]) if isinstance(module[name], relax.Function) else lone_kernel(module, name)
