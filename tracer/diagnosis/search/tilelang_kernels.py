"""From the step that broke a tilelang kernel to the lines that it changed, and to a case for the reproducer."""

import re
from collections.abc import Iterator
from typing import Any

from tvm import tirx

from tracer.adapter.pass_names import CHECKS_TILES
from tracer.adapter.tilelang.spans import is_users, text_and_places
from tracer.compare.sequences import blocks
from tracer.diagnosis.evidence import NATIVE_COMPILER
from tracer.diagnosis.findings import Case, Finding
from tracer.diagnosis.history import holds_from
from tracer.diagnosis.modules import changed_functions
from tracer.diagnosis.search.excerpts import changed_lines
from tracer.pipeline.nodes import functions_of
from tracer.text.words import listed


def explain_failure(finding: Finding) -> None:
    """The last step of its history has raised, crashed or hung."""
    assert finding.history
    verdict, step, source = finding.verdict, finding.history[-1].step, finding.history[0].module
    verdict.function = next(iter(functions_of(source)))
    finding.cases = [Case(source, [], "compile", verdict.function)]
    if step.name == NATIVE_COMPILER:
        verdict.outcome, verdict.stage, verdict.culprit = "unknown", None, None
        verdict.range = ["code generation", "the compiler and its flags", "any C code that the kernel names"]
        verdict.details.append("every pass has ended well; `tracer code` prints what the compiler was given")
    elif verdict.failure == "exception" and CHECKS_TILES.fullmatch(step.name):
        verdict.details.append("this pass only checks the kernel, so look first for what its message describes")
    elif verdict.failure == "exception":
        _blame_undefined_variables(finding)


def _blame_undefined_variables(finding: Finding) -> None:
    """If the error names variables that nothing defines, the culprit is the step that left them so."""
    assert finding.history
    history, verdict = finding.history, finding.verdict
    named = set(re.findall(r"\w+", verdict.error or ""))

    def undefined(at: int) -> list[str]:
        return sorted(named.intersection(_undefined_in(history[at].module)))

    if 0 < (at := holds_from(finding.at, undefined)) < finding.at:
        finding.blame(history[at].step, at)
        verdict.details.insert(0, f"its output uses {listed(undefined(at))}, which nothing defines")
        _show_change(finding)


def _undefined_in(module: Any) -> Iterator[str]:
    for function in module.functions.values():
        parts = (
            each for buffer in function.buffer_map.values() for each in (buffer.data, *buffer.shape, *buffer.strides)
        )
        defined = [*function.params, *(each for each in parts if isinstance(each, tirx.Var))]
        yield from (str(each.name) for each in tirx.analysis.undefined_vars(function.body, defined))


def narrow(finding: Finding) -> None:
    """For a call that went wrong."""
    assert finding.history and finding.call and finding.judge
    history, verdict, call = finding.history, finding.verdict, finding.call
    verdict.function = call.step.name
    if verdict.stage == "pass":
        _show_change(finding)
    case = Case(history[0].module, [], "call", call.step.name, call.arguments, is_race=finding.is_race)
    if finding.mismatch:
        case.goal, case.expected = "compare", finding.mismatch.values
        case.tolerances = finding.mismatch.difference.tolerances
    elif verdict.failure == "wrong_result":
        case.goal = "show"
    if verdict.stage == "runtime" and (fault := finding.judge.outcome(history[finding.at].whole).fault):
        case.remark = f"Undefined: {fault.function} {fault.event}."
    finding.cases = [case]


def _show_change(finding: Finding) -> None:
    assert finding.history
    before, after = (finding.history[at].module for at in (finding.at - 1, finding.at))
    if name := next((each for each in changed_functions(before, after) if each in functions_of(before)), None):
        finding.verdict.change = changed_lines(before[name], after[name])
        finding.verdict.place = finding.verdict.place or _place_of_change(name, before[name], after[name])


def _place_of_change(name: str, before: Any, after: Any) -> str | None:
    """The line of the user's behind the statements that differ, if they all come from one."""
    (old, old_places), (new, new_places) = (text_and_places(name, each) for each in (before, after))
    lines = ([line.strip() for line in text.split("\n")] for text in (old, new))
    places = {
        place
        for same, removed, added in blocks(*lines)
        for place in ([] if same else [*map(old_places.get, removed), *map(new_places.get, added)])
        if place and is_users(place)
    }
    return "{}:{}".format(*places.pop()) if len(places) == 1 else None
