"""The program that routines.py measures: a matmul whose stores are logged by tracer, or by its own printf.

It prints to standard error the seconds from the call until every store is in the database, or in the file.
"""

import ctypes
import sys
import time

import numpy as np
import tvm
from tvm.script import tirx as T

import tracer

kind, rows, size = sys.argv[1], int(sys.argv[2]), 200


@T.prim_func(s_tir=True)
def plain(
    A: T.Buffer((rows, size), "float32"), B: T.Buffer((size, size), "float32"), C: T.Buffer((rows, size), "float32")
):
    for i, j, k in T.grid(rows, size, size):
        C[i, j] = C[i, j] + A[i, k] * B[k, j]


LINE = "C[%d, %d]{=%.9g} = %.9g = C[%d, %d]{=%.9g} + A[%d, %d]{=%.9g} * B[%d, %d]{=%.9g}\n"  # Nine digits are exact.


@T.prim_func(s_tir=True)
def printing(
    A: T.Buffer((rows, size), "float32"), B: T.Buffer((size, size), "float32"), C: T.Buffer((rows, size), "float32")
):
    for i, j, k in T.grid(rows, size, size):
        old, a, b = T.float64(C[i, j]), T.float64(A[i, k]), T.float64(B[k, j])
        C[i, j] = C[i, j] + A[i, k] * B[k, j]
        T.call_extern("int32", "printf", LINE, i, j, old, T.float64(C[i, j]), i, j, old, i, k, a, k, j, b)


generator = np.random.default_rng(0)
arrays = [generator.standard_normal((rows, size), "float32"), generator.standard_normal((size, size), "float32")]
tensors = [tvm.runtime.tensor(each) for each in [*arrays, np.zeros((rows, size), "float32")]]
if kind == "printf":
    kernel = tvm.compile(printing, target="llvm")["printing"]
    started = time.perf_counter()
    kernel(*tensors)
    ctypes.CDLL(None).fflush(None)
else:
    with tracer.record(log_level=2, debug_log_from_routines=True, routine_max_stores=10**9):
        kernel = tvm.compile(plain, target="llvm")["plain"]
        started = time.perf_counter()
        kernel(*tensors)
print(time.perf_counter() - started, file=sys.stderr)
