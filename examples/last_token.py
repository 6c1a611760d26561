"""An ordinary PyTorch script, whose `x[:, -1]` TVM imports wrongly. --from-the-front spells it another way."""

import sys

import torch
import tvm
from tvm.relax.frontend.torch import from_exported_program


class LastToken(torch.nn.Module):
    def forward(self, x):
        return x[:, 3] if "--from-the-front" in sys.argv else x[:, -1]


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.pool, self.head = torch.nn.Embedding(10, 3), LastToken(), torch.nn.Linear(3, 2)

    def forward(self, ids):
        return self.head(self.pool(self.embed(ids)))


torch.manual_seed(0)
model, ids = Classifier().eval(), torch.tensor([[1, 2, 3, 4], [5, 6, 7, 8]])
module = from_exported_program(torch.export.export(model, (ids,)))
machine = tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
scores = torch.from_dlpack(machine["main"](tvm.runtime.from_dlpack(ids))[0])
print("agrees with PyTorch:", torch.allclose(scores, model(ids), atol=1e-5))
