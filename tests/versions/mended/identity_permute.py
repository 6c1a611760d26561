"""AdjustMatmulOrder took any permute_dims for a transpose of the last two axes (apache/tvm#20287)."""

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((1, 4), "float32"), u: R.Tensor((4, 4), "float32"), v: R.Tensor((4, 4), "float32")):
        with R.dataflow():
            y = R.matmul(x, R.permute_dims(R.matmul(u, v), axes=[0, 1]))
            R.output(y)
        return y


random = np.random.default_rng(0)
x, u, v = (random.standard_normal(shape).astype("float32") for shape in [(1, 4), (4, 4), (4, 4)])
machine = relax.VirtualMachine(tvm.compile(relax.transform.AdjustMatmulOrder()(Model), "llvm"), tvm.cpu())
y = machine["main"](*map(tvm.runtime.tensor, (x, u, v))).numpy()
np.testing.assert_allclose(y, x @ (u @ v), rtol=1e-4)
