"""The simplifier worked out a wrong range for a remainder, and removed a condition (apache/tvm#19978)."""

import numpy as np
import tvm
from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def main(Y: T.Buffer((8,), "int32")):
    for i in range(8):
        Y[i] = T.if_then_else((i * 320 + 255) % 256 < 200, 1, 0)


y = tvm.runtime.tensor(np.zeros(8, "int32"))
tvm.compile(main, "llvm")(y)
np.testing.assert_array_equal(y.numpy(), (np.arange(8) * 320 + 255) % 256 < 200)
