"""A model written in PyTorch, exported and imported."""

import torch
from torch.nn import functional
from tvm.relax.frontend.torch import from_exported_program

from blame_programs.with_numpy import EPSILON

_OPERATORS = {
    **{name: getattr(torch, name) for name in "add matmul where sqrt tanh sigmoid erf".split()},
    **{name: getattr(functional, name) for name in "relu gelu silu leaky_relu".split()},
    **{"subtract": torch.sub, "multiply": torch.mul, "divide": torch.div, "greater": torch.gt, "transpose": torch.t},
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "sum": lambda x: x.sum(-1),
    "mean": lambda x: x.mean(1, keepdim=True),
    "variance": lambda x: (x - x.mean(1, keepdim=True)).pow(2).mean(1, keepdim=True),
    "swap_halves": lambda x, _: torch.cat(x.chunk(2, 1)[::-1], 1),
    "layer_norm": lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
    "rms_norm": lambda x, scale: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + EPSILON) * scale,
    "group_norm": lambda x, scale, shift: functional.group_norm(x, 2, scale, shift),
    "conv2d": lambda x, weight, groups: functional.conv2d(x, weight, padding=1, groups=groups),
    "max_pool": lambda x: functional.max_pool2d(x, 3, 1, 1),
    "average_pool": lambda x: functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
}


def from_torch(model):
    constants = {}

    class Network(torch.nn.Module):
        def forward(self, *parameters):
            return model.evaluate(_OPERATORS | {"constant": self.constant}, parameters)

        def constant(self, values):
            name = constants.setdefault(id(values), f"constant{len(constants)}")
            if not hasattr(self, name):
                self.register_parameter(name, torch.nn.Parameter(torch.tensor(values), requires_grad=False))
            return getattr(self, name)

    network, example = Network(), tuple(map(torch.tensor, model.values))
    network(*example)  # This makes its parameters.
    return from_exported_program(torch.export.export(network, example), unwrap_unit_return_tuple=True)
