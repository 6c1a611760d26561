"""The forms that a kernel took on its way through the schedule and the passes."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import tirx

from tracer.adapter.pass_names import ADDS_BARRIERS, PIPELINES_WITH_BARRIERS
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.diagnosis.evidence import Step
from tracer.diagnosis.modules import symbol_of
from tracer.pipeline.interpreter.hosts import is_device_kernel
from tracer.pipeline.interpreter.kernels import is_packed
from tracer.pipeline.nodes import functions_of, has_gpu_threads, operator_name

Functions = Mapping[str, Any]


@dataclasses.dataclass(eq=False)
class Stage:
    """The host function `entry` and those that it calls, as a `step` left them. No step has made the source.

    While a stage `implies_barriers`, the pass that adds those for shared memory is still to come. `was_skipped` marks
    the stage that stands for that pass if it never ran.
    """

    step: Step | None
    functions: Functions
    entry: str
    rule: str = ""
    implies_barriers: bool = False
    was_skipped: bool = False

    @functools.cached_property
    def module(self) -> Any:
        return tvm.IRModule(dict(self.functions))

    @property
    def host(self) -> Any:
        return self.functions[self.entry]


@dataclasses.dataclass(eq=False)
class KernelHistory:
    """The last of the `stages` is what runs. Its host is as it was before packing, which only adds checks of arguments.

    `place` is the line of the script that compiled it.
    """

    name: str
    stages: list[Stage]
    place: str = ""

    @property
    def is_for_gpu(self) -> bool:
        return any(map(has_gpu_threads, self.stages[-1].functions.values()))

    def extend(self, step: Step, after: Functions) -> None:
        """With a step after packing, if that has changed the device code."""
        last = self.stages[-1]
        changed = {
            name: after[name]
            for name, old in last.functions.items()
            if name in after and is_device_kernel(old) and not after[name].same_as(old)
        }
        if changed:
            self.stages.append(Stage(step, {**last.functions, **changed}, last.entry))

    def settle_barriers(self, last_sync: Step | None, passes: Iterable[str]) -> None:
        """`last_sync` is the last of the compile's `passes` that could have added barriers to it."""
        stages, is_promised = self.stages, any(name.startswith(PIPELINES_WITH_BARRIERS) for name in passes)
        if last_sync is None and (not is_promised or not self.is_for_gpu or _has_barriers(stages[0])):
            return  # Its author has placed them all.
        step = last_sync or Step("pass", ADDS_BARRIERS[ir.has_tile_operations()], number=-1)
        earlier = [each for each in stages if not last_sync or not each.step or each.step.number < step.number]
        for each in earlier:
            each.implies_barriers = True
        if earlier and not any(each.step is step for each in stages):
            unchanged = Stage(step, earlier[-1].functions, earlier[-1].entry, was_skipped=last_sync is None)
            stages.insert(len(earlier), unchanged)


def _has_barriers(stage: Stage) -> bool:
    return any(
        operator_name(call).endswith(("storage_sync", "cta_sync", "warp_sync"))
        for call in find_all(stage.host, ir.Call)
    )


def kernels_of(module: Any) -> dict[str, Any]:
    return {name: each for name, each in functions_of(module).items() if isinstance(each, tirx.PrimFunc)}


def entries(functions: Functions) -> Iterator[str]:
    """The names of those that a program can call. Relax's own functions for shapes are no kernels."""
    for name, function in functions.items():
        is_relaxs = name.startswith(("shape_func", "__vmtir__", "compute_symbolic_expr"))
        if symbol_of(function) and not (is_device_kernel(function) or is_packed(function) or is_relaxs):
            yield name


def with_callees(functions: Functions, entry: str) -> dict[str, Any]:
    found, waiting = {}, [entry]
    while waiting:
        if (name := waiting.pop()) in functions and name not in found:
            found[name] = function = functions[name]
            for call in (
                find_all(function.body, ir.Call) if len(functions) > 1 and not is_device_kernel(function) else ()
            ):
                first = next(iter(call.args), None)
                waiting += [str(call.op.name_hint)] if isinstance(call.op, tvm.ir.GlobalVar) else []
                waiting += [str(first.value)] if isinstance(first, ir.StringImm) else []
    return found


def body_of(function: Any) -> int:
    """IR never changes, so the address of a body tells which step has made it."""
    return int(function.body.__chandle__())


class Change(NamedTuple):
    order: int
    step: Step
    before: Functions
    after: Functions


class ChangeLog:
    """Which step has made each body of a kernel."""

    def __init__(self) -> None:
        self._makers: dict[int, Change] = {}
        self.rules: dict[int, str] = {}  # Of dlight, by the body that it was given.

    def add(self, step: Step, before: Functions, after: Functions) -> None:
        """The steps inside a step are added first, and so get the credit."""
        old, change = set(map(body_of, before.values())), Change(len(self._makers), step, before, after)
        for body in map(body_of, after.values()):
            if body not in old:
                self._makers.setdefault(body, change)

    def stages(self, functions: Functions, entry: str) -> list[Stage]:
        """Up to these functions."""
        stages: list[Stage] = []
        latest = len(self._makers)
        while change := self._latest_change(list(functions.values()), latest):
            stages.append(stage := Stage(change.step, functions, entry))
            if (earlier := _name_before(change, functions[entry])) is None:
                return stages[::-1]
            stage.rule = self.rules.get(body_of(change.before[earlier]), "")
            callees = {name: change.before[name] for name in functions if name != entry and name in change.before}
            functions, entry, latest = {**callees, earlier: change.before[earlier]}, earlier, change.order
        return [Stage(None, functions, entry), *reversed(stages)]

    def _latest_change(self, functions: Sequence[Any], before: int) -> Change | None:
        changes = filter(None, map(self._makers.get, map(body_of, functions)))
        return max((each for each in changes if each.order < before), key=lambda each: each.order, default=None)


def _name_before(change: Change, host: Any) -> str | None:
    """None if the step has made the kernel, or has changed what it takes."""
    name = next((name for name, each in change.after.items() if body_of(each) == body_of(host)), None)
    if name not in change.before and len(change.before) == len(change.after) == 1:
        name = next(iter(change.before))
    return name if name and name in change.before and len(change.before[name].params) == len(host.params) else None
