"""Graphs written in TVMScript, with what only it is used for: branches, own kernels, tuples and several functions.

Each function gives a module, the shapes of the parameters of its `main`, and the same function in NumPy.
The parser knows a size in a signature only if some body uses it too.
"""

import numpy as np
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T


def own_kernel(rows, width, dtype):
    m, n = T.int64(rows), T.int64(width)  # FuseTIR needs the type that Relax has for sizes.

    @I.ir_module
    class Module:
        @T.prim_func(private=True, s_tir=True)
        def add_bias(x: T.Buffer((m, n), dtype), bias: T.Buffer((n,), dtype), y: T.Buffer((m, n), dtype)):
            for i, j in T.grid(m, n):
                with T.sblock("y"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    y[vi, vj] = T.max(x[vi, vj] + bias[vj], T.Cast(dtype, 0))

        @R.function
        def main(x: R.Tensor((rows, width), dtype), w: R.Tensor((width, width), dtype), b: R.Tensor((width,), dtype)):
            with R.dataflow():
                product = R.matmul(x, R.permute_dims(w))
                y = R.call_tir(Module.add_bias, (product, b), R.Tensor((rows, width), dtype))
                result = y - x
                R.output(result)
            return result

    return Module, [(rows, width), (width, width), (width,)], lambda x, w, b: np.maximum(x @ w.T + b, 0) - x


def branches(rows, width, dtype):
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((rows, width), dtype), y: R.Tensor((rows, width), dtype)):
            if R.greater(R.max(x), R.max(y)):  # noqa: SIM108
                result = x * y
            else:
                result = x - y
            total: R.Tensor((rows, width), dtype) = R.add(result, x)
            return total

    return Module, [(rows, width)] * 2, lambda x, y: (x * y if x.max() > y.max() else x - y) + x


def two_functions(rows, width, dtype):
    @I.ir_module
    class Module:
        @R.function(private=True)
        def both(x: R.Tensor((rows, width), dtype), y: R.Tensor((width,), dtype)):
            total: R.Tensor((rows, width), dtype) = R.add(x, y)
            return (total, R.multiply(x, y))

        @R.function
        def main(x: R.Tensor((rows, width), dtype), y: R.Tensor((width,), dtype)):
            pair = Module.both(x, y)
            return R.concat([pair[0], R.abs(pair[1])], axis=0)

    return Module, [(rows, width), (width,)], lambda x, y: np.concatenate([x + y, np.abs(x * y)])


def symbolic_shapes(rows, width, dtype):
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("n", width), dtype), y: R.Tensor(("m",), dtype)):
            n = T.int64()
            with R.dataflow():
                row = R.match_cast(y, R.Tensor((width,), dtype))
                result = R.reshape(R.permute_dims(x * row), (n * width,))
                R.output(result)
            return result

    return Module, [(rows, width), (width,)], lambda x, y: (x * y).T.ravel()


def lookup(rows, width, dtype):
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((rows, width), dtype), table: R.Tensor((width, 6), dtype)):
            with R.dataflow():
                found: R.Tensor((rows, 6), dtype) = R.take(table, R.argmax(R.reshape(x, (rows, width)), axis=1), axis=0)
                result = R.tril(R.strided_slice(found, [1], [1], [5]))
                R.output(result)
            return result

    return Module, [(rows, width), (width, 6)], lambda x, table: np.tril(table[x.argmax(1), 1:5])


GRAPHS = [own_kernel, branches, two_functions, symbolic_shapes, lookup]
