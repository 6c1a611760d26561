"""One operator of a PyTorch graph, as a script that compares TVM's result for it with PyTorch's."""

import dataclasses
import textwrap
from typing import Any, NamedTuple

import tvm

from tracer.diagnosis.references.pytorch.graphs import Operation
from tracer.diagnosis.references.pytorch.source import call_text, layer_text, random_tensor_text, tensor_text
from tracer.diagnosis.references.pytorch.tensors import as_tensor
from tracer.store.format.arrays import Array
from tracer.text.words import printable

WRONG, RIGHT = "wrong", "right"
_FEW_ELEMENTS, _MOST_ELEMENTS = 12, 5000
_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-6}
_SCRIPT = """{heading}
{imports}import torch
import tvm
from tvm.relax.frontend.torch import {importer}


class Model(torch.nn.Module):
{constructor}    def forward({parameters}):
        return {expression}


{seed}model = Model(){mode}
inputs = {inputs}
module = {importing}
vm = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
"""
_CALL = 'actual = torch.from_dlpack(vm["main"](*map(tvm.runtime.from_dlpack, inputs)))\n'
_CHECK = "torch.testing.assert_close(actual, model(*inputs){tolerances})\n"


@dataclasses.dataclass
class LoneOperator:
    """The `operation` reads the `inputs` by their names. `selection`, such as `[1]`, takes one of several results.

    `dtype` is that of the right result, if known. `free_axes` has those of each input whose size TVM does not know.
    """

    operation: Operation
    inputs: dict[str, Array]
    selection: str
    dtype: str | None
    importer: str
    free_axes: list[list[int]]
    scale: float = 1.0  # The size of the right result, if that is less than 1.

    def expression(self, operation: Operation | None = None) -> str:
        return call_text(operation or self.operation, "self.layer") + self.selection

    def kinds_of_inputs(self) -> list[bool]:
        """Whether they are random, in the order in which they are tried."""
        size = max((each.size for each in self.inputs.values()), default=0)
        return [False] if size <= _FEW_ELEMENTS else [True, False] if size <= _MOST_ELEMENTS else [True]

    def tensors(self) -> list[Any]:
        return [as_tensor(each).clone() for each in self.inputs.values()]  # A clone is aligned as TVM needs.


class Script(NamedTuple):
    operator: LoneOperator
    expression: str
    importer: str
    decomposes: bool = True
    has_free_sizes: bool = False
    has_random_inputs: bool = False

    def text(self, title: str) -> str:
        return self._building(title) + _CALL + self._check()

    def run(self) -> str:
        """In this process. It raises what the import, the compile or the call raises."""
        exec(self._building(""), scope := {"__name__": "__main__"})
        return self._outcome(scope)

    def is_right_for_real_values(self) -> bool:
        """As well as for the script's own."""
        exec(self._building(""), scope := {"__name__": "__main__"})
        return self._outcome(scope) == self._outcome(scope | {"inputs": self.operator.tensors()}) == RIGHT

    def _outcome(self, scope: dict[str, Any]) -> str:
        exec(_CALL, scope)
        try:
            exec(self._check(), scope)
        except AssertionError:
            return WRONG
        return RIGHT

    def _building(self, title: str) -> str:
        operator, operation = self.operator, self.operator.operation
        layer = operation.target if operation.kind == "layer" else None
        made = (
            f"    def __init__(self):\n        super().__init__()\n        self.layer = {layer_text(layer)}\n\n"
            if layer
            else ""
        )
        tensors = [
            random_tensor_text(each) if self.has_random_inputs and each.size > _FEW_ELEMENTS else tensor_text(each)
            for each in operator.inputs.values()
        ]
        one_a_line = "".join(f"    {each},\n" for each in tensors)
        heading = printable(f"{title[:1].upper()}{title[1:]}, with TVM {tvm.__version__}.")
        return _SCRIPT.format(
            heading="\n".join(f"# {line}" for line in textwrap.wrap(heading, 110)),
            imports="".join(f"import {name}\n" for name in ("math", "operator") if f"{name}." in self.expression),
            importer=self.importer,
            constructor=made,
            parameters=", ".join(["self", *operator.inputs]),
            expression=self.expression,
            seed="torch.manual_seed(0)\n" if layer or self.has_random_inputs else "",
            mode=".eval()" if layer and not layer.training else "",
            inputs=f"(\n{one_a_line})" if len(tensors) > 1 else f"({one_a_line.strip()})",
            importing=self._importing(),
        )

    def _importing(self) -> str:
        if self.importer == "from_fx":
            return "from_fx(torch.fx.symbolic_trace(model), [(each.shape, each.dtype) for each in inputs])"
        axes = (", ".join(f"{axis}: torch.export.Dim.AUTO" for axis in each) for each in self.operator.free_axes)
        sizes = f", dynamic_shapes=[{', '.join(f'{{{each}}}' for each in axes)}]" if self.has_free_sizes else ""
        options = "unwrap_unit_return_tuple=True" + ("" if self.decomposes else ", run_ep_decomposition=False")
        return f"from_exported_program(torch.export.export(model, inputs{sizes}), {options})"

    def _check(self) -> str:
        if not (most := _TOLERANCES.get(self.operator.dtype or "")):
            return _CHECK.format(tolerances="")
        scale = 1.0 if self.has_random_inputs else self.operator.scale
        return _CHECK.format(tolerances=f", rtol={most:.0e}, atol={most * scale:.0e}, equal_nan=True")
