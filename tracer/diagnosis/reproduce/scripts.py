"""The script of a reproducer, and the files that a large case needs beside it."""

import ast
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from tracer.adapter.versions import ir, transforms
from tracer.adapter.versions.saving import save_json
from tracer.diagnosis.findings import Case
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.kept_values import ShapeArgument
from tracer.diagnosis.modules import entry_of
from tracer.diagnosis.references.onnx_models import without_notes
from tracer.diagnosis.reproduce import tvmscript
from tracer.diagnosis.reproduce.literals import ARRAYS_FILE, ArrayWriter, dtype_text, number_text
from tracer.diagnosis.reproduce.onnx_source import model_source
from tracer.diagnosis.reproduce.paths import PathRemover
from tracer.diagnosis.reproduce.step_code import StepWriter, target_text
from tracer.text.words import printable

SCRIPT = "reproduce.py"

# A script has only those of these lines whose names it uses.
_IMPORTS = {
    "faulthandler": "import faulthandler",
    "os": "import os",
    "Path": "from pathlib import Path",
    "ml_dtypes": "import ml_dtypes",
    "np": "import numpy as np",
    "onnx": "import onnx",
    "torch": "import torch",
    "tilelang": "import tilelang",  # Before its TVM can be imported.
    "tvm": "import tvm",
    "TensorProto": "from onnx import TensorProto",
    "helper": "from onnx import helper",
    "numpy_helper": "from onnx import numpy_helper",
    "from_onnx": "from tvm.relax.frontend.onnx import from_onnx",
    "tir_to_runtime": "from tvm.tirx.build import split_host_device_mods, tir_to_runtime",
    **tvmscript.IMPORTS,
}
_OWN_NAMES = (
    "HERE Module arrays executable expected graph kernel leftover model module result results target tolerance".split()
)
_CHECKERS = {
    "verify": ["tvm.relax.analysis.well_formed({}, False)", f"tvm.{transforms.KERNEL_VERIFIER}({{}})"],
    "check_bounds": ["tvm.s_tir.analysis.OOBChecker()({})"],
    "apply": [],
}
_CALLING = "call", "compare", "check_indices", "check_reads", "show"
_DEFAULT_CONTEXT = "tvm.transform.PassContext(opt_level=2)"
_SAME_RESULTS = 'np.testing.assert_equal(results(0), results(77), "it depends on memory that was never written")'
_RACING = """os.environ.setdefault("TVM_NUM_THREADS", str(max(2, os.cpu_count())))
for _ in range(200):  # A race may not show at once.
"""


