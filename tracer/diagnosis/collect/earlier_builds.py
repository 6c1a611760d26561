"""The history of a library that an earlier run built. It comes from a file, so nothing in it is ever run."""

import collections
import itertools
from typing import Any

import msgspec

from tracer.diagnosis.collect.collector import LiveHistory
from tracer.diagnosis.collect.exceptions import error_text
from tracer.diagnosis.collect.lineage import ModuleVersion, SplitGraph, StepRecord, lineage
from tracer.diagnosis.evidence import Step
from tracer.diagnosis.saved_ir import load_ir
from tracer.probes.calls.exported_histories import BuildHistory, SavedStep
from tracer.settings import process

_CODE = "ffi.Module", "ffi.Function"  # Loading one of these may run it.


class _Node(msgspec.Struct):
    type: str


class _Graph(msgspec.Struct):
    nodes: list[_Node]


class NoHistory(Exception):
    """The message completes "since"."""


def history_of_library(path: str) -> LiveHistory:
    try:
        if (saved := BuildHistory.of_library(process.current().settings.build_dir, path)) is None:
            raise NoHistory("no recorded run has exported its library; build that under tracer run")
        if saved.obstacle:
            raise NoHistory(saved.obstacle)
        if any(each.type in _CODE for each in msgspec.json.decode(saved.modules, type=_Graph).nodes):
            raise NoHistory("the IR that it was built from holds compiled code")
        versions = list(map(ModuleVersion, load_ir(saved.modules)))
        records, graph = _records(saved.steps, versions), None
        if saved.graph:
            position, count = saved.graph
            graph = SplitGraph(versions[position], records[count - 1].step.number if count else 0)
        links = lineage(versions[-1], records, graph)
    except NoHistory:
        raise
    except Exception as error:
        raise NoHistory(f"the history of its library cannot be read ({error_text(error)})") from None
    return LiveHistory(links, saved.target, "", {}, built_by=saved.run)


def _records(steps: list[SavedStep], versions: list[ModuleVersion]) -> list[StepRecord]:
    numbers, uses = itertools.count(1), collections.Counter[Any]()

    def record(saved: SavedStep, enclosing: dict[int, str]) -> StepRecord:
        uses[saved.kind, saved.name] += 1
        step = Step(saved.kind, saved.name, next(numbers), uses[saved.kind, saved.name], place=saved.place)
        step.owner, step.enclosing = step.number, enclosing
        inner = [record(each, enclosing | {step.number: step.name}) for each in saved.inner]
        return StepRecord(step, None if saved.before is None else versions[saved.before], versions[saved.after], inner)

    return [record(each, {}) for each in steps]
