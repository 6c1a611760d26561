"""The files of a reproducer, which needs TVM and NumPy alone."""

import re
import shutil
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from tracer.diagnosis.evidence import ShapeArgument
from tracer.diagnosis.findings import Case
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.modules import entry_of
from tracer.diagnosis.redaction import Redactor
from tracer.diagnosis.references.onnx_models import without_notes
from tracer.diagnosis.trials import run_trial
from tracer.text.words import with_tilde

SCRIPT = "reproduce.py"
_PARSE_SECONDS = 20

_HEAD = '''"""Exits with a status other than 0 while the fault exists. README.md describes it."""

{standard}from pathlib import Path

import numpy as np
import tvm{imports}

HERE = Path(__file__).parent
TARGET = tvm.target.Target({target!r})


def load(name):
    path = HERE / name
    if path.suffix == ".npy":
        return np.load(path)
    return (tvm.script.from_source if path.suffix == ".txt" else tvm.ir.load_json)(path.read_text())
'''
_VERIFY = """tvm.relax.analysis.well_formed(module, check_ty=False)
tvm.s_tir.analysis.verify_well_formed(module)"""
_RACING = """os.environ.setdefault("TVM_NUM_THREADS", str(max(2, os.cpu_count())))
for _ in range(200):  # A race may not show at once.
"""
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
        raise SystemExit(f"wrong: element {{list(at)}} of output {{number}} is {{actual[at]}}, not {{right[at]}}")
"""


def write_files(
    folder: Path, case: Case, history: LoadedHistory | None, seconds: float | None, redactor: Redactor
) -> bool:
    """With `seconds`, the script gives up after so long."""
    if case.script:
        (folder / SCRIPT).write_text(redactor.source(case.script), encoding="utf-8")
        return True
    target = {name: value for name, value in (history.target if history else {"kind": "llvm"}).items() if value != ""}
    imports = "" if case.import_options is None else "\nimport onnx\nfrom tvm.relax.frontend.onnx import from_onnx"
    standard = ("import faulthandler\n" if seconds else "") + ("import os\n" if case.is_race else "")
    parts = [_HEAD.format(standard=standard, imports=imports, target=target)]
    steps = []
    for number, source in enumerate(case.sources):
        expression, definitions = redactor.source(source.expression), redactor.source(source.definitions)
        if definitions:
            body = textwrap.indent(f"{definitions.strip()}\n\nreturn {expression}", "    ")
            parts.append(f"\ndef step_{number}():\n{body}\n")
        steps.append(f"module = {f'step_{number}()' if definitions else expression}(module)")
    if case.goal != "apply":
        steps += [_VERIFY] if case.goal == "verify" else _compiling(case)
    timer = f"faulthandler.dump_traceback_later({seconds:g}, exit=True)\n" if seconds else ""
    parts.append(f"\n{timer}{_loading(folder, case, redactor)}")
    if steps:
        contexts = ", ".join(filter(None, [case.context or (history.context if history else ""), "TARGET"]))
        parts.append(f"with {contexts}:\n" + textwrap.indent("\n".join(steps), "    ") + "\n")
    if case.goal in ("call", "compare"):
        calling = _calling(folder, case)
        parts.append(_RACING + textwrap.indent(calling, "    ") if case.is_race else calling)
    text = "\n".join([*parts, 'print("the fault is gone")\n'])
    if history:
        for name in set(re.findall(r'load\("(value-\w+\.\w+)"\)', text)):
            shutil.copy(history.folder / name, folder)
    for file in [*folder.glob("*.json"), *folder.glob("*.txt")]:  # IR names the files that it was parsed from.
        file.write_text(with_tilde(file.read_text("utf-8")), "utf-8")
    (folder / SCRIPT).write_text(text, encoding="utf-8")
    return True


def _loading(folder: Path, case: Case, redactor: Redactor) -> str:
    if case.import_options is not None:
        (folder / "model.onnx").write_bytes(without_notes(case.input).SerializeToString())
        options = f", {case.import_options}" if case.import_options else ""
        return redactor.source(f'module = from_onnx(onnx.load(HERE / "model.onnx"){options})')
    text = str(case.input.script())
    (folder / "module.txt").write_text(text, encoding="utf-8")
    # TVMScript has no values for tensor constants, and some lowered forms do not parse back.
    parsed = run_trial(lambda: tvm_ffi.structural_equal(tvm.script.from_source(text), case.input, True), _PARSE_SECONDS)
    if parsed.value:
        return 'module = load("module.txt")'
    (folder / "module.json").write_text(tvm.ir.save_json(case.input))
    return 'module = load("module.json")  # To read it, see module.txt.'


def _is_graph(case: Case) -> bool:
    is_model = case.import_options is not None
    return is_model or isinstance(case.input[entry_of(case.input, case.entry) or "main"], tvm.relax.Function)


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
        if isinstance(value, ShapeArgument):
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
    callee = "result = tvm.relax.VirtualMachine(executable, tvm.cpu())" if _is_graph(case) else "executable"
    lines.append(f"{callee}[{case.entry!r}]({arguments})\n")
    if case.goal == "compare":
        wide = [each.astype(np.float64) if each.dtype.kind in "fV" else each for each in case.expected]
        values: dict[str, Any] = {f"value_{at}": each for at, each in enumerate(wide)}
        values |= {f"tolerance_{at}": each for at, each in enumerate(case.tolerances)}
        np.savez(folder / "expected.npz", **values)
        tensors = ", ".join(argument(each) for each in case.arguments if isinstance(each, np.ndarray))
        lines.append(_COMPARE.format(results="result" if _is_graph(case) else f"[{tensors}]"))
    return "\n".join(lines)
