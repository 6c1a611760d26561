"""Running drafts of a reproducer in a new Python, and saving the first that shows the fault."""

import importlib.metadata
import itertools
import os
import platform
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tvm
import tvm_ffi

from tracer.diagnosis.findings import Finding
from tracer.diagnosis.investigation import Investigation
from tracer.diagnosis.reproduce.drafts import Drafter
from tracer.diagnosis.reproduce.scripts import SCRIPT
from tracer.diagnosis.trials import RunningTrial
from tracer.diagnosis.verdict import Verdict
from tracer.store.files.permissions import allowed_mode

_SECONDS_TO_START = 60
_FAILS = "It exits with a status other than 0 while the fault exists."
_NEED_NOT_FAIL = "the reproducer makes the faulty call and says what is undefined, but it need not fail"
_CAVEATS = {
    "check_bounds": "the reproducer fails in TVM's own check of the bounds, since the compiled code need not fail",
    "check_indices": "the reproducer adds a check of each index, which aborts, since the compiled code need not fail",
    "check_reads": "the reproducer fails if the result changes with what the unwritten memory holds",
}


class Reproducer:
    """A draft must show the fault in a new Python. The search for one runs beside the other tasks."""

    def __init__(self, investigation: Investigation, finding: Finding) -> None:
        self._investigation, self._finding, self._verdict = investigation, finding, finding.verdict
        self._drafter = Drafter(investigation, finding)
        self._search: RunningTrial | None = None

    def begin(self) -> None:
        self._search = RunningTrial(self._first_that_fails)

    def finish(self, report: Verdict) -> None:
        """Save the first draft that fails among the build files, with this `report`, and say so in the verdict."""
        assert self._search
        self._investigation.progress("running the reproducer")
        if (search := self._search.ending()).error or search.status:
            raise RuntimeError(search.error or f"its search ended with the status {search.status}")
        if search.value:
            folder, caveat = search.value
            self._keep(folder, caveat, report)
            return
        reason = "the fault does not show" if self._finding.cases else "a step cannot be made again"
        self._verdict.details.append(f"there is no reproducer, since {reason} outside the program")

    def _first_that_fails(self) -> tuple[Path, str] | None:
        """Its folder, and what must be said of how it fails."""
        for draft in self._drafter.drafts():
            status, errors = ScriptProcess(draft.folder).ending(self._drafter.seconds + _SECONDS_TO_START)
            if draft.case.goal == "show" and status is not None and status <= 0:
                return draft.folder, _NEED_NOT_FAIL
            is_crash = status is not None and status < 0 and self._verdict.failure != "hang"
            if status and draft.case.goal != "show" and (is_crash or draft.sign.encode() in errors):
                return draft.folder, _CAVEATS.get(draft.case.goal, "")
        return None

    def _keep(self, folder: Path, caveat: str, report: Verdict) -> None:
        request = self._investigation.request
        self._verdict.details += [caveat] if caveat else []
        report = report.redacted(self._drafter.redactor)
        _write_report(folder, report, f"{caveat[0].upper()}{caveat[1:]}." if caveat else _FAILS)
        self._verdict.reproducer = str(_save(folder, request.reproducer, request.database))


class ScriptProcess:
    def __init__(self, folder: Path) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-B", str(folder / SCRIPT)]
        # A pass of the user's may write into the working folder.
        scratch = tempfile.mkdtemp(prefix="scratch-", dir=folder.parent)
        paths = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._output,
            cwd=scratch,
            env=environment,
        )

    def ending(self, seconds: float) -> tuple[int | None, bytes]:
        """Its status, which is None if the time ran out, and its standard error."""
        with self._output:
            try:
                status = self._process.wait(seconds)
            except subprocess.TimeoutExpired:
                self._process.kill()
                return None, b""
            self._output.seek(0)
            return status, self._output.read()


def _save(draft: Path, wanted: Path, database: Path) -> Path:
    numbered = (wanted.with_name(f"{wanted.name}-{number}") for number in itertools.count(2))
    folder = next(each for each in itertools.chain([wanted], numbered) if not each.exists())
    folder.mkdir(parents=True)
    allowed = allowed_mode(folder, [database])
    folder.chmod(folder.stat().st_mode & (allowed | stat.S_ISGID))  # While it is empty.
    for file in draft.iterdir():
        (folder / file.name).touch(allowed & 0o666)
        shutil.copyfile(file, folder / file.name)
    return folder / SCRIPT


def _write_report(folder: Path, verdict: Verdict, effect: str) -> None:
    versions = {"TVM": tvm.__version__, "tvm-ffi": tvm_ffi.__version__, "NumPy": np.__version__}
    script = (folder / SCRIPT).read_text(encoding="utf-8")
    for title, package in ("ONNX", "onnx"), ("PyTorch", "torch"):
        if f"from tvm.relax.frontend.{package} import" in script:
            versions[title] = importlib.metadata.version(package)
    if "import tilelang" in script:
        versions |= {"tilelang": sys.modules["tilelang"].__version__, "PyTorch": sys.modules["torch"].__version__}
    versions |= {"Python": platform.python_version(), "System": f"{platform.system()} {platform.machine()}"}
    table = "".join(f"| {name} | {version} |\n" for name, version in versions.items())
    steps = f"Run `python {SCRIPT}` in this folder. {effect}"
    text = f"{verdict.markdown()}\n## To reproduce\n\n{steps}\n\n## Versions\n\n| | version |\n|---|---|\n{table}"
    (folder / "README.md").write_text(text, encoding="utf-8")
