"""Comparing two whole runs."""

from tracer.compare.code import compare_code
from tracer.compare.ir import compare_ir
from tracer.compare.logs import compare_logs
from tracer.compare.pair import Pair, is_cut_short
from tracer.compare.results import Change, Comparison
from tracer.compare.values import compare_values
from tracer.settings.schema import DECLARATIONS
from tracer.store.gaps import gaps_in
from tracer.store.reader import RunReader

_ADDED_AT_LEVEL = {1: "passes, code, calls and logs", 2: "the tensors of kernels", 3: "builds nested in passes"}


def compare_runs(a: RunReader, b: RunReader) -> Comparison:
    pair = Pair(a, b)
    _note_gaps(pair)
    ir, code, value = (compare_ir(pair), compare_code(pair), compare_values(pair)) if pair.level else (None, None, None)
    log, field_value = compare_logs(pair)
    endings = [{"status": run.info.status, "exit_code": run.info.exit_code} for run in (a, b)]
    is_live = "running" in (a.info.status, b.info.status)
    outcome = Change("outcome", *endings) if endings[0] != endings[1] and not is_live else None
    findings = pair.findings
    same: bool | None = not (ir or code or value or log or outcome)
    if same and not findings.not_compared and not any(findings.compared.values()):
        pair.not_compared("the runs hold nothing to compare: no passes, calls, logs or output")
    return Comparison(
        a.info,
        b.info,
        None if same and findings.not_compared else same,
        _changes(
            {name: a.info.setting(name) for name in DECLARATIONS}, {name: b.info.setting(name) for name in DECLARATIONS}
        ),
        _changes(*({name: run.info.facts.get(name) for name in ("tvm", "python", "platform")} for run in (a, b))),
        outcome,
        ir,
        code,
        value or field_value,
        log,
        findings.not_compared,
        findings.notes,
        findings.compared,
    )


def _changes(a: dict[str, object], b: dict[str, object]) -> list[Change]:
    return [Change(name, a[name], b[name]) for name in a if a[name] != b[name]]


def _note_gaps(pair: Pair) -> None:
    for run in (pair.a, pair.b):
        name, level = pair.name(run), run.info.setting("log_level")
        if level > pair.level:
            lacking = "; ".join(_ADDED_AT_LEVEL[each] for each in range(pair.level + 1, level + 1))
            pair.not_compared(f"what only {name} recorded, at log_level {level}: {lacking}")
        if is_cut_short(run):
            pair.not_compared(
                f"the rest of {name}, which {'is still running' if run.info.status == 'running' else 'was killed'}"
            )
        for gap in gaps_in(run):
            pair.not_compared(f"in {name}, {gap}")
