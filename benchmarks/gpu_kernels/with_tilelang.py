"""Correct tilelang kernels, at round and ragged sizes, with their results by NumPy."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tilelang
import tilelang.language as T
from tilelang import tvm

CUDA = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})


class Workload(NamedTuple):
    """Its last parameter is the result."""

    name: str
    function: Any
    reference: Callable[..., np.ndarray]

    def arrays(self) -> list[np.ndarray]:
        generator = np.random.default_rng(0)
        buffers = [self.function.buffer_map[each] for each in self.function.params]
        arrays = [generator.integers(-2, 3, list(map(int, each.shape))).astype(str(each.dtype)) for each in buffers]
        return [*arrays[:-1], np.zeros_like(arrays[-1])]


def lower(function: Any, target: Any = CUDA) -> Any:
    with target:
        return tilelang.lower(function, target=target)


def elementwise(m: int, n: int) -> Workload:
    @T.prim_func
    def add(A: T.Tensor((m, n), "float32"), B: T.Tensor((m, n), "float32"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(T.ceildiv(n, 32), T.ceildiv(m, 32), threads=128) as (bx, by):
            for i, j in T.Parallel(32, 32):
                C[by * 32 + i, bx * 32 + j] = A[by * 32 + i, bx * 32 + j] + B[by * 32 + i, bx * 32 + j]

    return Workload(f"add {m}x{n}", add, np.add)


def transpose(m: int, n: int) -> Workload:
    @T.prim_func
    def turn(A: T.Tensor((m, n), "float32"), B: T.Tensor((n, m), "float32")):
        with T.Kernel(T.ceildiv(n, 32), T.ceildiv(m, 32), threads=128) as (bx, by):
            tile = T.alloc_shared((32, 32), "float32")
            T.copy(A[by * 32, bx * 32], tile)
            for i, j in T.Parallel(32, 32):
                B[bx * 32 + i, by * 32 + j] = tile[j, i]

    return Workload(f"transpose {m}x{n}", turn, np.transpose)


def row_sums(m: int, n: int) -> Workload:
    @T.prim_func
    def sums(A: T.Tensor((m, n), "float32"), B: T.Tensor((m,), "float32")):
        with T.Kernel(T.ceildiv(m, 2), threads=128) as bx:
            rows, totals = T.alloc_fragment((2, 512), "float32"), T.alloc_fragment((2,), "float32")
            T.copy(A[bx * 2, 0], rows)
            T.reduce_sum(rows, totals, dim=1)
            T.copy(totals, B[bx * 2])

    return Workload(f"row sums {m}x{n}", sums, lambda a: a.sum(1))


def column_sums(m: int, n: int) -> Workload:
    @T.prim_func
    def sums(A: T.Tensor((m, n), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(m, 16), threads=128) as bx:
            rows, totals = T.alloc_fragment((16, 64), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(A[bx * 16, 0], rows)
            T.reduce_sum(rows, totals, dim=0)
            for j in T.Parallel(64):
                T.atomic_add(B[j], totals[j])

    return Workload(f"column sums with atomics {m}x{n}", sums, lambda a: a.sum(0))


def gemm(m: int, n: int, k: int, stages: int, dtype: str = "float16") -> Workload:
    total = "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def product(A: T.Tensor((m, k), dtype), B: T.Tensor((n, k), dtype), C: T.Tensor((m, n), total)):
        with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), threads=128) as (bx, by):
            a, b = T.alloc_shared((64, 32), dtype), T.alloc_shared((64, 32), dtype)
            c = T.alloc_fragment((64, 64), total)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, 32), num_stages=stages):
                T.copy(A[by * 64, step * 32], a)
                T.copy(B[bx * 64, step * 32], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[by * 64, bx * 64])

    return Workload(f"GEMM {m}x{n}x{k} {dtype}, {stages} stages", product, lambda a, b: a @ b.T)


def attention(length: int, width: int = 32) -> Workload:
    shape, scale = (length, width), width**-0.5

    @T.prim_func
    def flash(
        Q: T.Tensor(shape, "float16"),
        K: T.Tensor(shape, "float16"),
        V: T.Tensor(shape, "float16"),
        Out: T.Tensor(shape, "float16"),
    ):
        with T.Kernel(T.ceildiv(length, 64), threads=128) as bx:
            q, k, v = (T.alloc_shared((64, width), "float16") for _ in range(3))
            scores, weights = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float16")
            result = T.alloc_fragment((64, width), "float32")
            peak, old_peak, total, part = (T.alloc_fragment((64,), "float32") for _ in range(4))
            T.copy(Q[bx * 64, 0], q)
            T.clear(result)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv(length, 64), num_stages=2):
                T.copy(K[step * 64, 0], k)
                for i, j in T.Parallel(64, 64):
                    scores[i, j] = T.if_then_else(step * 64 + j < length, 0, -T.infinity("float32"))
                T.gemm(q, k, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(peak, old_peak)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i, j in T.Parallel(64, 64):
                    scores[i, j] = T.exp((scores[i, j] - peak[i]) * scale)
                T.reduce_sum(scores, part, dim=1)
                for i in T.Parallel(64):
                    old_peak[i] = T.exp((old_peak[i] - peak[i]) * scale)
                    total[i] = total[i] * old_peak[i] + part[i]
                for i, j in T.Parallel(64, width):
                    result[i, j] *= old_peak[i]
                T.copy(scores, weights)
                T.copy(V[step * 64, 0], v)
                T.gemm(weights, v, result, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(64, width):
                result[i, j] /= total[i]
            T.copy(result, Out[bx * 64, 0])

    def reference(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
        powers = np.exp(q @ k.T * scale)
        return powers / powers.sum(1, keepdims=True) @ v

    return Workload(f"attention {length}x{width}", flash, reference)


def workloads() -> Iterator[Workload]:
    for m, n in [(64, 64), (45, 50)]:
        yield from [elementwise(m, n), transpose(m, n), row_sums(m // 5, n * 8), column_sums(m, n)]
    for stages in (0, 2, 3):
        yield from [gemm(128, 128, 128, stages), gemm(100, 72, 136, stages)]
    yield from [gemm(64, 64, 64, 2, "int8"), gemm(64, 64, 64, 2, "float32"), gemm(64, 64, 64, 2, "bfloat16")]
    yield from [attention(192), attention(150)]
