"""Small models whose layers share their kernels, and ways to compile them."""

import inspect

import numpy as np
import torch
import tvm
from onnx import TensorProto, helper, numpy_helper
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
        self.norm = torch.nn.LayerNorm(4)

    def forward(self, x):
        return self.norm(torch.log(self.linear(x) + 8))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.h = torch.nn.ModuleList([Block(), Block(), Block()])

    def forward(self, x):
        for block in self.h:
            x = block(x)
        return x


BLOCK_LINE = inspect.getsourcelines(Block.forward)[1] + 1
X = torch.arange(8.0).reshape(2, 4) / 8


def imported(model, x=X, **options):
    return from_exported_program(torch.export.export(model.eval(), (x,)), **options)


def call(module, *arguments, fuse=True):
    module = relax.get_pipeline("zero")(module) if fuse else module
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return machine["main"](*map(_as_argument, arguments))


def _as_argument(value):
    return tvm.runtime.tensor(np.asarray(value)) if isinstance(value, torch.Tensor | np.ndarray) else value


def onnx_layers(biases):
    """Each layer is `softmax(log(x + bias))`, and is a result too, which keeps TVM from fusing it with the next."""
    nodes, weights, x = [], [], "x"
    for number, bias in enumerate(biases):
        weights.append(numpy_helper.from_array(np.full(4, bias, "float32"), f"layer{number}.bias"))
        for op, more in [("Add", [weights[-1].name]), ("Log", []), ("Softmax", [])]:
            name = f"/layer{number}/{op}"
            nodes.append(helper.make_node(op, [x, *more], [x := f"{name}_output"], name=name))
    names = ["x"], [node.output[0] for node in nodes if node.op_type == "Softmax"]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 4]) for name in each] for each in names]
    graph = helper.make_graph(nodes, "layers", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
