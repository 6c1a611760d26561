"""A reproducer for a fault that the interpreter has found in a GPU kernel. It compiles the kernel, and needs no GPU."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path

from tracer.adapter.pass_names import LOWERING_PREFIXES
from tracer.diagnosis.findings import Case, Finding
from tracer.diagnosis.modules import entry_of, lone_kernel
from tracer.diagnosis.reproduce.reproducers import Reproducer
from tracer.diagnosis.reproduce.scripts import SCRIPT, Script
from tracer.diagnosis.reproduce.tilelang_scripts import TileScript
from tracer.diagnosis.search.threads import judge_again

_CAVEAT = f"the reproducer only compiles the kernel, and `tracer blame {SCRIPT}` finds the same fault in it"


class GpuReproducer(Reproducer):
    """A draft counts if blame names the same culprit in it."""

    def begin(self) -> None:
        self._finding.cases = list(_cases(self._finding))
        super().begin()

    def _first_that_fails(self) -> tuple[Path, str] | None:
        investigation, history, verdict = self._investigation, self._finding.history, self._verdict
        kind = TileScript if history and history.tilelang is not None else Script
        for case in self._finding.cases:
            folder = investigation.new_folder()
            kind(case, history, None, self._drafter.redactor).write(folder, verdict.summary)
            evidence, status = investigation.run_reproducer(folder / SCRIPT)
            again, _ = judge_again(investigation, evidence, verdict.function or "")
            if (
                status == 0
                and again
                and (again.verdict.stage, again.verdict.culprit) == (verdict.stage, verdict.culprit)
            ):
                return folder, _CAVEAT
        return None


def _cases(finding: Finding) -> Iterator[Case]:
    """The kernel alone, and then its module. `tvm.compile` does the lowering, and so repeats a culprit in that."""
    assert finding.history
    history, at, name = finding.history, finding.at, finding.verdict.function or ""
    if history.tilelang is not None:
        yield Case(history[0].module, [], "compile", name)
        return
    is_lowering = [not step.place and step.name.startswith(LOWERING_PREFIXES) for step in history.steps]
    unlowered = is_lowering.index(True) - 1 if any(is_lowering) else len(history) - 1
    is_before_lowering = 0 < at <= unlowered
    first = history.start_of(at) if is_before_lowering else unlowered
    if (sources := history.sources(first, at) if is_before_lowering else []) is not None:
        module, ran = history[first].module, itertools.chain(history.steps, *history.idle_passes.values())
        absent = {finding.verdict.pass_name} - {step.name for step in ran}
        case = Case(module, sources, "compile", name, disabled_passes=list(filter(None, absent)))
        if entry := entry_of(module, name):
            yield dataclasses.replace(case, input=lone_kernel(module, entry))
        yield case
