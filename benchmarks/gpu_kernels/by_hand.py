"""Kernels in TVMScript: correct ones to plant faults in, and those of public reports of faults."""

import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import tvm
from tvm.script import tirx as T


def _parsed(source: str) -> Any:
    return tvm.script.from_source("@T.prim_func(s_tir=True)\n" + textwrap.dedent(source).strip(), {"T": T})


def pipelined(stages: int) -> Any:
    """Reverses each row, through shared memory that is filled asynchronously."""
    return _parsed(f"""
        def main(A: T.Buffer((6, 64), "float32"), B: T.Buffer((6, 64), "float32")):
            for tx in T.thread_binding(64, thread="threadIdx.x"):
                for i in T.serial(6, annotations={{
                    "software_pipeline_stage": [0, {stages - 1}],
                    "software_pipeline_order": [0, 1],
                    "software_pipeline_async_stages": [0],
                }}):
                    with T.sblock():
                        T.reads(A[i, 0:64])
                        T.writes(B[i, 0:64])
                        S = T.sblock_alloc_buffer((64,), "float32", scope="shared")
                        with T.sblock():
                            T.reads(A[i, tx])
                            T.writes(S[tx])
                            S[tx] = A[i, tx]
                        with T.sblock():
                            T.reads(S[0:64])
                            T.writes(B[i, tx])
                            B[i, tx] = S[63 - tx]
    """)


def column_sums(blocks: int, columns: int) -> Any:
    """Adds to `B` with atomics: in shared memory within a block, and then across blocks."""
    return _parsed(f"""
        def main(A: T.Buffer(({blocks * 64},), "float32"), B: T.Buffer(({columns},), "float32")):
            bx = T.launch_thread("blockIdx.x", {blocks})
            S = T.alloc_buffer(({columns},), "float32", scope="shared")
            tx = T.launch_thread("threadIdx.x", 64)
            if tx < {columns}:
                S[tx] = 0
            T.tvm_storage_sync("shared")
            T.call_extern("float32", "atomicAdd", T.address_of(S[tx % {columns}]), A[bx * 64 + tx])
            T.tvm_storage_sync("shared")
            if tx < {columns}:
                T.call_extern("float32", "atomicAdd", T.address_of(B[tx]), S[tx])
    """)


class Reported(NamedTuple):
    address: str
    fault: str
    kind: str
    function: Any


def reports() -> Iterator[Reported]:
    """Each is the device code that its report describes, to be compiled with no barriers added."""
    yield Reported(
        "apache/tvm#2937",
        "a reduction in a loop overwrites its shared buffer while the last result is still being read",
        "race",
        _parsed("""
        def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4, 64), "float32")):
            bx = T.launch_thread("blockIdx.x", 1)
            partial = T.alloc_buffer((64,), "float32", scope="shared")
            tx = T.launch_thread("threadIdx.x", 64)
            for row in range(4):
                partial[tx] = A[row, tx]
                T.tvm_storage_sync("shared")
                for step in range(6):
                    if tx < 32 >> step:
                        partial[tx] = partial[tx] + partial[tx + (32 >> step)]
                    T.tvm_storage_sync("shared")
                B[row, tx] = partial[0]
        """),
    )
    yield Reported(
        "apache/tvm#6631",
        "one thread sums the counts that the others write to global memory, and nothing makes it wait for them",
        "race",
        _parsed("""
        def main(scores: T.Buffer((128,), "float32"), counts: T.Buffer((128,), "float32")):
            bx = T.launch_thread("blockIdx.x", 2)
            tx = T.launch_thread("threadIdx.x", 64)
            counts[bx * 64 + tx] = T.Select(scores[bx * 64 + tx] > 0, T.float32(1), T.float32(0))
            if bx * 64 + tx == 0:
                for k in range(1, 128):
                    counts[k] = counts[k] + counts[k - 1]
        """),
    )
    yield Reported(
        "apache/tvm#8540",
        "a slice loads two float16 numbers at once from an odd offset",
        "misaligned",
        _parsed("""
        def main(A: T.Buffer((3,), "float16"), B: T.Buffer((2,), "float16")):
            bx = T.launch_thread("blockIdx.x", 1)
            tx = T.launch_thread("threadIdx.x", 1)
            pair = T.decl_buffer((2,), "float16", data=T.address_of(A[tx * 3 + 1]))
            B[T.Ramp(0, 1, 2)] = pair[T.Ramp(0, 1, 2)]
        """),
    )
    yield Reported(
        "apache/tvm#12274",
        "a maximum over 11 threads uses what a shuffle gives from the threads that do not exist",
        "undefined",
        _parsed("""
        def main(A: T.Buffer((4, 11), "float32"), B: T.Buffer((4,), "float32")):
            bx = T.launch_thread("blockIdx.x", 4)
            best = T.alloc_buffer((1,), "float32", scope="local")
            tx = T.launch_thread("threadIdx.x", 11)
            best[0] = A[bx, tx]
            for step in range(4):
                best[0] = T.max(best[0], T.tvm_warp_shuffle_down(T.uint32(2047), best[0], 8 >> step, 32, 32))
            if tx == 0:
                B[bx] = best[0]
        """),
    )
    yield Reported(
        "tile-ai/tilelang#1026",
        "a barrier stands in a branch that only the even threads take",
        "barrier",
        _parsed("""
        def main(A: T.Buffer((32,), "float32")):
            bx = T.launch_thread("blockIdx.x", 1)
            S = T.alloc_buffer((32,), "float32", scope="shared")
            tx = T.launch_thread("threadIdx.x", 32)
            if tx % 2 == 0:
                value = S[tx]
                T.tvm_storage_sync("shared")
                S[tx ^ 1] = value
        """),
    )
