"""What the converters of host code and of device code share: naming statements, and noticing what depends on data."""

import itertools
from collections.abc import Sequence
from typing import Any

from tracer.adapter.versions import ir
from tracer.pipeline.interpreter.faults import Fault, HazardKind
from tracer.pipeline.interpreter.frames import Code, Frame
from tracer.pipeline.interpreter.hazards import Checks, Hazard, Iteration, Site, Thread, Touch
from tracer.pipeline.interpreter.rules import Rules
from tracer.pipeline.interpreter.statements import CallFunction, Statements

LEAVES = ("BufferStore", "Bind", "Evaluate")
BRANCHES = ("IfThenElse", "While", "For")
_KINDS: dict[str, HazardKind] = {"out_of_bounds": "out_of_bounds", "uninitialised": "uninitialised"}


class SiteStatements(Statements):
    def __init__(self, function: str, call_function: CallFunction, rules: Rules) -> None:
        super().__init__(function, call_function, rules)
        self.site: Site = Site(function, -1, None, None)
        self._site_numbers = itertools.count()
        self.first_use_of_data: Site | None = None  # In an index, a condition or an extent.
        self._data_reads = 0
        self._controlled_by_data: set[Site] = set()

    @property
    def depends_on_data(self) -> bool:
        return self.first_use_of_data is not None

    def _statement(self, node: Any) -> Code:
        outer = self.site
        self.site = Site(self.function, next(self._site_numbers), node, outer if outer.node is not None else None)
        try:
            code = self._at_site(node, self.site)
            return code if self.rules.checks is None else self._noting_entry(code, self.site, self.rules.checks)
        finally:
            self.site = outer

    def _noting_entry(self, code: Code, site: Site, checks: Checks) -> Code:
        if site.parent in self._controlled_by_data:
            checks.led_by_data.add(site.key)
        elif site.parent is None or ir.kind_of(site.parent.node) != "IfThenElse":
            return code
        checks.branches[key := site.key] = site

        def run(frame: Frame) -> Any:
            checks.reached.add(key)
            return code(frame)

        return run

    def _at_site(self, node: Any, site: Site) -> Code:
        return super()._statement(node)

    def _variable(self, node: Any) -> Code:
        self._data_reads += self.slot_of(node) in self._data_slots
        return super()._variable(node)

    def guards(self, buffer: Any) -> bool:
        """Whether a later pass will skip the accesses that are out of its bounds."""
        return False

    def controlling(self, nodes: Sequence[Any]) -> tuple[list[Code], bool]:
        """The code for indices, conditions or extents, and whether any of them is loaded from memory."""
        before = self._data_reads
        codes = [self.expression(each) for each in nodes]
        is_loaded = self._data_reads > before
        if is_loaded:
            self.first_use_of_data = self.first_use_of_data or self.site
        if is_loaded and self.site.node is not None and ir.kind_of(self.site.node) in BRANCHES:
            self._controlled_by_data.add(self.site)
        return codes, is_loaded


def hazard_of(fault: Fault, site: Site, thread: Thread | Iteration | None = None) -> Hazard:
    kind = _KINDS.get(fault.kind, "undefined")
    verb, _, rest = fault.event.partition(" ")
    if fault.index is not None and verb in ("reads", "writes"):
        touch = Touch(site, "reads" if verb == "reads" else "writes", thread, fault.buffer, fault.index)
        return Hazard(kind, (touch,), rest.partition("], ")[2])
    return Hazard(kind, (Touch(site, "runs", thread),), f"which {fault.event}", has_loaded_index=True)
