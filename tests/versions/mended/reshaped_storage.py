"""StaticPlanBlockMemory reused the storage of a reshaped tensor that was still in use (apache/tvm#20134).

The model also pads, for which TVM 0.27 writes another kernel with the same results.
"""

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R

PURE_CALL, RESHAPE = tvm.ir.Op.get("relax.call_pure_packed"), relax.ExternFunc("vm.builtin.reshape")
SQUARE = R.Tensor((4, 4), "float32")


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((2, 2), "float32")):
        padded = R.nn.pad(x, [1, 1, 1, 1], pad_mode="reflect")
        view = relax.Call(PURE_CALL, [RESHAPE, padded, R.shape([4, 4])], None, [SQUARE])
        return R.negative(R.permute_dims(view))


x = np.arange(4, dtype="float32").reshape(2, 2)
machine = relax.VirtualMachine(tvm.compile(Model, "llvm"), tvm.cpu())
y = machine["main"](tvm.runtime.tensor(x)).numpy()
np.testing.assert_array_equal(y, -np.pad(x, 1, "reflect").T)
