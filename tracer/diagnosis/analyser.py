"""The process that judges the evidence. It reads a request, and writes its progress and its verdict so far."""

import contextlib
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from tracer.diagnosis.collect import limit_memory
from tracer.diagnosis.collect.exceptions import error_text
from tracer.diagnosis.evidence import Evidence, Request, Step, count_reruns
from tracer.diagnosis.investigation import Investigation, ProgramRun
from tracer.diagnosis.reproduce.gpu_kernels import GpuReproducer
from tracer.diagnosis.reproduce.reproducers import Reproducer
from tracer.diagnosis.search.endings import diagnose
from tracer.diagnosis.search.narrowing import narrow
from tracer.diagnosis.search.threads import judge_threads
from tracer.diagnosis.search.workarounds import check_for_a_race, check_rejected_code, find_workaround
from tracer.diagnosis.verdict import VERBS, Verdict
from tracer.errors import TracerError
from tracer.store.database import catalog
from tracer.store.database.connection import Connection

_BUILT_EARLIER = (
    "an earlier run built this library, and blame never compiles stored IR;"
    " for a reproducer and a workaround, blame a script that builds and calls it"
)
_SYMPTOMS = {"wrong_result": "the result is wrong", "exception": "it raises", "crash": "it crashes", "hang": "it hangs"}


def main() -> None:
    limit_memory()
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Trials print as they please.
    request: Request = pickle.load(sys.stdin.buffer)
    folder, analyser = Path(sys.argv[1]), os.getpid()

    def send(message: object) -> None:
        if os.getpid() == analyser:  # Not from a trial.
            pickle.dump(message, channel)
            channel.flush()

    try:
        analyse(Investigation(folder, request, send), ProgramRun(Evidence(folder), request.status), send)
    except TracerError as error:
        send(TracerError(str(error)))
    send(None)
    os._exit(0)


def analyse(investigation: Investigation, run: ProgramRun, deliver: Callable[[Verdict], None]) -> None:
    finding = diagnose(investigation, run)
    check_for_a_race(investigation, finding, run)
    check_rejected_code(investigation, finding, run)
    finding = judge_threads(investigation, run.evidence, finding)
    verdict = finding.verdict
    reproducer = (GpuReproducer if finding.is_interpreted else Reproducer)(investigation, finding)
    own_summary = verdict.summary if finding.is_interpreted else ""

    def so_far() -> Verdict:
        verdict.summary, verdict.reruns = own_summary or _summary(verdict), count_reruns(investigation.folder)
        return verdict.redacted(investigation.request.redactor)

    tasks: dict[str, Callable[[], object]] = {
        "finding the function": finding.reduce or (lambda: narrow(investigation, finding)),
        "writing a reproducer": reproducer.begin,
        "looking for a workaround": lambda: find_workaround(investigation, finding, run),
        "saving the reproducer": lambda: reproducer.finish(so_far()),
    }
    if finding.is_interpreted:
        tasks = dict(list(tasks.items())[1:]) if finding.history else {}
    elif finding.history and finding.history.built_by:
        tasks = dict([next(iter(tasks.items()))])
        verdict.build_run = _number_of_run(investigation.request.database, finding.history.built_by)
        verdict.details += [_BUILT_EARLIER] * (verdict.outcome == "culprit")
    for goal, task in tasks.items() if verdict.outcome == "culprit" else ():
        deliver(so_far())
        try:
            task()
        except Exception as error:  # The culprit is still known.
            traceback.print_exc()
            verdict.not_evaluated.append(f"{goal} failed: {error_text(error)}")
    deliver(so_far())


def _number_of_run(database: Path, key: str) -> int:
    """0 if it is not in this database."""
    with contextlib.closing(Connection(database)) as connection:
        return info.id if (info := catalog.run_with_key(connection, key)) else 0


def _summary(verdict: Verdict) -> str:
    where = verdict.function or "the module"
    if verdict.outcome == "nothing_wrong" or verdict.stage == "importer":
        return verdict.summary
    if verdict.outcome == "unknown":
        question = f"why {_SYMPTOMS[verdict.failure]}" if verdict.failure else "whether the program is right"
        return f"could not tell {question}"
    if verdict.stage == "runtime":
        return f"the program itself is at fault, in {where}"
    culprit = str(Step(verdict.stage or "program", verdict.culprit or ""))
    verb = VERBS[verdict.failure or "wrong_result"] if verdict.ended_in == culprit else "breaks"
    return f"{culprit} {verb} {where}"
