"""Three layers that share their kernels. With --bad, one weight of the second is negative, and its root is NaN."""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend import nn


class Layer(nn.Module):
    def __init__(self):
        self.scale = nn.Parameter((4,), "float32")
        self.mix = nn.Linear(4, 4, bias=False)

    def forward(self, x):
        return self.mix(nn.op.sqrt(x * self.scale))


class Model(nn.Module):
    def __init__(self):
        self.layers = nn.ModuleList([Layer(), Layer(), Layer()])

    def main(self, x):
        return self.layers(x)


module, parameters = Model().export_tvm({"main": {"x": nn.spec.Tensor((2, 4), "float32")}})
weights = {name: np.full([int(size) for size in each.shape], 0.25, "float32") for name, each in parameters}
if "--bad" in sys.argv:
    weights["layers.1.scale"][2] = -1
machine = relax.VirtualMachine(tvm.compile(relax.get_pipeline("zero")(module), "llvm"), tvm.cpu())
print(machine["main"](*map(tvm.runtime.tensor, [np.ones((2, 4), "float32"), *weights.values()])).numpy()[0])
