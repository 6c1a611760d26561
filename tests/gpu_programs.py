"""GPU kernels for the tests of the interpreter and of the sanitizer."""

import textwrap

import tvm
from programs import prim_func
from tvm import te
from tvm.s_tir import dlight

CUDA = tvm.target.Target(
    {"kind": "cuda", "arch": "sm_80", "max_shared_memory_per_block": 49152, "max_threads_per_block": 1024}, host="llvm"
)
SYNC = 'T.tvm_storage_sync("shared")'


def gpu_kernel(body, blocks=1, threads=64, size=64, dtype="float32", more=""):
    """It takes `A` and `B`, and has the shared buffer `S` and the register `r`."""
    return prim_func(
        f'def main(A: T.Buffer(({size},), "{dtype}"), B: T.Buffer(({size},), "{dtype}"){more}):\n'
        f'    bx = T.launch_thread("blockIdx.x", {blocks})\n'
        f'    S = T.alloc_buffer((64,), "{dtype}", scope="shared")\n'
        f'    r = T.alloc_buffer((1,), "{dtype}", scope="local")\n'
        f'    tx = T.launch_thread("threadIdx.x", {threads})\n' + textwrap.indent(body.replace("SYNC", SYNC), "    ")
    )


def by_dlight(tensors, rule):
    with CUDA:
        return dlight.ApplyDefaultSchedule(rule)(tvm.IRModule({"main": te.create_prim_func(tensors)}))


def product(m, n, k, dtype="float32"):
    """Of `A` and the transpose of `B`."""
    a, b, at = te.placeholder((m, k), dtype, "A"), te.placeholder((n, k), dtype, "B"), te.reduce_axis((0, k), "k")
    return [a, b, te.compute((m, n), lambda i, j: te.sum(a[i, at] * b[j, at], axis=at), "C")]


def pipelined_copy():
    """Reverses each row of 64, through shared memory that a software pipeline fills asynchronously."""
    return prim_func("""
        def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4, 64), "float32")):
            for tx in T.thread_binding(64, thread="threadIdx.x"):
                for i in T.serial(4, annotations={
                    "software_pipeline_stage": [0, 1],
                    "software_pipeline_order": [0, 1],
                    "software_pipeline_async_stages": [0],
                }):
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


def wmma_product(offset=0):
    """Two warps each multiply 16 rows of `A` by the transpose of `B`. dlight's rule takes a minute to import."""
    return prim_func(f"""
        def main(A: T.Buffer((32, 16), "float16"), B: T.Buffer((16, 16), "float16"), C: T.Buffer((32, 16), "float16")):
            bx = T.launch_thread("blockIdx.x", 1)
            S = T.alloc_buffer((264,), "float16", scope="shared")
            a = T.alloc_buffer((256,), "float16", scope="wmma.matrix_a")
            b = T.alloc_buffer((256,), "float16", scope="wmma.matrix_b")
            c = T.alloc_buffer((256,), "float16", scope="wmma.accumulator")
            ty = T.launch_thread("threadIdx.y", 2)
            tx = T.launch_thread("threadIdx.x", 32)
            for i in range(4):
                S[i * 64 + ty * 32 + tx + {offset}] = B[i * 4 + ty * 2 + tx // 16, tx % 16]
            T.tvm_fill_fragment(c.data, 16, 16, 16, 0, T.float32(0))
            T.tvm_load_matrix_sync(a.data, 16, 16, 16, 0, A.access_ptr("r", offset=ty * 256), 16, "row_major")
            T.tvm_load_matrix_sync(b.data, 16, 16, 16, 0, S.access_ptr("r", offset={offset}), 16, "col_major")
            T.tvm_mma_sync(c.data, 0, a.data, 0, b.data, 0, c.data, 0)
            T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, C.access_ptr("w", offset=ty * 256), 16, "row_major")
    """)
