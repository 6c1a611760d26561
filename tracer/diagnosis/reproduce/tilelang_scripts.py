"""The script of a reproducer for a tilelang kernel. It holds the kernel as it was traced, before any pass."""

import textwrap
from typing import Any

import numpy as np

from tracer.diagnosis.reproduce.literals import number_text
from tracer.diagnosis.reproduce.scripts import Script
from tracer.diagnosis.reproduce.step_code import target_text
from tracer.diagnosis.tilelang_replay import compile_arguments, device_of
from tracer.diagnosis.unwritten import Unwritten


class TileScript(Script):
    def _build(self, imported: str) -> str:
        assert self._history
        history, function = self._history, f'Module["{self.case.entry}"]'
        options = compile_arguments(history.tilelang or {}, tuple(self.case.arguments))
        lines = ["tilelang.disable_cache()", f"target = {target_text(history.target)}"]
        if "execution_backend" in options:
            if "tilelang_out_idx" in self.case.input[self.case.entry].attrs:
                function += '.without_attr("tilelang_out_idx")'
            rest = ", ".join(f"{name}={value!r}" for name, value in options.items()).replace("'", '"')
            lines.append(f"kernel = tilelang.compile({function}, target=target, target_host=target.host, {rest})")
        else:
            lowering = f"tilelang.lower({function}, target=target, target_host=target.host)"
            lines += [f"with {history.context}, target:", textwrap.indent(lowering, "    ")]
        return self._redactor.source("\n".join(lines))

    def _call(self) -> str:
        lines: list[str] = []
        inputs: list[str] = []
        outputs: list[str] = []
        names: dict[int, str] = {}
        for wanted, value in zip(self._parameters(), self.case.arguments, strict=False):
            if not isinstance(value, np.ndarray):
                inputs.append(number_text(np.float64(value) if isinstance(value, float) else value))
                continue
            if id(value) not in names:
                name = names[id(value)] = self.arrays.new_name(wanted)
                lines += [] if isinstance(value, Unwritten) else [f"{name} = {self._tensor(value, name)}"]
            (outputs if isinstance(value, Unwritten) else inputs).append(names[id(value)])
        self.results = [names[id(each)] for each in self.case.arguments if isinstance(each, np.ndarray)]
        lines += [self._comment(self.case.remark)] if self.case.remark else []
        assignment = f"{', '.join(outputs)} = " if outputs else ""
        return "\n".join([*lines, f"{assignment}kernel({', '.join(inputs)})"])

    def _tensor(self, value: Any, name: str) -> str:
        assert self._history
        is_numpys = issubclass(value.dtype.type, np.number | np.bool_)  # Unlike bfloat16, whose values all fit float32.
        values = self.arrays.expression(value if is_numpys else value.astype(np.float32), name)
        dtype = "" if is_numpys else f", dtype=torch.{value.dtype.name}"
        device = "" if (kind := device_of(self._history)) == "cpu" else f', device="{kind}"'
        return f"torch.tensor({values}{dtype}{device})"
