"""Showing the fault of a PyTorch importer in one operator, and finding a spelling of it that is imported rightly."""

import functools
import gc
import importlib
import itertools
from collections.abc import Iterator

from tracer.diagnosis.findings import Case, Finding
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.references.pytorch.scripts import RIGHT, WRONG, LoneOperator, Script
from tracer.diagnosis.references.pytorch.spellings import familiar_spelling, other_spellings
from tracer.diagnosis.trials import Trial, run_trial
from tracer.diagnosis.verdict import Verdict

_MOST_SPELLINGS = 6
_SLOW_TO_IMPORT = "torch._dynamo", "torch.export._trace", "tvm.relax.frontend.torch"


def reduce_to_one_operator(investigation: Investigation, finding: Finding, operator: LoneOperator) -> None:
    verdict, seconds = finding.verdict, investigation.timeout
    investigation.progress("trying the operator alone")
    for name in _SLOW_TO_IMPORT:  # Once, and not in each trial.
        importlib.import_module(name)
    gc.freeze()  # Or each trial copies all their pages as it looks for garbage.
    for script in _variants(operator, run_trial(functools.partial(familiar_spelling, operator), seconds).value):
        trial = run_trial(script.run, seconds)
        if trial.value == WRONG or _fails_as_the_program(trial, verdict):
            break
    else:
        if trial.value == RIGHT:  # The verdict will say that the fault does not show outside the program.
            finding.cases = [Case(None, [], "compare", script=script.text(verdict.summary))]
        return
    finding.cases = [Case(None, [], "compare" if trial.value == WRONG else "call", script=script.text(verdict.summary))]
    investigation.progress("trying other spellings of the operator")
    spellings = run_trial(functools.partial(other_spellings, operator), seconds).value or []
    changes = [
        (f"write {script.expression} as {each}", script._replace(expression=each))
        for each in spellings[:_MOST_SPELLINGS]
    ]
    if script.importer == "from_fx" or not script.decomposes:
        advice = "import the model with from_exported_program, and let it decompose the operators"
        changes.append((advice, script._replace(importer="from_exported_program", decomposes=True)))
    for advice, changed in changes:
        if run_trial(changed.is_right_for_real_values, seconds).value:
            verdict.workaround, verdict.workaround_check = advice, "node"
            return


def _fails_as_the_program(trial: Trial, verdict: Verdict) -> bool:
    if verdict.failure == "exception":
        return trial.error.partition(":")[0] == (verdict.error or "").partition(":")[0]
    return verdict.failure == ("hang" if trial.status is None else "crash") and trial.status != 0


def _variants(operator: LoneOperator, familiar: str | None) -> Iterator[Script]:
    """The most readable first."""
    plain = Script(operator, operator.expression(), operator.importer)
    may_be_undecomposed = operator.importer == "from_exported_program"
    firsts = [plain._replace(expression=familiar)] if familiar else []
    lasts = [plain._replace(decomposes=False)] if may_be_undecomposed else []
    lasts += [plain._replace(has_free_sizes=True)] if may_be_undecomposed and any(operator.free_axes) else []
    for script, is_random in itertools.product([*firsts, plain, *lasts], operator.kinds_of_inputs()):
        yield script._replace(has_random_inputs=is_random)
