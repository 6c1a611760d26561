"""A tiled matrix product, and every store that its kernel makes to one element."""

import numpy as np
from tvm import te

import tracer
from tracer import pipeline

A = te.placeholder((8, 3), name="A")
B = te.placeholder((3, 16), name="B")
k = te.reduce_axis((0, 3), name="k")
C = te.compute((8, 16), lambda i, j: te.sum(A[i, k] * B[k, j], k), name="C")

with tracer.record(log_level=2, debug_log_from_routines=True) as run:
    matmul = pipeline.compile(C)
    matmul(np.arange(24, dtype="float32").reshape(8, 3), np.full((3, 16), 0.5, "float32"))

for store in run.stores(buffer="C", index=(2, 3)):
    print(store.new, [(each.buffer, each.index, each.value) for each in store.operands])
