"""A chain of products with a permutation that moves nothing. TVM 0.25 takes it for a transpose."""

import numpy as np
import tvm
from tvm import relax
from tvm.script import relax as R

Square = R.Tensor((3, 3), "float32")


@R.function
def main(row: R.Tensor((1, 3), "float32"), left: Square, right: Square):
    with R.dataflow():
        result = R.matmul(row, R.permute_dims(R.matmul(left, right), axes=[0, 1]))
        R.output(result)
    return result


module = relax.transform.AdjustMatmulOrder()(tvm.IRModule({"main": main}))
machine = relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
row, left = np.ones((1, 3), "float32"), np.arange(9, dtype="float32").reshape(3, 3)
result = machine["main"](*map(tvm.runtime.tensor, (row, left, left))).numpy()
print("right" if np.array_equal(result, row @ left @ left) else "wrong")
