"""Correct kernels from each of dlight's GPU rules, at round and ragged sizes, with their results by NumPy."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import te, topi
from tvm.s_tir import dlight

CUDA = tvm.target.Target(
    {"kind": "cuda", "arch": "sm_80", "max_shared_memory_per_block": 49152, "max_threads_per_block": 1024}, host="llvm"
)
RULES = "Matmul GEMV LowBatchGEMV Reduction GeneralReduction RMSNorm Transpose Fallback".split()


class Workload(NamedTuple):
    """`sizes` gives the value of the symbolic size `n`, if there is one."""

    name: str
    tensors: list[Any]
    reference: Callable[..., np.ndarray]
    size: int = 0

    def arrays(self) -> list[np.ndarray]:
        """Small whole numbers, whose sums are exact in half precision too."""
        generator = np.random.default_rng(0)
        shapes = [[getattr(each, "value", self.size) for each in tensor.shape] for tensor in self.tensors]
        types = [str(getattr(tensor.dtype, "dtype", tensor.dtype)) for tensor in self.tensors]
        return [generator.integers(-2, 3, shape).astype(dtype) for shape, dtype in zip(shapes, types, strict=True)]


def _product(a: Any, b: Any, is_transposed: bool, dtype: str) -> Any:
    k = te.reduce_axis((0, a.shape[-1]), "k")

    def term(*at: Any) -> Any:
        right = b[at[-1], k] if is_transposed else b[k, at[-1]]
        return te.sum(a[(*at[:-1], k)].astype(dtype) * right.astype(dtype), axis=k)

    return te.compute((*a.shape[:-1], b.shape[0 if is_transposed else 1]), term, name="C")


def matmul(rows: tuple[Any, ...], n: int, k: int, dtype: str, is_transposed: bool = True, size: int = 0) -> Workload:
    a = te.placeholder((*rows, k), dtype, name="A")
    b = te.placeholder((n, k) if is_transposed else (k, n), dtype, name="B")
    c = _product(a, b, is_transposed, "int32" if dtype == "int8" else dtype)
    name = f"matmul {'x'.join(map(str, (*rows, n, k)))} {dtype}{' NT' if is_transposed else ''}"
    return Workload(name, [a, b, c], lambda a, b: a @ (b.T if is_transposed else b), size)


def _softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _layer_norm(x: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + shift


def _rms_norm(rows: int, width: int) -> Workload:
    """In the stages that the rule for it expects."""
    x, w = te.placeholder((1, rows, width), name="X"), te.placeholder((width,), name="W")
    k = te.reduce_axis((0, width), "k")
    squares = te.compute(x.shape, lambda b, i, j: x[b, i, j] * x[b, i, j], name="squares")
    total = te.compute((1, rows), lambda b, i: te.sum(squares[b, i, k], axis=k), name="total")
    scale = te.compute((1, rows), lambda b, i: te.rsqrt(total[b, i] / width + 1e-5), name="scale")
    y = te.compute(x.shape, lambda b, i, j: scale[b, i] * x[b, i, j] * w[j], name="Y")
    name = f"RMS norm {rows}x{width}"
    return Workload(name, [x, w, y], lambda x, w: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w)


def _attention(heads: int, length: int, width: int) -> Iterator[Workload]:
    """dlight schedules its three steps as kernels of their own."""
    q, k = (te.placeholder((heads, length, width), name=name) for name in "QK")
    p, name = te.placeholder((heads, length, length), name="P"), f"attention {heads}x{length}x{width}"
    yield Workload(f"{name}: scores", [q, k, topi.nn.batch_matmul(q, k)], lambda q, k: q @ k.swapaxes(1, 2))
    yield Workload(f"{name}: softmax", [p, topi.nn.softmax(p)], _softmax)
    yield Workload(f"{name}: values", [p, k, topi.nn.batch_matmul(p, k, transpose_b=False)], np.matmul)


def workloads() -> Iterator[Workload]:
    n = te.var("n", "int64")
    for m, columns, depth in [(128, 128, 128), (70, 100, 90)]:
        yield matmul((m,), columns, depth, "float32", is_transposed=False)
        yield matmul((m,), columns, depth, "float16")
        yield matmul((m,), columns, depth, "int8")
    yield matmul((1, n), 128, 128, "float16", size=37)
    yield matmul((n, 1), 256, 256, "float16", size=3)
    for columns, depth in [(256, 512), (100, 300)]:
        yield matmul((1, 1), columns, depth, "float16")
        yield matmul((1, 1), columns, depth, "float32", is_transposed=False)
    for rows, width in [(8, 512), (7, 333)]:
        x, name = te.placeholder((rows, width), name="X"), f"{rows}x{width}"
        scale, shift = (te.placeholder((width,), name=each) for each in ("scale", "shift"))
        yield Workload(f"softmax {name}", [x, topi.nn.softmax(x)], _softmax)
        yield Workload(f"layer norm {name}", [x, scale, shift, topi.nn.layer_norm(x, scale, shift, [1])], _layer_norm)
        yield _rms_norm(rows, width * 8 if rows == 8 else width)
        for axis in (0, 1):
            yield Workload(f"sum {name} along {axis}", [x, topi.sum(x, axis)], functools.partial(np.sum, axis=axis))
        yield Workload(f"max {name}", [x, topi.max(x, 1)], lambda x: x.max(1))
        yield Workload(f"argmax {name}", [x, topi.argmax(x, 1)], lambda x: x.argmax(1))
        yield Workload(f"transpose {name}", [x, topi.transpose(x)], np.transpose)
    yield from _attention(2, 64, 32)
    yield from _attention(3, 37, 24)


def scheduled(workload: Workload, rule: str) -> Any:
    """None if the rule does not apply to it. Rules also say that by raising."""
    module = tvm.IRModule({"main": te.create_prim_func(workload.tensors)})
    try:
        with CUDA:
            module = dlight.ApplyDefaultSchedule(getattr(dlight.gpu, rule)())(module)
    except Exception:
        return None
    return module if module["main"].attrs.get("tirx.is_scheduled") else None