class Script:
    """All but its check. `results` are the variables in which its call leaves them. It gives up after `seconds`."""

    def __init__(self, case: Case, history: LoadedHistory | None, seconds: float | None, redactor: PathRemover) -> None:
        self.case, self._history, self._redactor = case, history, redactor
        self.arrays = ArrayWriter(case.formulas, [*_OWN_NAMES, *_IMPORTS.keys() - {"os"}])
        self._steps = StepWriter(history.folder if history else None, self.arrays, redactor)
        self._files: dict[str, bytes] = {}
        self.results: list[str] = []
        if case.script:
            return
        is_model = case.import_options is not None
        needs_module = not (case.sources and case.sources[0].ignores_input)
        self._definition = self._model() if is_model else self._module() if needs_module else ""
        options = f", {case.import_options}" if case.import_options else ""
        timer = f"faulthandler.dump_traceback_later({seconds:g}, exit=True)\n" if seconds else ""
        self._building = timer + self._build(redactor.source(f"from_onnx(model{options})") if is_model else "")
        self._calling = self._call() if case.goal in _CALLING else ""

    def write(self, folder: Path, title: str = "", check: str = "") -> None:
        text = self._redactor.source(self.case.script) if self.case.script else self._text(title, check)
        (folder / SCRIPT).write_text(text, encoding="utf-8")
        for name, content in [
            *self._files.items(),
            *((name, each.encode()) for name, each in self._steps.files.items()),
        ]:
            (folder / name).write_bytes(content)
        if large := {name: each for name, each in self.arrays.large.items() if f'arrays["{name}"]' in text}:
            np.savez(folder / ARRAYS_FILE, **large)  # type: ignore[arg-type]

    def _text(self, title: str, check: str) -> str:
        calling = "\n\n".join(filter(None, [self._calling, check]))
        calling = _RACING + textwrap.indent(calling, "    ") if self.case.is_race else calling
        program = "\n\n".join(filter(None, [self._building, calling]))
        body = "\n\n\n".join(filter(None, [self._definition, *self._steps.definitions, program]))
        opening = f'arrays = np.load(HERE / "{ARRAYS_FILE}")\n' if 'arrays["' in body else ""
        opening = f"HERE = Path(__file__).parent\n{opening}\n" if "HERE" in _names_read(opening + body) else ""
        used = _names_read(opening + body)
        imports = _joined([*(line for name, line in _IMPORTS.items() if name in used), *self._steps.imports])
        heading = self._comment(f"With TVM {tvm.__version__}, {title}.")
        return "\n".join([heading, *imports, "", "", opening + body, ""])

    def _comment(self, text: str) -> str:
        return "\n".join(f"# {line}" for line in textwrap.wrap(printable(self._redactor.text(text)), 110))

    def _model(self) -> str:
        if source := model_source(self.case.input, self.arrays):
            return self._redactor.source(source)
        self._files["model.onnx"] = without_notes(self.case.input).SerializeToString()
        return 'model = onnx.load(HERE / "model.onnx")'

    def _module(self) -> str:
        if source := tvmscript.module_source(self.case.input, self.arrays):
            return self._redactor.source(source)
        self._files["module.json"] = self._redactor.saved_ir(save_json(self.case.input)).encode()
        self._files["module.txt"] = self._redactor.text(str(self.case.input.script())).encode()
        return '# To read it, see module.txt.\nModule = tvm.ir.load_json((HERE / "module.json").read_text())'

    def _build(self, imported: str) -> str:
        case, history, steps = self.case, self._history, []
        if imported and not case.sources and case.goal == "apply":
            return imported
        module = "module" if imported else "Module"
        for source in case.sources:
            steps.append(f"module = {self._steps.expression(source)}({'' if source.ignores_input else module})")
            module = "module"
        steps += [each.format(module) for each in (_CHECKERS[case.goal] if case.goal in _CHECKERS else self._compile())]
        if case.goal == "check_bounds":
            return "\n".join([self._comment(case.remark), *steps])
        context = (history.context if history else "") or _DEFAULT_CONTEXT
        if case.disabled_passes:
            context = f"{context.removesuffix(')')}, disabled_pass={list(case.disabled_passes)})"
        contexts = [] if context == _DEFAULT_CONTEXT else [self._redactor.source(context)]
        contexts += ["target"] if case.sources else []
        if contexts:
            steps = [f"with {', '.join(contexts)}:", *(textwrap.indent(each, "    ") for each in steps)]
        if case.sources or case.goal not in _CHECKERS:
            target = target_text(history.target if history else {"kind": "llvm"})
            steps.insert(0, f"target = {self._redactor.source(target)}")
        return "\n".join([f"module = {imported}", *steps] if imported else steps)

    def _compile(self) -> list[str]:
        """With `{}` for the module."""
        case = self.case
        if not case.is_lowered:
            made = "tvm.compile({}, target)"
        elif case.calls_a_graph:
            made = "tvm.compile({}, target, relax_pipeline=None)"
        else:
            made = "tvm.runtime.Executable(tir_to_runtime(*split_host_device_mods({}), target))"
        if case.goal == "load":
            return [f"executable = {made}", f"{self._callee()}  # This makes the machine code."]
        return [made if case.goal == "compile" else f"executable = {made}"]

    def _callee(self) -> str:
        functions = "tvm.relax.VirtualMachine(executable, tvm.cpu())" if self.case.calls_a_graph else "executable"
        return f'{functions}["{self.case.entry}"]'

    def _call(self) -> str:
        case, lines = self.case, []
        names: dict[int, str] = {}

        def argument(value: Any, wanted: str) -> str:
            if isinstance(value, ShapeArgument):
                return f"tvm.runtime.ShapeTuple({list(value)})"
            if isinstance(value, tuple):
                return f"[{', '.join(argument(each, f'{wanted}_{at}') for at, each in enumerate(value))}]"
            if not isinstance(value, np.ndarray):
                return number_text(np.float64(value) if isinstance(value, float) else value)
            if id(value) not in names:
                name = names[id(value)] = self.arrays.new_name(wanted)
                is_unwritten = any(value is case.arguments[at] for at in case.unwritten)
                filled = f"np.full({value.shape}, leftover, {dtype_text(value.dtype)})"
                values = filled if is_unwritten else self.arrays.expression(value, name)
                lines.append(f"{name} = tvm.runtime.tensor({values})")
            return names[id(value)]

        wanted = self._parameters()
        wanted = wanted if len(wanted) == len(case.arguments) else [f"x{at}" for at in range(len(case.arguments))]
        call = f"{self._callee()}({', '.join(map(argument, case.arguments, wanted))})"
        tensors = [names[id(each)] for each in case.arguments if isinstance(each, np.ndarray)]
        if case.goal == "check_reads":
            outputs = ", ".join(f"{names[id(case.arguments[at])]}.numpy()" for at in case.outputs)
            body = textwrap.indent("\n".join([*lines, call, f"return [{outputs}]"]), "    ")
            return f"\ndef results(leftover):\n{body}\n\n\n{self._comment(case.remark)}\n{_SAME_RESULTS}"
        self.results = ["result"] if case.calls_a_graph else tensors
        lines += [self._comment(case.remark)] if case.remark else []
        return "\n".join(
            [*lines, f"result = {call}" if case.calls_a_graph and case.goal in ("compare", "show") else call]
        )

    def _parameters(self) -> list[str]:
        module = self.case.input
        if self.case.import_options is not None:
            return [each.name for each in module.graph.input][: len(self.case.arguments)]
        return list(map(ir.name_of, ir.parameters(module[entry_of(module, self.case.entry) or "main"])))


def _joined(imports: list[str]) -> list[str]:
    """With one line for all the plain names from one module, after the imports of whole modules."""
    names: dict[str, list[str]] = {}
    for line in sorted(dict.fromkeys(imports), key=lambda line: line.startswith("from ")):
        start, _, name = line.rpartition(" ")
        names.setdefault(start if start.endswith(" import") else f"{start} {name}", []).append(name)
    return [f"{start} {', '.join(each)}" if start.endswith(" import") else start for start, each in names.items()]


def _names_read(source: str) -> set[str]:
    names = (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Load)}
