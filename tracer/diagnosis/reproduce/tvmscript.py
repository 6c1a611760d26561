"""A module as TVMScript that a script can hold."""

import re
import runpy
import tempfile
from pathlib import Path
from typing import Any

import tvm_ffi

from tracer.adapter.versions import ir, transforms
from tracer.adapter.versions.traversal import find_all
from tracer.diagnosis.reproduce.literals import ArrayWriter
from tracer.diagnosis.trials import run_trial
from tracer.pipeline.nodes import functions_of

IMPORTS = {
    "TypeVar": "from typing import TypeVar",
    "I": "from tvm.script import ir as I",
    "R": "from tvm.script import relax as R",
    "T": "from tvm.script import tirx as T",
    "Axis": "from tvm.tirx.layout import Axis",
}
_MOST_LINES, _PARSE_SECONDS = 400, 20
_CONSTANT = re.compile(rf'metadata\["{re.escape(ir.CONSTANT_KEY)}"\]\[(\d+)\]')
_COMMENT = re.compile(r"^ *#.*\n?", re.MULTILINE)
_INFERRED = re.compile(r"^ *T\.(reads|writes)\(.*\n", re.MULTILINE)


def module_source(module: Any, arrays: ArrayWriter) -> str | None:
    """It defines `Module`. None if it is long, or if TVM would parse it as another module."""
    full = _COMMENT.sub("", str(module.script())).strip()
    if full.count("\n") > _MOST_LINES:
        return None
    lean = _INFERRED.sub("", _COMMENT.sub("", str(transforms.script_without_inferred_types(module)))).strip()
    constants = _constants(module) if _CONSTANT.search(full) else []
    for text in dict.fromkeys([lean, full]):
        if run_trial(lambda: _parses_back(text, constants, module), _PARSE_SECONDS).value:  # noqa: B023
            arrays.taken.update(re.findall(r"\w+", text) if constants else re.findall(r"^\w+", text, re.MULTILINE))
            values = [ir.value_of(each).numpy() for each in constants]
            names = [arrays.new_name(f"constant_{at}") for at in range(len(values))]
            lines = [f"{name} = {arrays.expression(each, name)}\n" for name, each in zip(names, values, strict=True)]
            text = _CONSTANT.sub(lambda at: f'R.const({names[int(at[1])]}, "{values[int(at[1])].dtype}")', text)  # noqa: B023
            return "\n\n".join(filter(None, ["".join(lines), text]))
    return None


def _constants(module: Any) -> list[Any]:
    """In the order in which the printer numbers them."""
    graphs = (each for _, each in sorted(functions_of(module).items(), key=lambda pair: (pair[0] == "main", pair[0])))
    found = {each.__chandle__(): each for graph in graphs for each in find_all(graph, ir.GenericConst)}
    return [each for each in found.values() if _CONSTANT.search(str(each.script()))]


def _parses_back(text: str, constants: list[Any], module: Any) -> bool:
    with tempfile.TemporaryDirectory() as folder:  # The parser reads the source of a class from its file.
        path = Path(folder, "module.py")
        path.write_text("\n".join([*IMPORTS.values(), _CONSTANT.sub(r"CONSTANTS[\1]", text)]), encoding="utf-8")
        parsed = runpy.run_path(str(path), {"CONSTANTS": constants}, "__main__")["Module"]
    return bool(tvm_ffi.structural_equal(parsed, module, True))
