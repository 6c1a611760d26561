"""Tells a hazard in the user's terms: the names, shapes and lines of the source."""

import functools
import math
from typing import Any

import numpy as np
from tvm import tirx

from tracer.adapter.callers import is_library_file
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.diagnosis.evidence import Step
from tracer.diagnosis.sanitizer.arguments import Arguments
from tracer.diagnosis.sanitizer.histories import KernelHistory
from tracer.diagnosis.sanitizer.origins import Beginning
from tracer.diagnosis.sanitizer.report import Access, Cure, Finding, Statement
from tracer.pipeline.interpreter.hazards import Hazard, Site, Touch
from tracer.pipeline.nodes import constant


class Source:
    def __init__(self, kernel: KernelHistory, arguments: Arguments) -> None:
        self._kernel, self._arguments, self._function = kernel, arguments, kernel.stages[0].host

    @functools.cached_property
    def _shapes(self) -> dict[str, list[int]]:
        buffers = [each for block in find_all(self._function, ir.SBlock) for each in block.alloc_buffers]
        buffers += [each.buffer for each in find_all(self._function, tirx.AllocBuffer)]
        shapes = {ir.name_of(each): [constant(size) or 0 for size in ir.type_of(each).shape] for each in buffers}
        return shapes | self._arguments.shapes

    @functools.cached_property
    def _stored_at(self) -> dict[Any, set[str]]:
        names: dict[Any, set[str]] = {}
        for store in find_all(self._function, tirx.BufferStore):
            names.setdefault(ir.place_of(store), set()).add(ir.name_of(store.buffer))
        return names

    def finding(self, hazard: Hazard, beginning: Beginning, cure: list[Site], at: int) -> Finding:
        """`hazard` is as it was found, in the stage `at`."""
        first, step = beginning.hazard, beginning.stage.step
        accesses = [self._access(each, first.subject) for each in first.touches]
        subject = accesses[first.touches.index(first.subject)]
        lowered = [statement_of(each.site) for each in hazard.touches]
        placed = (each for each in (subject.statement, *(each.statement for each in accesses), *lowered) if each.file)
        file, line = next(((each.file, each.line) for each in placed), None) or self._nearest_line(beginning)
        made_by = step if step and beginning.origin == "pass" else None
        threads = [each.thread for each in first.touches if each.thread]
        return Finding(
            kind=hazard.kind,
            kernel=self._kernel.name,
            buffer=subject.buffer,
            index=subject.index,
            threads=[each._asdict() for each in dict.fromkeys(threads)],
            file=file,
            line=line,
            pass_name=made_by.name if made_by else None,
            nodes=[],
            origin=beginning.origin,
            cause=beginning.cause,
            pass_use=_use_of(made_by),
            reason=first.reason,
            count=hazard.count,
            arguments=str(self._arguments),
            accesses=accesses,
            lowered=lowered,
            seen_after=next(filter(None, (_use_of(each.step) for each in self._kernel.stages[at::-1])), None),
            cure=Cure(statement_of(cure[0]), len(cure) - 1) if cure else None,
        )

    def _nearest_line(self, beginning: Beginning) -> tuple[str | None, int | None]:
        """For a kernel that nobody wrote as text: where the script called the step at fault, or compiled it."""
        step = beginning.stage.step
        file, _, line = ((step.place if step else "") or self._kernel.place).rpartition(":")
        return (file, int(line)) if _is_users(file) else (None, None)

    def _access(self, touch: Touch, subject: Touch) -> Access:
        name = self._name(subject) if touch.buffer == subject.buffer else touch.buffer

        def unflattened(index: tuple[int, ...]) -> list[int]:
            shape = self._shapes.get(name or "", [])
            if len(index) != 1 or len(shape) < 2 or math.prod(shape) != touch.elements or not touch.elements:
                return list(index)
            row, rest = divmod(index[0], math.prod(shape[1:]))
            return [row, *map(int, np.unravel_index(rest, shape[1:]))]

        index = None if touch.index is None else unflattened(touch.index)
        pattern = [(thread, unflattened(each)) for thread, each in touch.neighbours]
        return Access(
            str(touch.thread or "the kernel"), touch.verb, name, index, statement_of(touch.site), touch.number, pattern
        )

    def _name(self, touch: Touch) -> str | None:
        """Where a pass has put two buffers in one, the line of a store still tells which was meant."""
        if touch.buffer and touch.buffer not in self._shapes and touch.buffer.removesuffix("_ptr") in self._shapes:
            return touch.buffer.removesuffix("_ptr")  # TVM 0.25 may name a buffer after its pointer.
        names = self._stored_at.get(touch.site.place, set()) if touch.site.place and touch.verb == "writes" else set()
        return next(iter(names)) if len(names) == 1 and isinstance(touch.site.node, tirx.BufferStore) else touch.buffer


def _use_of(step: Step | None) -> str | None:
    """As `tracer ir --after` takes it."""
    return f"{step.name}#{step.use}" if step and step.kind == "pass" and step.use else None


def _is_users(file: str) -> bool:
    """Code that came from a string has a file such as `<str>`, which nobody can open."""
    return bool(file) and not (is_library_file(file) or file.startswith("<"))


def statement_of(site: Site) -> Statement:
    place = site.place if site.place and _is_users(site.place[0]) else (None, None)
    return Statement(site.text, site.function, *place)
