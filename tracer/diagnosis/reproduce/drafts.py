"""Trying cases in quick trials, and writing those that show the fault as briefly as they still do."""

import runpy
import signal
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tracer.diagnosis.collect.exceptions import error_text
from tracer.diagnosis.findings import Case, Finding
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.reproduce.checks import Output, is_wrong, outputs_in, short_check, whole_check
from tracer.diagnosis.reproduce.paths import PathRemover
from tracer.diagnosis.reproduce.scripts import SCRIPT, Script
from tracer.diagnosis.reproduce.simpler_inputs import with_simpler_inputs
from tracer.diagnosis.reproduce.tilelang_scripts import TileScript
from tracer.diagnosis.search.failures import shows
from tracer.diagnosis.trials import STOPPED, exit_of, run_trial

_MOST_SECONDS_FOR_A_HANG = 30
_SECONDS_FOR_EFFECTS = 3  # For how long the source of a pass that hangs is watched for writing files.
_SECONDS_FOR_SIMPLER_INPUTS = 5
_MARGIN_ON_OTHER_INPUTS = 4  # Times the tolerance. Nothing but this trial says that the result for them is wrong.


class Draft(NamedTuple):
    """When it shows the fault, it dies of a signal or fails with the `sign` in its standard error."""

    case: Case
    folder: Path
    sign: str


class _Ending(NamedTuple):
    """Of a script without its check. `lines` are those of the traceback."""

    status: int | None
    error: str = ""
    lines: str = ""
    outputs: list[Output] | None = None


class Drafter:
    def __init__(self, investigation: Investigation, finding: Finding) -> None:
        self._investigation, self._finding, self._verdict = investigation, finding, finding.verdict
        self._is_hang = self._verdict.failure == "hang"
        self._is_tilelangs = finding.history is not None and finding.history.tilelang is not None
        self.seconds = min(investigation.timeout, _MOST_SECONDS_FOR_A_HANG) if self._is_hang else investigation.timeout
        self.redactor = PathRemover(investigation.request.redactor.secrets)

    def drafts(self) -> Iterator[Draft]:
        """The best first."""
        for case in self._finding.cases:
            self._investigation.progress("trying a reproducer")
            if (real := self._tried(case)) is None:
                continue
            if (simpler := self._simpler(case)) and (seeded := self._tried(simpler, _MARGIN_ON_OTHER_INPUTS)):
                yield from self._finished(*seeded)
            yield from self._finished(*real)

    def _simpler(self, case: Case) -> Case | None:
        # On other inputs, a remark about the real ones would not be true.
        if case.script or case.remark or case.is_race or self._is_hang or self._is_tilelangs:
            return None
        seconds = _SECONDS_FOR_SIMPLER_INPUTS
        simpler: Case | None = run_trial(lambda: with_simpler_inputs(case, seconds), seconds).value
        return simpler

    def _tried(self, case: Case, margin: float = 1.0) -> tuple[Script, _Ending] | None:
        """Its script and how that ended, if it shows the fault."""
        limit, timeout = self.seconds if self._is_hang else None, self._investigation.timeout
        # IR that a faulty pass has made may crash the printer.
        if not case.script and case.import_options is None and not run_trial(case.input.script, timeout).value:
            return None
        kind = TileScript if self._is_tilelangs else Script
        script, folder = kind(case, self._finding.history, limit, self.redactor), self._investigation.new_folder()
        if self._is_hang and not any(each.definitions for each in case.sources):
            return script, _Ending(None)
        script.write(folder)
        seconds = _SECONDS_FOR_EFFECTS if self._is_hang else self.seconds
        trial = run_trial(lambda: _run(folder / SCRIPT, script.results), seconds, self._investigation.folder)
        ending = trial.value or _Ending(trial.status)
        is_shown = trial.status != STOPPED and (self._is_hang or self._shows_fault(case, ending, margin))
        return (script, ending) if is_shown else None

    def _shows_fault(self, case: Case, ending: _Ending, margin: float) -> bool:
        if case.goal == "verify":
            return "well_formed(" in ending.lines
        if case.goal == "check_bounds":
            return "OOBChecker()(" in ending.lines and "bounds" in ending.lines.rpartition("Error message")[2]
        if case.goal == "check_indices":
            return ending.status == -signal.SIGABRT
        if case.goal == "check_reads":
            return ending.error.startswith("AssertionError")
        if case.goal == "show":
            return not ending.error
        if case.script and case.goal == "compare":
            return bool(ending.status) and (not ending.error or ending.error.startswith("AssertionError"))
        if ending.error or case.goal in ("apply", "compile", "load"):
            return shows(self._verdict, ending.status, ending.error)
        if case.goal == "compare" and ending.outputs is not None:
            return case.is_race or is_wrong(case, ending.outputs, margin)
        return bool(ending.status)

    def _finished(self, script: Script, ending: _Ending) -> Iterator[Draft]:
        for check in self._checks(script, ending.outputs):
            script.write(folder := self._investigation.new_folder(), self._verdict.summary, check)
            # A script that fails in some other way, as by a slip in its own text, shows nothing.
            has_crashed = ending.status is not None and ending.status < 0
            sign = "AssertionError" if check or has_crashed else ending.error.partition(":")[0]
            yield Draft(script.case, folder, "Timeout (" if self._is_hang else sign)

    def _checks(self, script: Script, outputs: list[Output] | None) -> Iterator[str]:
        case = script.case
        if case.goal == "show" and outputs:
            yield f"print({outputs[-1].expression})"
        elif case.goal != "compare" or outputs is None or case.script:
            yield ""
        else:
            if not case.is_race:
                yield short_check(case, outputs, script.arrays)
            if not case.formulas:
                yield whole_check(case, outputs, script.arrays)


def _run(script: Path, results: list[str]) -> _Ending:
    variables: dict[str, Any] = {}
    status, error = exit_of(lambda: variables.update(runpy.run_path(str(script), run_name="__main__")))
    if status:
        return _Ending(status, error_text(error), "".join(traceback.format_exception(error)) if error else "")
    return _Ending(0, outputs=[each for name in results for each in outputs_in(variables.get(name), name)])
