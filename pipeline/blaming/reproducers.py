"""Writing a reproducer: a folder that shows the fault with TVM and NumPy alone."""

import importlib.metadata
import itertools
import platform
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from tracer.pipeline.blaming.cases import Case
from tracer.pipeline.blaming.evidence import Shape
from tracer.pipeline.blaming.failures import shows
from tracer.pipeline.blaming.inquiry import Finding, Inquiry
from tracer.pipeline.blaming.modules import entry_of
from tracer.pipeline.blaming.trials import attempt, run_script
from tracer.pipeline.blaming.verdict import Verdict
from tracer.pipeline.blaming.witness.keeping import error_text

_SCRIPT = "reproduce.py"
_MOST_SECONDS_FOR_A_HANG = 30

_HEAD = '''"""Exits with a status other than 0 while the fault exists. README.md describes it."""

{imports}from pathlib import Path

import numpy as np
import tvm

HERE = Path(__file__).parent
TARGET = tvm.target.Target({target!r})


def load(name):
    path = HERE / name
    if path.suffix == ".npy":
        return np.load(path)
    return tvm.script.from_source(path.read_text()) if path.suffix == ".txt" else tvm.ir.load_json(path.read_text())
'''
_COMPARE = """
def arrays_in(value):
    if isinstance(value, tvm.runtime.Tensor):
        return [value.numpy()]
    if hasattr(value, "__len__") and not (len(value) and all(isinstance(each, int) for each in value)):
        return [array for each in value for array in arrays_in(each)]
    return [] if value is None else [np.array(value)]


expected = np.load(HERE / "expected.npz")
for number, actual in enumerate(arrays_in({results})):
    right, tolerance = expected[f"value_{{number}}"], expected[f"tolerance_{{number}}"]
    if right.shape != actual.shape:
        raise SystemExit(f"wrong: output {{number}} has the shape {{actual.shape}}, not {{right.shape}}")
    actual = actual.astype(right.dtype)
    is_right = actual == right
    if right.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            is_right |= (np.abs(actual - right) <= tolerance) | (np.isnan(actual) & np.isnan(right))
    if not is_right.all():
        at = tuple(np.argwhere(~is_right)[0].tolist())
        raise SystemExit(f"wrong: element {{list(at)}} of output {{number}} is {{actual[at]:.7g}}, not {{right[at]:.7g}}")
"""


def write(inquiry: Inquiry, finding: Finding) -> Path | None:
    """The script of the first case that shows the fault: in a quick trial, and then when it is run as a user would."""
    verdict = finding.verdict
    seconds = min(inquiry.timeout, _MOST_SECONDS_FOR_A_HANG) if verdict.failure == "hang" else inquiry.timeout
    for case in finding.cases:
        inquiry.progress("trying a reproducer")
        draft = inquiry.new_folder()
        if not attempt(lambda: _fill(draft, case, finding, seconds), inquiry.timeout).value:  # noqa: B023
            continue
        if verdict.failure == "hang" or _shows_in_a_trial(draft / _SCRIPT, case, verdict, seconds):
            inquiry.progress("running the reproducer")
            if _fails_alone(draft / _SCRIPT, verdict, seconds):
                folder = _unused(inquiry.brief.reproducer)
                folder.mkdir(parents=True)
                for file in draft.iterdir():
                    shutil.copyfile(file, folder / file.name)
                return folder / _SCRIPT
    return None


def write_report(script: Path, verdict: Verdict) -> None:
    versions = {"TVM": tvm.__version__, "tvm-ffi": tvm_ffi.__version__, "NumPy": np.__version__}
    if verdict.stage == "importer":
        versions["ONNX"] = importlib.metadata.version("onnx")
    versions |= {"Python": platform.python_version(), "System": f"{platform.system()} {platform.machine()}"}
    table = "".join(f"| {name} | {version} |\n" for name, version in versions.items())
    steps = f"Run `python {_SCRIPT}` in this folder. It exits with a status other than 0 while the fault exists."
    text = f"{verdict.markdown()}\n## To reproduce\n\n{steps}\n\n## Versions\n\n| | version |\n|---|---|\n{table}"
    script.with_name("README.md").write_text(text, encoding="utf-8")


def _shows_in_a_trial(script: Path, case: Case, verdict: Verdict, seconds: float) -> bool:
    def run() -> tuple[int, str]:
        status, error = run_script([str(script)])
        return status, error_text(error)

    trial = attempt(run, seconds)
    status, error = trial.value or (trial.status, "")
    if case.goal in ("apply", "compile"):
        return shows(verdict, status, error)
    if error:
        return case.context is not None or shows(verdict, status, error)
    return bool(status)


