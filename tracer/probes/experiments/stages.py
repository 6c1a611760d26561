"""A program that tells whether TVM can parse a run's IR after a pass, and else the nearest pass at which it can.

Parsing runs the text as Python, so this is only for a run that the user has agreed to run again.
"""

import contextlib
import re
import sys
from pathlib import Path
from typing import Any

import msgspec
import tvm

from tracer.adapter import parsing
from tracer.adapter.versions import ir, making
from tracer.store.database import catalog
from tracer.store.database.connection import Connection
from tracer.store.format.experiments import StageCheck
from tracer.store.format.listings import MODULE, Part
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import RunReader


class _Checker:
    def __init__(self, reader: RunReader, function: str) -> None:
        self._reader, self._function = reader, function
        self._variables: dict[Part, Any] = {}
        self._obstacles: dict[Part, str] = {}

    def obstacle(self, listing: bytes) -> str:
        parts = {each.name: each for each in self._reader.listing(listing).parts if each.name != MODULE}
        if not (chosen := [each for name, each in parts.items() if self._function in ("", name)]):
            return "there is no such function"
        return next(filter(None, (self._obstacle_of(each, parts) for each in chosen)), "")

    def _obstacle_of(self, part: Part, parts: dict[str, Part]) -> str:
        if part not in self._obstacles:
            text, callees = self._reader.text(part.text), self._callees(part, parts)
            error = parsing.obstacle(part.name, text, callees, self._stand_ins(part))
            self._obstacles[part] = f"in {part.name}, {error}" if error else ""
        return self._obstacles[part]

    def _callees(self, part: Part, parts: dict[str, Part]) -> dict[str, Any]:
        body = self._reader.text(part.text).replace(f"def {part.name}(", "(", 1)
        return {name: self._variable(parts[name], parts) for name in parts.keys() & re.findall(r"\w+", body)}

    def _variable(self, part: Part, parts: dict[str, Part]) -> Any:
        """If the function does not parse, it may take and return anything."""
        if part not in self._variables:
            variable = self._variables[part] = tvm.ir.GlobalVar(part.name)
            making.set_type(variable, ir.type_of(tvm.relax.ExternFunc(part.name)))
            with contextlib.suppress(parsing.ParseError, KeyError):
                text = parsing.functions_in(self._reader.text(part.text))[part.name]
                function = parsing.parse(text, self._callees(part, parts), self._stand_ins(part))
                making.set_type(variable := tvm.ir.GlobalVar(part.name), ir.type_of(function))
                self._variables[part] = variable
        return self._variables[part]

    def _stand_ins(self, part: Part) -> parsing.Metadata:
        """The run has only the types of its constants."""
        tensors = {each.reference: each for each in self._reader.constants(part.constants)}
        found: dict[str, dict[int, Any]] = {}
        for reference in parsing.METADATA.finditer(self._reader.text(part.text)):
            key, number = reference[1], int(reference[2])
            if constant := tensors.get(reference[0]):
                tensor = tvm.runtime.empty(constant.shape, constant.dtype)
                found.setdefault(key, {})[number] = tensor if key == "ffi.Tensor" else tvm.relax.const(tensor)
            elif key.endswith("StringImm"):
                found.setdefault(key, {})[number] = making.text(f"\n{number}")
        return {key: [values.get(at) for at in range(max(values) + 1)] for key, values in found.items()}


def check(reader: RunReader, entry: int, function: str) -> StageCheck:
    nodes = sorted(
        (each for each in PassTree(reader).by_id.values() if each.after), key=lambda each: each.row.ended or 0
    )
    checker, position = _Checker(reader, function), [each.row.id for each in nodes].index(entry)
    if not (obstacle := checker.obstacle(nodes[position].after or b"")):
        return StageCheck()
    by_distance = (nodes[at] for at in sorted(range(len(nodes)), key=lambda at: abs(at - position)))
    usable = (each for each in by_distance if reader.listing(each.after or b"").parts)
    return StageCheck(
        obstacle, next((each.reference for each in usable if not checker.obstacle(each.after or b"")), "")
    )


def main() -> None:
    database, run, entry, function, answer = sys.argv[1:]
    connection = Connection(Path(database))
    info = catalog.run_numbered(connection, int(run))
    assert info is not None
    Path(answer).write_bytes(msgspec.json.encode(check(RunReader(connection, info), int(entry), function)))
