"""A reduction over no elements left its result unwritten (apache/tvm#19680)."""

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((2, 0, 4), "float32")):
        with R.dataflow():
            y = R.prod(x, axis=[1])
            R.output(y)
        return y


x = np.zeros((2, 0, 4), "float32")
machine = relax.VirtualMachine(tvm.compile(Model, "llvm"), tvm.cpu())
y = machine["main"](tvm.runtime.tensor(x)).numpy()
np.testing.assert_array_equal(y, x.prod(axis=1))
