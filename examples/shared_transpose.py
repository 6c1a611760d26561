"""Transposes a tile through shared memory, compiled with no barriers. `tracer sanitize` finds the race."""

import sys

import tvm
from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def transpose(A: T.Buffer((8, 8), "float32"), B: T.Buffer((8, 8), "float32")):
    tile = T.sblock_alloc_buffer((8, 8), "float32", scope="shared")
    for t in T.thread_binding(64, thread="threadIdx.x"):
        tile[t // 8, t % 8] = A[t // 8, t % 8]
        B[t // 8, t % 8] = tile[t % 8, t // 8]


target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
if "--both" in sys.argv:
    tvm.compile(transpose, target)
with tvm.transform.PassContext(disabled_pass=["s_tir.ThreadSync"]):
    tvm.compile(transpose, target)
