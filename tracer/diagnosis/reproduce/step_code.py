"""The source of a case's steps, as it stands in a script."""

import ast
import json
import re
import symtable
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm.script import relax, tirx

from tracer.diagnosis.evidence import StepSource
from tracer.diagnosis.reproduce.literals import ArrayWriter
from tracer.diagnosis.reproduce.paths import PathRemover
from tracer.diagnosis.trials import run_trial

_SAVED_VALUE = re.compile(r"""load\(["'](value-\w+\.\w+)["']\)""")
_TARGET = re.compile(r"tvm\.target\.Target\((\{[^()]*\})\)")
_IMPORT = re.compile(r"^import .*\n?", re.MULTILINE)
_IMPORTED_BY_THE_SCRIPT = re.compile(r"^(import numpy as np|from tvm\.script import tirx as T)$", re.MULTILINE)
_PARSE_SECONDS = 20


class StepWriter:
    """It collects the `imports` and `definitions` that the steps need, and any `files` of IR."""

    def __init__(self, evidence: Path | None, arrays: ArrayWriter, redactor: PathRemover) -> None:
        self._evidence, self._arrays, self._redactor = evidence, arrays, redactor
        self._expressions: dict[StepSource, str] = {}
        self.imports: list[str] = []
        self.definitions: list[str] = []
        self.files: dict[str, str] = {}

    def expression(self, source: StepSource) -> str:
        if source not in self._expressions:
            self._expressions[source] = self._define(self._tidied(source.expression), self._tidied(source.definitions))
        return self._expressions[source]

    def _define(self, expression: str, definitions: str) -> str:
        definitions = _IMPORTED_BY_THE_SCRIPT.sub("", definitions).strip()
        if "nonlocal " not in definitions:
            symbols = symtable.symtable(definitions, "step", "exec").get_symbols()
            names = {each.get_name() for each in symbols if each.is_local()} - {"tvm"}
            if self._arrays.taken.isdisjoint(names):
                self._arrays.taken |= names
                self.imports += map(str.strip, _IMPORT.findall(definitions))
                self.definitions += filter(None, [_IMPORT.sub("", definitions).strip()])
                return expression
        name = self._arrays.new_name(f"make_step_{len(self.definitions) + 1}")  # A function keeps its names apart.
        body = textwrap.indent(f"{definitions}\n\nreturn {expression}", "    ")
        self.definitions.append(f"def {name}():\n{body}")
        return f"{name}()"

    def _tidied(self, source: str) -> str:
        source = _TARGET.sub(_shorter_target, self._redactor.source(source))
        return _SAVED_VALUE.sub(lambda found: self._value(found[1]), source)

    def _value(self, file: str) -> str:
        assert self._evidence
        if file.endswith(".npy"):
            return self._arrays.expression(np.load(self._evidence / file), "value")
        value = tvm.ir.load_json(saved := (self._evidence / file).read_text())
        if isinstance(value, tvm.runtime.Tensor):
            return f"tvm.runtime.tensor({self._arrays.expression(value.numpy(), 'value')})"
        if text := run_trial(lambda: _one_line(value), _PARSE_SECONDS).value:
            return str(text)
        self.files[file] = self._redactor.saved_ir(saved)
        return f'tvm.ir.load_json((HERE / "{file}").read_text())'


def _one_line(value: Any) -> str | None:
    text = str(value.script()).strip()
    return text if tvm_ffi.structural_equal(eval(text, {"T": tirx, "R": relax}), value) else None


def _shorter_target(found: re.Match[str]) -> str:
    try:
        return target_text(ast.literal_eval(found[1]))
    except (ValueError, KeyError):  # The user's own code works it out.
        return found[0]


def target_text(options: Mapping[str, Any]) -> str:
    """Without what is the default here, so that the script runs on other machines too."""
    return f"tvm.target.Target({_without_defaults(options)!r})".replace("'", '"')


def _without_defaults(options: Mapping[str, Any]) -> Any:
    defaults = json.loads(str(tvm.target.Target(options["kind"])))
    own = {name: value for name, value in options.items() if value != defaults.get(name, "")}
    if isinstance(own.get("host"), Mapping):
        own["host"] = _without_defaults(own["host"])
    return {"kind": options["kind"], **own} if own else options["kind"]
