"""Single kernels, in TE and in TVMScript, and seeded schedules for them.

Each function gives a kernel whose last block is "out", the shapes of its inputs, and the same function in NumPy.
"""

import numpy as np
from tvm import s_tir, te
from tvm.script import tirx as T

from blame_programs.with_numpy import softmax as numpy_softmax


def dense(rows, width, dtype):
    a, b = te.placeholder((rows, width), dtype, "a"), te.placeholder((width, 16), dtype, "b")
    k = te.reduce_axis((0, width), "k")
    total = te.compute((rows, 16), lambda i, j: te.sum(a[i, k] * b[k, j], k), "total")
    out = te.compute((rows, 16), lambda i, j: te.max(total[i, j], te.const(0, dtype)), "out")
    return te.create_prim_func([a, b, out]), [(rows, width), (width, 16)], lambda a, b: np.maximum(a @ b, 0)


def stencil(rows, width, dtype):
    x, zero = te.placeholder((rows, width), dtype, "x"), te.const(0, dtype)
    is_inside = lambda j: te.all(j >= 1, j <= width)  # noqa: E731
    padded = te.compute((rows, width + 2), lambda i, j: te.if_then_else(is_inside(j), x[i, j - 1], zero), "staged")
    out = te.compute((rows, width), lambda i, j: padded[i, j] + padded[i, j + 2] - padded[i, j + 1], "out")

    def in_numpy(x):
        padded = np.pad(x, [(0, 0), (1, 1)])
        return padded[:, :-2] + padded[:, 2:] - x

    return te.create_prim_func([x, out]), [(rows, width)], in_numpy


def softmax(rows, width, dtype):
    x, j, k = te.placeholder((rows, width), dtype, "x"), te.reduce_axis((0, width)), te.reduce_axis((0, width))
    top = te.compute((rows,), lambda i: te.max(x[i, j], j), "top")
    powers = te.compute((rows, width), lambda i, j: te.exp(x[i, j] - top[i]), "staged")
    total = te.compute((rows,), lambda i: te.sum(powers[i, k], k), "total")
    out = te.compute((rows, width), lambda i, j: powers[i, j] / total[i], "out")
    return te.create_prim_func([x, out]), [(rows, width)], numpy_softmax


def any_rows(rows, width, dtype):
    n = te.var("n", "int32")
    x, y = te.placeholder((n, width), dtype, "x"), te.placeholder((width,), dtype, "y")
    out = te.compute((n, width), lambda i, j: x[i, j] * y[j] - x[n - 1 - i, j], "out")
    return te.create_prim_func([x, y, out]), [(rows, width), (width,)], lambda x, y: x * y - x[::-1]


def scripted_product(rows, width, dtype):
    zero = te.const(0, dtype)

    @T.prim_func(s_tir=True)
    def main(a: T.Buffer((rows, width), dtype), b: T.Buffer((16, width), dtype), out: T.Buffer((rows, 16), dtype)):
        total = T.sblock_alloc_buffer((rows, 16), dtype)
        for i, j, k in T.grid(rows, 16, width):
            with T.sblock("total"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    total[vi, vj] = zero
                total[vi, vj] = total[vi, vj] + a[vi, vk] * b[vj, vk]
        for i, j in T.grid(rows, 16):
            with T.sblock("out"):
                vi, vj = T.axis.remap("SS", [i, j])
                out[vi, vj] = total[vi, vj] - b[vj, 0]

    return main, [(rows, width), (16, width)], lambda a, b: a @ b.T - b[:, 0]


def running_maximum(rows, width, dtype):
    """Plain loops, which no schedule applies to."""

    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((rows, width), dtype), out: T.Buffer((rows, width), dtype)):
        for i in T.parallel(rows):
            out[i, 0] = x[i, 0]
            for j in range(1, width):
                if x[i, j] > out[i, j - 1]:
                    out[i, j] = x[i, j]
                else:
                    out[i, j] = out[i, j - 1]

    return main, [(rows, width)], lambda x: np.maximum.accumulate(x, 1)


SCHEDULABLE = [dense, stencil, any_rows, scripted_product]


def scheduled(kernel, chance):
    schedule, text = s_tir.Schedule(kernel), kernel.script()
    if 'sblock("staged")' in text and chance.random() < 0.6:
        schedule.compute_inline("staged")
    if 'sblock("total")' in text:
        chance.choice([_split_sum, _tile_sum, _sum_in_place])(schedule, chance)
    elif chance.random() < 0.5:
        schedule.cache_write("out", 0, "global")
    rows, columns = schedule.get_loops("out")
    outer, inner = schedule.split(columns, [None, chance.choice([4, 5, 8])])
    chance.choice([schedule.vectorize, schedule.unroll])(inner)
    if chance.random() < 0.5:
        schedule.parallel(rows if 'sblock("total")' in text else schedule.fuse(rows, outer))
    return schedule.mod


def _split_sum(schedule, chance):
    schedule.rfactor(schedule.split(schedule.get_loops("total")[-1], [None, chance.choice([4, 8])])[1], 0)


def _tile_sum(schedule, chance):
    *others, k = schedule.get_loops("total")
    outer, inner = schedule.split(k, [None, chance.choice([3, 4])])
    schedule.reorder(outer, others[-1], inner)
    schedule.decompose_reduction("total", outer)


def _sum_in_place(schedule, _):
    schedule.cache_read("total", 0, "global")
    schedule.compute_at("total", schedule.get_loops("out")[0])
