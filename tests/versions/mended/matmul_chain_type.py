"""AdjustMatmulOrder dropped the out_dtype of the outer matmul (apache/tvm#20202)."""

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((10, 2), "float16"), u: R.Tensor((2, 20), "float16"), v: R.Tensor((20, 2), "float16")):
        with R.dataflow():
            y = R.matmul(R.matmul(x, u), v, out_dtype="float32")
            R.output(y)
        return y


x, u, v = (np.full(shape, 16, "float16") for shape in [(10, 2), (2, 20), (20, 2)])
machine = relax.VirtualMachine(tvm.compile(relax.transform.AdjustMatmulOrder()(Model), "llvm"), tvm.cpu())
y = machine["main"](*map(tvm.runtime.tensor, (x, u, v))).numpy()
np.testing.assert_array_equal(y, x.astype("float32") @ u @ v)
