"""A kernel with reductions at two depths initialised its sum twice (apache/tvm#20116)."""

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((1, 1, 3, 4), "float32")):
        with R.dataflow():
            y = R.nn.adaptive_avg_pool2d(x, output_size=(2, 2))
            R.output(y)
        return y


x = np.arange(10, 22, dtype="float32").reshape(1, 1, 3, 4)
machine = relax.VirtualMachine(tvm.compile(Model, "llvm"), tvm.cpu())
y = machine["main"](tvm.runtime.tensor(x)).numpy()
np.testing.assert_allclose(y[0, 0], [[x[0, 0, i : i + 2, j : j + 2].mean() for j in (0, 2)] for i in (0, 1)])
