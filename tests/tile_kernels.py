"""tilelang kernels for the tests. A comment marks each line that a test looks for."""

from pathlib import Path

import tilelang
import tilelang.language as T

FOR_CPU = {"target": "c", "target_host": "c", "execution_backend": "cython"}


def line_of(mark):
    lines = Path(__file__).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))


def compiled(function, out_idx=-1, **options):
    return tilelang.compile(function, out_idx=out_idx, **FOR_CPU, **options)


def scaling(factor):
    n = T.dynamic("n")

    @T.prim_func
    def scale(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 4)) as block:
            for i in T.serial(4):
                B[block * 4 + i] = A[block * 4 + i] * factor  # scale

    return scale


def product(m, n, k):
    """Of A and the transpose of B, in tiles that need not fit."""

    @T.prim_func
    def matmul(A: T.Tensor((m, k), "float32"), B: T.Tensor((n, k), "float32"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(T.ceildiv(n, 4), T.ceildiv(m, 4)) as (x, y):
            a = T.alloc_local((4, 4), "float32")
            b = T.alloc_local((4, 4), "float32")
            c = T.alloc_local((4, 4), "float32")
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, 4), num_stages=2):
                T.copy(A[y * 4, step * 4], a)
                T.copy(B[x * 4, step * 4], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[y * 4, x * 4])

    return matmul


@T.prim_func
def statistics(X: T.Tensor((3, 4), "float32"), S: T.Tensor((4,), "float32"), Y: T.Tensor((4, 4), "float32")):
    """It adds the sums of X's columns to S. Y is X's transpose, padded with 7, less the greatest of each row."""
    with T.Kernel(1):
        x = T.alloc_local((4, 4), "float32")
        y = T.alloc_local((4, 4), "float32")
        most = T.alloc_local((4,), "float32")
        T.annotate_safe_value({X: 7.0})
        T.copy(X[0, 0], x)
        T.transpose(x, y)
        T.fill(most, -T.infinity("float32"))
        T.reduce_absmax(y, most, dim=1, clear=False)
        for i, j in T.grid(4, 4):
            Y[i, j] = y[i, j] - most[i]
        for i in T.serial(3):
            T.atomic_add(S, x[i, :])


@T.prim_func
def gemm(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float16")):
    with T.Kernel(1, threads=128):
        a = T.alloc_shared((64, 32), "float16")
        b = T.alloc_shared((32, 64), "float16")
        c = T.alloc_fragment((64, 64), "float32")
        T.clear(c)
        for k in T.Pipelined(2, num_stages=2):
            T.copy(A[0, k * 32], a)  # load
            T.copy(B[k * 32, 0], b)
            T.gemm(a, b, c)
        T.copy(c, C)
