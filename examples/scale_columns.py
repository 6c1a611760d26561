"""An ordinary TVM script: scale each column of a matrix by a vector. It knows nothing of tracer."""

import numpy as np
import tvm
from tvm import te

A = te.placeholder((4, 4), "float32", name="A")
B = te.placeholder((4,), "float32", name="B")
C = te.compute((4, 4), lambda i, j: A[i, j] * B[j], name="C")
scale = tvm.compile(te.create_prim_func([A, B, C]), target="llvm")

a = tvm.runtime.tensor(np.full((4, 4), 2, "float32"))
b = tvm.runtime.tensor(np.arange(4, dtype="float32"))
c = tvm.runtime.tensor(np.zeros((4, 4), "float32"))
scale(a, b, c)
print(c.numpy()[2])
