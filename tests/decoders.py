"""A decoder of two layers with KV caches, small enough to work out by hand."""

import functools

import numpy as np
import tvm
import tvm_ffi
from tvm import relax
from tvm.relax.frontend import nn

VIEW, APPEND, POP = (f"vm.builtin.attention_kv_cache_{each}" for each in ("view", "append", "array_popn"))


class Layer(nn.Module):
    def __init__(self):
        self.keys = nn.KVCache(2, [2])  # It has to grow in the third step.

    def forward(self, x, length):
        self.keys.append(nn.op.sqrt(x))
        return self.keys.view(length) * 2.0


class Decoder(nn.Module):
    def __init__(self):
        self.layers = nn.ModuleList([Layer(), Layer()])

    def decode(self, x, y, length):
        return self.layers[0](x, length) + self.layers[1](y, length)


@functools.cache
def _executable():
    row, modes = nn.spec.Tensor([1, 2], "float32"), {"effect_mode": "packed", "param_mode": "none"}
    module, _ = Decoder().export_tvm({"decode": {"x": row, "y": row, "length": int, "$": modes}})
    return tvm.compile(module, "llvm")


def decode(values, after_step=lambda number, caches: None):
    """Layer 0 gets ones, and layer 1 gets `[1, value]`. `after_step` returns by how many rows it has changed them."""
    machine = relax.VirtualMachine(_executable(), tvm.cpu())
    caches, length = machine["_initialize_effect"](), 0
    for number, value in enumerate(values, 1):
        x, y = (tvm.runtime.tensor(np.float32([[1, each]])) for each in (1, value))
        _, caches = machine["decode"](x, y, tvm_ffi.Shape([length := length + 1]), caches)
        length += after_step(number, caches) or 0


def compile_in_a_run(record):
    """So that its kernels and nodes are known to later runs."""
    if not _executable.cache_info().currsize:
        record(_executable)