def _fails_alone(script: Path, verdict: Verdict, seconds: float) -> bool:
    try:
        done = subprocess.run(
            [sys.executable, "-B", script], capture_output=True, timeout=seconds + 60, stdin=subprocess.DEVNULL
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode != 0 and (verdict.failure != "hang" or b"Timeout (" in done.stderr)


def _unused(folder: Path) -> Path:
    names = (folder.with_name(f"{folder.name}-{number}") if number > 1 else folder for number in itertools.count(1))
    return next(each for each in names if not each.exists())


def _fill(folder: Path, case: Case, finding: Finding, seconds: float) -> bool:
    stages, is_hang = finding.stages, finding.verdict.failure == "hang"
    target = {name: value for name, value in (stages.target if stages else {"kind": "llvm"}).items() if value != ""}
    parts = [_HEAD.format(imports="import faulthandler\n" * is_hang, target=target)]
    steps = []
    for number, recipe in enumerate(case.recipes):
        if recipe.definitions:
            parts.append(
                f"\ndef step_{number}():\n{textwrap.indent(recipe.definitions.strip(), '    ')}\n    return {recipe.expression}\n"
            )
        steps.append(f"module = {f'step_{number}()' if recipe.definitions else recipe.expression}(module)")
    if case.goal == "verify":
        steps += [
            "if not (tvm.relax.analysis.check_well_formed(module) and tvm.s_tir.analysis.verify_well_formed(module, False)):",
            '    raise SystemExit("wrong: the module is ill-formed")',
        ]
    elif case.goal != "apply":
        steps += _compiling(case)
    timer = f"faulthandler.dump_traceback_later({seconds:g}, exit=True)\n" * is_hang
    context = case.context or (stages.context if stages else "")
    block = (
        f"with {context + ', ' if context else ''}TARGET:\n{textwrap.indent(chr(10).join(steps), '    ')}\n"
        if steps
        else ""
    )
    parts.append(f"\n{timer}{_loading(folder, case)}\n{block}")
    if case.goal in ("call", "compare"):
        parts.append(_calling(folder, case))
    text = "\n".join(parts) + 'print("the fault is gone")\n'
    for name in set(re.findall(r'load\("(value-\w+\.\w+)"\)', text)) if stages else ():
        shutil.copy(stages.folder / name, folder)  # type: ignore[union-attr]
    (folder / _SCRIPT).write_text(text, encoding="utf-8")
    return True


def _loading(folder: Path, case: Case) -> str:
    if case.import_options is not None:
        (folder / "model.onnx").write_bytes(case.source.SerializeToString())
        options = f", {case.import_options}" if case.import_options else ""
        return (
            "import onnx\nfrom tvm.relax.frontend.onnx import from_onnx\n\n"
            f'module = from_onnx(onnx.load(HERE / "model.onnx"){options})'
        )
    text = str(case.source.script())
    (folder / "module.txt").write_text(text, encoding="utf-8")
    # TVMScript has no values for tensor constants, and some lowered forms do not parse back.
    if attempt(lambda: tvm_ffi.structural_equal(tvm.script.from_source(text), case.source, True), 60).value:
        return 'module = load("module.txt")'
    (folder / "module.json").write_text(tvm.ir.save_json(case.source))
    return 'module = load("module.json")  # To read it, see module.txt.'


def _is_graph(case: Case) -> bool:
    return case.import_options is not None or isinstance(
        case.source[entry_of(case.source, case.entry) or "main"], tvm.relax.Function
    )


def _compiling(case: Case) -> list[str]:
    if not case.is_lowered:
        return ["executable = tvm.compile(module, TARGET)"]
    if _is_graph(case):
        return ["executable = tvm.compile(module, TARGET, relax_pipeline=None)"]
    return [
        "from tvm.tirx.build import split_host_device_mods, tir_to_runtime\n",
        "executable = tvm.runtime.Executable(tir_to_runtime(*split_host_device_mods(module), TARGET))",
    ]


def _calling(folder: Path, case: Case) -> str:
    arrays: dict[str, Any] = {}

    def argument(value: Any) -> str:
        if isinstance(value, Shape):
            return f"tvm.runtime.ShapeTuple({list(value)})"
        if isinstance(value, tuple):
            return f"[{', '.join(map(argument, value))}]"
        if not isinstance(value, np.ndarray):
            return f'float("{value}")' if isinstance(value, float) else repr(value)
        name = next((name for name, each in arrays.items() if each is value), f"input_{len(arrays)}")
        arrays[name] = value
        return name

    arguments = ", ".join(map(argument, case.arguments))
    np.savez(folder / "inputs.npz", **arrays)
    lines = ['inputs = np.load(HERE / "inputs.npz")']
    for name, array in arrays.items():
        view = f".view(__import__('ml_dtypes').{array.dtype.name})" if array.dtype.kind == "V" else ""
        lines.append(f'{name} = tvm.runtime.tensor(inputs["{name}"]{view})')
    callee = "tvm.relax.VirtualMachine(executable, tvm.cpu())" if _is_graph(case) else "executable"
    lines.append(f"{'result = ' * _is_graph(case)}{callee}[{case.entry!r}]({arguments})\n")
    if case.goal == "compare":
        wide = [each.astype(np.float64) if each.dtype.kind in "fV" else each for each in case.expected]
        values = {f"value_{at}": each for at, each in enumerate(wide)}
        np.savez(
            folder / "expected.npz", **values, **{f"tolerance_{at}": each for at, each in enumerate(case.tolerances)}
        )
        tensors = ", ".join(argument(each) for each in case.arguments if isinstance(each, np.ndarray))
        lines.append(_COMPARE.format(results="result" if _is_graph(case) else f"[{tensors}]"))
    return "\n".join(lines)
