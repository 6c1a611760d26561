"""The indices of bucketize were given the type of its input (apache/tvm#19936)."""

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((4,), "float32"), edges: R.Tensor((3,), "float32")):
        with R.dataflow():
            y = R.bucketize(x, edges)
            R.output(y)
        return y


x, edges = np.array([-0.5, 0.5, 1.0, 2.5], "float32"), np.arange(3, dtype="float32")
machine = relax.VirtualMachine(tvm.compile(Model, "llvm"), tvm.cpu())
y = machine["main"](*map(tvm.runtime.tensor, (x, edges))).numpy()
np.testing.assert_array_equal(y, np.searchsorted(edges, x))
