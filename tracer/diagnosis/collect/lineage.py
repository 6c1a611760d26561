"""Which of a program's steps led to a module. IR never changes, so a function's address tells its origin."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tvm

from tracer.adapter.dispatch import innermost
from tracer.adapter.events import Compile
from tracer.diagnosis.evidence import THE_PROGRAM, Step


class ModuleVersion:
    """A module at one moment."""

    def __init__(self, module: Any) -> None:
        self.module = module.clone()

    @functools.cached_property
    def functions(self) -> dict[str, Any]:
        return {str(name.name_hint): function for name, function in self.module.functions.items()}

    @functools.cached_property
    def bodies(self) -> dict[int, str]:
        return {getattr(each, "body", each).__chandle__(): name for name, each in self.functions.items()}

    @functools.cached_property
    def parts(self) -> frozenset[int]:
        return frozenset([*self.bodies, *(each.__chandle__() for each in self.functions.values())])

    @property
    def has_graph(self) -> bool:
        return any(isinstance(each, tvm.relax.Function) for each in self.functions.values())


@dataclasses.dataclass
class StepRecord:
    """A step with its modules. `node_values` are an import's. `make_source` is called only if the step is saved."""

    step: Step
    before: ModuleVersion | None
    after: ModuleVersion | None = None
    inner: list["StepRecord"] = dataclasses.field(default_factory=list)
    make_source: Any = None
    node_values: Any = None
    tilelang: Compile | None = dataclasses.field(default_factory=lambda: _tilelangs(innermost(Compile)))
    context: Any = dataclasses.field(default_factory=tvm.transform.PassContext.current)


def _tilelangs(event: Compile | None) -> Compile | None:
    return event if event and event.is_tilelangs else None


class LineageLink(NamedTuple):
    record: StepRecord
    version: ModuleVersion


class SplitGraph(NamedTuple):
    """The module from which the kernels were taken, after the steps up to this `number`."""

    version: ModuleVersion
    number: int


def lineage(
    version: ModuleVersion, records: Sequence[StepRecord], graph: SplitGraph | None = None
) -> list[LineageLink]:
    """The module as written, and each step from there to this version.

    Kernels that the last passes on their `graph` left alone would not lead back to those passes.
    """
    if graph and not version.has_graph:
        later = [each for each in records if each.step.number > graph.number]
        earlier = [each for each in records if each.step.number <= graph.number]
        return [*lineage(graph.version, earlier), *lineage(version, later)[1:]]
    links, first = _trace_back(version, records, StepRecord(Step("edit", "edit"), None))
    return links if first is None else [LineageLink(StepRecord(THE_PROGRAM, None), first), *links]


def idle_passes(links: Sequence[LineageLink], records: Sequence[StepRecord]) -> dict[int, list[StepRecord]]:
    """The passes that were given the module of a link, before the next link, and changed nothing."""
    numbers = [link.record.step.number for link in links]
    if not any(numbers):
        return {}
    positions = {link.version.parts: at for at, link in enumerate(links)}
    found: dict[int, list[StepRecord]] = {}
    for record in _innermost_passes(records, min(filter(None, numbers))):
        assert record.before and record.after
        if record.before.parts == record.after.parts and (at := positions.get(record.after.parts)) is not None:
            following = next(filter(None, numbers[at + 1 :]), math.inf)
            if numbers[at] < record.step.number < following:
                found.setdefault(at, []).append(record)
    return found


def _innermost_passes(records: Sequence[StepRecord], first_number: int) -> Iterator[StepRecord]:
    for record in records:
        if record.inner:
            yield from _innermost_passes(record.inner, first_number)
        elif record.step.kind == "pass" and record.step.number > first_number:
            yield record


def _trace_back(
    version: ModuleVersion, records: Sequence[StepRecord], editor: StepRecord
) -> tuple[list[LineageLink], ModuleVersion | None]:
    """Also returns the version before the first link. Changes between the records are put down to `editor`."""
    links: list[LineageLink] = []
    for record in reversed(records):
        after, before = record.after, record.before
        if after is None or not _led_to(version, before, after):
            continue
        steps = _expand(record, after)
        if not version.bodies.keys() <= after.bodies.keys():
            if before and not after.has_graph:  # Kernels were taken out, changed, and put back.
                links[:0] = [LineageLink(each.record, _put_back(version, after, each.version)) for each in steps]
                version = _put_back(version, after, before)
                continue
            steps.append(LineageLink(editor, version))
        links[:0] = steps
        if before is None:
            return links, None
        version = before
    return links, version


def _led_to(version: ModuleVersion, before: ModuleVersion | None, after: ModuleVersion) -> bool:
    earlier = before.parts if before else frozenset()
    return bool(version.parts & (after.parts - earlier)) or earlier != after.parts == version.parts


def _expand(record: StepRecord, after: ModuleVersion) -> list[LineageLink]:
    if record.before is None or record.step.kind != "pass":
        return [LineageLink(record, after)]
    links, first = _trace_back(after, record.inner, record)
    if first is None or not links:
        return [LineageLink(record, after)]
    if links[0].version.has_graph != record.before.has_graph:  # Those worked on a module of the pass's own.
        return [LineageLink(record, after)]
    return links if first.bodies == record.before.bodies else [LineageLink(record, first), *links]


def _put_back(whole: ModuleVersion, last: ModuleVersion, part: ModuleVersion) -> ModuleVersion:
    module = whole.module.clone()
    for body, name in whole.bodies.items():
        if (function := part.functions.get(last.bodies.get(body, ""))) is not None:
            symbol = whole.functions[name].attrs.get("global_symbol")
            module[name] = function.with_attr("global_symbol", symbol) if symbol else function
    return ModuleVersion(module)
