"""An ordinary TVM script with a classic fault: a softmax over a row that is wholly masked divides 0 by 0."""

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Attention:
    @R.function
    def main(scores: R.Tensor((2, 3), "float32"), mask: R.Tensor((2, 3), "float32")):
        with R.dataflow():
            raised = R.exp(scores)
            kept = R.multiply(raised, mask)
            total = R.sum(kept, axis=1, keepdims=True)
            weights = R.divide(kept, total)
            R.output(weights)
        return weights


machine = relax.VirtualMachine(tvm.compile(Attention, target="llvm"), tvm.cpu())
scores = np.array([[0, 1, 2], [2, 1, 0]], "float32")
mask = np.array([[1, 1, 0], [0, 0, 0]], "float32")
weights = machine["main"](tvm.runtime.tensor(scores), tvm.runtime.tensor(mask)).numpy()
print("row sums:", weights.sum(axis=1))
