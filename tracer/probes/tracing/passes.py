"""Around each pass: `explain`, the checks, statistics and build files."""

import dataclasses
import threading
import time
from typing import Any

from tracer.probes.printing import Snapshot
from tracer.probes.tracing import checks
from tracer.probes.tracing.builds import TracedBuild
from tracer.probes.tracing.explaining import explain
from tracer.probes.tracing.messages import guarded, warn
from tracer.probes.tracing.summary import summary
from tracer.probes.watching import traced_settings
from tracer.settings.schema import Settings

# TVM's own pipelines have no stages. In them, these passes end one.
_LANDMARKS = {
    "LegalizeOps": "legalize",
    "FuseTIR": "fusion",
    "ApplyDefaultSchedule": "schedule",
    "tirx.BindTarget": "kernels",
    "tirx.BF16StorageLegalize": "lowered",
}


@dataclasses.dataclass
class _OpenPass:
    name: str
    before: Snapshot
    faults_before: dict[str, str]
    began: float
    started: float  # After tracing's own work.
    inner_seconds: float = 0.0
    is_excused: bool = False  # A pass inside it has been named already.


class _Thread(threading.local):
    def __init__(self) -> None:
        self.passes: list[_OpenPass] = []
        self.last_checked: tuple[Snapshot, dict[str, str]] | None = None


_thread = _Thread()


def depth() -> int:
    return len(_thread.passes)


def unwind(to_depth: int) -> None:
    del _thread.passes[to_depth:]


def before(module: Any, info: Any) -> None:
    if settings := traced_settings():
        began = time.perf_counter()
        with guarded():
            faults = _faults(settings, module)
            _thread.passes.append(_OpenPass(str(info.name), Snapshot.of(module), faults, began, time.perf_counter()))


def after(module: Any, info: Any) -> None:
    if not (_thread.passes and (settings := traced_settings())):
        return
    ended, name = time.perf_counter(), str(info.name)
    while _thread.passes and (closing := _thread.passes.pop()).name != name:
        pass  # That one raised, and TVM went on.
    failures = []
    with guarded():
        if settings.enable_statistics:
            summary().count(summary().passes, name, ended - closing.started - closing.inner_seconds)
        _show(settings, name, module, changed=not closing.before.same_as(Snapshot.of(module)))
        faults = {} if closing.is_excused else _faults(settings, module)
        failures = [f"{name} {fault}" for check, fault in faults.items() if check not in closing.faults_before]
    build = TracedBuild.current()
    for failure in failures:
        for outer in _thread.passes:
            outer.is_excused = True
        (build.failures.append if build and build.has_stages else warn)(failure)
    if _thread.passes:
        _thread.passes[-1].inner_seconds += time.perf_counter() - closing.began
    elif build is None:
        _thread.last_checked = None  # It would keep the weights alive.


def _show(settings: Settings, name: str, module: Any, *, changed: bool) -> None:
    build = TracedBuild.current()
    explain(settings, name, module.script, is_stage=False)
    if build and changed:
        build.passed(name, module)
    if stage := _LANDMARKS.get(name):
        if build is None:
            explain(settings, stage, module.script, is_stage=True)
        elif not build.has_stages:
            build.reached(stage, module)


def _faults(settings: Settings, module: Any) -> dict[str, str]:
    if not (settings.verify_each_pass or settings.check_serialization):
        return {}
    snapshot = Snapshot.of(module)
    if _thread.last_checked is None or not _thread.last_checked[0].same_as(snapshot):
        _thread.last_checked = snapshot, checks.faults(settings, module)
    return _thread.last_checked[1]
