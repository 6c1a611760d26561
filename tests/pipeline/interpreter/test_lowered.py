"""The stages that follow `VMShapeLower` and `MakePackedAPI`."""

import numpy as np
import pytest
import tvm
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

from tracer.pipeline.interpreter import Fault, Interpreter


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        shares = R.nn.softmax(x)
        return R.reshape(shares, (-1,))


@T.prim_func
def scale(A: T.Buffer((4,), "float32"), count: T.int32, factor: T.float32):
    for i in range(4):
        A[i] = T.erf(A[i]) * factor + T.Cast("float32", (count - i) // 2)


def after_each_pass(source):
    found = {}

    @tvm.instrument.pass_instrument
    class Keep:
        def run_after_pass(self, module, info):
            found[info.name] = module.clone()

    with tvm.transform.PassContext(instruments=[Keep()]):
        tvm.compile(source, "llvm")
    return found


def test_a_graph_with_lowered_shapes_and_packed_kernels():
    modules, x = after_each_pass(Model), np.arange(12, dtype="float32").reshape(3, 4) ** 0.5
    for name in ["tirx.MakePackedAPI", "tirx.LowerTVMBuiltin", "tirx.LowerIntrin"]:
        module = modules["AttachGlobalSymbol"].clone()
        module.update(modules[name])
        expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
        np.testing.assert_allclose(Interpreter(module).call("main", x), expected.ravel(), 1e-6)


def test_a_packed_kernel_takes_numbers_and_checks_its_arguments():
    interpreter, values = Interpreter(after_each_pass(scale)["tirx.LowerIntrin"]), np.float32([0, 0, 9, -9])
    interpreter.call("scale", values, 2, 1.5)
    assert values.tolist() == [1, 0, 1.5, -2.5]
    with pytest.raises(Fault, match=r"A\.shape"):
        interpreter.call("scale", values[:3], 2, 1.5)


def test_rounding_is_offered_each_float_result_beside_its_exact_value():
    seen, values = [], np.float32([0, 0, 0, 0.5])
    record = lambda result, exact: seen.append((result.dtype, exact.dtype)) or result + 1  # noqa: E731
    Interpreter(tvm.IRModule({"scale": scale}), rounding=record).call("scale", values, 0, 0.0)
    assert set(seen) == {(np.dtype("float32"), np.dtype("float64"))}
    assert values.tolist() == [3, 2, 2, 1]
