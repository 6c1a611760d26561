import numpy as np
import pytest
import tvm
from programs import prim_func
from tvm import relax, s_tir, te

from tracer.adapter.versions.ir import TensorType
from tracer.pipeline.interpreter import Interpreter

R = relax.op
GRAPHS = {
    "matmul": (lambda x: R.exp(R.matmul(x, R.permute_dims(x))), lambda x: np.exp(x @ x.T)),
    "sum": (lambda x: R.sum(x, 1), lambda x: x.sum(1)),
    "prod": (R.prod, np.prod),
    "softmax": (R.nn.softmax, lambda x: np.full_like(x, 0.5)),
    "pad": (lambda x: R.nn.pad(x, [1, 0, 0, 1]), lambda x: np.pad(x, [(1, 0), (0, 1)])),
}


@pytest.mark.parametrize("shape", [(2, 0), (0, 2), (0, 0), (2, 2)])
@pytest.mark.parametrize("name", GRAPHS)
def test_an_axis_of_size_zero(name, shape):
    build, definition = GRAPHS[name]
    builder, sizes = relax.BlockBuilder(), [tvm.tirx.Var(each, "int64") for each in "mn"]
    with builder.function("main", [parameter := relax.Var("x", TensorType(sizes, "float32"))]):
        builder.emit_func_output(builder.emit(build(parameter)))
    x = np.full(shape, 0.5, "float32")
    result = Interpreter(relax.transform.LegalizeOps()(builder.get())).call("main", x)
    np.testing.assert_allclose(result, definition(x), rtol=1e-6, strict=True)


@pytest.mark.parametrize("depth", [0, 1, 5])
def test_a_tiled_product_whose_sum_is_outermost(evaluate, depth):
    a, b = te.placeholder((3, n := te.var("n")), "int32"), te.placeholder((n, 2), "int32")
    k = te.reduce_axis((0, n))
    product = te.compute((3, 2), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")
    schedule = s_tir.Schedule(te.create_prim_func([a, b, product]))
    i, j, k = schedule.get_loops("C")
    (i0, i1), (k0, k1) = schedule.split(i, [None, 2]), schedule.split(k, [None, 4])
    schedule.reorder(k0, i0, j, k1, i1)
    x, y = np.full((3, depth), 2, "int32"), np.full((depth, 2), 3, "int32")
    assert evaluate(schedule.mod, x, y, np.full((3, 2), 7, "int32"))[2].tolist() == (x @ y).tolist()


def test_an_empty_row_does_not_start_a_sum_again(evaluate):
    function = prim_func("""
def main(N: T.Buffer((3,), "int32"), B: T.Buffer((1,), "int32")):
    for i in range(3):
        for j in range(N[i]):
            with T.sblock("B"):
                row, column = T.axis.reduce(3, i), T.axis.reduce(9, j)
                with T.init():
                    B[0] = 0
                B[0] = B[0] + 1
""")
    for lengths in ([2, 0, 3], [0, 2, 3]):
        assert evaluate(function, np.int32(lengths), np.int32([7]))[1] == 5
